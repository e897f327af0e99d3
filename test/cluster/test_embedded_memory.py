"""table.memory, and `ulimit -v`. Rows are wide here, so that a few thousand fill the memory."""

import re

import pytest
from checkpoint_reader import Checkpoint
from harness import SANITIZED, clicks

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory would fill the limit")

# 12 KiB a row.
WIDE = {"model.type": "fm", "model.dim": 1024, "model.hidden": None, "data.sparse": ["row"]}
WIDE |= {"train.sparse_optimizer.type": "adam", "data.eval": None, "train.threads": 2}
ROWS = 8000
SMALL = ("--set", "table.memory=64MiB")


def wide_job(cluster, settings, rows=ROWS, servers=()):
    job = cluster.job(WIDE | settings, servers)
    clicks.write(cluster.dir / "train.csv", rows)
    return job


def assert_saved_and_can_finish(job, log, rows=ROWS):
    assert f"the job is saved up to step {Checkpoint(job.checkpoints).step}." in log
    assert 0 < len(Checkpoint(job.checkpoints).tables["embedding"].ids) < rows
    job.train()
    assert Checkpoint(job.checkpoints).tables["embedding"].adam_steps.tolist() == [1] * rows


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_a_full_trainer_saves_and_one_with_more_memory_finishes(cluster, mode):
    """The deadline is short, since a trainer sends itself no heartbeats."""
    job = wide_job(cluster, {"train.mode": mode, "cluster.rpc_deadline": "100ms"})
    (rank,) = job.train(*SMALL, status=1)
    assert re.search(r"the trainer is at its memory limit of 64.*Raise table.memory", rank.stderr)
    assert "server is" not in rank.stderr
    assert_saved_and_can_finish(job, rank.stderr)
    reader = job.run("predict", "--input", "train.csv", *SMALL, status=1)
    assert "does not fit in the trainer's memory limit of 64" in reader.stderr


def test_a_limit_on_the_address_space_is_kept_too(cluster):
    rows = 25_000
    job = wide_job(cluster, {"train.threads": 1}, rows)
    one_heap = {"MALLOC_ARENA_MAX": "1"}
    rank = job.start(wrapper=["prlimit", f"--as={256 << 20}"], env=one_heap).wait(1)
    assert "Raise `ulimit -v`" in rank.stderr
    assert f"the job is saved up to step {Checkpoint(job.checkpoints).step}." in rank.stderr


def test_a_full_trainer_evicts_where_the_job_allows_it(cluster):
    rows = 100_000
    job = wide_job(cluster, {"train.mode": "async", "model.dim": 64, "table.ttl": 10**6}, rows)
    (rank,) = job.train(*SMALL)
    assert "new rows evict the coldest" in rank.stderr and rank.done["rows"] == rows
    assert 16_384 < len(Checkpoint(job.checkpoints).tables["embedding"].ids) < rows


def test_the_servers_of_launch_share_the_limit_and_others_refuse_it(cluster):
    job = wide_job(cluster, {})
    log = job.run("launch", "--pservers", 2, *SMALL, status=1).stderr
    assert "memory limit of 32" in log and "the job is saved up to" in log
    (rank,) = job.but(servers=[cluster.server()]).train(*SMALL, status=2)
    assert "table.memory" in rank.stderr and "--memory" in rank.stderr
