"""The deeper presets, `layers:` and each regularizer agree with PyTorch over thirty sync steps."""

import csv

import pytest
from checkpoint_reader import Checkpoint, xxh3
from harness import clicks
from numpy.testing import assert_allclose

STEPS, BATCH, TOLERANCE = 30, 16, 1e-4

BASE = {
    "seed": 7,
    "data.shuffle": False,
    "train.mode": "sync",
    "train.batch_size": BATCH,
    "train.virtual_workers": 1,
    "train.dense_optimizer.type": "sgd",
    "train.dense_optimizer.lr": 0.1,
    "train.sparse_optimizer.type": "sgd",
    "train.sparse_optimizer.lr": 1.0,
}
ADAPTIVE = {
    "train.dense_optimizer.type": "adam",
    "train.dense_optimizer.lr": 0.01,
    "train.sparse_optimizer.type": "adagrad",
    "train.sparse_optimizer.lr": 0.05,
}
WIDE_DEEP = {"model.type": "wide_deep"}
DCN_V2 = {"model.type": "dcn_v2", "model.cross_layers": 3}
DLRM = {"model.type": "dlrm", "model.bottom_hidden": [6]}
L2 = {"model.sparse_l2": 0.5, "model.dense_l2": 0.05}

CASES = {
    "wide_deep": WIDE_DEEP | ADAPTIVE,
    "dcn_v2": DCN_V2 | ADAPTIVE,
    "dlrm": DLRM | ADAPTIVE,
    "towers": {"model.hidden": None},
    "batch_norm": DLRM | {"model.batch_norm": True},
    "dropout": {"model.type": "dnn", "model.dropout": 0.25},
    "l2": WIDE_DEEP | L2,
    "l2_split_between_workers": DCN_V2 | L2 | {"train.threads": 2, "train.virtual_workers": 2},
    "clipping": WIDE_DEEP | L2 | {"model.batch_norm": True, "train.clip_norm": 0.9},
    "regression": WIDE_DEEP
    | ADAPTIVE
    | {"model.task": "regression", "data.label": "price", "data.dense": ["age"]},
}


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_training_matches_pytorch(cluster, case):
    pytest.importorskip("torch").set_num_threads(1)
    from torch_layers import TOWERS, Network

    settings = clicks.FIXED_DEFAULTS | BASE | CASES[case]
    settings |= {"model.layers": TOWERS} if case == "towers" else {}
    job = cluster.job(settings, cluster.servers(2) if case == "batch_norm" else ())
    rows = read_rows(clicks.write(cluster.dir / "train.csv", STEPS * BATCH - 5))
    job.train()

    model = Network(job.settings, rows)
    clipped = [model.step(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH)]
    assert set(clipped) == {False, case == "clipping"}

    checkpoint = Checkpoint(job.checkpoints, STEPS)
    for name, variable in model.variables.items():
        saved = checkpoint.dense(name, *variable.shape)
        assert_allclose(saved, variable.tolist(), rtol=0, atol=TOLERANCE, err_msg=name)
    for name, statistic in model.statistics.items():
        table = checkpoint.tables["statistics"]
        [block] = table.weights[table.find([xxh3(name.encode())])]
        assert_allclose(block[: len(statistic)], statistic, rtol=0, atol=TOLERANCE, err_msg=name)
    expected = [model.rows[row_id].tolist() for row_id in sorted(model.rows)]
    assert_allclose(checkpoint.tables["embedding"].weights, expected, rtol=0, atol=TOLERANCE)
    scores = [float(score) for score in job.predict().split()]
    expected = model.scores(read_rows(cluster.dir / "eval.csv")).tolist()
    assert_allclose(scores, expected, rtol=0, atol=TOLERANCE)
