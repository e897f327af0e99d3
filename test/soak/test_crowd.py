"""Many processes in one job, and many connections to one server."""

import resource
import statistics
import time

import msgpack
from checkpoint_reader import Checkpoint
from harness import clicks
from harness.wire import Connection, Type

SERVERS, TRAINERS, STEPS = 16, 64, 50
CONNECTIONS = 1000
SLOWEST_MS = 100


def test_16_servers_and_64_trainers_give_the_bits_of_one_server(cluster, report):
    settings = {"train.batch_size": 32 * TRAINERS, "train.virtual_workers": TRAINERS}
    job = cluster.job(settings | {"checkpoint.every": 20}, trainers=TRAINERS)
    rows = STEPS * job.settings["train.batch_size"]
    clicks.write(cluster.dir / "train.csv", rows, users=20_000)
    models = []
    for count in (SERVERS, 1):
        run = job.but({"checkpoint.dir": f"on-{count}"}, cluster.servers(count))
        began = time.monotonic()
        ranks = run.train()
        seconds = time.monotonic() - began
        assert sum(rank.done["rows"] for rank in ranks) == rows
        assert ranks[0].done["steps"] == STEPS
        models.append(Checkpoint(run.checkpoints).fingerprint())
        report(f"{TRAINERS} trainers on {count} server(s): {STEPS} sync steps in {seconds:.1f} s")
    assert models[0] == models[1]
    report("both gave the same bits")


def status_ms(cluster, server):
    """Sorted times of 200 status calls, each on a new connection."""
    times = []
    for _ in range(200):
        began = time.monotonic()
        connection = Connection(cluster, server)
        assert "error" not in connection.call(Type.STATUS)
        times.append(1000 * (time.monotonic() - began))
        connection.close()
    return sorted(times)


def test_1000_connections_leave_a_server_responsive(cluster, report):
    # The server starts with the limit on open files that systemd and most shells give it.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, most))
    server = cluster.server()
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def measure(count):
        times = status_ms(cluster, server)
        job = cluster.job({"checkpoint.dir": f"beside-{count}", "train.epochs": 20}, [server])
        done = job.train()[0].done
        assert done["rows"] == 20 * clicks.TRAIN_ROWS
        report(
            f"{count} connections: status takes {statistics.median(times):.2f} ms, at most "
            f"{times[-1]:.1f}; a job trains {done['rows_per_s']:,.0f} rows/s; "
            f"the server has {server.process.memory() / 2**20:.0f} MiB"
        )
        assert times[-1] < SLOWEST_MS

    measure(0)
    crowd = [Connection(cluster, server) for _ in range(CONNECTIONS)]
    schema = msgpack.packb({"name": "rows", "dim": 2, "optimizer.lr": 1.0})
    job = {"name": "crowd", "schema": schema, "shards": 1}
    job |= {"trainers": CONNECTIONS, "workers": 1, "deadline_ms": 600_000}
    for rank, member in enumerate(crowd):
        assert "error" not in member.call(Type.JOIN, rank=rank, token=rank + 1, **job)
    measure(CONNECTIONS)

    began = time.monotonic()
    for member in crowd:
        member.socket.sendall(member.encode(Type.STATE))
    assert not [reply for member in crowd if "error" in (reply := member.receive())]
    report(f"all asked at once, and were answered in {1000 * (time.monotonic() - began):.0f} ms")
