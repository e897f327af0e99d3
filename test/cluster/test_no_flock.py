"""A file system with no flock, such as Lustre mounted with noflock."""

import pytest
from checkpoint_reader import Checkpoint, steps
from harness.shims import Fault


@pytest.fixture
def env(cluster):
    return Fault(cluster, "fail", "flock", times=0).env


@pytest.mark.parametrize("servers", [0, pytest.param(2, marks=pytest.mark.threads)])
def test_a_job_saves_and_goes_on(cluster, env, servers):
    job = cluster.job({}, cluster.servers(servers, env=env))
    job.start(env=env).wait()
    job.but({"train.epochs": 2}).start(env=env).wait()
    assert Checkpoint(job.checkpoints).step == 126
    assert (job.checkpoints / ".lock-0").stat().st_size > 0, "a lease was used"


def test_a_live_run_keeps_others_out_and_a_dead_one_does_not(cluster, env):
    job = cluster.job({"train.epochs": 1_000_000, "checkpoint.every": "100ms"})
    first = job.start(env=env)
    first.wait_for(lambda: steps(job.checkpoints), "a checkpoint")
    assert "another run is writing to" in job.start(env=env).wait(2).stderr
    assert "a job is writing to" in job.run("checkpoints", "prune", env=env, status=2).stderr
    first.kill()
    saved = steps(job.checkpoints)
    second = job.start(env=env)
    second.wait_for(lambda: steps(job.checkpoints) != saved, "a later checkpoint")
