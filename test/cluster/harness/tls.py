"""Secret files, and OpenSSL's own client and server as independent peers."""

import hmac
import secrets
import shutil
import socket

import pytest

from .process import PATIENCE_S
from .wire import Connection


def openssl():
    return shutil.which("openssl") or pytest.skip("openssl is missing; run scripts/deps test")


def new_secret(cluster):
    path = cluster.scratch("sherd.key")
    path.write_text(secrets.token_hex(32) + "\n")
    return path


def key_of(secret):
    """As docs/internals/connections.md derives it."""
    return hmac.digest(b"sherd psk 1", secret.read_bytes().rstrip(b"\r\n"), "sha256")


def key_flags(secret):
    return ["-psk_identity", "sherd", "-psk", key_of(secret).hex()]


def through_openssl(cluster, *arguments):
    """A Connection whose bytes go through `openssl`. Its `process` is that program."""
    ours, theirs = socket.socketpair()
    ours.settimeout(PATIENCE_S)
    with theirs:
        process = cluster.start(openssl(), *arguments, stdin=theirs, stdout=theirs)
    connection = Connection(cluster, None, ours)
    connection.process = process
    return connection


def connect(cluster, server, *flags):
    """Its log describes the session."""
    flags = ["-connect", server.address, "-brief", "-ign_eof", *flags]
    return through_openssl(cluster, "s_client", *flags)


def listen(cluster, address, *flags):
    return through_openssl(cluster, "s_server", "-accept", address, "-quiet", *flags)
