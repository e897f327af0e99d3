"""data.keep_negatives trains on fewer rows, and leaves the scores' meaning alone."""

import math
import random

import pytest
from checkpoint_reader import Checkpoint
from harness import clicks

RATES = {"a": 0.02, "b": 0.1, "c": 0.3}


def write_rare(path, count, seed):
    """Returns the count of positives. In the line format, the kinds are ids."""
    draw = random.Random(seed)
    rows = [(kind, int(draw.random() < RATES[kind])) for kind in draw.choices("abc", k=count)]
    if path.suffix == ".csv":
        path.write_text("kind,label\n" + "".join(f"{kind},{label}\n" for kind, label in rows))
    else:
        path.write_text("".join(f"{2 * label - 1} {ord(kind)}:1\n" for kind, label in rows))
    return sum(label for _, label in rows)


def rare_job(cluster, settings, suffix="csv"):
    write_rare(cluster.dir / f"later.{suffix}", 30000, seed=2)
    base = {"data.train": f"rare.{suffix}", "data.eval": f"later.{suffix}", "model.type": "lr"}
    return cluster.job(settings, base=clicks.COMMON | base)


@pytest.mark.parametrize(
    ("share", "batch_size", "suffix"),
    [(0.1, 256, "csv"), (0.1, 32, "libsvm"), (0.01, 32, "csv")],
)
def test_scores_stay_calibrated_however_few_negatives_a_batch_keeps(
    cluster, share, batch_size, suffix
):
    positives = write_rare(cluster.dir / f"rare.{suffix}", 60000, seed=1)
    settings = {"data.keep_negatives": share, "train.batch_size": batch_size}
    done = rare_job(cluster, settings, suffix).train()[0].done
    # Each batch keeps one negative at the least.
    negatives = max(share * (60000 - positives), 60000 / batch_size)
    assert done["rows"] - positives == pytest.approx(negatives, rel=0.02)
    assert done["eval"]["rows"] == 30000
    assert done["eval"]["calibration"] == pytest.approx(1, abs=0.07)
    best = sum(-p * math.log(p) - (1 - p) * math.log(1 - p) for p in RATES.values()) / 3
    assert done["eval"]["logloss"] == pytest.approx(best, abs=0.01)


def test_a_slice_is_sized_by_the_rows_that_it_keeps(cluster):
    write_rare(cluster.dir / "rare.csv", 5000, seed=1)
    job = rare_job(cluster, {"data.keep_negatives": 0.1, "train.batch_size": 4096})
    # 14% are positive, and a tenth of the rest makes that 926 rows of 4,096.
    assert "decided train.virtual_workers: 4\n" in job.run("check").stderr


def test_each_epoch_draws_other_negatives(cluster):
    settings = {"data.sparse": ["row"], "data.keep_negatives": 0.3, "data.shuffle": False}
    positives = sum(line[0] == "1" for line in clicks.lines(clicks.TRAIN_ROWS))
    done = cluster.job(settings | {"train.epochs": 3}).train()[0].done
    seen = (done["table_rows"] - positives) / (clicks.TRAIN_ROWS - positives)
    assert 0.6 < seen < 0.8  # 1 - 0.7 ** 3, and more where a small slice keeps its one.


def test_the_model_has_the_same_bits_on_any_hardware(cluster):
    alone = cluster.job({"data.keep_negatives": 0.25, "train.epochs": 2})
    spread = alone.but({"checkpoint.dir": "spread", "train.threads": 2}, cluster.servers(2), 2)
    rows = [sum(rank.done["rows"] for rank in job.train()) for job in (alone, spread)]
    assert rows[0] == rows[1] < 1.5 * clicks.TRAIN_ROWS
    assert (
        Checkpoint(alone.checkpoints).fingerprint() == Checkpoint(spread.checkpoints).fingerprint()
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data.keep_negatives": 0}, "must be at least 0.0001"),
        ({"data.keep_negatives": 10}, "must be at most 1"),
        ({"data.keep_negatives": 0.5, "model.task": "regression"}, "needs a binary label"),
    ],
)
def test_a_wrong_share_is_refused(cluster, settings, cause):
    assert f"data.keep_negatives: {cause}" in cluster.job(settings).run("train", status=2).stderr
