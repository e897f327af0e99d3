"""table.init_from."""

import gzip
import json
import random

import numpy
import pytest
from checkpoint_reader import Checkpoint, id_of
from harness import BUILD, REPOSITORY
from harness.exports import export, read_safetensors
from safetensors.numpy import save

STORED = REPOSITORY / "test/exports/v1"
VALUES = ["u1", "u2", "never trained", "é"]
# Exact in every type of float.
MATRIX = (numpy.arange(16).reshape(4, 4) - 7) / 32
LINES = [" ".join([value, *map(str, row)]) for value, row in zip(VALUES, MATRIX, strict=True)]
GLOVE = "\n".join(LINES) + "\n"
QUOTED = "\n".join(
    "\t".join(f'"{cell}"' for cell in [value, *row])
    for value, row in zip(VALUES, MATRIX, strict=True)
)
TENSOR = save({"m": numpy.float32(MATRIX)})


def raw_tensor(dtype, shape, data, name="m", **more):
    tensor = {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}
    header = json.dumps(more | {name: tensor})
    return len(header).to_bytes(8, "little") + header.encode() + data


def binary_word2vec(matrix):
    rows = [f"w{i} ".encode() + numpy.float32(row).tobytes() for i, row in enumerate(matrix)]
    return b"\n".join([b"%d %d" % matrix.shape, *rows, b""])


def job_with(cluster, content, options=None, settings=None, **cluster_size):
    content = content if isinstance(content, bytes) else content.encode()
    (cluster.dir / "vectors").write_bytes(content)
    (cluster.dir / "values.txt").write_text("\n".join(VALUES))
    init_from = {"user": {"file": "vectors", "frozen": True} | (options or {})}
    return cluster.job({"table.init_from": init_from} | (settings or {}), **cluster_size)


def weights(job, values=VALUES, field="user"):
    table = Checkpoint(job.checkpoints).tables["embedding"]
    return table.weights[table.find([id_of(field, value) for value in values])]


NAMED = {"values": "values.txt"}
FILES = {
    "glove": (GLOVE, {}),
    "word2vec": (gzip.compress(("4 4\n" + GLOVE.replace("\n", " \n")).encode()), {}),
    "windows": (GLOVE.replace("\n", "\r\n\r\n").encode("utf-16"), {}),
    "quoted tsv": (QUOTED, {}),
    "repeated": (GLOVE + "u1 9 9 9 9\nRocky 2\t1\t2\t3\t4", {}),
    "f16": (save({"m": numpy.float16(MATRIX), "bias": numpy.ones(3)}), NAMED),
    "bf16": (
        raw_tensor("BF16", [4, 4], numpy.float32(MATRIX).view("<u2")[:, 1::2].tobytes()),
        NAMED,
    ),
    "null metadata": (raw_tensor("F64", [4, 4], MATRIX.tobytes(), __metadata__=None), NAMED),
    "escaped name": (raw_tensor("F64", [4, 4], MATRIX.tobytes(), "é"), NAMED | {"tensor": "é"}),
    "f64": (save({"m": MATRIX, "other": MATRIX + 1}), NAMED | {"tensor": "m"}),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_its_rows(cluster, name):
    job = job_with(cluster, *FILES[name])
    job.train()
    assert (weights(job)[:, :4] == MATRIX).all()


def test_a_matrix_with_no_values_is_numbered_from_zero(cluster):
    job = job_with(cluster, TENSOR)
    job.train()
    assert (weights(job, "0123")[:, :4] == MATRIX).all()


@pytest.mark.parametrize("mode", ["async", "sync", "geo"])
def test_frozen_embeddings_stay_while_all_else_learns(cluster, mode):
    settings = {"train.mode": mode, "model.sparse_l2": 0.01}
    settings |= {"data.fields": {"tag": {"space": "user"}}}
    tags = "t1 1 0 0 0\n"
    job = job_with(cluster, GLOVE + tags, {}, settings, servers=cluster.servers(2), trainers=2)
    job.train()
    assert (weights(job)[:, :4] == MATRIX).all()
    assert weights(job, ["t1"])[0, :4].tolist() == [1, 0, 0, 0]
    assert (weights(job)[:, 4] != 0).tolist() == [True, True, False, False]
    assert abs(weights(job, ["i0"], "item")[0, :4]).max() > 0.01


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_frozen_embeddings_stay_on_a_gpu(cluster, monkeypatch, mode):
    monkeypatch.setenv("SHERD_CUDA_LIBRARY", str(BUILD / "emulation/libsherd_cuda.so"))
    settings = {"train.mode": mode, "train.device": "cuda", "train.devices": [0, 1]}
    settings |= {"model.sparse_l2": 0.01, "data.fields": {"tag": {"space": "user"}}}
    job = job_with(cluster, GLOVE + "t1 1 0 0 0\n", {}, settings)
    job.train()
    assert (weights(job)[:, :4] == MATRIX).all()
    assert weights(job, ["t1"])[0, :4].tolist() == [1, 0, 0, 0]
    assert (weights(job)[:, 4] != 0).tolist() == [True, True, False, False]
    assert abs(weights(job, ["i0"], "item")[0, :4]).max() > 0.01


def test_unfrozen_rows_learn_and_a_resumed_job_keeps_them(cluster):
    job = job_with(cluster, GLOVE, {"frozen": False}, {"train.mode": "sync"})
    job.train()
    assert (weights(job)[:, :4] == MATRIX).all(axis=1).tolist() == [False, False, True, True]
    job.train("--set", "train.epochs=2")
    straight = job.but({"train.epochs": 2, "checkpoint.dir": "straight"})
    straight.train()
    assert (weights(job) == weights(straight)).all()


@pytest.mark.parametrize("kind", ["text", "safetensors", "model.txt", "model.safetensors"])
def test_exports_load_back(cluster, kind):
    source = cluster.job({"model.dim": 2, "checkpoint.dir": "source"})
    path, twin = STORED / kind, STORED / "model.safetensors"
    if not path.exists():
        source.train()
        path, twin = export(source, kind), export(source, "safetensors", name="twin")
    (cluster.dir / "other.csv").write_text(
        "label,user,item,tag,price,age\n1,x,x,x,1,1\n0,x,x,x,1,1\n"
    )
    init_from = {"user": {"file": path}, "item": {"file": path}}
    settings = {"table.init_from": init_from, "data.train": "other.csv", "checkpoint.dir": "out"}
    job = source.but(settings)
    job.train()
    tensors, table = read_safetensors(twin)[1], Checkpoint(job.checkpoints).tables["embedding"]
    loaded = table.weights[table.find(tensors["embedding.ids"].view(numpy.uint64).tolist())]
    assert (loaded[:, :2] == tensors["embedding.embeddings"]).all()
    assert (loaded[:, 2] == tensors["embedding.linear"]).all()


def test_wrong_files_and_options_are_refused_with_place_and_cause(cluster):
    text, binary = (STORED / "model.txt").read_text(), (STORED / "model.safetensors").read_bytes()
    narrow = {"model.dim": 2}
    for arguments, cause in [
        (["a 1 2 3 4 5\n"], "vectors:1: found 5 numbers for a value, but 'user' has dim 4"),
        ([GLOVE + "a 1 2 3"], "vectors:5: found 3 numbers"),
        ([GLOVE + "a 1 2 nan 4"], "vectors:5: 'nan' is not a finite number"),
        (["a,1,2,3,4"], "vectors:1: a line needs a value and its numbers"),
        (["5 4\n" + GLOVE], "promises 5 values, but the file has 4"),
        ([""], "holds no embeddings"),
        ([GLOVE, {"file": "absent"}], "absent"),
        ([GLOVE, {"froze": True}], "did you mean 'frozen'"),
        ([GLOVE, {}, {"model.type": "lr"}], "no embedding for 'user'"),
        ([GLOVE, {}, {"data.sparse": ["item"]}], "no sparse field"),
        ([GLOVE, {}, {"train.sparse_optimizer.type": "ftrl"}], "ftrl moves weights"),
        ([binary_word2vec(MATRIX)], "vectors is in word2vec's binary format"),
        ([binary_word2vec(numpy.full((1, 4), -0.3))], "word2vec's binary format"),
        ([b"1 4\nw \n" + numpy.float32(MATRIX[0]).tobytes()[1:]], "word2vec's binary format"),
        ([b"2 4\nna\xefve 1 2 3\ncaf\xe9 1 2 3 4\n"], "vectors:2: found 3 numbers"),
        ([TENSOR.replace(b'"shape":', b'"shape";')], "its header is damaged at byte"),
        ([raw_tensor("F32", [-1, 4], b"")], "its header is damaged at tensor 'm'"),
        ([TENSOR[:-1]], "cut short"),
        ([save({"a": MATRIX, "b": MATRIX})], "one of its matrices: 'a', 'b'"),
        ([save({"m": MATRIX + numpy.inf})], "row 0: it holds a number that is not finite"),
        ([save({"m": MATRIX[:3]}), NAMED], "values.txt:4: needs a value on each line"),
        ([raw_tensor("F32", [2**62, 4], b"")], "does not fit its bytes"),
        ([text], "vectors:2: found 2 numbers"),
        ([text[:-5], {}, narrow], "cut short"),
        ([text.replace("#sherd 1", "#sherd 3"), {}, narrow], "upgrade sherd"),
        ([binary, {}, narrow | {"data.fields": {"user": {"space": "x"}}}], "no field 'x'"),
    ]:
        assert cause in job_with(cluster, *arguments).train(status=2)[0].stderr


def test_every_rank_fails_on_a_wrong_file(cluster):
    job = job_with(cluster, "a 1\n", servers=cluster.servers(1), trainers=2)
    assert all("vectors:1: found 1 numbers" in rank.stderr for rank in job.train(status=2))


def test_damaged_files_never_crash_or_hang(cluster):
    (cluster.dir / "one.csv").write_text(
        "label,user,item,tag,price,age\n1,x,x,x,1,1\n0,x,x,x,1,1\n"
    )
    samples = [(path.read_bytes(), 2) for path in STORED.glob("model.[st]*")]
    samples += [(f"4 4\n{GLOVE}".encode(), 4), (QUOTED.encode(), 4), (TENSOR, 4)]
    pieces = [b"", b"0", b"9" * 20, b"-", b" ", b"\t", b"\n", b"\0", b"#", b'"', b"\\", b"}", b"]"]
    draw, statuses = random.Random(1), []
    for content, dim in sorted(samples) * 25:
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(content))
            piece = draw.choice(pieces)
            content = content[:at] + piece + content[at + draw.choice([0, len(piece), 1, 40]) :]
        settings = {"model.dim": dim, "data.train": "one.csv", "data.eval": None}
        statuses.append(job_with(cluster, content, {}, settings).run("check", status=None).status)
    assert set(statuses) == {0, 2}
