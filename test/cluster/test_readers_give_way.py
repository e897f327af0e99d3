"""A reader never costs a job that trains a row, or its life."""

import contextlib
import os
from pathlib import Path

import numpy
import pytest
from checkpoint_reader import Checkpoint
from harness import SANITIZED, clicks, wait_until
from harness.library import Client, table

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory would fill the limit")

# The reader's copy takes 47 MiB, and the live job 60: each fits alone.
LIMIT = 101 << 20
MODEL = {"model.type": "fm", "model.dim": 1024, "model.hidden": None, "data.sparse": ["row"]}
MODEL |= {"train.sparse_optimizer.type": "adam", "data.eval": None}
MODEL_ROWS, CHUNK_ROWS = 4000, 1000
DIM, BATCH, STEPS = 256, 500, 120


@pytest.fixture
def server(cluster):
    return cluster.server("--memory", LIMIT)


@pytest.fixture
def model(cluster, server):
    job = cluster.job(MODEL)
    clicks.write(cluster.dir / "train.csv", MODEL_ROWS)
    job.train()
    return job.but(servers=[server])


class Reader:
    """A predict that has loaded its copy, and waits for more input."""

    def __init__(self, job):
        rows, self.input = os.pipe()
        command = ["trainer", "predict", "--conf", job.path, "--input", "-"]
        self.process = job.cluster.start(*command, stdin=rows)
        os.close(rows)
        header, body = clicks.text(CHUNK_ROWS).encode().split(b"\n", 1)
        self.chunk, self.rows = body, 0
        os.write(self.input, header + b"\n")
        # It looks at the start of its input before it loads.
        wait_until(lambda: self.feed() or "using " in self.process.stderr, "the load")

    def feed(self):
        os.write(self.input, self.chunk)
        self.rows += CHUNK_ROWS

    def finish(self, status):
        with contextlib.suppress(BrokenPipeError):
            self.feed()
        os.close(self.input)
        return self.process.wait(status)

    def assert_gave_way(self):
        assert "a job that is training needs the memory" in self.finish(1).stderr


def grow(client, steps, sync=False):
    for step in steps:
        client.send(step, numpy.arange(BATCH) + step * BATCH, numpy.ones((BATCH, DIM))).wait()
        if sync:
            client.batch_barrier().wait()


@pytest.mark.parametrize("ttl, sync", [(10**6, 0), (0, 0), (0, 1)])
@pytest.mark.parametrize("steps_before_the_reader", [0, 40])
def test_a_job_that_grows_keeps_every_row(
    cluster, server, model, ttl, sync, steps_before_the_reader
):
    reader = None if steps_before_the_reader else Reader(model)
    client = Client(cluster, [server], [table(dim=DIM, ttl=ttl)], dir="live", sync=sync)
    grow(client, range(steps_before_the_reader), sync)
    reader = reader or Reader(model)
    steps = STEPS - 20 if ttl else STEPS  # Eviction begins before the server is full.
    grow(client, range(steps_before_the_reader, steps), sync)
    client.checkpoint().wait()
    assert len(Checkpoint(cluster.dir / "live").tables["rows"].ids) == steps * BATCH
    assert "evict" not in server.process.stderr
    assert server.process.memory("VmHWM") <= LIMIT
    reader.assert_gave_way()


def test_a_job_that_loads_its_checkpoint_takes_the_memory_back(cluster, server, model):
    client = Client(cluster, [server], [table(dim=DIM)], dir="live")
    grow(client, range(STEPS))
    client.checkpoint().wait()
    refused = model.run("predict", "--input", "train.csv", status=1)
    assert "beside the tables of any job that is training" in refused.stderr
    grow(client, [STEPS])
    client.close()

    server.restart()
    reader = Reader(model)
    client = Client(cluster, [server], [table(dim=DIM)], dir="live", resume=1)
    assert client.read([STEPS * BATCH - 1]) == [[-1] * DIM]
    reader.assert_gave_way()


def test_a_large_reply_takes_the_memory_back(cluster, server, model):
    reader = Reader(model)
    client = Client(cluster, [server], [table(dim=DIM)])
    client.prefetch(numpy.arange(STEPS * BATCH)).wait()
    reader.assert_gave_way()


def test_a_reader_that_costs_nothing_is_left_alone(cluster, server, model):
    reader = Reader(model)
    grow(Client(cluster, [server], [table(dim=DIM, ttl=10**6)]), range(10))
    score = Path(f"/proc/{reader.process.pid}/oom_score_adj")
    assert score.read_text() == "1000\n"
    assert len(reader.finish(0).stdout.split()) == reader.rows
