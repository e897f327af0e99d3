"""Readers of sherd's exports, written from the docs alone."""

import bisect
import itertools
import json

import numpy
from checkpoint_reader import MASK, mix
from safetensors import safe_open
from xxhash import xxh3_64_intdigest


def export(job, kind, *flags, name=None, **options):
    path = job.cluster.dir / (name or f"model.{kind}")
    job.run("export", "--format", kind, "--output", path, *flags, **options)
    return path


def read_safetensors(path):
    with safe_open(path, "numpy") as file:
        assert file.metadata()["sherd_version"] in ("1", "2")
        names = file.keys()
        return json.loads(file.metadata()["sherd"]), {name: file.get_tensor(name) for name in names}


def read_text(path):
    """Gives what read_safetensors gives."""
    first, *sections, last = path.read_text().split("\n#")
    assert first.startswith(("#sherd 1 ", "#sherd 2 ")) and last == "end\n"
    tensors = {}
    for section in sections:
        head, *lines = section.split("\n")
        kind, a, b, name = head.split(" ", 3)
        rows = [line.split(" ") for line in lines]
        if kind == "variable":
            tensors[name] = numpy.float32(rows).reshape(int(a), int(b))
            continue
        tensors[f"{name}.ids"] = numpy.uint64([int(row[0]) for row in rows]).view(numpy.int64)
        if int(a):
            tensors[f"{name}.embeddings"] = numpy.float32([row[1 : 1 + int(a)] for row in rows])
        if int(b):
            linear = numpy.float32([row[1 + int(a) :] for row in rows])
            tensors[f"{name}.linear"] = linear if int(b) > 1 else linear[:, 0]
    return json.loads(first.split(" ", 2)[2]), tensors


def draw(key, index):
    return mix((key + (index + 1) * 0x9E3779B97F4A7C15) & MASK)


def entries(about, field, row):
    """The (id, value) pairs of one field in a row, which maps names to text."""
    seed = int(field["seed"])
    if field["ids"] == "cross":
        pairs = [(seed, 1)]
        for name in field["cross"]:
            other = entries(about, next(f for f in about["fields"] if f["name"] == name), row)
            pairs = [(draw(a, b), x * y) for (a, x), (b, y) in itertools.product(pairs, other)]
        return pairs
    cell = "" if row[field["name"]] in about["missing"] else row[field["name"]]
    if field["ids"] == "bucket" and cell:
        return [(draw(seed, bisect.bisect(field["buckets"], float(cell))), 1)]
    if field["ids"] == "number":
        return [(int(text), 1) for text in cell.split()]
    texts = [text for text in cell.split(field["split"]) if text] if "split" in field else [cell]
    pairs = [text.split(":") if field["valued"] else (text, 1) for text in texts]
    return [(xxh3_64_intdigest(text.encode(), seed), float(value)) for text, value in pairs]


def onnx_inputs(about, rows):
    inputs, singles = {}, []
    if about["dense"]:
        dense = [[row[name] or "nan" for name in about["dense"]] for row in rows]
        inputs["dense"] = numpy.float32(dense)
    for field in about["fields"]:
        name, lists = field["name"], [entries(about, field, row) for row in rows]
        if not field["list"]:
            singles.append([pairs[0][0] for pairs in lists])
            continue
        width = max(map(len, lists))
        padded = [pairs + [(0, 0)] * (width - len(pairs)) for pairs in lists]
        ids = numpy.uint64([[i for i, _ in pairs] for pairs in padded])
        inputs[f"{name}.ids"] = ids.view(numpy.int64)
        inputs[f"{name}.values"] = numpy.float32([[x for _, x in pairs] for pairs in padded])
        if field["pooling"] == "mean" or "max_length" in field:
            inputs[f"{name}.count"] = numpy.float32([len(pairs) for pairs in lists])
    if singles:
        inputs["ids"] = numpy.uint64(singles).view(numpy.int64).T.copy()
    return inputs


def onnx_scores(path, rows):
    import onnxruntime  # Slow to import, and most tests do not need it.

    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["sherd_version"] in ("1", "2")
    return session.run(["score"], onnx_inputs(json.loads(metadata["sherd"]), rows))[0]


def dense_inputs(about, numbers):
    if about["dense_transform"] == "log1p":
        return numpy.sign(numbers) * numpy.log1p(abs(numbers))
    inputs = []
    for rule, x in zip(about["numbers"], numbers.T, strict=True):
        for a, b in itertools.pairwise(rule["knots"]):
            ramp = (x.clip(a, b) - numpy.clip(rule["center"], a, b)) / (b - a)
            inputs.append(numpy.nan_to_num(ramp))
        inputs.append(numpy.isnan(x))
    return numpy.float64(inputs).T


def deepfm_scores(about, tensors, rows):
    """For fields of one value each, in one table."""
    inputs = onnx_inputs(about, rows)
    x = dense_inputs(about, numpy.float64(inputs["dense"]))
    places = {row_id: place for place, row_id in enumerate(tensors["embedding.ids"])}
    found = numpy.array([[places.get(i, -1) for i in ids] for ids in inputs["ids"]])
    assert (found < 0).any() and about["unseen_id"] == "zeros"
    v = tensors["embedding.embeddings"][found] * numpy.float64(found >= 0)[..., None]
    z = (tensors["embedding.linear"][found] * (found >= 0)).sum(1) + tensors["linear.bias"][0]
    z = z + x @ numpy.hstack([tensors[f"linear.dense.{name}"][:, 0] for name in about["dense"]])
    z += (v.sum(1) ** 2 - (v**2).sum(1)).sum(1) / 2
    first = [f"sparse.{f['name']}" for f in about["fields"]] + [
        f"dense.{n}" for n in about["dense"]
    ]
    weights = {"hidden1.weight": numpy.vstack([tensors[f"hidden1.{name}"] for name in first])}
    weights |= tensors
    h = numpy.hstack([v.reshape(len(rows), -1), x])
    for n in range(1, 1 + len(json.loads(about["settings"]["model.hidden"]))):
        h = numpy.maximum(h @ weights[f"hidden{n}.weight"] + weights[f"hidden{n}.bias"], 0)
    z += (h @ weights["output.weight"] + weights["output.bias"])[:, 0]
    return 1 / (1 + numpy.exp(-z))
