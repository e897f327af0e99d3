"""With no secret, a server admits only its own user and root."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import msgpack
import pytest
from harness import BUILD, PATIENCE_S, Cluster, tls
from harness.library import Client, Failure
from harness.wire import Connection, Status, Type, split_address

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")

OWNER, OTHER = 60001, 60002
HOSTS = ["127.0.0.1", "::1"]


def refusal(owner):
    return f"it admits only its own user (uid {owner}) and root, not uid {OTHER}"


@pytest.fixture
def cluster():
    """In a folder that all users can reach, with copies of the programs."""
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        cluster.dir.chmod(0o777)
        for program in ("trainer", "pserver"):
            shutil.copy(BUILD / program, cluster.dir)
        yield cluster


def start_as(cluster, user, program, *arguments, **options):
    wrapper = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    wrapper += ["--pdeathsig", "KILL"]
    return cluster.start(cluster.dir / program, *arguments, wrapper=wrapper, **options)


@contextlib.contextmanager
def acting_as(user):
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.parametrize("host", HOSTS)
def test_a_server_admits_its_user_and_root_and_tells_others_why(cluster, host):
    address = cluster.reserve_address(host)
    server = start_as(cluster, OWNER, "pserver", "--listen", address)
    server.wait_for(lambda: "listening on" in server.stdout, "its port to open")
    job = cluster.job({}, [address])
    start_as(cluster, OWNER, "trainer", "--conf", job.path).wait()
    assert job.predict()

    for command in (
        ["trainer", "--conf", job.path, "--fresh"],
        ["trainer", "predict", "--conf", job.path, "--input", "eval.csv"],
        ["pserver", "status", address],
    ):
        refused = start_as(cluster, OTHER, *command).wait(2)
        assert refusal(OWNER) in refused.stderr and not refused.stdout
    assert refusal(OWNER) in server.stderr


def test_the_library_shows_the_reason(cluster):
    server = cluster.server()
    Client(cluster, [server]).close()
    with acting_as(OTHER), pytest.raises(Failure, match=f"INVALID: .*{re.escape(refusal(0))}"):
        Client(cluster, [server])


def test_a_request_is_not_served_if_its_sender_has_already_gone(cluster):
    """The kernel shows a closed socket as root's."""
    server = cluster.server()
    server.process.freeze()
    with acting_as(OTHER):
        peer = Connection(cluster, server)
    schema = msgpack.packb({"name": "rows", "dim": 2, "optimizer.lr": 1.0})
    shape = {"trainers": 1, "workers": 1, "shards": 1, "token": 1}
    peer.socket.sendall(peer.encode(Type.JOIN, name="unwanted", schema=schema, **shape))
    peer.close()
    server.process.signal(signal.SIGCONT)
    cluster.job({"name": "wanted"}, [server]).train()
    assert "'wanted' begins" in server.process.stderr and "unwanted" not in server.process.stderr


def test_an_ipv6_socket_of_its_own_user_reaches_an_ipv4_server(cluster):
    server = cluster.server()
    host, port = split_address(server.address)
    mapped = socket.create_connection((f"::ffff:{host}", port), PATIENCE_S)
    assert Connection(cluster, server, mapped).call(Type.STATUS)["status"] == Status.OK


def test_insecure_or_a_secret_lets_another_user_in(cluster):
    start_as(cluster, OTHER, "pserver", "status", cluster.server("--insecure").address).wait()
    secret = tls.new_secret(cluster)
    secret.chmod(0o644)
    server = cluster.server("--secret-file", secret)
    start_as(cluster, OTHER, "pserver", "status", server.address, "--secret-file", secret).wait()


def test_a_user_without_the_secret_is_told_how_to_open_the_model(cluster):
    secret = tls.new_secret(cluster)
    secret.chmod(0o600)
    server = cluster.server("--secret-file", secret)
    job = cluster.job({"cluster.secret_file": str(secret)}, [server.address])
    cluster.run("trainer", "--conf", job.path)
    for command in (["eval"], ["checkpoints", "list"], ["serve", "--listen", "127.0.0.1:0"]):
        refused = start_as(cluster, OTHER, "trainer", *command, "--conf", job.path).wait(2)
        assert "opens without its servers" in refused.stderr


def test_the_metrics_port_answers_another_user(cluster):
    address = cluster.reserve_address()
    cluster.server("--metrics", address)
    with acting_as(OTHER):
        peer = socket.create_connection(split_address(address), PATIENCE_S)
    with peer:
        peer.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        assert b"sherd_memory_bytes" in peer.makefile("rb").read()


def test_the_servers_of_launch_are_as_closed(cluster):
    job = cluster.job({"train.epochs": 10**6})
    launch = cluster.start("trainer", "launch", "--conf", job.path)
    launch.wait_for_log("begins")
    children = Path(f"/proc/{launch.pid}/task/{launch.pid}/children").read_text().split()
    sockets = {os.readlink(fd) for fd in Path(f"/proc/{children[0]}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    (port,) = {int(row[1][-4:], 16) for row in rows if f"socket:[{row[9]}]" in sockets}
    refused = start_as(cluster, OTHER, "pserver", "status", f"127.0.0.1:{port}").wait(2)
    assert refusal(0) in refused.stderr


def test_a_server_that_cannot_tell_users_apart_does_not_start(cluster):
    wrapper = ["unshare", "--user"]
    if subprocess.run([*wrapper, "true"], check=False).returncode != 0:
        pytest.skip("it needs user namespaces")
    server = cluster.run("pserver", "--listen", "127.0.0.1:0", wrapper=wrapper, status=2)
    assert "cannot tell who connects" in server.stderr and "--insecure" in server.stderr
