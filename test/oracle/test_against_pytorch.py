"""Fifty sync steps agree with PyTorch, in every weight and every score."""

import csv

import pytest
from checkpoint_reader import Checkpoint
from harness import clicks
from numpy.testing import assert_allclose

# One group, so that only one of pytest's processes spends seconds on importing PyTorch.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pytorch")]

STEPS, TOLERANCE = 50, 1e-4
RATES = {"sgd": 0.3, "adagrad": 0.05, "adam": 0.01}


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def check_against_pytorch(job, optimizer, rows_per_step):
    pytest.importorskip("torch").set_num_threads(1)
    from torch_model import Model

    settings = clicks.FIXED_DEFAULTS | {"seed": 7, "train.mode": "sync", "data.shuffle": False}
    for kind in ("dense", "sparse"):
        settings[f"train.{kind}_optimizer.type"] = optimizer
        settings[f"train.{kind}_optimizer.lr"] = RATES[optimizer]
    job = job.but(settings)
    # The last step is short, and its workers have unequal shares of it.
    count = STEPS * rows_per_step - rows_per_step // 3
    rows = read_rows(clicks.write(job.cluster.dir / "train.csv", count))
    job.train()

    model = Model(job.settings, rows)
    for start in range(0, count, rows_per_step):
        model.step(rows[start : start + rows_per_step])

    checkpoint = Checkpoint(job.checkpoints, STEPS)
    for name, variable in model.variables.items():
        saved = checkpoint.dense(name, *variable.shape)
        assert_allclose(saved, variable.tolist(), rtol=0, atol=TOLERANCE, err_msg=name)
    table = checkpoint.tables["embedding"]
    assert table.ids.tolist() == sorted(model.rows)
    expected = [model.rows[row_id].tolist() for row_id in sorted(model.rows)]
    assert_allclose(table.weights, expected, rtol=0, atol=TOLERANCE)
    scores = [float(score) for score in job.predict().split()]
    expected = model.logits(read_rows(job.cluster.dir / "eval.csv")).sigmoid().tolist()
    assert_allclose(scores, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("optimizer", RATES)
@pytest.mark.parametrize("preset", ["lr", "fm", "dnn", "deepfm"])
def test_an_embedded_run_matches_pytorch(cluster, preset, optimizer):
    job = cluster.job({"model.type": preset, "train.threads": 2, "train.batch_size": 16})
    check_against_pytorch(job, optimizer, rows_per_step=16)


@pytest.mark.parametrize("optimizer", RATES)
def test_four_workers_on_three_servers_match_one_large_batch(cluster, optimizer):
    settings = {"model.type": "deepfm", "train.threads": 2, "train.batch_size": 32}
    check_against_pytorch(cluster.job(settings, cluster.servers(3), 2), optimizer, rows_per_step=32)
