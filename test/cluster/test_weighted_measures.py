"""Evaluation counts each row by its weight."""

import numpy
import pytest
from harness import clicks


def weighted_auc(scores, labels, weights):
    """By its definition: the weighted share of (positive, negative) pairs that are in order."""
    pairs = numpy.outer(weights * labels, weights * (1 - labels))
    order = (numpy.sign(scores[:, None] - scores) + 1) / 2
    return (pairs * order).sum() / pairs.sum() if pairs.any() else None


def write_weighted(path, count, seed):
    """Returns the labels, users and weights. Positives weigh more, and some rows nothing."""
    lines = list(clicks.lines(count, seed=seed))
    labels = numpy.float64([line[0] for line in lines])
    weights = numpy.random.default_rng(seed).choice([0, 0.25, 1, 3], count) * (1 + labels)
    rows = "".join(f"{line},{weight}\n" for line, weight in zip(lines, weights, strict=True))
    path.write_text(f"{clicks.HEADER},w\n{rows}")
    return labels, numpy.array([line.split(",")[2] for line in lines]), weights


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_each_measure_counts_rows_by_their_weight(cluster, task):
    write_weighted(cluster.dir / "a.csv", 1000, 1)
    labels, users, weights = write_weighted(cluster.dir / "b.csv", 400, 2)
    settings = {"data.train": "a.csv", "data.eval": "b.csv", "data.weight": "w", "model.task": task}
    job = cluster.job(settings | {"train.eval_group": "user" if task == "binary" else None})
    reported = job.train()[0].done["eval"]

    scores = numpy.float64(job.predict().split())
    expected = {"rows": 400, "calibration": weights @ scores / (weights @ labels)}
    mean = numpy.average(labels, weights=weights)
    if task == "binary":
        losses = -numpy.log(numpy.where(labels, scores, 1 - scores))
        groups = [users == user for user in set(users)]
        aucs = [(weighted_auc(scores[g], labels[g], weights[g]), weights[g].sum()) for g in groups]
        mixed = numpy.float64([pair for pair in aucs if pair[0] is not None])
        expected |= {
            "auc": weighted_auc(scores, labels, weights),
            "logloss": numpy.average(losses, weights=weights),
            "constant_logloss": -mean * numpy.log(mean) - (1 - mean) * numpy.log(1 - mean),
            "group_auc": numpy.average(mixed[:, 0], weights=mixed[:, 1]),
        }
    else:
        expected["rmse"] = numpy.average((scores - labels) ** 2, weights=weights) ** 0.5
        expected["constant_rmse"] = numpy.average((mean - labels) ** 2, weights=weights) ** 0.5
    assert {key: reported[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_early_stopping_keeps_the_model_that_is_best_by_weight(cluster):
    (cluster.dir / "rows.csv").write_text("label,item,w\n1,a,1\n0,a,9\n")
    settings = {"data.train": "rows.csv", "data.eval": "rows.csv", "data.weight": "w"}
    settings |= {"data.sparse": ["item"], "model.type": "lr", "train.eval_metric": "logloss"}
    settings |= {"train.epochs": 40, "train.early_stopping": 3, "train.sparse_optimizer.lr": 0.5}
    result = cluster.job(settings, base=clicks.COMMON).train()[0].done["eval"]
    assert result["logloss"] == pytest.approx(0.3251, abs=0.002)
    assert result["calibration"] == pytest.approx(1, abs=0.15)
