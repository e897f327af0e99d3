"""A server among more connections than it can take."""

import os
import resource
import socket
import struct
from pathlib import Path

import pytest
from harness import PATIENCE_S, SANITIZED, tls, wait_until
from harness.library import Client
from harness.wire import Connection, Status, Type, prefix, split_address

STRANGERS_MAX = 1024


@pytest.fixture(autouse=True)
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2048:
        pytest.skip("it needs 2,048 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))


def crowd(cluster, server, count, says=b""):
    peers = []
    for _ in range(count):
        peers.append(socket.create_connection(split_address(server.address), PATIENCE_S))
        cluster.defer(peers[-1].close)
        peers[-1].sendall(says)
    return peers


def is_turned_away(peer):
    """A close with bytes unread arrives as a reset."""
    try:
        return peer.recv(1) == b""
    except ConnectionResetError:
        return True


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def limit_descriptors(server, count):
    hard = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[1]
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (count, hard))


def test_the_soft_limit_on_open_files_is_raised(cluster):
    wrapper = ["prlimit", "--nofile=64:2048"]
    server = cluster.start("pserver", "--listen", "127.0.0.1:0", wrapper=wrapper)
    server.wait_for(lambda: "listening on" in server.stdout, "its port to open")
    assert resource.prlimit(server.pid, resource.RLIMIT_NOFILE) == (2048, 2048)


def test_a_job_trains_among_a_thousand_connections(cluster):
    server = cluster.server()
    others = []
    for _ in range(1000):
        others.append(Connection(cluster, server))
        assert others[-1].linger()["status"] == Status.OK
    assert cluster.job({}, [server]).train()[0].done["eval"]["auc"] > 0.5
    assert all(other.call(Type.STATUS)["status"] == Status.OK for other in others)


@pytest.mark.threads
@pytest.mark.parametrize("limit", ["max_connections", "open files"])
def test_an_idle_crowd_gives_way_to_a_trainer(cluster, limit):
    secret = tls.new_secret(cluster)
    conf = "max_connections: 50" if limit == "max_connections" else None
    server = cluster.server("--secret-file", secret, conf=conf)
    if conf is None:
        limit_descriptors(server, descriptors(server) + 90)
    member = Client(cluster, [server], secret_file=bytes(secret))
    crowd(cluster, server, 120, says=b"\x16")
    assert cluster.job({"cluster.secret_file": secret}, [server]).train()[0].done["rows"] > 0
    assert member.read([1]) == [[0, 0]]
    assert "no message came within 250" in server.process.stderr


def test_a_save_finds_descriptors_when_connections_have_taken_all_they_may(cluster):
    server = cluster.server()
    limit_descriptors(server, descriptors(server) + 90)
    client = Client(cluster, [server], dir="out")
    client.send(0, [1], [[-1, 0]]).wait()
    while True:
        other = Connection(cluster, server)
        if other.linger() is None:
            break
    assert "the limit on open files is reached" in server.process.stderr
    client.checkpoint().wait()
    assert (cluster.dir / "out" / "step-1").is_dir()


def test_with_no_descriptor_at_all_the_server_rests_and_serves_on(cluster):
    server = cluster.server()
    member = Connection(cluster, server).open_job()
    allowed = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0]
    limit_descriptors(server, 8)
    waiting = Connection(cluster, server)
    server.process.wait_for_log("out of file descriptors")

    def rests():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

    before = rests()
    wait_until(lambda: rests() > before + 20, "the accepting thread to sleep")
    assert member.fetch([1]) == [0, 0]
    limit_descriptors(server, allowed)
    assert waiting.call(Type.STATUS)["status"] == Status.OK


@pytest.mark.slow
def test_peers_without_the_secret_get_little_memory_and_few_lines_of_log(cluster):
    secret = tls.new_secret(cluster)
    server = cluster.server("--secret-file", secret)
    cluster.run("pserver", "status", server.address, "--secret-file", secret)
    before = server.process.memory("VmHWM")

    def hello(claimed):
        return struct.pack(">BHHI", 22, 0x301, 1 << 14, 1 << 24 | claimed) + bytes(16_000)

    for peer in crowd(cluster, server, 100, says=hello(130_000)[:100]):
        assert is_turned_away(peer)
    first, *_ = crowd(cluster, server, STRANGERS_MAX + 300, says=hello(1 << 14))
    assert is_turned_away(first)
    assert (
        "no jobs"
        in cluster.run("pserver", "status", server.address, "--secret-file", secret).stdout
    )
    assert SANITIZED or server.process.memory("VmHWM") - before < STRANGERS_MAX * (100 << 10)
    assert server.process.stderr.count("\n") < 100 and "are left out" in server.process.stderr


def test_another_wire_version_is_refused_by_name_at_both_ends(cluster):
    peer = Connection(cluster, cluster.server())
    peer.socket.sendall(prefix(8, 8, version=7))
    assert "got wire version 7, and this build speaks version 2" in peer.receive()["error"]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)
        trainer = cluster.job({}, [f"127.0.0.1:{listener.getsockname()[1]}"]).start()
        with listener.accept()[0] as newer:
            newer.sendall(prefix(8, 8, version=7))
            assert "got wire version 7, and this build speaks version 2" in trainer.wait(1).stderr
