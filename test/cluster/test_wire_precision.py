"""`cluster.wire_precision: bf16` halves the values on the wire, and keeps the promises."""

import struct

import numpy
import pytest
from checkpoint_reader import Checkpoint
from harness.wire import Connection, Status, Type, rows_payload

BF16 = {"cluster.wire_precision": "bf16"}


def test_a_server_widens_gradients_and_rounds_rows_as_pytorch_does(cluster):
    import torch

    connection = Connection(cluster, cluster.server()).open_job(dim=3)
    ids = list(range(401))
    rows = numpy.random.default_rng(1).normal(size=3 * len(ids)).astype("<f4")
    rows[:2] = 1 + 2**-8, 1 + 3 * 2**-8  # Ties.
    assert connection.send_gradient(0, ids, -rows)["status"] == Status.OK
    rounded = torch.from_numpy(rows).bfloat16()
    halves = rounded.view(torch.int16).numpy().tobytes()
    assert connection.call(Type.PREFETCH, rows_payload(ids), bf16=1)["payload"] == halves

    send = {"sequence": 1, "steps": 1, "weight": 1.0, "bf16": 1}
    assert "error" not in connection.call(Type.SEND, rows_payload(ids) + halves, **send)
    assert connection.fetch(ids) == (rows - rounded.float().numpy()).tolist()

    send["sequence"] = 2
    refusal = connection.call(Type.SEND, rows_payload(ids) + halves * 2, **send)
    assert "does not match its counts" in refusal["error"]
    not_a_number = struct.pack("<3H", 0, 0x7FC0, 0)
    refusal = connection.call(Type.SEND, rows_payload([1]) + not_a_number, **send)
    assert refusal["status"] == Status.DIVERGED


def test_sync_mode_gives_the_same_bits_on_any_number_of_servers(cluster):
    exact = cluster.job({"train.mode": "sync", "train.threads": 2})
    servers = cluster.servers(3)
    jobs = [exact.but(BF16 | {"checkpoint.dir": f"on-{n}"}, servers[:n]) for n in (0, 1, 3)]
    aucs = [job.train()[0].done["eval"]["auc"] for job in (exact, *jobs)]
    prints = [Checkpoint(job.checkpoints).fingerprint() for job in (exact, *jobs)]
    assert prints[0] != prints[1] == prints[2] == prints[3]
    assert aucs[1] == pytest.approx(aucs[0], abs=0.002)


def test_async_mode_learns_and_geo_mode_is_refused(cluster):
    job = cluster.job(BF16 | {"train.mode": "async"}, cluster.servers(2))
    assert job.train()[0].done["eval"]["auc"] > 0.7
    refused = job.but({"train.mode": "geo"}).start().wait(2)
    assert "cluster.wire_precision" in refused.stderr
