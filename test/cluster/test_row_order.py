"""The order of the rows in the files does no harm, and their division changes no bit."""

import gzip
import os
import signal

import numpy as np
import pyarrow as pa
import pytest
from harness import BUILD, audit, clicks
from harness.shims import Fault
from pyarrow import csv, parquet

JOB = {
    "model.type": "lr",
    "data.sparse": ["user", "item"],
    "data.eval": "eval.csv",
    "train.batch_size": 1024,
    "train.threads": 2,
}
SMALL_WINDOW = {"data.shuffle_rows": 32768}


def draw_rows(count, seed):
    draw = np.random.default_rng(seed)
    user, item = draw.integers(2000, size=count), draw.integers(500, size=count)
    logit = 1.5 * np.sin(user * 1.7) + np.cos(item * 2.3) - 1
    label = (draw.random(count) < 1 / (1 + np.exp(-logit))).astype(int)
    return pa.table({"label": label, "user": user, "item": item})


def save(folder, table, ending, files=1, group_rows=None):
    if ending == "parquet" and not (BUILD / "libsherd_arrow.so").exists():
        pytest.skip("libsherd_arrow.so is not built")
    folder.mkdir()
    rows = len(table) // files
    for index in range(files):
        part, path = table.slice(index * rows, rows), folder / f"{index:02}.{ending}"
        if ending == "parquet":
            parquet.write_table(part, path, row_group_size=group_rows)
        else:
            csv.write_csv(part, path)
        if ending == "csv.gz":
            path.write_bytes(gzip.compress(path.read_bytes(), 1))
    return folder.name


@pytest.fixture
def rows(cluster):
    csv.write_csv(draw_rows(20_000, seed=2), cluster.dir / "eval.csv")
    return draw_rows(400_000, seed=1)


def measures(cluster, train, settings):
    return cluster.job(settings | {"data.train": train}, base=JOB).train()[0].done["eval"]


@pytest.mark.parametrize(
    "key, ending, options, settings",
    [
        ("label", "csv", {}, {}),
        ("label", "csv.gz", {}, {}),
        ("label", "parquet", {}, {}),
        ("label", "csv", {}, SMALL_WINDOW),
        ("label", "csv", {}, SMALL_WINDOW | {"train.mode": "async"}),
        ("user", "csv", {"files": 5}, {"data.shuffle_rows": 390_000}),
        ("label", "csv.gz", {"files": 20}, SMALL_WINDOW),
        ("label", "csv", {"files": 20}, SMALL_WINDOW | {"data.pipe_command": "cat"}),
        ("label", "parquet", {"group_rows": 20_000}, SMALL_WINDOW),
    ],
)
def test_sorted_rows_train_as_well_as_shuffled_ones(cluster, rows, key, ending, options, settings):
    mixed = measures(cluster, save(cluster.dir / "mixed", rows, "csv"), settings)
    ordered = save(cluster.dir / "sorted", rows.sort_by(key), ending, **options)
    found = measures(cluster, ordered, settings)
    assert mixed["auc"] > 0.75
    assert found["auc"] == pytest.approx(mixed["auc"], abs=0.005)
    assert found["logloss"] == pytest.approx(mixed["logloss"], abs=0.01)


@pytest.mark.parametrize("ending, task", [("csv.gz", "binary"), ("parquet", "regression")])
def test_a_stream_with_long_runs_of_labels_is_refused_with_remedies(cluster, rows, ending, task):
    ordered = save(cluster.dir / "sorted", rows.sort_by("label"), ending)
    job = cluster.job(SMALL_WINDOW | {"data.train": ordered, "model.task": task}, base=JOB)
    message = job.train(status=2)[0].stderr
    assert f"00.{ending}: the labels come in runs too long for data.shuffle_rows" in message
    for remedy in [
        {"data.train": save(cluster.dir / "mixed", rows, ending)},
        {"data.shuffle_rows": len(rows)},
        {"data.shuffle": False},
    ]:
        assert job.but(remedy).train()[0].done["rows"] == len(rows)


@pytest.mark.parametrize(
    "files, command", [(1, None), (12, None), (12, "cat")], ids=["one", "many", "piped"]
)
def test_trainers_that_read_their_own_rows_give_the_same_bits(cluster, files, command):
    for index in range(files):
        clicks.write(cluster.dir / f"part-{index}.csv", 12_000 // files + 50 * index, seed=index)
    settings = {"data.train": "part-*.csv", "data.shuffle_rows": 1000, "train.epochs": 2}
    job = cluster.job(settings | {"train.batch_size": 700, "data.pipe_command": command})
    job.train()
    spread = job.but({"checkpoint.dir": "spread"}, servers=cluster.servers(1), trainers=2)
    spread.train()
    assert spread.predict() == job.predict()


@pytest.mark.parametrize("mode", ["sync", "async", "geo"])
def test_blocks_train_each_row_once(cluster, mode):
    clicks.write(cluster.dir / "rows.csv", 9001)
    settings = {"data.train": "rows.csv", "data.shuffle_rows": 100, "train.batch_size": 512}
    settings |= {"train.mode": mode, "train.threads": 2}
    job = cluster.job(audit.SETTINGS | settings, cluster.servers(1), trainers=2)
    assert sum(rank.done["rows"] for rank in job.train()) == 9001
    audit.assert_each_row_applied(job)


def test_an_edit_of_a_file_that_is_read_by_blocks_is_noticed_and_a_touch_is_not(cluster):
    path = clicks.write(cluster.dir / "rows.csv", 40_000)
    job = cluster.job({"data.train": path, "data.shuffle_rows": 100, "train.batch_size": 512})
    job.train()
    os.utime(path, (1, 1))
    assert "have a new time" in job.but({"train.epochs": 2}).train()[0].stderr
    # It lies between the samples that every start compares.
    path.write_text(path.read_text().replace(",r1-3000,", ",r2-3000,"))
    assert "rows.csv" in job.but({"train.epochs": 3}).train(status=2)[0].stderr


@pytest.mark.parametrize("is_counting", [True, False])
def test_a_signal_ends_a_job_whose_blocks_lie_on_a_hung_file_system(cluster, rows, is_counting):
    settings = {"data.train": save(cluster.dir / "rows", pa.concat_tables([rows] * 2), "csv")}
    settings |= {"cluster.rpc_deadline": "1s", "train.epochs": 1_000_000, "checkpoint.dir": "out"}
    # Listing a file takes fewer reads than that, and counting this one takes more.
    hang = Fault(cluster, "hold", "read", path="00.csv", nth=60 if is_counting else 5000)
    rank = cluster.job(settings, base=JOB).start(env=hang.env)
    rank.wait_for_log("its file system does not answer")
    rank.signal(signal.SIGTERM)
    assert "interrupted" in rank.wait(1).stderr
