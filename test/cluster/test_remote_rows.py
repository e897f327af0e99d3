"""`trainer serve --remote-rows`: the rows stay on servers, behind a cache."""

import signal

import numpy
import pytest
from checkpoint_reader import Checkpoint
from harness import SANITIZED, clicks, serving
from harness.library import Client, table

STALE = "sherd_serve_model_stale"
SMALL_CACHE = ("--remote-rows", "--row-cache", "2KiB")


def cached(served, result):
    return served.metrics()[f'sherd_serve_row_cache_total{{result="{result}"}}']


def scores_of(served, job):
    return serving.printed(served.predict(serving.rows_of(job.cluster.dir / "eval.csv"))["scores"])


def await_loads(served, count):
    served.process.wait_for(lambda: served.process.stderr.count("(loaded in") == count, "a load")


def assert_unavailable(served, job):
    with pytest.raises(AssertionError, match="503"):
        scores_of(served, job)


@pytest.mark.threads
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_scores_are_those_of_predict_whatever_the_cache_holds(cluster, precision):
    settings = {"table.precision": precision, "data.sparse": ["row", "user", "item"]}
    job = cluster.job(settings, servers=cluster.servers(2))
    job.train()
    expected = job.predict()
    served = serving.start(job, "--remote-rows")
    assert scores_of(served, job) == expected
    misses = cached(served, "miss")
    assert scores_of(served, job) == expected
    assert cached(served, "miss") == misses  # The eval rows' unseen ids are cached too.
    assert cached(served, "hit") >= misses > clicks.EVAL_ROWS

    small = serving.start(job, *SMALL_CACHE)
    assert scores_of(small, job) == scores_of(small, job) == expected
    assert cached(small, "miss") > 1.5 * misses
    assert small.metrics()["sherd_serve_table_bytes"] <= 2048


def test_it_keeps_its_checkpoint_across_restarts_of_the_servers_while_that_exists(cluster):
    servers = cluster.servers(2)
    job = cluster.job({"checkpoint.keep": 2}, servers=servers)
    job.train()
    first = job.predict()
    served = serving.start(job, *SMALL_CACHE)
    pinned = serving.start(job, *SMALL_CACHE, "--checkpoint", 63)
    job.but({"train.epochs": 2}).train()
    servers[0].process.signal(signal.SIGTERM)
    servers[0].process.wait(0)
    servers[0].start()
    for each in (served, pinned):
        await_loads(each, 2)
        assert scores_of(each, job) == first
    assert all(
        sum("(reader" in j["name"] and j["rows"] > 0 for j in s.jobs()) == 2 for s in servers
    )

    job.but({"train.epochs": 3}).train()  # It prunes the first.
    assert scores_of(served, job) == first
    assert served.process.stderr.count("have lost the rows") == 1
    servers[1].restart()
    await_loads(served, 3)
    assert scores_of(served, job) == job.predict() != first
    pinned.process.wait_for_log("serving only the cached rows of step-63")
    assert pinned.metrics()[STALE] == 1
    assert_unavailable(pinned, job)


def test_cached_rows_are_served_while_a_server_is_away(cluster):
    server = cluster.server()
    job = cluster.job({"cluster.rpc_deadline": "2s"}, servers=[server])
    job.but({"cluster.rpc_deadline": "60s"}).train()
    expected = job.but({"cluster.rpc_deadline": "60s"}).predict()
    served = serving.start(job, "--remote-rows")
    row = serving.rows_of(cluster.dir / "eval.csv")[:1]
    reply = served.predict(row)
    server.process.kill()
    assert_unavailable(served, job)
    assert served.predict(row) == reply
    served.process.wait_for(lambda: served.metrics()[STALE] == 1, "staleness")
    # Meanwhile a new run moves the checkpoint to `previous`.
    job.but({"seed": 5}, servers=[]).train("--fresh")
    server.start()
    served.process.wait_for(lambda: served.metrics()[STALE] == 0, "the rows to be back")
    assert scores_of(served, job) == expected


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory would fill the limit")
def test_the_copy_gives_way_to_a_job_that_trains_and_comes_back_after_it(cluster):
    # The copy takes 47 MiB, and the live job 60: each fits alone.
    server = cluster.server("--memory", 101 << 20)
    job = cluster.job({"model.type": "fm", "model.dim": 1024, "model.hidden": None})
    job = job.but({"data.sparse": ["row"], "train.sparse_optimizer.type": "sgd"})
    clicks.write(cluster.dir / "train.csv", 12000)
    clicks.write(cluster.dir / "eval.csv", 20)
    job.train()
    expected = job.predict()
    served = serving.start(job.but(servers=[server]), *SMALL_CACHE)
    client = Client(cluster, [server], [table(dim=256)], dir="live")
    for step in range(120):
        client.send(step, numpy.arange(500) + step * 500, numpy.ones((500, 256))).wait()
    served.process.wait_for_log("a job that is training needs the memory")
    served.process.wait_for_log("serving only the cached rows")
    assert_unavailable(served, job)
    client.checkpoint().wait()
    assert len(Checkpoint(cluster.dir / "live").tables["rows"].ids) == 120 * 500
    client.complete()
    client.close()
    served.process.wait_for(lambda: served.metrics()[STALE] == 0, "the rows to be back")
    assert scores_of(served, job) == expected


def test_it_needs_servers(cluster):
    job = cluster.job()
    job.train()
    refusal = job.run("serve", "--listen", "127.0.0.1:0", "--remote-rows", status=2)
    assert "lists no cluster.pservers" in refusal.stderr
