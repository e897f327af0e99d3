"""In sync mode, the model does not depend on the cluster or on where the run was stopped."""

import pytest
from checkpoint_reader import Checkpoint
from harness import clicks
from harness.proxy import Proxy
from numpy.testing import assert_allclose

SYNC = {"train.mode": "sync", "train.threads": 2}


def outcome(job):
    job.train()
    return job.predict(), Checkpoint(job.checkpoints).fingerprint()


@pytest.mark.parametrize("data", ["generated", pytest.param("movielens", marks=pytest.mark.slow)])
def test_embedded_one_server_and_three_give_the_same_bytes(cluster, data):
    job = cluster.job(SYNC, base=clicks.movielens() if data == "movielens" else None)
    servers = cluster.servers(3)
    expected = outcome(job)
    for count in (1, 3):
        assert outcome(job.but({"checkpoint.dir": f"on-{count}"}, servers[:count])) == expected
    scores = job.but({"checkpoint.dir": "on-3"}, servers[:2]).predict()
    assert scores == job.but({"checkpoint.dir": "on-3"}).predict() == expected[0]


def test_the_seed_changes_the_model_and_saving_does_not(cluster):
    job = cluster.job(SYNC, cluster.servers(2), trainers=2)
    expected = outcome(job)
    assert outcome(job.but({"checkpoint.dir": "often", "checkpoint.every": 3})) == expected
    assert outcome(job.but({"checkpoint.dir": "timed", "checkpoint.every": "1ms"})) == expected
    assert outcome(job.but({"checkpoint.dir": "other", "seed": 2}))[0] != expected[0]


def test_four_virtual_workers_agree_to_rounding_with_one(cluster):
    single = cluster.job(
        clicks.FIXED_DEFAULTS | {"data.shuffle": False, "train.virtual_workers": 1}
    )
    settings = {"train.virtual_workers": 4, "checkpoint.dir": "four"}
    four = single.but(settings, cluster.servers(3), 4)
    single.train()
    assert "batches of 32 in 4 slices" in four.train()[0].stderr
    scores = [[float(score) for score in job.predict().split()] for job in (single, four)]
    assert_allclose(*scores, rtol=0, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
@pytest.mark.parametrize("servers", [0, 2])
def test_a_stop_between_epochs_keeps_the_optimizers_state(cluster, optimizer, servers):
    settings = {f"train.{kind}_optimizer.type": optimizer for kind in ("dense", "sparse")}
    settings |= {"train.mode": "sync", "train.epochs": 2}
    job = cluster.job(settings, cluster.servers(servers))
    job.but({"train.epochs": 1}).train()
    for server in job.servers:
        server.restart()
    assert outcome(job) == outcome(job.but({"checkpoint.dir": "straight"}))


@pytest.mark.threads
@pytest.mark.parametrize("seed", range(2))
def test_dropped_connections_change_no_bit(cluster, seed):
    job = cluster.job(SYNC | {"checkpoint.every": 5}, cluster.servers(2), trainers=2)
    proxies = [Proxy(cluster, server, (1000, 60_000), seed) for server in job.servers]
    assert outcome(job.but({"checkpoint.dir": "cut"}, proxies)) == outcome(job)
    assert min(proxy.cuts for proxy in proxies) >= 5
