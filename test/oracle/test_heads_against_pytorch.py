"""With several labels too, fifty sync steps agree with PyTorch in every weight and every score."""

import pytest
from checkpoint_reader import Checkpoint
from harness import clicks, objectives
from numpy.testing import assert_allclose
from test_against_pytorch import RATES, STEPS, TOLERANCE, read_rows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pytorch")]

TASKS = {
    "click": {"output_bias": -0.3},
    "buy": {"weight": 2, "output_bias": 0.2},
    "seconds": {"task": "regression", "weight": 0.1, "label_center": 700, "label_scale": 150},
}


@pytest.mark.parametrize(
    ("preset", "optimizer", "servers"),
    [
        ("mmoe", "sgd", 0),
        ("mmoe", "adam", 2),
        ("dnn", "adagrad", 0),
        ("deepfm", "adagrad", 2),
        ("lr", "adam", 0),
    ],
)
def test_several_heads_match_pytorch(cluster, preset, optimizer, servers):
    pytest.importorskip("torch").set_num_threads(1)
    from torch_heads import ModelWithHeads

    settings = {key: v for key, v in clicks.FIXED_DEFAULTS.items() if not key.startswith("model.")}
    settings |= {"model.type": preset, "model.tasks": TASKS, "model.experts": 3}
    settings |= {"seed": 7, "data.shuffle": False, "train.batch_size": 24, "train.threads": 2}
    for kind in ("dense", "sparse"):
        settings[f"train.{kind}_optimizer.type"] = optimizer
        settings[f"train.{kind}_optimizer.lr"] = RATES[optimizer]
    job = objectives.job(cluster, settings, cluster.servers(servers), max(servers, 1))
    rows = read_rows(objectives.write(cluster.dir / "fit.csv", objectives.rows(STEPS * 24 - 7)))
    job.train()

    model = ModelWithHeads(job.settings, rows)
    for start in range(0, len(rows), 24):
        model.step(rows[start : start + 24])

    checkpoint = Checkpoint(job.checkpoints, STEPS)
    for name, variable in model.variables.items():
        saved = checkpoint.dense(name, *variable.shape)
        assert_allclose(saved, variable.tolist(), rtol=0, atol=TOLERANCE, err_msg=name)
    expected = [model.rows[row_id].tolist() for row_id in sorted(model.rows)]
    assert_allclose(checkpoint.tables["embedding"].weights, expected, rtol=0, atol=TOLERANCE)
    expected = model.scores(read_rows(cluster.dir / "held.csv")).tolist()
    assert_allclose(objectives.scores(job), expected, rtol=TOLERANCE, atol=TOLERANCE)
