"""An ONNX export behind FastAPI, with the /predict of `trainer serve`.

    python -m peers.fastapi_onnx MODEL stock|tuned PORT

One process; the benchmark starts one for each core, and the kernel deals connections among them.
Both kinds run on uvloop and httptools. The stock one is written as FastAPI's tutorial would have
it. The tuned one stays on the event loop, and leaves JSON to orjson, with no validation.
"""

import json
import socket
import sys

import numpy
import onnxruntime
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from xxhash import xxh3_64_intdigest

path, kind, port = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
about = json.loads(session.get_modelmeta().custom_metadata_map["sherd"])
FIELDS = [(field["name"], int(field["seed"])) for field in about["fields"]]
DENSE = about["dense"]
app = FastAPI()


def score(rows):
    ids = [xxh3_64_intdigest((row[n] or "").encode(), seed) for row in rows for n, seed in FIELDS]
    dense = [row[name] for row in rows for name in DENSE]
    inputs = {
        "ids": numpy.array(ids, numpy.uint64).view(numpy.int64).reshape(len(rows), -1),
        "dense": numpy.array(dense, numpy.float32).reshape(len(rows), -1),
    }
    return {"scores": session.run(["score"], inputs)[0].tolist(), "step": about["step"]}


class Rows(BaseModel):
    rows: list[dict]


def stock(body: Rows):
    return score(body.rows)


async def tuned(request: Request):
    reply = score(orjson.loads(await request.body())["rows"])
    return Response(orjson.dumps(reply), media_type="application/json")


app.post("/predict")({"stock": stock, "tuned": tuned}[kind])
listener = socket.create_server(("127.0.0.1", int(port)), reuse_port=True)
print(listener.getsockname()[1], onnxruntime.__version__, flush=True)
config = uvicorn.Config(app, loop="uvloop", http="httptools", access_log=False, log_level="error")
uvicorn.Server(config).run([listener])
