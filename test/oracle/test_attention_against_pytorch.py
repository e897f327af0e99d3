"""Attention pooling agrees with PyTorch, on padded histories, over thirty sync steps."""

import pytest
from checkpoint_reader import Checkpoint
from harness import clicks, histories
from numpy.testing import assert_allclose

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pytorch")]

STEPS, BATCH, TOLERANCE = 30, 16, 1e-4
SETTINGS = clicks.FIXED_DEFAULTS | {
    "seed": 7,
    "data.shuffle": False,
    "model.type": "dnn",
    "model.dim": 4,
    "model.hidden": [8],
    "train.batch_size": BATCH,
    "train.virtual_workers": 2,
    "train.dense_optimizer.type": "sgd",
    "train.dense_optimizer.lr": 0.3,
    "train.sparse_optimizer.type": "adagrad",
    "train.sparse_optimizer.lr": 0.5,
}


def test_attention_pooling_matches_pytorch(cluster):
    pytest.importorskip("torch").set_num_threads(1)
    from torch_attention import InterestNetwork

    history = histories.ATTENTION | {"max_length": InterestNetwork.LENGTH}
    job = histories.job(cluster, histories.ragged, STEPS * BATCH, history, SETTINGS)
    job.train()
    rows = histories.read(cluster.dir / "train.csv")
    model = InterestNetwork(job.settings, rows)
    first = model.variables["relevance-history.weight"].detach().clone()
    for start in range(0, len(rows), BATCH):
        model.step(rows[start : start + BATCH])
    assert (model.variables["relevance-history.weight"] - first).abs().max() > 10 * TOLERANCE

    checkpoint = Checkpoint(job.checkpoints, STEPS)
    for name, variable in model.variables.items():
        saved = checkpoint.dense(name, *variable.shape)
        assert_allclose(saved, variable.tolist(), rtol=0, atol=TOLERANCE, err_msg=name)
    scores = [float(score) for score in job.predict().split()]
    expected = model.scores(histories.read(cluster.dir / "eval.csv")).tolist()
    assert_allclose(scores, expected, rtol=0, atol=TOLERANCE)
