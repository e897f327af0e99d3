"""`trainer serve` beside ONNX Runtime behind FastAPI, under wrk, all on the same cores."""

import contextlib
import functools
import http.client
import itertools
import json
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import harness
from harness import BUILD, CORES, CannotRun
from peer_scripts import installed

OURS = "sherd"
UPDATING = "sherd, during updates"
PEERS = {f"ONNX Runtime behind FastAPI, {kind}": kind for kind in ("stock", "tuned")}
PARTS = {"serve-1": 1, "serve-100": 100}

TRAIN_ROWS = 500_000
REQUEST_ROWS = 50_000
SECONDS = 2
CONNECTIONS = 16 * CORES
# Each second brings a file of this many rows, and a checkpoint.
UPDATE_ROWS = 10_000
WATCH = {"data.watch": "true", "data.watch_settle": "1ms", "checkpoint.every": "1s"}


def write_bodies(source, rows_each, path):
    """Numbers are JSON's numbers, and an empty cell is null."""
    names = [f"I{n}" for n in range(1, 14)] + [f"C{n}" for n in range(1, 27)]
    rows = [
        {
            name: None if cell == "" else int(cell) if name[0] == "I" else cell
            for name, cell in zip(names, line.split("\t")[1:], strict=True)
        }
        for line in source.read_text().splitlines()
    ]
    bodies = [json.dumps({"rows": rows[n : n + rows_each]}) for n in range(0, len(rows), rows_each)]
    path.write_text("\n".join(bodies) + "\n")
    return bodies[0]


def post(address, body):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
        return json.load(connection.getresponse())


def wrk(address, bodies, connections, seconds):
    if not shutil.which("wrk"):
        raise CannotRun("wrk is missing; run scripts/deps bench")
    command = ["wrk", f"-t{max(min(CORES // 4, connections), 1)}", f"-c{connections}"]
    command += [f"-d{seconds}s", "--timeout", "10s", "-s", Path(__file__).with_name("requests.lua")]
    output = subprocess.check_output([*command, f"http://{address}/predict", "--", bodies])
    figures = json.loads(output.splitlines()[-1])
    if figures["failures"] > 0:
        raise SystemExit(f"requests failed:\n{output.decode()}")
    return figures


def measure(address, bodies, rows_each, seconds=SECONDS):
    """The rate comes from many connections, and the latency from one that is alone."""
    busy, alone = (wrk(address, bodies, count, seconds) for count in (CONNECTIONS, 1))
    return {"rows_per_s": busy["requests_per_s"] * rows_each, "busy": busy, "alone": alone}


@contextlib.contextmanager
def sherd(job):
    command = [BUILD / "trainer", "serve", "--conf", job, "--listen", "127.0.0.1:0"]
    command += ["--set", "checkpoint.dir=" + str(Path(job).with_name("out"))]
    with harness.running(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        if not (line := server.stdout.readline()):
            raise SystemExit("trainer serve did not start")
        yield line.split()[-1]


def measure_sherd(job, bodies, rows_each):
    with sherd(job) as address:
        return measure(address, bodies, rows_each)


def measure_peer(kind, model, bodies, rows_each, sample, expected):
    command = [installed("fastapi", "bin/python"), "-m", "peers.fastapi_onnx", model, kind]
    with contextlib.ExitStack() as stack:
        port = "0"
        for _ in range(CORES):
            options = {"cwd": Path(__file__).parent, "stdout": subprocess.PIPE}
            worker = stack.enter_context(harness.running([*command, port], **options))
            if not (line := worker.stdout.readline()):
                raise CannotRun("its server did not start")
            port, version = line.split()
        address = f"127.0.0.1:{port}"
        for _ in range(20 * CORES):
            scores = post(address, sample)["scores"]
        if max(abs(a - b) for a, b in zip(scores, expected, strict=True)) > 1e-5:
            raise SystemExit("the peer's scores are not those of trainer serve")
        return measure(address, bodies, rows_each) | {"version": version}


def feed(folder, stop):
    for n in itertools.count():
        harness.generate(folder / "next", UPDATE_ROWS, "--seed", str(10 + n))
        (folder / "next").rename(folder / f"incoming/{n:06}.tsv")
        if stop.wait(1):
            return


def measure_updating(job, bodies, rows_each, sample):
    """A trainer with one thread goes on from the same model, on the same cores."""
    source = Path(job).with_name("out")
    with tempfile.TemporaryDirectory(dir=Path(job).parent) as name:
        folder, stop = Path(name), threading.Event()
        (folder / "incoming").mkdir()
        job = shutil.copy(job, folder)
        settings = WATCH | {"data.train": folder / "incoming", "data.eval": "[]"}
        settings |= {"checkpoint.dir": folder / "out", "checkpoint.init_from": source}
        command = harness.trainer_command(job, settings | {"train.threads": 1})
        feeder = threading.Thread(target=feed, args=(folder, stop))
        with contextlib.ExitStack() as stack:
            feeder.start()
            stack.callback(lambda: (stop.set(), feeder.join()))
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            trainer = stack.enter_context(harness.running(command, **streams))
            if not any(json.loads(line)["event"] == "checkpoint" for line in trainer.stdout):
                raise SystemExit("the trainer under data.watch saved nothing")
            address = stack.enter_context(sherd(job))
            time.sleep(1)
            first_step = post(address, sample)["step"]
            figures = measure(address, bodies, rows_each, 2 * SECONDS)
            if post(address, sample)["step"] == first_step:
                raise SystemExit("the served model was never updated")
            return figures


def run(rows_each, options):
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as name:
        folder = Path(name)
        job = harness.make_job(folder, options.rows or TRAIN_ROWS, eval_rows=REQUEST_ROWS)
        harness.train(job, {"checkpoint.dir": folder / "out"})
        bodies, model = folder / "bodies", folder / "model.onnx"
        sample = write_bodies(folder / "eval.tsv", rows_each, bodies)
        sides = {OURS: functools.partial(measure_sherd, job, bodies, rows_each)}
        if not options.no_peers:
            export = ["export", folder / "out", "--format", "onnx", "--output", model]
            subprocess.run([BUILD / "trainer", *export], check=True, stdout=subprocess.DEVNULL)
            with sherd(job) as address:
                given = (model, bodies, rows_each, sample, post(address, sample)["scores"])
            sides |= {name: functools.partial(measure_peer, k, *given) for name, k in PEERS.items()}
        sides[UPDATING] = functools.partial(measure_updating, job, bodies, rows_each, sample)
        return harness.in_turns(sides, options.repeats)
