"""Rows train whatever the size of their weights, since only the ratios within a step count."""

import numpy
import pytest
from harness import clicks
from numpy.testing import assert_allclose

BASE = clicks.FIXED_DEFAULTS | {
    "data.weight": "w",
    "data.shuffle": False,
    "model.batch_norm": True,
    "train.clip_norm": 1,
    "train.dense_optimizer.type": "sgd",
    "train.dense_optimizer.lr": 0.05,
}
SYNC = {"train.mode": "sync", "train.threads": 2}
# The settings, servers and trainers.
SET_UPS = {
    "async": ({"train.mode": "async"}, 0, 1),
    "geo": ({"train.mode": "geo"}, 1, 1),
    "sync": (SYNC, 0, 1),
    "sync, two trainers": (SYNC | {"train.build_strategy.gradient_scale": "sum"}, 2, 2),
}
ROWS = 513  # The last batch is one row.


def scores(job, name, weight_of):
    lines = [f"{line},{weight_of(n)!r}\n" for n, line in enumerate(clicks.lines(ROWS))]
    (job.cluster.dir / f"{name}.csv").write_text(f"{clicks.HEADER},w\n{''.join(lines)}")
    job = job.but({"data.train": f"{name}.csv", "checkpoint.dir": name})
    job.train()
    return numpy.float64(job.predict().split())


def job_for(cluster, set_up):
    settings, servers, trainers = SET_UPS[set_up]
    return cluster.job(BASE | settings, cluster.servers(servers), trainers)


@pytest.mark.parametrize("set_up", SET_UPS)
def test_a_common_factor_changes_no_score(cluster, set_up):
    job = job_for(cluster, set_up)
    expected = scores(job, "plain", lambda n: n % 4)
    assert abs(expected - scores(job, "unweighted", lambda n: 1)).max() > 0.01
    for power in -149, -30, 126:  # From the least float to nearly the greatest.
        scaled = scores(job, f"times{power}", lambda n, power=power: n % 4 * 2.0**power)
        assert_allclose(scaled, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("set_up", SET_UPS)
def test_the_weights_may_change_in_size_from_step_to_step(cluster, set_up):
    job = job_for(cluster, set_up)
    step_rows = job.settings["train.batch_size"]
    factors = [2.0**-120, 1, 2.0**100, 2.0**-24]
    scaled = scores(job, "scaled", lambda n: (1 + n % 3) * factors[n // step_rows % 4])
    assert_allclose(scaled, scores(job, "plain", lambda n: 1 + n % 3), rtol=0, atol=1e-6)


@pytest.mark.parametrize("trainers, threads", [(1, 2), (2, 1)])
def test_batches_of_unlike_weight_add_up_as_one_batch_does(cluster, trainers, threads):
    """The two halves of each step lie on either side of a change of unit."""
    settings = BASE | {"train.mode": "sync", "model.batch_norm": None, "train.clip_norm": None}
    whole = cluster.job(settings | {"train.batch_size": 64, "train.virtual_workers": 1})
    split = {"train.threads": threads, "train.virtual_workers": 2}
    halves = whole.but(split, cluster.servers(1), trainers)

    def weight_of(n):
        return 2.0**-70 * (1 + 3 * (n // 32 % 2))

    expected = scores(whole, "whole", weight_of)
    assert_allclose(scores(halves, "halves", weight_of), expected, rtol=0, atol=1e-5)
