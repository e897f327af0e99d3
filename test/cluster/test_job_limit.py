"""How many jobs a server holds."""

import msgpack
from harness import wait_until
from harness.wire import Connection, Status, Type

JOBS_MAX, FINISHED_JOBS_MAX = 1024, 256
SHAPE = {"trainers": 1, "workers": 1, "shards": 1, "token": 1, "supervised": 1}
SHAPE |= {"schema": msgpack.packb({"name": "rows", "dim": 2, "optimizer.lr": 1.0})}


def visit(cluster, server, name, *requests, **fields):
    """Joins a job, makes the requests and leaves. Returns the last reply."""
    peer = Connection(cluster, server)
    reply = peer.call(Type.JOIN, name=name, deadline_ms=3_600_000, **SHAPE | fields)
    for request in requests:
        assert reply["status"] == Status.OK
        reply = peer.call(request)
    peer.close()
    return reply


def test_finished_jobs_take_no_place_and_only_the_last_to_finish_are_remembered(cluster):
    server = cluster.server()
    long_job = Connection(cluster, server).join("long", supervised=1)
    for number in range(JOBS_MAX + 10):
        assert visit(cluster, server, f"job {number}", Type.FINISH)["status"] == Status.OK
    long_job.call(Type.FINISH)
    long_job.close()
    visit(cluster, server, "last", Type.FINISH)
    wait_until(lambda: "'last' has finished" in server.process.stderr, "a tick")
    visit(cluster, server, "very last", Type.FINISH)
    wait_until(lambda: "'very last' has finished" in server.process.stderr, "another")

    def is_remembered(name):
        return visit(cluster, server, name, Type.STATE, rejoin=1, attempt=1).get("phase") == 4

    assert is_remembered("long") and is_remembered(f"job {JOBS_MAX - FINISHED_JOBS_MAX + 20}")
    assert not is_remembered(f"job {JOBS_MAX - FINISHED_JOBS_MAX}")


def test_jobs_that_are_not_over_fill_a_server_and_readers_keep_out_only_readers(cluster):
    server = cluster.server()
    assert visit(cluster, server, "reader", read_only=1)["status"] == Status.OK
    for number in range(JOBS_MAX - 1):
        assert visit(cluster, server, f"job {number}")["status"] == Status.OK
    assert "holds 1024 jobs" in visit(cluster, server, "second reader", read_only=1)["error"]
    assert visit(cluster, server, "last")["status"] == Status.OK
    assert "holds 1024 jobs" in visit(cluster, server, "one too many")["error"]
    assert visit(cluster, server, "job 0", token=2, workers=2)["status"] == Status.OK
    cluster.run("pserver", "drop", "job 1", server.address)
    assert visit(cluster, server, "one too many")["status"] == Status.OK
