"""Twenty sync steps of each retrieval preset agree with PyTorch."""

import statistics

import pytest
from checkpoint_reader import Checkpoint, id_of
from harness import clicks, matches
from numpy.testing import assert_allclose

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pytorch")]

STEPS, SLICE, TOLERANCE = 20, 24, 1e-4
SETTINGS = {key: value for key, value in clicks.FIXED_DEFAULTS.items() if "model." not in key} | {
    "seed": 7,
    "data.shuffle": False,
    "data.pooling": "mean",
    "model.dropout": 0,
    "train.batch_size": 2 * SLICE,
    "train.dense_optimizer.type": "sgd",
    "train.dense_optimizer.lr": 0.005,
    "train.sparse_optimizer.type": "sgd",
    "train.sparse_optimizer.lr": 0.1,
}
PRESETS = {
    "two_tower": {"model.hidden": [12], "model.temperature": 0.2},
    "sasrec": {"model.blocks": 2, "model.heads": 2},
}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_matches_pytorch(cluster, preset):
    pytest.importorskip("torch").set_num_threads(1)
    from torch_retrieval import Towers

    job = matches.job(cluster, SETTINGS | PRESETS[preset] | {"model.type": preset})
    rows = list(matches.rows(STEPS * 2 * SLICE, seed=3))
    matches.write(cluster.dir / "train.csv", rows)
    (trained,) = job.train()

    model = Towers({k: v for k, v in job.settings.items() if k != "model.dropout"}, rows)
    slices = [rows[start : start + SLICE] for start in range(0, len(rows), SLICE)]
    assert any(len({row["movie"] for row in part}) < SLICE for part in slices)
    losses = [model.step(slices[2 * step : 2 * step + 2]) for step in range(STEPS)]
    assert trained.done["loss"] == pytest.approx(statistics.mean(losses), abs=TOLERANCE)

    def check(saved, expected, name):
        assert_allclose(saved, expected, rtol=0, atol=TOLERANCE, err_msg=name)

    checkpoint = Checkpoint(job.checkpoints, STEPS)
    for name, variable in model.variables.items():
        check(checkpoint.dense(name, *variable.shape), variable.tolist(), name)
    table = checkpoint.tables["embedding"]
    assert table.ids.tolist() == sorted(model.rows)
    check(table.weights, [model.rows[i].tolist() for i in sorted(model.rows)], "rows")
    table = checkpoint.tables["item_frequency"]
    places = table.find([id_of("movie", movie) for movie in model.frequencies])
    expected = [total for total, _ in model.frequencies.values()]
    assert_allclose(table.weights[places, 0], expected, rtol=1e-5)
    towers = model.towers(matches.read(cluster.dir / "eval.csv"))
    for name, vectors in zip(("query", "item"), towers, strict=True):
        check(matches.embed(job, name, "eval.csv"), vectors.tolist(), name)
