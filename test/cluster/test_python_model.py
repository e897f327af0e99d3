"""sherd.Model, against `trainer predict` and ONNX Runtime."""

import copy
import os
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy
import pandas
import polars
import pyarrow
import pytest
import sherd
from harness import REPOSITORY, Cluster, clicks, frames, matches
from harness.exports import export
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.slow  # Python cannot load a sanitized libsherd.

ONNX_EXAMPLE = runpy.run_path(str(REPOSITORY / "examples/onnx_inputs.py"))["Export"]
ROWS = frames.records(600, seed=2)
MATCHES = {"data.train": "train", "data.eval": "eval", "data.items": "movies"}
KINDS = {
    "dicts": list,
    "dicts that leave out nulls": lambda rows: [
        {key: value for key, value in row.items() if value is not None} for row in rows
    ],
    "pandas": pandas.DataFrame,
    "pandas with nullable types": lambda rows: pandas.DataFrame(rows).convert_dtypes(),
    "pandas with categories and times": lambda rows: pandas.DataFrame(rows).astype(
        {"user": "category", "item": "category", "day": "datetime64[ns]"}
    ),
    "pandas with periods and objects": lambda rows: pandas.DataFrame(rows).assign(
        day=lambda frame: pandas.PeriodIndex(frame.day, freq="D"), unused=object()
    ),
    "mixed types": lambda rows: [
        row | {"item": str(row["item"] or "0"), "history": list(map(str, row["history"] or []))}
        if index % 2 and row["item"] is not None
        else row
        for index, row in enumerate(rows)
    ],
    "polars": lambda rows: polars.DataFrame(rows, infer_schema_length=None),
    "polars with categories": lambda rows: polars.DataFrame(rows, infer_schema_length=None).cast(
        {"user": polars.Categorical}
    ),
    "arrow in chunks": lambda rows: pyarrow.Table.from_batches(
        pyarrow.Table.from_pylist(rows[:7] + rows).slice(7).to_batches(100)
    ),
    "arrow stream": lambda rows: pyarrow.Table.from_pylist(rows).to_reader(50),
}


def trained(cluster, settings=None):
    frames.write_json_lines(cluster.dir / "train.jsonl", frames.records(1500))
    path = frames.write_json_lines(cluster.dir / "rows.jsonl", ROWS)
    base = {f"data.{key}": value for key, value in frames.DATA.items()} | clicks.COMMON
    base |= {"data.train": "train.jsonl", "data.fields": frames.FIELDS, "train.batch_size": 64}
    job = cluster.job({"model.dim": 4, "model.hidden": [8]} | (settings or {}), base=base)
    job.train()
    return job, sherd.Model(job.checkpoints), frames.printed_scores(job, path)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A model, and the trainer's scores of ROWS."""
    with Cluster(tmp_path_factory.mktemp("scored")) as cluster:
        return trained(cluster)[1:]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_frame_gets_the_bits_of_predict(scored, kind):
    model, expected = scored
    assert_array_equal(model.predict(KINDS[kind](ROWS)), expected, strict=True)


def test_a_long_frame_keeps_its_order_and_its_row_numbers(scored):
    model, expected = scored
    table = pyarrow.concat_tables([pyarrow.Table.from_pylist(ROWS)] * 60)
    for threads in 1, 3:
        assert_array_equal(model.predict(table, threads=threads), numpy.tile(expected, 60))
    wrong = table.to_pandas()
    wrong.loc[[20_000, 35_000], "price"] = numpy.inf
    for call in model.predict, model.onnx_inputs:
        with pytest.raises(sherd.InvalidError, match=r"^rows\[20000\]: column 'price'"):
            call(wrong)


def test_wrong_rows_are_skipped_as_the_job_or_the_call_says(cluster, scored):
    _, lenient, expected = trained(cluster, {"data.on_error": "skip"})
    frame = pandas.concat([pandas.DataFrame(ROWS)] * 40, ignore_index=True)
    frame.loc[wrong := [17_000, 23_999], "price"] = numpy.inf
    (expected := numpy.tile(expected, 40))[wrong] = numpy.nan
    for model, arguments in (lenient, {}), (scored[0], {"on_error": "skip"}):
        with pytest.warns(sherd.DataWarning, match=r"^2 of .* rows\[17000\]: column 'price'"):
            assert_array_equal(model.predict(frame, **arguments), expected)
    with pytest.warns(sherd.DataWarning):
        vectors = lenient.embed(frame, "price")
    assert numpy.isnan(vectors[wrong]).all() and numpy.isnan(vectors).sum() == vectors[wrong].size
    with pytest.raises(sherd.InvalidError, match=r"^rows\[17000\]"):
        lenient.predict(frame, on_error="fail")
    with pytest.raises(sherd.InvalidError, match="on_error is 'ignore'"):
        lenient.predict(frame, on_error="ignore")
    with pytest.raises(sherd.InvalidError, match=r"^rows\[1\]: column 'genres'"):
        lenient.predict([ROWS[0], ROWS[1] | {"genres": "x" * (5 << 20)}, ROWS[2]])


@pytest.mark.filterwarnings("error")
def test_a_field_whose_values_are_nearly_all_unseen_is_warned_of(scored):
    model, _ = scored
    rows = [row | {"user": "U1" if n % 20 else "u1"} for n, row in enumerate(ROWS)]
    with pytest.warns(sherd.DataWarning) as caught:
        model.predict(rows)
    assert [str(w.message).split(" of its")[0] for w in caught] == ["field 'user': 95%"]
    assert caught[0].filename == __file__
    model.predict(ROWS), model.predict(rows[1:4]), model.embed(rows, "item")


def test_python_runs_while_libsherd_works(cluster):
    """The job file is a pipe, so the call cannot end until this thread has run."""
    os.mkfifo(path := cluster.dir / "job.yaml")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(sherd.train, path)
        path.write_text("datta: {}")
        assert "did you mean 'data'" in str(call.exception())


def test_threads_share_a_model(scored):
    model, expected = scored
    with ThreadPoolExecutor(8) as pool:
        for scores in pool.map(model.predict, [pyarrow.Table.from_pylist(ROWS)] * 32):
            assert_array_equal(scores, expected)


def test_wrong_frames_are_refused_by_name(scored):
    model, expected = scored
    frame = pandas.DataFrame(ROWS)
    for wrong, cause in [
        (frame.rename(columns={"user": "usr"}), "no column 'user'.*usr"),
        (frame.assign(price="dear"), r"rows\[0\]: column 'price': 'dear'"),
        (frame.assign(user=[[[1]]] * len(frame)), "'user' is a list of lists"),
        (pandas.concat([frame, frame.user], axis=1), "'user'"),
    ]:
        for call in model.predict, model.onnx_inputs:
            with pytest.raises(sherd.InvalidError, match=cause):
                call(wrong)
    with pytest.raises(sherd.InvalidError, match="'user' holds lists"):
        model.onnx_inputs(frame.assign(user=[["u1", "u2"]] * len(frame)))
    for wrong in ROWS[0], "rows.csv", frame.to_numpy(), polars.Series([1]), [1, 2]:
        with pytest.raises(TypeError, match="a list of dicts"):
            model.predict(wrong)
    with pytest.raises(TypeError, match="not pickled"):
        copy.copy(model)
    assert model.predict([]).shape == model.predict(frame[:0]).shape == (0,)
    assert model.onnx_inputs(frame[:0])["dense"].shape == (0, 2)
    assert_array_equal(model.predict(frame), expected)


ONNX_JOBS = {
    "every option": {},
    "plain": {"data.fields": None},
    "raw numbers": {"data.dense_transform": "log1p", "data.value_transform": "none"},
    "attention": {
        "data.fields": frames.FIELDS
        | {"history": {"space": "item", "pooling": "attention", "query": "item"}}
    },
    "several labels": {"data.label": ["new", "clicked"], "data.sparse": ["user", "item"]},
    "max_length": {
        "data.fields": frames.FIELDS
        | {name: frames.FIELDS[name] | {"max_length": 2} for name in ("history", "genres")}
        | {"genre_terms": {"cross": ["genres", "terms"], "max_length": 3}}
    },
}


@pytest.mark.parametrize("name", ONNX_JOBS)
def test_onnx_runtime_matches_predict_fed_by_the_package_or_an_example(cluster, monkeypatch, name):
    _, model, expected = trained(cluster, ONNX_JOBS[name])
    assert_array_equal(model.predict(ROWS), expected, strict=True)
    assert model.labels == ONNX_JOBS[name].get("data.label", ["clicked"])
    monkeypatch.chdir(cluster.dir)
    model.export("model.onnx")
    example = ONNX_EXAMPLE("model.onnx")
    assert_allclose(example.predict(ROWS), expected, rtol=0, atol=1e-5)
    inputs = model.onnx_inputs(pandas.DataFrame(ROWS))
    assert_allclose(example.session.run(None, inputs)[0], expected, rtol=0, atol=1e-5)
    assert inputs.keys() == example.inputs(ROWS).keys()

    empty = [dict.fromkeys(ROWS[0])]
    for inputs in model.onnx_inputs(empty), example.inputs(empty):
        assert_allclose(example.session.run(None, inputs)[0], model.predict(empty), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [{}, {"model.type": "sasrec", "model.query": ["history"]}],
    ids=["two_tower", "sasrec"],
)
def test_towers_embed_only_their_own_columns_here_and_in_onnx(cluster, monkeypatch, settings):
    job = matches.job(cluster, settings)
    monkeypatch.chdir(cluster.dir)
    data = {key: pandas.read_csv(f"{name}.csv") for key, name in MATCHES.items()}
    model, frame = sherd.train(job.path, data, progress=False), data["data.eval"]
    assert 0 < model.summary["eval"]["recall_at_50"] < 1 and model.labels == []
    assert_array_equal(model.predict(frame), frames.printed_scores(job, "eval.csv"))
    towers = {"query": job.settings["model.query"], "item": matches.ITEM, "history": ["history"]}
    for layer, columns in towers.items():
        expected = matches.embed(job, layer, "eval.csv")
        assert_array_equal(model.embed(frame[columns], layer), expected, strict=True)
        model.export("model.onnx", layer=layer)
        example = ONNX_EXAMPLE("model.onnx")
        assert_allclose(example.predict(frame[columns].to_dict("records")), expected, atol=1e-5)
        inputs = model.onnx_inputs(frame[columns], layer)
        assert_allclose(example.session.run(None, inputs)[0], expected, atol=1e-5)
    with pytest.raises(sherd.InvalidError, match="no column 'history'"):
        model.embed(frame[["user", "hour"]], "query")
    with pytest.raises(sherd.InvalidError, match="'itme'"):
        model.embed(frame, "itme")


def test_a_model_of_lines_takes_lines(cluster):
    lines = [f"{n % 2} {n % 6}:1 {n % 11 + 6}:0.5" for n in range(100)]
    (cluster.dir / "rows.svm").write_text("\n".join(lines))
    job = cluster.job({"data.train": "rows.svm"}, base=clicks.COMMON)
    job.train()
    model = sherd.Model(job.checkpoints)
    assert_array_equal(model.predict_lines(lines), frames.printed_scores(job, "rows.svm"))
    with pytest.raises(sherd.InvalidError, match="give it lines"):
        model.predict([{"feature": 1}])


def test_a_model_exports_its_own_checkpoint_or_nothing(cluster):
    job = cluster.job({"checkpoint.every": 30})
    job.train()
    model, path = sherd.Model(job.checkpoints / "step-60"), cluster.dir / "own.txt"
    model.export(path, "text")
    assert path.read_text() == export(job, "text", "--checkpoint", 60).read_text()
    job.but({"seed": 5}).train("--fresh")
    with pytest.raises(sherd.InvalidError, match="replaced"):
        model.export(path, "text")
