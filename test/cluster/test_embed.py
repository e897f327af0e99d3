"""`trainer embed`, and the same vectors from libsherd and ONNX."""

import ctypes
import io
import json

import numpy
import pyarrow
import pyarrow.parquet
import pytest
from checkpoint_reader import Checkpoint, id_of
from harness import exports, matches
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def job(cluster):
    job = matches.job(cluster, {"data.eval": None})
    job.train()
    return job


def embed(job, layer, path, *flags, **options):
    return job.run("embed", "--layer", layer, "--input", path, *flags, **options)


def test_each_format_has_the_same_vectors_beside_the_users_ids(cluster, job):
    movies = [matches.movie(number) | {"key": number} for number in range(30)]
    movies[3]["movie"] = "a\tb"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(movies), cluster.dir / "in.parquet")
    keep = ["--keep", "key", "--keep", "movie"]
    done = embed(job, "item", "in.parquet", *keep, "--output", "x.npy", "--json").done
    vectors = numpy.load(cluster.dir / "x.npy")
    assert vectors.dtype == numpy.float32 and vectors.shape == (30, done["dim"])
    assert done["rows"] == 30 and set(done["unseen"]) == {"movie", "genre"}
    ids = [f"{row['key']}\t" + row["movie"].replace("\t", "\\t") for row in movies]
    assert (cluster.dir / "x.ids.tsv").read_text().splitlines() == ids

    embed(job, "item", "in.parquet", *keep, "--output", "x.parquet")
    table = pyarrow.parquet.read_table(cluster.dir / "x.parquet").to_pydict()
    assert table["key"] == list(range(30)) and table["movie"][3] == "a\tb"
    assert_array_equal(numpy.float32(table["vector"]), vectors)

    lines = [line.split("\t") for line in embed(job, "item", "in.parquet").stdout.splitlines()]
    assert [line[0] for line in lines] == [each.split("\t")[1] for each in ids]
    assert_array_equal(numpy.float32([line[1:] for line in lines]), vectors)


def test_a_tower_needs_its_own_columns_and_no_others(cluster, job):
    rows = matches.read(cluster.dir / "eval.csv")
    for tower, columns in (("query", matches.QUERY), ("item", matches.ITEM)):
        own = matches.write(cluster.dir / "own.csv", rows, columns)
        assert_array_equal(matches.embed(job, tower, own), matches.embed(job, tower, "eval.csv"))
        assert "absent" not in embed(job, tower, own).stderr
        matches.write(own, rows, columns[1:])
        assert f"no column '{columns[0]}'" in embed(job, tower, own, status=2).stderr


def test_a_field_of_a_ranking_model_gives_its_rows_and_a_layer_its_values(cluster):
    job = cluster.job()
    job.train()
    (cluster.dir / "users.csv").write_text("user\nu3\nnobody\nu1\n")
    lines = [line.split("\t") for line in embed(job, "user", "users.csv").stdout.splitlines()]
    assert [line[0] for line in lines] == ["u3", "nobody", "u1"]
    checkpoint = Checkpoint(job.checkpoints)
    table = checkpoint.tables["embedding"]
    u3, u1 = table.weights[table.find([id_of("user", "u3"), id_of("user", "u1")]), :4]
    assert_array_equal(numpy.float32([line[1:] for line in lines]), [u3, [0] * 4, u1])

    first, second = (matches.embed(job, f"hidden{n}", "eval.csv") for n in (1, 2))
    expected = first @ checkpoint.dense("hidden2.weight", 16, 8)
    assert_allclose(second, (expected + checkpoint.dense("hidden2.bias", 8)).clip(0), atol=1e-5)


def test_a_skipped_row_keeps_its_place_and_no_rows_give_an_empty_array(cluster, job):
    (cluster.dir / "in.csv").write_text("movie,genre,year\n" + "m1,g1,1951\nm2,g2,soon\n" * 2)
    assert "in.csv:3" in embed(job, "item", "in.csv", "--output", "x.npy", status=2).stderr
    assert not list(cluster.dir.glob("*x.npy*"))
    lenient = job.but({"data.on_error": "skip", "data.max_error_rate": 1})
    is_skipped = numpy.isnan(matches.embed(lenient, "item", "in.csv")).all(1)
    assert is_skipped.tolist() == [False, True] * 2
    embed(lenient, "item", "in.csv", "--output", "x.parquet")
    vectors = pyarrow.parquet.read_table(cluster.dir / "x.parquet")["vector"].to_pylist()
    assert [vector is None for vector in vectors] == [False, True] * 2
    text = embed(lenient, "item", "in.csv", "--keep", "year").stdout
    assert numpy.isnan(numpy.genfromtxt(io.StringIO(text), delimiter="\t")[1]).all()
    (cluster.dir / "in.csv").write_text("movie,genre,year\n")
    assert matches.embed(job, "item", "in.csv").shape == (0, 8)


def test_it_replaces_no_checkpoint_and_no_data(cluster, job):
    job = job.but({"data.items": "items.tsv"})
    kept = [cluster.dir / name for name in ("items.tsv", "x.ids.tsv")]
    for path in kept:
        path.write_text("movie\tgenre\tyear\nm1\tg1\t1951\n")
    kept.append(Checkpoint(job.checkpoints).folder / "manifest")
    before = [path.read_bytes() for path in kept]
    for output in ("items.tsv", "x.npy", kept[-1], kept[-1].parent / "x.npy"):
        embed(job, "item", "x.ids.tsv", "--keep", "movie", "--output", output, status=2)
    assert [path.read_bytes() for path in kept] == before


def test_wrong_flags_say_what_would_be_right(job):
    unknown = embed(job, "itme", "eval.csv", status=2).stderr
    assert "--layer" in unknown and "item" in unknown
    assert (
        ".parquet, .npy or .tsv"
        in embed(job, "item", "eval.csv", "--output", "x.csv", status=2).stderr
    )
    assert "--layer" in job.run("embed", "--input", "eval.csv", status=2).stderr
    flags = ["--format", "text", "--layer", "item", "--output", "x"]
    assert "--layer is for --format onnx" in job.run("export", *flags, status=2).stderr


@pytest.mark.parametrize("preset", ["two_tower", "sasrec"])
def test_onnx_runtime_gives_the_scores_and_each_tower_by_itself(cluster, preset):
    import onnxruntime  # Slow to import.

    fields = matches.JOB["data.fields"] | {"genre": {"dim": 3}}
    job = matches.job(cluster, {"model.type": preset, "data.fields": fields, "data.eval": None})
    job.train()
    rows = matches.read(cluster.dir / "eval.csv")
    scores = numpy.float32(job.run("predict", "--input", "eval.csv").stdout.split())
    assert_allclose(exports.onnx_scores(exports.export(job, "onnx"), rows), scores, atol=1e-5)
    for tower, columns in (("query", matches.QUERY), ("item", matches.ITEM)):
        session = onnxruntime.InferenceSession(exports.export(job, "onnx", "--layer", tower))
        metadata = session.get_modelmeta().custom_metadata_map
        about, taken = json.loads(metadata["sherd"]), json.loads(metadata["sherd_fields"])
        assert set(taken) == set(columns) - set(about["dense"])
        about["fields"] = [field for field in about["fields"] if field["name"] in taken]
        own = [dict.fromkeys(row, "") | {name: row[name] for name in columns} for row in rows]
        (vectors,) = session.run(["vector"], exports.onnx_inputs(about, own))
        assert_allclose(vectors, matches.embed(job, tower, "eval.csv"), atol=1e-5)


@pytest.mark.slow
def test_libsherd_gives_the_same_vectors(cluster, job):
    from sherd import InvalidError
    from sherd._library import checked, function

    pointer, text, size = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
    model, dim = pointer(), size()
    checked("sherd_model_open", text, pointer)(bytes(job.checkpoints), ctypes.byref(model))
    cluster.defer(lambda: function("sherd_model_close", None, pointer)(model))
    find_dim = checked("sherd_model_layer_dim", pointer, text, pointer)
    run = checked("sherd_model_embed", pointer, text, text, pointer, size, pointer)
    rows = matches.read(cluster.dir / "train.csv")
    for layer, columns in [
        ("query", matches.QUERY),
        ("item", matches.ITEM),
        ("user", ["user"]),
    ] * 2:
        path = matches.write(cluster.dir / "own.csv", rows[:300], columns)
        header, *lines = path.read_bytes().splitlines()
        find_dim(model, layer.encode(), ctypes.byref(dim))
        vectors = numpy.empty((len(lines), dim.value), numpy.float32)
        array = (text * len(lines))(*lines)
        run(model, layer.encode(), header, array, len(lines), vectors.ctypes.data)
        assert_array_equal(vectors, matches.embed(job, layer, path))
    with pytest.raises(InvalidError, match="no layer or embedded field called 'itme'"):
        find_dim(model, b"itme", ctypes.byref(dim))
