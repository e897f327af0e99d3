"""The Open Inference Protocol's routes of `trainer serve`, through Triton's own client."""

import json

import numpy
import pytest
import tritonclient.http as triton
from harness import PATIENCE_S, matches, serving
from harness.serving import printed, rows_of
from test_predict_route import LABELS, rich_job, rich_rows, trained
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

INFER = "/v2/models/clicks/infer"


def client_of(served):
    times = {"connection_timeout": PATIENCE_S, "network_timeout": PATIENCE_S}
    client = triton.InferenceServerClient(served.address, **times)
    served.cluster.defer(client.close)
    return client


def tensors(arrays, binary=True):
    return [
        triton.InferInput(
            name, list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array, binary_data=binary)
        for name, array in arrays.items()
    ]


def eval_arrays(cluster):
    rows = rows_of(cluster.dir / "eval.csv")
    types = {"user": object, "item": object, "tag": object, "price": "float32", "age": "int64"}
    return {name: numpy.array([row[name] for row in rows]).astype(t) for name, t in types.items()}


def test_a_client_finds_the_model_and_its_inputs(cluster):
    job = rich_job(cluster)
    client = client_of(serving.start(job))
    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    (model,) = client.get_model_repository_index()
    assert model["name"] == "clicks" and client.is_model_ready("clicks", model["version"])
    assert not client.is_model_ready("click") and not client.is_model_ready("clicks2")
    assert not client.is_model_ready("clicks", "1")
    about = client.get_model_metadata("clicks")
    assert about["outputs"] == [{"name": "score", "datatype": "FP32", "shape": [-1]}]
    assert {each["name"]: (each["datatype"], each["shape"]) for each in about["inputs"]} == {
        "point": ("FP32", [-1, 3]),
        **dict.fromkeys(["price", "shop.rating"], ("FP32", [-1])),
        **dict.fromkeys(["user", "city", "shop.kind"], ("BYTES", [-1])),
        **dict.fromkeys(["tags", "seen"], ("BYTES", [-1, -1])),
    }


@pytest.mark.parametrize("binary", [True, False])
def test_lists_vectors_and_missing_values_score_as_in_predict(cluster, binary):
    job, rows = rich_job(cluster), list(rich_rows(600))

    def texts(values):
        return ["" if value is None else str(value) for value in values]

    arrays = {
        "user": numpy.array(texts(row["user"] for row in rows), object),
        "city": numpy.array(texts(row.get("city") for row in rows), object)[:, None],
        "tags": numpy.array([(row["tags"] + [""] * 3)[:3] for row in rows], object),
        "seen": numpy.array([json.dumps(row["seen"]) for row in rows], object),
        "shop.kind": numpy.array([row["shop"]["kind"] for row in rows], object),
        "shop.rating": numpy.float64([row["shop"]["rating"] for row in rows]),
        "point": numpy.float32([row["point"] for row in rows]),
        "price": numpy.float32([row["price"] for row in rows]),
        "label": numpy.int8([1]),
    }
    outputs = None if binary else [triton.InferRequestedOutput("score", binary_data=False)]
    client = client_of(serving.start(job))
    result = client.infer("clicks", tensors(arrays, binary), outputs=outputs, request_id='a"1')
    assert printed(result.as_numpy("score")) == job.predict()
    assert result.get_response()["id"] == 'a"1'
    assert ("data" in result.get_output("score")) != binary


def test_each_label_is_an_output(cluster):
    job, served = trained(cluster, settings=LABELS)
    client, inputs = client_of(served), tensors(eval_arrays(cluster))
    expected = numpy.float32(job.predict().split()).reshape(-1, 2)
    names = [output["name"] for output in client.get_model_metadata("clicks")["outputs"]]
    assert names == ["score_label", "score_age"]
    mixed = [triton.InferRequestedOutput(name, name == "score_label") for name in names[::-1]]
    for outputs in None, mixed:
        result = client.infer("clicks", inputs, outputs=outputs)
        assert (numpy.stack([result.as_numpy(name) for name in names], 1) == expected).all()


def test_a_tower_is_an_output_that_needs_only_its_own_inputs(cluster):
    job = matches.job(cluster)
    job.train()
    client, rows = client_of(serving.start(job)), rows_of(cluster.dir / "eval.csv")
    expected = {tower: matches.embed(job, tower, "eval.csv") for tower in ("query", "item")}
    expected["score"] = numpy.float32(job.predict().split())
    outputs = client.get_model_metadata("matches")["outputs"]
    assert {each["name"]: each["shape"] for each in outputs} == {
        name: [-1, *array.shape[1:]] for name, array in expected.items()
    }
    for columns, names in (matches.QUERY, ["query"]), (rows[0], list(expected)):
        inputs = tensors({c: numpy.array([row[c] for row in rows], object) for c in columns})
        outputs = [triton.InferRequestedOutput(name, name != "item") for name in names]
        result = client.infer("matches", inputs, outputs=outputs)
        assert all((result.as_numpy(name) == expected[name]).all() for name in names)


def test_every_binary_datatype_means_its_number(cluster):
    _, served = trained(cluster)
    client, arrays = client_of(served), eval_arrays(cluster)
    rows = rows_of(cluster.dir / "eval.csv")
    integers = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
    for datatype in [*integers, "FP16", "BF16", "FP32", "FP64", "BOOL"]:
        ages = (arrays["age"] % 50 * 5 - 100).astype(triton_to_np_dtype(datatype))
        same = [row | {"age": float(age)} for row, age in zip(rows, ages, strict=True)]
        result = client.infer("clicks", tensors(arrays | {"age": ages}))
        assert printed(result.as_numpy("score")) == printed(served.predict(same)["scores"])


def test_a_bad_row_is_nan_and_a_wrong_request_is_refused(cluster):
    job, served = trained(cluster, "--max-rows", 300)
    client, arrays = client_of(served), eval_arrays(cluster)
    arrays["price"][7] = numpy.inf
    for outputs in None, [triton.InferRequestedOutput("score", binary_data=False)]:
        result = client.infer("clicks", tensors(arrays), outputs=outputs)
        expected = job.predict().split()
        expected[7] = "nan"
        assert printed(result.as_numpy("score")).split() == expected
        (error,) = json.loads(result.get_response()["parameters"]["errors"])
        assert error["row"] == 7 and "'price'" in error["message"]

    for changed, options, cause in [
        ({name: array for name, array in arrays.items() if name != "tag"}, {}, "no input 'tag'"),
        (arrays | {"age": arrays["age"][1:]}, {}, "'age' has 299 rows"),
        (arrays | {"Age": arrays["age"]}, {}, "given twice"),
        (arrays | {"age": arrays["age"][:, None, None]}, {}, "shape"),
        ({name: numpy.resize(a, 301) for name, a in arrays.items()}, {}, "limit of 300 rows"),
        (arrays, {"outputs": [triton.InferRequestedOutput("odds")]}, "'odds'"),
        (arrays, {"model_version": "1"}, "its step"),
        (arrays, {"request_compression_algorithm": "gzip"}, "Content-Encoding"),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.infer("clicks", tensors(changed), **options)


def test_data_must_fit_their_shape(cluster):
    served = serving.start(rich_job(cluster))
    flat = {"user": [1, 2], "city": ["a", None], "shop.kind": ["k1", "k2"], "price": [1, 2]}
    flat |= {"shop.rating": [1, 2], "seen": ["1,2", ""], "tags": ["t0,", "", "t0,", "t1,"]}
    flat |= {"point": [1, 2, 3, 4, 5, 6]}
    shapes = dict.fromkeys(flat, [2]) | {"tags": [2, 2], "point": [2, 3], "user": [2, 1]}

    def infer(**changes):
        inputs = [
            {"name": name, "datatype": "BYTES", "shape": shapes[name], "data": data}
            for name, data in (flat | changes).items()
        ]
        return served.request(INFER, {"inputs": inputs})

    nested = {
        "user": [[1], [2]],
        "tags": [["t0,"], ["t0,", "t1,"]],
        "point": [[1, 2, 3], [4, 5, 6]],
    }
    assert infer(**nested) == infer() and None not in infer()[1]["outputs"][0]["data"]
    for name, data in [*flat.items(), *nested.items()]:
        for wrong in data[1:], data + data[:1]:
            status, reply = infer(**{name: wrong})
            assert status == 400 and f"'{name}': its data do not fit" in reply["error"]


def test_no_damage_to_a_binary_body_harms_the_server(cluster):
    _, served = trained(cluster)
    arrays = {name: array[:2] for name, array in eval_arrays(cluster).items()}
    body, size = triton.InferenceServerClient.generate_request_body(tensors(arrays))
    connection = served.connection()

    def status(body, size=size):
        return served.request(INFER, body, {"Inference-Header-Content-Length": size}, connection)[0]

    assert status(body) == 200 and status(body + b"x") == status(body, -1) == 400
    for at in range(len(body)):
        assert status(body[:at]) == 400
        assert status(body[:at] + b"9\xff\0"[at % 3 :][:1] + body[at + 1 :]) in (200, 400)
