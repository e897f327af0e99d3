"""Who `trainer serve` admits, its limits, and how it starts and stops."""

import http.client
import json
import os
import re
import signal
import socket
import ssl

import pytest
from harness import serving, tls, wait_until
from harness.manager import READY, STOPPING, Manager
from harness.wire import split_address
from test_own_user import OTHER, acting_as
from test_predict_route import ROW, trained

BODY = json.dumps({"rows": [ROW]}).encode()


def head(size=None, more=""):
    size = len(BODY) if size is None else size
    return f"POST /predict HTTP/1.1\r\nHost: x\r\n{more}Content-Length: {size}\r\n\r\n".encode()


def reply_on(client):
    reply = http.client.HTTPResponse(client)
    reply.begin()
    return reply.status, json.load(reply)


def half_asked(served):
    """A client whose request has been admitted, and lacks its body."""
    client = served.socket(head(more="Expect: 100-continue\r\n"))
    assert client.recv(64).startswith(b"HTTP/1.1 100")
    return client


def is_closed(client):
    try:
        return client.recv(64) == b""
    except ConnectionResetError:
        return True


def certificate(cluster):
    cert, key = cluster.scratch("cert.pem"), cluster.scratch("key.pem")
    flags = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    flags += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    cluster.run(tls.openssl(), "req", *flags, "-keyout", key, "-out", cert)
    return cert, key


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_by_default_other_users_and_web_pages_get_only_the_health_check(cluster, host):
    job, served = trained(cluster, "--listen", f"{host}:0")
    open_to_all = serving.start(job, "--insecure")
    assert served.predict([ROW])
    with acting_as(OTHER):
        connection = served.connection()
        assert served.request("/v2/health/ready", connection=connection)[0] == 200
        status, reply = served.request("/predict", BODY, connection=connection)
        assert status == 403 and f"not uid {OTHER}" in reply["error"]
        assert served.request("/metrics")[0] == served.request("/v2/models/clicks")[0] == 403
        assert open_to_all.predict([ROW])
    assert served.request("/predict", BODY, {"Origin": "http://localhost"})[0] == 403


def test_with_a_secret_it_admits_its_bearers_over_tls(cluster):
    (cert, key), secret = certificate(cluster), tls.new_secret(cluster)
    token = secret.read_text().strip()
    secret.write_text(f"\ufeff{token}\r\n")
    flags = ["--secret-file", secret, "--tls-cert", cert, "--tls-key", key]
    job, served = trained(cluster, *flags, "--metrics", "127.0.0.1:0")
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        served.request("/healthz")
    served.tls = ssl.create_default_context(cafile=cert)
    assert served.request("/healthz")[0] == 200

    connection = served.connection()
    for wrong in [None, "Bearer ", f"Basic {token}", f"Bearer {token[:-1]}", f"Bearer {token}0"]:
        right = {"Authorization": f"bearer  {token} "}
        assert served.request("/predict", BODY, right, connection)[0] == 200
        headers = {} if wrong is None else {"Authorization": wrong}
        assert served.request("/predict", BODY, headers, connection)[0] == 401
    assert served.request("/metrics")[0] == 401
    served.headers["Authorization"] = f"Bearer {token}"
    rows = serving.rows_of(cluster.dir / "eval.csv")
    assert serving.printed(served.predict(rows)["scores"]) == job.predict()

    served.address = re.search(r"http://(\S+)/metrics", served.process.stderr)[1]
    served.tls, served.headers = None, {}
    assert served.metrics()['sherd_serve_request_failures_total{route="predict",code="401"}'] == 5
    assert served.request("/predict", BODY)[0] == served.request("/v2")[0] == 404
    assert token not in served.process.stderr


def test_wrong_flags_are_refused_before_it_listens(cluster):
    job, secret = cluster.job(), tls.new_secret(cluster)
    (cert, key), (_, other_key) = certificate(cluster), certificate(cluster)
    (cluster.dir / "raw").write_bytes(bytes(range(200, 250)))
    public, with_tls = ["--listen", "0.0.0.0:0"], ["--tls-cert", cert, "--tls-key", key]
    for flags, cause in [
        (public, "could use the model"),
        ([*public, *with_tls], "could use the model"),
        ([*public, "--secret-file", secret], "could overhear the secret"),
        (["--secret-file", "raw"], "printable"),
        (["--secret-file", "absent"], "cannot read"),
        (["--tls-cert", cert], "need each other"),
        (["--tls-cert", key, "--tls-key", cert], "no CERTIFICATE"),
        (["--tls-cert", cert, "--tls-key", other_key], "must be the key of --tls-cert"),
        (["--max-body", "0"], "--max-body must be above 0"),
        (["--client-timeout", "soon"], "--client-timeout"),
        (["--row-cache", "1M"], "is for --remote-rows"),
        (["--checkpoint", "7"], "checkpoint"),
    ]:
        listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
        failed = job.run("serve", *listen, *flags, status=2)
        assert cause in failed.stderr and failed.stdout == ""


def test_both_sides_of_the_limits_on_a_request(cluster):
    _, served = trained(cluster, "--max-body", "4K", "--max-rows", 3)
    assert served.request("/predict", BODY.ljust(4096))[0] == 200
    assert served.request("/predict", iter([BODY, b" " * (4096 - len(BODY))]))[0] == 200
    for body in BODY.ljust(4097), iter([BODY, b" " * 4096]), BODY.ljust(20 << 20):
        status, reply = served.request("/predict", body)
        assert status == 413 and "limit of 4" in reply["error"]
    assert reply_on(served.socket(head(1 << 40)))[0] == 413

    assert len(served.predict([ROW] * 3)["scores"]) == 3
    status, reply = served.request("/predict", {"rows": [ROW] * 4})
    assert status == 413 and "limit of 3 rows" in reply["error"]
    for depth, expected in (64, 200), (65, 400), (2000, 400):
        body = '{"rows": [{"user": 1, "x": ' + "[" * depth + "]" * depth + "}]}"
        assert served.request("/predict", body)[0] == expected


def test_slow_clients_are_dropped_and_hold_up_nobody(cluster):
    job, served = trained(cluster, "--threads", 1)
    slow = [served.socket(start) for start in (b"", head()[:9], head()[:30], head() + BODY[:9])]
    assert served.predict([ROW])
    for client in slow:
        client.close()

    served = serving.start(job, "--client-timeout", "1s")
    resting = served.connection()
    served.predict([ROW], connection=resting)
    slow = [served.socket(start) for start in (b"", head()[:9], head()[:30], head() + BODY[:9])]
    dripping = served.socket(head(1 << 20))
    with pytest.raises(ConnectionError):
        wait_until(lambda: dripping.sendall(b" "), "the connection to be closed")
    assert all(is_closed(client) for client in slow)
    assert served.predict([ROW], connection=resting)
    assert served.metrics()['sherd_serve_dropped_connections_total{cause="slow"}'] == 5


def test_strangers_and_idle_clients_give_way_and_busy_ones_do_not(cluster):
    _, served = trained(cluster, "--max-connections", 2, "--threads", 1, "--client-timeout", "1h")
    known = [served.connection(), served.connection()]
    assert all(served.predict([ROW], connection=connection) for connection in known)
    strangers = [served.socket() for _ in range(20)]
    assert sum(is_closed(client) for client in strangers[:3]) == 3
    assert served.request("/healthz")[0] == 200
    assert all(served.predict([ROW], connection=connection) for connection in known)

    def newcomer_is_refused():
        # On a slow machine one may have rested long enough to give way; it then connects again.
        for connection in known:
            try:
                served.request("/predict", BODY, connection=connection)
            except ConnectionError:
                connection.close()
        status, reply = served.request("/predict", BODY)
        return status == 503 and "limit on connections" in reply["error"]

    wait_until(newcomer_is_refused, "a refusal")
    wait_until(lambda: served.request("/predict", BODY)[0] == 200, "an idle client to give way")


def test_sigterm_finishes_the_requests_in_hand(cluster):
    manager, job = Manager(cluster, watchdog=False), cluster.job()
    job.train()
    served = serving.start(job, "--client-timeout", "1h", env=manager.env)
    expected = served.predict([ROW])
    manager.wait_for(READY)
    wait_until(lambda: f"serving step {expected['step']}" in manager.status, "its status")
    idle, asking = served.socket(), half_asked(served)

    served.process.signal(signal.SIGTERM)
    manager.wait_for(STOPPING)

    def is_refused():
        with socket.socket() as probe:
            return probe.connect_ex(split_address(served.address)) != 0

    wait_until(is_refused, "the port to close")
    asking.sendall(BODY)
    assert reply_on(asking) == (200, expected)
    served.process.wait()
    assert is_closed(idle) and is_closed(asking)


def test_it_is_live_but_not_ready_while_the_model_loads(cluster):
    server = cluster.server()
    job = cluster.job(servers=[server])
    job.train()
    server.process.freeze()
    address = cluster.reserve_address()
    process = cluster.start("trainer", "serve", "--conf", job.path, "--listen", address, "--json")

    def status(path):
        connection = http.client.HTTPConnection(address)
        try:
            connection.request("GET", path)
            return connection.getresponse().status
        except ConnectionRefusedError:
            return None
        finally:
            connection.close()

    process.wait_for(lambda: status("/v2/health/live") == 200, "its port to open")
    assert status("/v2/health/ready") == status("/v2/models/clicks") == 503
    server.process.signal(signal.SIGCONT)
    (event,) = process.wait_for(process.events, "the model")
    assert event == {"event": "listening", "address": address, "step": 63}
    assert status("/v2/health/ready") == 200
