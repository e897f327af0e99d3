"""With a secret, only those who have it get in, and the network sees and changes nothing."""

import os
import random
import re
import signal

import numpy
import pytest
from checkpoint_reader import Checkpoint
from harness import SANITIZED, tls
from harness.library import Client, Failure, table
from harness.proxy import Proxy
from harness.wire import Connection, Status, Type, frames, rows_payload

SYNC = {"train.mode": "sync", "train.threads": 2, "checkpoint.every": 20}


@pytest.fixture
def secret(cluster):
    return tls.new_secret(cluster)


@pytest.fixture
def server(cluster, secret):
    return cluster.server("--secret-file", secret)


def status(cluster, address, secret, **options):
    return cluster.run("pserver", "status", address, "--secret-file", secret, **options)


def test_the_network_sees_no_plain_text_and_the_model_has_the_same_bits(cluster, secret, server):
    seen = bytearray()

    def record(data, offset, is_request):
        seen.extend(data)
        return data

    def bits(dir, servers, settings):
        seen.clear()
        job = cluster.job(SYNC | settings | {"checkpoint.dir": dir}, servers, trainers=2)
        job.train()
        return Checkpoint(job.checkpoints).fingerprint()

    words = [b"SHRD", b"embedding", b"generation"]
    expected = bits("plain", [Proxy(cluster, cluster.server(), tamper=record)], {})
    assert all(word in seen for word in words)
    settings = {"cluster.secret_file": secret}
    assert bits("sealed", [Proxy(cluster, server, tamper=record)], settings) == expected
    assert len(seen) > 100_000 and not any(word in seen for word in [b"SHRD\2\0", *words[1:]])

    key = tls.key_of(secret)
    files = [path for path in cluster.dir.rglob("*") if path.is_file() and path != secret]
    for data in [seen, *(path.read_bytes() for path in files)]:
        assert not any(x in data for x in (secret.read_bytes().strip(), key, key.hex().encode()))


@pytest.mark.threads
def test_flipped_bits_change_nothing_in_the_model(cluster, secret, server):
    # The first two are in the handshakes. The others come later in each connection, both ways.
    draw = random.Random(1)
    plan = [(True, 100), (False, 100)]
    plan += [(i % 2 == 0, draw.randrange(2000, 20_000)) for i in range(8)]

    def flip(data, offset, is_request):
        # The length of a piece's first record is left alone: the next test is about that.
        if not plan or plan[0][0] != is_request or not 5 < len(data) > plan[0][1] - offset:
            return data
        plan.pop(0)
        return data[:-1] + bytes([data[-1] ^ 1])

    job = cluster.job(SYNC | {"cluster.secret_file": secret}, [server])
    damaged = job.but({"checkpoint.dir": "damaged"}, [Proxy(cluster, server, tamper=flip)])
    job.train()
    damaged.train()
    assert not plan and "damaged on the way" in server.process.stderr
    assert (
        Checkpoint(damaged.checkpoints).fingerprint() == Checkpoint(job.checkpoints).fingerprint()
    )


@pytest.mark.slow
def test_a_record_whose_length_was_raised_is_not_waited_for(cluster, secret, server):
    armed = []

    def lengthen(data, offset, is_request):
        if armed and is_request and data.startswith(b"\x17\x03\x03\x00"):
            armed.clear()
            return data[:3] + b"\x3f" + data[4:]
        return data

    proxy = Proxy(cluster, server, tamper=lengthen)
    client = Client(cluster, [proxy], secret_file=bytes(secret), deadline_ms=6000)
    armed.append(True)
    client.send(0, [1], [[-1, 0]]).wait()
    assert client.read([1]) == [[1, 0]] and "stalled within a record" in server.process.stderr


@pytest.mark.parametrize(
    "server_has, client_has, client_says, server_says",
    [
        ("one", "other", "both ends need the same secret", "both ends need the same secret"),
        ("one", None, "the server needs a secret", "the client has none"),
        (None, "one", "it has no secret", "the peer has a secret"),
    ],
)
def test_a_mismatch_gets_nothing_and_exits_2(
    cluster, server_has, client_has, client_says, server_says
):
    files = {name: tls.new_secret(cluster) for name in ("one", "other")}
    flags = {name: ["--secret-file", path] for name, path in files.items()} | {None: []}
    server = cluster.server(*flags[server_has])
    # A client that waited for its deadline would outlast the test's patience.
    settings = {"cluster.secret_file": files.get(client_has), "cluster.rpc_deadline": "1h"}
    job = cluster.job(settings, [server])
    for client in [
        job.start().wait(2),
        job.run("check", status=2),
        cluster.run("pserver", "status", server.address, *flags[client_has], status=2),
        cluster.run("pserver", "drop", "job", server.address, *flags[client_has], status=2),
    ]:
        assert f"server {server.address}: " in client.stderr and client_says in client.stderr
    with pytest.raises(Failure, match=f"INVALID: .*{client_says}"):
        Client(cluster, [server], secret_file=client_has and bytes(files[client_has]))
    server.process.wait_for_log(server_says)
    assert "no jobs" in cluster.run("pserver", "status", server.address, *flags[server_has]).stdout


def test_a_client_never_falls_back_when_its_server_returns_without_the_secret(cluster, secret):
    sent = bytearray()

    def record(data, offset, is_request):
        sent.extend(data if is_request else b"")
        return data

    server = cluster.server("--secret-file", secret)
    client = Client(cluster, [Proxy(cluster, server, tamper=record)], secret_file=bytes(secret))
    server.flags = ()
    server.restart()
    with pytest.raises(Failure, match=r"UNAVAILABLE: .*it has no secret"):
        client.read([1])
    assert b"SHRD\2\0" not in sent and server.jobs() == []


def test_a_secret_that_cannot_serve_is_refused_by_every_command(cluster):
    (cluster.dir / "empty").touch()
    (cluster.dir / "short").write_text("hunter2-" * 3 + "hunter2\n")
    (cluster.dir / "padded").write_text("\ufeffhunter2".ljust(40), "utf-8")
    (cluster.dir / "long").write_text("x" * 4097)
    (cluster.dir / "folder").mkdir()
    os.mkfifo(cluster.dir / "pipe")
    nobody = cluster.reserve_address()
    for name, cause in [
        ("absent", "No such file"),
        ("empty", "has 0 bytes"),
        ("short", "has 31 bytes, and needs 32"),
        ("padded", "has 7 bytes"),
        ("long", "over 4096 bytes"),
        ("folder", "Is a directory"),
        ("pipe", "has 0 bytes"),
    ]:
        log = cluster.run("pserver", "--listen", nobody, "--secret-file", name, status=2).stderr
        assert cause in log and f"'{name}'" in log and "hunter2" not in log
    assert "too short" in status(cluster, nobody, "short", status=2).stderr
    job = cluster.job({"cluster.secret_file": "short"}, [nobody])
    for process in [job.start().wait(2), job.run("check", status=2), job.run("launch", status=2)]:
        assert f"{job.path.name}:" in process.stderr and "too short" in process.stderr
    with pytest.raises(Failure, match=r"INVALID: .*too short"):
        Client(cluster, [nobody], secret_file=bytes(cluster.dir / "short"))


@pytest.mark.parametrize("text", [b"0123456789abcdef" * 2, bytes(range(200, 231)) + b"\n"])
def test_what_an_editor_adds_makes_no_difference(cluster, text):
    (cluster.dir / "bare").write_bytes(text)
    server = cluster.server(conf=f"secret_file: {cluster.dir / 'bare'}")
    for before, after in [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n"), (b"\n  ", b" \t\n\n")]:
        (cluster.dir / "ended").write_bytes(before + text + after)
        assert "no jobs" in status(cluster, server.address, "ended").stdout


def test_launch_gives_its_servers_the_secret(cluster, secret):
    job = cluster.job({"cluster.secret_file": secret.relative_to(cluster.dir)})
    assert job.run("launch", "--pservers", 2, "--trainers", 2, "--json").done["eval"]["auc"] > 0.5


@pytest.mark.parametrize("suite", ["TLS_AES_128_GCM_SHA256", "TLS_CHACHA20_POLY1305_SHA256"])
def test_openssls_client_gets_in_with_the_key(cluster, secret, server, suite):
    ticket = cluster.scratch("ticket")
    flags = [*tls.key_flags(secret), "-ciphersuites", suite, "-sess_out", ticket]
    peer = tls.connect(cluster, server, *flags).open_job()
    assert peer.send_gradient(0, [1], [-5, -6])["status"] == Status.OK
    assert peer.fetch([1]) == [5, 6]
    for fact in ("TLSv1.3", suite, "No peer certificate"):
        assert fact in peer.process.stderr
    assert re.search("Temp Key|Negotiated TLS1.3 group", peer.process.stderr)
    assert not ticket.exists()


def test_openssls_client_gets_nothing_on_other_terms(cluster, secret, server):
    key = tls.key_flags(secret)
    for flags in [
        [],
        tls.key_flags(tls.new_secret(cluster)),
        [*key, "-tls1_2"],
        [*key, "-psk_identity", "other"],
    ]:
        peer = tls.connect(cluster, server, *flags)
        assert peer.receive() is None
        assert "alert" in peer.process.wait(1).stderr


def test_openssls_server_is_trusted_with_the_key(cluster, secret):
    address = cluster.reserve_address()
    peer = tls.listen(cluster, address, "-nocert", *tls.key_flags(secret))
    job = cluster.job({"cluster.secret_file": secret}, [address])
    trainer = job.start()
    request = peer.receive()
    assert request["type"] in list(Type)
    peer.socket.sendall(frames({"id": request["id"], "status": 3, "error": "said by openssl"}))
    assert "said by openssl" in trainer.wait(2).stderr


def test_a_server_with_a_certificate_in_place_of_the_key_is_not(cluster, secret):
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out cert.pem"
    cluster.run(tls.openssl(), *request.split())
    address = cluster.reserve_address()
    peer = tls.listen(cluster, address, "-cert", "cert.pem", "-key", "key.pem")
    job = cluster.job({"cluster.secret_file": secret}, [address])
    trusting = {"SSL_CERT_FILE": str(cluster.dir / "cert.pem")}
    assert "certificate verify failed" in job.start(env=trusting).wait(2).stderr
    peer.process.signal(signal.SIGKILL)
    assert peer.receive() is None


def test_a_message_of_many_frames_passes_both_ways(cluster, secret, server):
    client = Client(cluster, [server], [table(dim=1024)], secret_file=bytes(secret))
    values = numpy.random.default_rng(1).random((2500, 1024), numpy.float32)
    client.send(0, range(2500), -values).wait()
    assert client.read(range(2500)) == values.tolist()


def test_a_slow_reader_costs_bounded_memory_and_delays_nobody(cluster, secret):
    server = cluster.server("--threads", 1, "--secret-file", secret)
    slow = tls.connect(cluster, server, *tls.key_flags(secret)).open_job("slow", dim=16384)
    other = tls.connect(cluster, server, *tls.key_flags(secret)).open_job("other")
    before = server.process.memory()
    requests, reply_bytes = 250, 16 * 16384 * 4
    ids = rows_payload(range(16))
    slow.socket.sendall(b"".join(slow.encode(Type.PREFETCH, ids) for _ in range(requests)))
    for _ in range(requests):
        assert other.fetch([1]) == [0, 0]
    assert SANITIZED or server.process.memory() - before < requests * reply_bytes / 2
    assert [len(slow.receive()["payload"]) for _ in range(requests)] == [reply_bytes] * requests


def test_a_request_in_plain_text_gets_only_a_refusal(cluster, server):
    peer = Connection(cluster, server)
    reply = peer.call(Type.STATUS)
    assert reply.keys() == {"status", "error", "payload"} and reply["status"] == Status.INVALID
    assert peer.receive() is None
