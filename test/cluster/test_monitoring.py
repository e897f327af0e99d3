"""pserver's /metrics and /healthz, and who `pserver status` says is late."""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.parse

import msgpack
import pytest
from checkpoint_reader import Checkpoint
from harness import PATIENCE_S, REPOSITORY, wait_until
from harness.library import Client, Failure, table
from harness.shims import Fault
from harness.wire import Connection, Status, Type, frames, rows_payload, split_address


def schema_with(**fields):
    return msgpack.packb({"name": "rows", "dim": 2, "optimizer.lr": 1.0} | fields)


def promtool(*arguments, text=None):
    program = shutil.which("promtool", path=f"{REPOSITORY / '.tools'}:{os.environ['PATH']}")
    if not program:
        pytest.skip("promtool is missing; run scripts/deps test")
    result = subprocess.run([program, *arguments], input=text, capture_output=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


class Watched:
    """A server with --metrics."""

    def __init__(self, cluster, **options):
        self.address = cluster.reserve_address()
        self.server = cluster.server("--metrics", self.address, **options)

    def get(self, path, method="GET"):
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE_S)
        with contextlib.closing(connection):
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read()

    def samples(self, name):
        """(labels, value) for each sample of a metric."""
        text = self.get("/metrics")[1].decode()
        for labels, value in re.findall(rf"^sherd_{name}(?:{{(.*)}})? (\S+)$", text, re.MULTILINE):
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            yield {key: json.loads(quoted) for key, quoted in pairs}, float(value)

    def value(self, name, **labels):
        (value,) = [v for found, v in self.samples(name) if found.items() >= labels.items()]
        return value


def join(cluster, server, rank=0, **fields):
    """A rank of a job with one table, which sends no heartbeats. Returns it, and the reply."""
    job = {"name": "ads", "schema": schema_with(), "trainers": 1, "workers": 1, "shards": 1}
    job |= {"rank": rank, "token": rank + 1, "host": f"host{rank}", "deadline_ms": 600_000}
    connection = Connection(cluster, server)
    connection.generation = 1
    header = {"type": int(Type.JOIN), "id": 1} | job | fields
    connection.socket.sendall(frames(msgpack.packb(header, unicode_errors="surrogateescape")))
    return connection, connection.receive()


def open_ranks(cluster, server, count, **fields):
    ranks = [join(cluster, server, rank, **fields)[0] for rank in range(count)]
    assert [ranks[0].call(step)["status"] for step in (Type.LOAD, Type.OPEN)] == [0, 0]
    return ranks


def late(server):
    return {each["rank"]: each for each in server.jobs()[0]["late"]}


def test_requests_bytes_and_rows_are_counted_exactly_across_loops(cluster):
    watched = Watched(cluster)
    ranks = open_ranks(cluster, watched.server, 2, trainers=2)
    before = {way: watched.value(f"{way}_bytes_total") for way in ("received", "sent")}
    for rank in ranks:
        for sequence in range(5):
            rank.send_gradient(sequence, [sequence], [1, 1])
        rank.fetch(range(1000))
    assert ranks[0].send_gradient(9, [1], [1, 1], worker=7)["status"] == Status.INVALID
    assert ranks[0].call(999)["status"] != Status.OK

    kinds = ("send", "prefetch", "other", "save")
    assert [watched.value("request_duration_seconds_count", type=k) for k in kinds] == [11, 2, 1, 0]
    assert [watched.value("request_failures_total", type=k) for k in kinds] == [1, 0, 1, 0]
    assert watched.value("request_duration_seconds_bucket", type="send", le="600") == 11
    assert watched.value("request_duration_seconds_sum", type="send") > 0
    for way, count in before.items():
        # A thousand ids of 8 bytes, or rows of two floats, twice; and small messages.
        assert 16_000 < watched.value(f"{way}_bytes_total") - count < 18_000
    assert watched.value("connections") == 2
    assert watched.value("table_rows", job_name="ads", table="rows") == 5
    assert watched.value("table_bytes") == watched.server.jobs()[0]["bytes"]
    assert watched.value("job_step") == 10
    assert 0.5 < watched.value("memory_bytes") / watched.server.process.memory() < 2
    assert 0 < watched.value("disk_free_bytes") <= shutil.disk_usage(cluster.dir).total


@pytest.mark.threads
def test_the_page_of_a_job_in_training_is_clean_under_promtool(cluster):
    watched = Watched(cluster)
    settings = {"train.mode": "sync", "train.epochs": 1_000_000, "checkpoint.every": 10}
    ranks = cluster.job(settings, [watched.server], trainers=2).start_all()
    ranks[0].wait_for(lambda: any(v for _, v in watched.samples("job_checkpoint_step")), "a save")
    status, page = watched.get("/metrics")
    assert status == 200
    promtool("check", "metrics", text=page)

    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    names = set(re.findall(r"^# TYPE (\S+)", page.decode(), re.MULTILINE))
    assert names == set(re.findall(r"`(sherd_(?!serve_)\w+)`", manual))
    assert names == set(
        re.findall(r"^(sherd_\w+?)(?:_bucket|_sum|_count)?[{ ]", page.decode(), re.M)
    )
    rules = re.search(r"```yaml\n(groups:.*?)```", manual, re.DOTALL)[1]
    assert set(re.findall(r"sherd_\w+", rules)) <= names
    (cluster.dir / "rules.yaml").write_text(rules)
    promtool("check", "rules", cluster.dir / "rules.yaml")


def test_the_alert_on_old_checkpoints_spares_a_job_that_was_idle(cluster):
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    (cluster.dir / "rules.yaml").write_text(re.search(r"```yaml\n(groups:.*?)```", manual, re.S)[1])
    # By the minute: each job rests for two hours, and then trains. One saves after ten minutes.
    series = []
    for job, saved in [("sound", "5x130 9x60"), ("stuck", "5x190")]:
        age = "0+60x130 0+60x60" if job == "sound" else "0+60x190"
        values = {"step": "5x120 9x70", "checkpoint_step": saved, "checkpoint_age_seconds": age}
        for name, text in values.items():
            series.append({"series": f'sherd_job_{name}{{job_name="{job}"}}', "values": text})
    alerts = {100: [], 129: [], 180: [{"exp_labels": {"job_name": "stuck"}}]}
    checks = [
        {"eval_time": f"{minute}m", "alertname": "SherdCheckpointIsOld", "exp_alerts": expected}
        for minute, expected in alerts.items()
    ]
    case = {"interval": "1m", "input_series": series, "alert_rule_test": checks}
    (cluster.dir / "test.yaml").write_text(
        json.dumps({"rule_files": ["rules.yaml"], "tests": [case]})
    )
    promtool("test", "rules", cluster.dir / "test.yaml")


@pytest.mark.parametrize(
    "limit, cause, other", [("ttl", "expired", "evicted"), ("max_rows", "evicted", "expired")]
)
def test_freed_rows_are_counted_by_cause(cluster, limit, cause, other):
    watched = Watched(cluster, conf="memory: 64GiB")
    assert watched.value("memory_limit_bytes") == 64 << 30
    (rank,) = open_ranks(cluster, watched.server, 1, schema=schema_with(**{limit: 1024}))
    for sequence in range(20):
        ids = range(1000 * sequence, 1000 * (sequence + 1))
        assert rank.send_gradient(sequence, ids, [1, 1] * 1000, steps=1024)["status"] == Status.OK
    freed = watched.value(f"table_{cause}_rows_total")
    assert freed > 0 and freed + watched.value("table_rows") == 20_000
    assert watched.value(f"table_{other}_rows_total") == 0


def test_failed_saves_are_counted_and_a_checkpoints_age_outlives_a_restart(cluster):
    disk = Fault(cluster, "fail", "write", path="rows-")
    watched = Watched(cluster, env=disk.env)
    client = Client(cluster, [watched.server], dir="out")
    client.send(0, [1], [[1, 1]]).wait()
    with pytest.raises(Failure, match="No space"):
        client.checkpoint().wait()
    assert watched.value("job_failed_saves_total") == 1
    assert watched.value("job_checkpoint_step") == 0
    client.checkpoint().wait()
    assert watched.value("job_failed_saves_total") == watched.value("job_checkpoint_step") == 1
    client.close()

    wait_until(lambda: watched.value("job_checkpoint_age_seconds") > 0.5, "it to age")
    watched.server.restart()
    Client(cluster, [watched.server], dir="out", resume=1)
    assert watched.value("job_checkpoint_age_seconds") > 0.5
    assert Checkpoint(cluster.dir / "out").step == watched.value("job_checkpoint_step")


def test_a_barrier_names_the_ranks_that_it_waits_for(cluster):
    watched = Watched(cluster)
    server = watched.server
    first, second = open_ranks(cluster, server, 2, trainers=3, sync=1)
    assert not any(each["holds_barrier"] for each in late(server).values())
    first.socket.sendall(first.encode(Type.BATCH_BARRIER, step=0))
    wait_until(lambda: watched.value("trainer_barrier_wait_seconds_total", rank="0") > 0.2, "time")

    found = {rank: each for rank, each in late(server).items() if each["holds_barrier"]}
    assert {rank: each["host"] for rank, each in found.items()} == {1: "host1", 2: ""}
    assert found[2]["state"] == "absent" and found[1]["seconds"] == found[2]["seconds"] > 0.2
    assert watched.value("trainer_late_seconds", rank="1") >= found[1]["seconds"]
    assert watched.value("job_absent_trainers") == 1
    text = cluster.run("pserver", "status", server.address).stdout
    assert re.search(r"late: rank 1 on host1 is (slow|silent); the barrier has waited \d", text)
    assert "late: rank 2 is absent; the barrier has waited" in text

    assert join(cluster, server, 2, trainers=3, sync=1)[0].call(Type.COMPLETE)["status"] == 0
    assert second.call(Type.BATCH_BARRIER, step=0)["step"] == first.receive()["step"] == 1
    assert not any(each["holds_barrier"] for each in late(server).values())
    waits = list(watched.samples("trainer_barrier_wait_seconds_total"))
    assert waits[0][1] > found[1]["seconds"] and waits[1][1] < waits[0][1] and waits[2][1] == 0
    assert list(watched.samples("trainer_barrier_wait_seconds_total")) == waits
    assert watched.value("request_duration_seconds_bucket", type="batch_barrier", le="0.1") <= 1


def test_without_barriers_the_slow_the_silent_and_the_absent_are_named(cluster):
    server = cluster.server()
    fast, slow = [Client(cluster, [server], trainers=2, rank=rank) for rank in (0, 1)]
    for sequence in range(100):
        fast.send(sequence, [1], [[1, 1]]).wait()
    slow.send(0, [1], [[1, 1]]).wait()
    assert late(server)[1]["steps_behind"] == 99 and f"pid {os.getpid()}" in late(server)[1]["host"]
    wait_until(lambda: [each["state"] for each in late(server).values()] == ["slow"], "rank 1")
    for sequence in range(1, 51):
        slow.send(sequence, [1], [[1, 1]]).wait()
    fast.send(
        100, [1], [[1, 1]]
    ).wait()  # Or, on a slow machine, it would have become the idle one.
    wait_until(lambda: late(server) == {}, "rank 1 to be on time")
    slow.close()
    wait_until(lambda: 1 in late(server) and late(server)[1]["state"] == "absent", "its leaving")

    other = cluster.server()
    open_ranks(cluster, other, 1)
    (silent,) = wait_until(lambda: late(other), "silence").values()
    assert silent["state"] == "silent" and silent["seconds"] > 2
    assert (
        "rank 0 on host0 is silent; not heard"
        in cluster.run("pserver", "status", other.address).stdout
    )


def test_the_health_check_fails_while_one_loop_is_stuck(cluster):
    loop = Fault(cluster, "hold", "send", armed=False)
    watched = Watched(cluster, env=loop.env)
    assert watched.get("/healthz") == (200, b"ok\n")
    loop.arm()
    cluster.start("pserver", "status", watched.server.address)
    loop.wait(watched.server.process)
    wait_until(lambda: watched.get("/healthz")[0] == 503, "the check to fail")
    assert watched.value("loop_stall_seconds") > 5
    loop.disarm()
    wait_until(lambda: watched.get("/healthz")[0] == 200, "the check to pass")


def test_slow_huge_and_garbled_requests_harm_nothing(cluster):
    watched = Watched(cluster)

    def connect(request):
        client = socket.create_connection(split_address(watched.address), PATIENCE_S)
        cluster.defer(client.close)
        with contextlib.suppress(ConnectionError):
            client.sendall(request)
        return client

    for request in [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"] * 20:
        connect(request)
    assert watched.get("/healthz?probe=1")[0] == 200
    start = b"GET /healthz HTTP/1.1\r\nX: "
    answers = {
        start.ljust(8188, b"x") + b"\r\n\r\n": b"200",
        start.ljust(32768, b"x"): b"431",
        b"GET /healthz HTTP/1.0\n\n": b"200",
        b"GET /healthz NONSENSE\r\n\r\n": b"400",
        b"POST /metrics HTTP/1.1\r\n\r\n": b"405",
        b"GET /../metrics HTTP/1.1\r\n\r\n": b"404",
    }
    assert {request: connect(request).recv(64).split()[1] for request in answers} == answers
    assert connect(b"GET\r\n\r\n").recv(64) == b""
    # Those that never finish a request make way for others.
    unfinished = [connect(b"\r\n\r\n"), connect(b"\x16\x03\x01\x00\xff")]
    for _ in range(16):
        connect(b"")
    assert [client.recv(64) for client in unfinished] == [b"", b""]
    connect(start + b"x" * (8 << 20))
    assert watched.get("/metrics", "HEAD") == (200, b"")
    assert watched.server.jobs() == [] and "warning" not in watched.server.process.stderr


def test_the_metrics_address_is_a_setting_like_the_others(cluster):
    server = cluster.server(conf="metrics: 127.0.0.1:0")
    address = re.search(r"metrics are at http://(\S+)/metrics", server.process.stderr)[1]
    for wrong, status in [(address, 1), ("nonsense", 2)]:
        failed = cluster.run(
            "pserver", "--listen", "127.0.0.1:0", "--metrics", wrong, status=status
        )
        assert "--metrics" in failed.stderr and wrong in failed.stderr and failed.stdout == ""


def test_names_stay_text(cluster):
    watched = Watched(cluster, root="root")
    server = watched.server
    names = [
        b'a"} 1\nsherd_forged{x="',
        b"back\\slash\\",
        b"\x1b[2J\r<3>",
        b"\xff",
        b"\xfe",
        b"%FF",
    ]
    names += [b"\xc2\x9b2J", b"../../up", b"%s%n", "d\u00e9j\u00e0 \u5e7f\u544a".encode()]
    texts = [name.decode(errors="surrogateescape") for name in names]
    for index, text in enumerate(texts):
        (rank,) = open_ranks(cluster, server, 1, name=text, host=text, dir=f"{index}{text[:2]}")
        assert rank.call(Type.SEND, rows_payload([1], [1, 1]), steps=1, weight=1.0)["status"] == 0

    labels = [each["job_name"] for each, _ in watched.samples("table_rows")]
    assert sorted(map(urllib.parse.unquote_to_bytes, labels)) == sorted(names)
    assert texts[-1] in labels
    assert sorted(job["name"] for job in server.jobs()) == sorted(
        name.decode(errors="replace") for name in names
    )
    shown = cluster.run("pserver", "status", server.address).stdout
    assert len(re.findall(r"^  \S.*: running", shown, re.MULTILINE)) == len(names)
    for output in (shown, server.process.stderr):
        assert texts[-1] in output and "\nsherd_forged" not in output and "\ufffd" not in output
        assert output.replace("\n", "").isprintable()

    # Neither a job's directory nor a table's name leads out of the root.
    escape = join(cluster, server, name="escape", dir="../up")[0].call(Type.LOAD)
    assert "outside the server's root" in escape["error"]
    for name in ("../up", 'a"b', "a\nb"):
        with pytest.raises(Failure, match="letters, digits"):
            Client(cluster, [server], [table(name)])
        schema = schema_with(name=name)
        assert "letters, digits" in join(cluster, server, name="t", schema=schema)[1]["error"]
    assert sorted(path.name for path in cluster.dir.iterdir()) == ["root", "scratch"]
    promtool("check", "metrics", text=watched.get("/metrics")[1])
