"""Rows with very many values: what a batch of them costs, and that they score as any others."""

import random

import pytest
from harness import clicks
from harness.shims import Heap

JOB = {"data.train": "lists.csv", "data.eval": None, "data.dense": None, "data.sparse": ["user"]}
JOB |= {"model.type": "lr", "model.dim": None, "model.hidden": None, "train.threads": 1}
JOB |= clicks.FIXED_DEFAULTS


def write_lists(cluster, rows, values, cell=str):
    draw = random.Random(1)
    lists = [" ".join(cell(draw.randrange(9000)) for _ in range(values)) for _ in range(8)]
    lines = [f"{i % 2},{i % 5},{lists[i % 8]},{lists[i % 3]}\n" for i in range(rows)]
    path = cluster.dir / "lists.csv"
    path.write_text("label,user,seen,liked\n" + "".join(lines))
    return path


@pytest.mark.slow
def test_a_value_in_a_batch_costs_a_few_bytes(cluster):
    rows, values = 200, 15_000
    fields = {"seen": {"split": " "}, "liked": {"split": " ", "space": "seen"}}
    job = cluster.job(JOB | {"data.fields": fields, "train.batch_size": rows})
    peaks = []
    for count in (1, values):
        text_bytes = write_lists(cluster, rows, count).stat().st_size
        heap = Heap(cluster)
        assert job.but({"checkpoint.dir": None}).start(env=heap.env).wait().done["rows"] == rows
        peaks.append(heap.report["peak_bytes"])
    assert (peaks[1] - peaks[0] - text_bytes) / (2 * rows * values) < 20


def test_scores_do_not_depend_on_how_many_values_a_batch_has(cluster):
    """One row is a short space, and 40 are a long one, whose ids are numbered another way."""
    write_lists(cluster, 40, 2000, cell=lambda id: f"{id}:0.5" if id % 3 == 0 else str(id))
    fields = {
        "seen": {"split": " ", "valued": True, "pooling": "mean"},
        "liked": {"split": " ", "valued": True, "pooling": "mean", "space": "seen"},
        "both": {"cross": ["user", "liked"], "pooling": "mean"},
    }
    job = cluster.job(JOB | {"data.fields": fields, "train.batch_size": 40, "train.epochs": 5})
    job.train()
    long, short = (
        job.but({"train.batch_size": size}).run("predict", "--input", "lists.csv").stdout.split()
        for size in (40, 1)
    )
    assert len(set(long)) == 40
    assert list(map(float, long)) == pytest.approx(list(map(float, short)), abs=1e-6)
