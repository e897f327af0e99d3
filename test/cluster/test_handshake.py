"""A process that does not belong to a running job is refused, and the job is not disturbed."""

import pytest
from harness import audit, clicks
from harness.proxy import Proxy


def test_strangers_are_refused_with_the_reason(cluster):
    servers = cluster.servers(2)
    job = cluster.job(audit.SETTINGS, servers, trainers=2)
    clicks.write(cluster.dir / "other.csv", 100)
    first = job.start(rank=0)
    first.wait_for_log("waiting for trainer rank 1")

    strangers = [
        (job.start(rank=0), f"(pid {first.pid}); give each trainer a --rank of its own"),
        (job.start("--fresh", rank=0), "rank 0 is held by a live process"),
        (job.but(servers=servers[::-1]).start(rank=1), "in the same order everywhere"),
        (job.but(servers=servers[:1]).start(rank=1), "in the same order everywhere"),
        (job.but({"name": "other"}).start(rank=0), "it uses the same checkpoint.dir"),
        (job.but({"train.batch_size": 7}).start(rank=1), "train.batch_size"),
        (job.but({"train.epochs": 2}).start(rank=1), "train.epochs"),
        (job.but({"train.mode": "async"}).start(rank=1), "mode"),
        (job.but({"seed": 2}).start(rank=1), "seed"),
        (job.but({"data.train": "other.csv"}).start(rank=1), "data.train"),
        (job.but(trainers=3).start(rank=2), "trainers"),
    ]
    for stranger, cause in strangers:
        assert cause in stranger.wait(2).events()[-1]["message"]

    second = job.start(rank=1)
    assert first.wait().done["rows"] + second.wait().done["rows"] == clicks.TRAIN_ROWS
    audit.assert_each_row_applied(job)


def test_a_server_that_is_listed_twice_is_refused(cluster):
    server = cluster.server()
    assert "listed twice" in cluster.job(servers=[server, server]).train(status=2)[0].stderr
    alias = Proxy(cluster, server)
    assert "list each server once" in cluster.job(servers=[server, alias]).train(status=2)[0].stderr


@pytest.mark.threads
def test_jobs_share_servers_at_the_same_time(cluster):
    job = cluster.job({"train.mode": "sync", "train.epochs": 2}, cluster.servers(2))
    jobs = [job.but({"seed": seed, "checkpoint.dir": f"shared-{seed}"}) for seed in (1, 2)]
    for trainer in [each.start() for each in jobs]:
        trainer.wait()
    job.but(servers=[]).train()
    assert jobs[0].predict() == job.predict() != jobs[1].predict()
