"""pserver --memory. Rows are wide here, so that a few thousand fill a server."""

import re

import numpy
import pytest
from checkpoint_reader import Checkpoint
from harness import SANITIZED, audit, clicks, wait_until
from harness.library import Client, Failure, table

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory would fill the limit")

LIMIT = 40 << 20
REFUSAL = r"memory limit of 40(\.0)? MiB.*Raise --memory"
# 12 KiB a row.
WIDE = {"model.type": "fm", "model.dim": 1024, "model.hidden": None, "data.sparse": ["row"]}
WIDE |= {"train.sparse_optimizer.type": "adam"}
ROWS = 6000


def wide_job(cluster, settings, servers, trainers=1):
    job = cluster.job(WIDE | settings, servers, trainers)
    clicks.write(cluster.dir / "train.csv", ROWS)
    return job


def assert_stayed_within(server):
    assert LIMIT / 2 < server.process.memory("VmHWM") <= LIMIT


@pytest.mark.parametrize("mode", ["async", "sync", "geo"])
def test_a_full_server_has_its_job_saved_and_a_larger_one_finishes_it(cluster, mode):
    servers = [cluster.server(), cluster.server("--memory", "40MiB")]
    # In sync mode a job that may lose rows is refused like any other.
    settings = {
        "train.mode": mode,
        "train.geo_steps": 2,
        "table.ttl": 1000 if mode == "sync" else None,
    }
    job = wide_job(cluster, settings, servers, trainers=2)
    for rank in job.train(status=1):
        assert re.search(f"{servers[1].address}.*{REFUSAL}", rank.stderr)
        assert f"the job is saved up to step {Checkpoint(job.checkpoints).step}." in rank.stderr
    assert_stayed_within(servers[1])

    servers[1].flags = ("--memory", "16MiB")
    servers[1].restart()
    for rank in job.train(status=1):
        assert "does not fit in its memory limit of 16" in rank.stderr
    assert servers[1].process.memory("VmHWM") <= 18 << 20

    servers[1].flags = ()
    servers[1].restart()
    job.train()
    rows = Checkpoint(job.checkpoints).tables["embedding"]
    assert rows.adam_steps.tolist() == [1] * ROWS


def test_a_full_server_ends_a_job_that_cannot_save_and_serves_the_next(cluster):
    server = cluster.server(conf="memory: 40MiB")
    settings = {"checkpoint.dir": None, "train.mode": "sync"}
    for rank in wide_job(cluster, settings, [cluster.server(), server], 2).train(status=1):
        assert "nothing was saved" in rank.stderr
    assert_stayed_within(server)
    wait_until(lambda: server.process.memory() < LIMIT / 2, "the rows to be freed")
    small = cluster.job(audit.SETTINGS, [server])
    small.train()
    audit.assert_each_row_applied(small)


def test_a_full_server_evicts_where_the_job_allows_it(cluster):
    server = cluster.server("--memory", "40MiB")
    client = Client(cluster, [server], [table(dim=64, ttl=10**6)])
    for step in range(150):
        ids = numpy.arange(step * 2000, (step + 1) * 2000)
        ids[0] = 0
        client.send(step, ids, numpy.full((2000, 64), -1)).wait()
    assert "new rows evict the coldest" in server.process.stderr
    assert_stayed_within(server)
    assert [row[0] for row in client.read([0, 1, ids[-1]])] == [150, 0, 1]


def test_a_table_too_small_to_evict_from_is_saved_like_any_other(cluster):
    server = cluster.server("--memory", "40MiB")
    settings = {"train.mode": "async", "table.ttl": 10**6}
    (rank,) = wide_job(cluster, settings, [server]).train(status=1)
    assert re.search(REFUSAL, rank.stderr) and "the job is saved up to" in rank.stderr
    assert_stayed_within(server)


def test_short_rows_fill_a_server_and_do_not_grow_once_loaded_at_its_limit(cluster):
    """The index doubles on the way, and is a large part of the memory."""
    server, batch = cluster.server(start=False), 20_000
    rows = []
    for limit, steps in [(128 << 20, range(180)), (112 << 20, range(180, 183))]:
        server.flags = ("--memory", limit)
        server.start()
        client = Client(cluster, [server], [table(dim=1, ttl=10**6)], dir="out", resume=1)
        for step in steps:
            client.send(step, numpy.arange(batch) + step * batch, numpy.ones(batch)).wait()
        client.checkpoint().wait()
        rows.append(server.jobs()[0]["rows"])
        assert 0.6 * limit < server.process.memory("VmHWM") <= limit
        client.close()
        server.process.kill()
    assert rows[1] == rows[0] < 180 * batch


def test_a_request_or_reply_that_does_not_fit_is_refused(cluster):
    server = cluster.server("--memory", "40MiB")
    client = Client(cluster, [server], [table(dim=1024)])
    ids = numpy.arange(20_000)
    with pytest.raises(Failure, match="FAILED: .*a large message does not fit"):
        client.read(ids)
    assert client.read([1]) == [[0] * 1024]
    with pytest.raises(Failure, match="FAILED: .*a large message does not fit"):
        client.send(0, ids, numpy.ones((len(ids), 1024), numpy.float32)).wait()
    # The request is twice the limit, and a buffer may be copied as it grows.
    assert server.process.memory("VmHWM") < 1.5 * LIMIT
    other = Client(cluster, [server], job="other")
    other.send(0, [1], [-1, -1]).wait()
    assert other.read([1]) == [[1, 1]]


@pytest.mark.parametrize("sync", [0, 1])
def test_a_library_is_refused_new_rows_and_can_still_train_and_save(cluster, sync):
    """Short rows, so that the index is a large part of the memory."""
    servers = [cluster.server("--memory", "40MiB")]
    client = Client(cluster, servers, dir="out", sync=sync)
    step, batch = 0, 20_000
    with pytest.raises(Failure, match=f"FAILED: .*{servers[0].address}.*{REFUSAL}"):
        for step in range(1000):
            client.send(step, range(step * batch, (step + 1) * batch), [-1] * 2 * batch).wait()
            if sync:
                client.batch_barrier().wait()
    client.send(step + 1, [0], [-1, -1]).wait()
    if sync:
        client.batch_barrier().wait()
    client.checkpoint().wait()
    rows = Checkpoint(cluster.dir / "out").tables["rows"]
    assert len(rows.ids) == step * batch
    assert rows.weights[:2, 0].tolist() == [2, 1]
    assert_stayed_within(servers[0])


def test_a_limit_too_small_to_run_in_is_refused(cluster):
    assert "--memory" in cluster.run("pserver", "--memory", "1MiB", status=2).stderr
