"""`trainer serve`, and a plain client of it."""

import contextlib
import csv
import http.client
import json
import re
import signal
import socket

from .process import PATIENCE_S
from .wire import split_address


def rows_of(path):
    """A CSV file's rows, as /predict takes them."""
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def printed(scores):
    """As `trainer predict` prints them."""
    rows = [score.values() if isinstance(score, dict) else [score] for score in scores]
    return "".join("\t".join(f"{score:.9g}" for score in row) + "\n" for row in rows)


class Served:
    """Set `tls` to an SSLContext, and add to `headers`, for a server that needs them."""

    def __init__(self, cluster, process):
        self.cluster, self.process, self.tls, self.headers = cluster, process, None, {}
        found = process.wait_for(
            lambda: re.search(r"listening on (\S+)\n", process.stdout), "its port to open"
        )
        self.address = found[1].replace("0.0.0.0", "127.0.0.1")

    def connection(self):
        if self.tls is None:
            return http.client.HTTPConnection(self.address, timeout=PATIENCE_S)
        return http.client.HTTPSConnection(self.address, timeout=PATIENCE_S, context=self.tls)

    def socket(self, data=b""):
        """A bare connection that has sent `data`."""
        client = socket.create_connection(split_address(self.address), PATIENCE_S)
        self.cluster.defer(client.close)
        client.sendall(data)
        return client

    def request(self, path, body=None, headers=None, connection=None):
        """The status, and the body, which is decoded if it is JSON. With a body, it is a POST."""
        if isinstance(body, dict | list):
            body = json.dumps(body)
        with contextlib.ExitStack() as stack:
            connection = connection or stack.enter_context(contextlib.closing(self.connection()))
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, self.headers | (headers or {}))
            reply = connection.getresponse()
            is_json = reply.getheader("Content-Type") == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read()

    def predict(self, rows, path="/predict", connection=None):
        status, reply = self.request(path, {"rows": rows}, connection=connection)
        assert status == 200, reply
        return reply

    def metrics(self):
        """Each sample's value, by its name and labels as they are written."""
        lines = self.request("/metrics")[1].decode().splitlines()
        samples = [line.rpartition(" ") for line in lines if not line.startswith("#")]
        return {name: float(value) for name, _, value in samples}

    def stop(self):
        """A clean stop, which also lets a sanitizer look for leaks."""
        if self.process.status is None:
            self.process.signal(signal.SIGTERM)
            self.process.wait()


def start(job, *flags, **options):
    listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
    command = ["trainer", "serve", "--conf", job.path, *listen, *flags]
    served = Served(job.cluster, job.cluster.start(*command, **options))
    job.cluster.defer(served.stop)
    return served
