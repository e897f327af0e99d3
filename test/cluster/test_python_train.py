"""sherd.train, against the command line."""

import datetime
import decimal
import gc
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import pandas
import polars
import pyarrow.parquet
import pytest
import sherd
from checkpoint_reader import Checkpoint, steps
from harness import REPOSITORY, clicks, frames, wait_until
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.slow  # Python cannot load a sanitized libsherd.

ROWS = frames.records(1500)


@pytest.fixture(autouse=True)
def in_the_clusters_folder(cluster, monkeypatch):
    (cluster.dir / "tmp").mkdir()
    monkeypatch.chdir(cluster.dir)
    monkeypatch.setattr(tempfile, "tempdir", str(cluster.dir / "tmp"))


def job_of(train, dir="out", **data):
    return frames.SMALL | {
        "data": {"train": train, "label": "clicked"} | data,
        "checkpoint": {"dir": dir},
    }


def fingerprint(folder):
    return Checkpoint(Path(folder)).fingerprint()


def test_frames_train_the_model_that_a_file_trains(cluster):
    frames.write_json_lines(cluster.dir / "train.jsonl", ROWS)
    keys = frames.DATA | {"fields": frames.FIELDS}
    Path("job.yaml").write_text(json.dumps(job_of("train.jsonl", "file", **keys)))
    done = cluster.run("trainer", "--conf", "job.yaml", "--json").done
    wide = polars.DataFrame(ROWS, infer_schema_length=None)
    kinds = {
        "dicts": ROWS,
        "pandas": pandas.DataFrame(ROWS).astype({"user": "category"}).assign(unused=[{}] * 1500),
        "polars": wide.cast(
            {"user": polars.Categorical, "history": polars.List(polars.String)}
        ).cast({"history": polars.List(polars.Categorical)}),
        "parts": [wide[:700], wide[700:].to_arrow()],
    }
    for name, frame in kinds.items():
        model = sherd.train(job_of(frame, name, **keys))
        assert fingerprint(name) == fingerprint("file"), name
        assert (model.step, model.summary["loss"]) == (done["steps"], done["loss"])
    sherd.train("job.yaml", {"data.train": wide, "checkpoint.dir": Path("overridden")})
    assert fingerprint("overridden") == fingerprint("file")
    assert not os.listdir("tmp")


def test_a_frame_beyond_the_shuffle_window_trains_as_its_parquet_file(cluster):
    table = pyarrow.Table.from_pylist(ROWS * 20).select(["user", "item", "clicked"])
    pyarrow.parquet.write_table(table, "train.parquet", row_group_size=8192)
    for name, train in ("file", "train.parquet"), ("frame", table):
        sherd.train(job_of(train, name, shuffle_rows=4000), {"train.batch_size": 512})
    assert fingerprint("frame") == fingerprint("file")


def test_roles_are_inferred_from_the_columns_and_not_from_the_index():
    frame = pandas.DataFrame(ROWS).sample(frac=1, random_state=1)
    model = sherd.train(job_of(frame, eval=frame[:200], exclude=frame.columns[-3:-1]))
    fields = ["day", "history", "item", "new", "user"]
    assert set(fields) <= set(model.summary["unseen"]) <= {*fields, "age"}
    assert model.summary["eval"]["rows"] == 200 and model.summary["eval"]["auc"] > 0.6


def test_a_values_meaning_does_not_depend_on_the_types_beside_it():
    noon = datetime.datetime.fromisoformat("2024-01-05 12:00+02:00")
    values = [noon.date(), noon, 1, 2.5, True, decimal.Decimal("1.50"), datetime.timedelta(1), "a"]
    rows = [{"value": value, "clicked": i % 2} for i, value in enumerate(values)]
    model = sherd.train(job_of(rows * 8, sparse=["value"]))
    alone = [model.predict([row])[0] for row in rows]
    assert len(set(alone)) == len(rows)
    for first, row in enumerate(rows):
        for second, other in enumerate(rows):
            assert list(model.predict([row, other])) == [alone[first], alone[second]], (row, other)


def test_the_same_frame_goes_on_and_another_is_refused(capsys):
    table = pyarrow.Table.from_pylist(ROWS)
    first = sherd.train(job_of(table))
    again = sherd.train(job_of(pyarrow.Table.from_batches(table.to_batches(77))))
    assert (again.step, again.summary["rows"]) == (first.step, 0)
    assert "finished" in capsys.readouterr().err
    with pytest.raises(sherd.InvalidError, match="resume=True"):
        sherd.train(job_of(table.slice(1)))
    assert sherd.train(job_of(table.slice(1)), resume=True).step == 2 * first.step
    assert sherd.train(job_of(table.slice(700)), fresh=True).step == 13


def test_a_job_with_no_directory_keeps_its_checkpoint_as_long_as_its_model(capsys):
    model = sherd.train({"data": {"train": ROWS, "label": "clicked"}}, progress=False)
    assert all(": warning: " in line for line in capsys.readouterr().err.splitlines())
    assert_array_equal(sherd.Model(model.path).predict(ROWS), model.predict(ROWS))
    del model
    gc.collect()
    assert not os.listdir("tmp")


def test_a_model_comes_back_from_the_servers_disks(cluster):
    servers = [cluster.server(root=f"disk{n}").address for n in range(2)]
    job = job_of(ROWS) | {"cluster": {"pservers": servers}}
    assert_array_equal(sherd.train(job).predict(ROWS), sherd.train(job_of(ROWS)).predict(ROWS))
    with pytest.raises(sherd.InvalidError, match="needs a checkpoint.dir"):
        sherd.train(job | {"checkpoint": None})


def test_paths_start_from_a_job_file_or_else_from_the_working_directory(cluster):
    Path("jobs").mkdir()
    clicks.write(cluster.dir / "jobs/räw 😀.csv", 200)
    job = {"data": {"train": "räw 😀.csv", "exclude": ["row"]}, "checkpoint": {"dir": "out"}}
    Path("jobs/job.yaml").write_text(json.dumps(job, ensure_ascii=False))
    assert sherd.train("jobs/job.yaml").path.parent == cluster.dir / "jobs/out"
    piped = {"data.train": "jobs/job.yaml", "data.pipe_command": "cat jobs/*.csv"}
    model = sherd.train(job, piped)
    assert (model.path.parent, model.summary["rows"]) == (cluster.dir / "out", 200)


def test_failures_raise_the_trainers_message():
    dear = [row | {"price": "dear"} if index == 1200 else row for index, row in enumerate(ROWS)]
    wild = {"train.dense_optimizer": {"type": "sgd", "lr": 1e9}, "model.task": "regression"}
    for job, overrides, kind, message in [
        (job_of(ROWS), {"train.epoch": 2}, sherd.InvalidError, "^unknown key 'train.epoch'; did"),
        (job_of(ROWS, label="clicks"), {}, sherd.InvalidError, ": data.train.parquet: .*'clicked'"),
        (job_of(dear, dense=["price"]), {}, ValueError, "^data.train.parquet: row 1201: .*'dear'"),
        (job_of(pandas.DataFrame(ROWS)[:0]), {}, sherd.InvalidError, "no rows"),
        (job_of(ROWS, "wild"), wild, sherd.DivergedError, "diverged"),
        ("absent.yaml", {}, sherd.InvalidError, "^cannot open absent.yaml"),
        (job_of({"clicked"}), {}, TypeError, "^data.train: a job cannot hold a set"),
    ]:
        with pytest.raises(kind, match=message):
            sherd.train(job, overrides)
    assert not os.listdir("tmp")


SCRIPT = """
import sys, types, sherd
sys.modules.update({name: types.ModuleType(name) for name in sys.argv[2:]})
try:
    sherd.train(sys.argv[1])
except KeyboardInterrupt:
    print("interrupted")
"""


def start_endless(cluster, *modules):
    job = cluster.job({"train.epochs": 10**6, "data.eval": None})
    env = {"PYTHONPATH": str(REPOSITORY / "python"), "TMPDIR": str(cluster.dir / "tmp")}
    script = cluster.start(sys.executable, "-c", SCRIPT, job.path, *modules, env=env)
    script.wait_for_log("epoch 1/")
    return job, script


def test_ctrl_c_saves_and_the_next_call_goes_on_to_the_same_bits(cluster):
    job, script = start_endless(cluster)
    os.killpg(script.pid, signal.SIGINT)
    assert script.wait().stdout == "interrupted\n" and "\r" not in script.stderr
    (step,) = steps(job.checkpoints)
    epochs = {"train.epochs": step // 63 + 1}
    assert sherd.train(job.path, epochs).summary["rows"] <= clicks.TRAIN_ROWS
    sherd.train(job.path, epochs | {"checkpoint.dir": "whole"})
    assert fingerprint("out") == fingerprint("whole")


def test_a_notebook_gets_a_bar_and_its_death_stops_the_trainer_with_a_save(cluster):
    job, script = start_endless(cluster, "ipykernel")
    script.wait_for_log("rows/s")
    script.signal(signal.SIGKILL)
    assert "[----" in script.wait(-signal.SIGKILL).stderr and "\033" not in script.stderr
    wait_until(lambda: steps(job.checkpoints), "the trainer's last save")


def test_the_examples_in_the_docs_run(cluster):
    pandas.DataFrame(ROWS).to_parquet("clicks.parquet")
    names = {}
    for code in frames.code_in("python.md"):
        exec(code, names)
    assert abs(names["onnx_scores"] - names["scores"]).max() < 1e-5
