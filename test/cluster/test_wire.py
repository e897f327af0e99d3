"""A server facing a peer that breaks the protocol, or does not read."""

import contextlib
import math
import random
import socket
import struct

import msgpack
import pytest
from harness import SANITIZED, wait_until
from harness.wire import (
    FRAME_BYTES_MAX,
    MORE,
    Connection,
    Status,
    Type,
    frames,
    prefix,
    rows_payload,
)

MALFORMED = [
    (b"GET / HTTP/1.1\r\n", "does not speak sherd's protocol"),
    (prefix(8, 8, version=1), "wire version 1"),
    (prefix(8, FRAME_BYTES_MAX + 1), "a frame of 4194305 bytes is over the limit"),
    (prefix(8, 2**32 - 1), "a frame of 4294967295 bytes is over the limit"),
    (prefix(8, 0), "prefix is malformed"),
    (prefix(0, 8), "prefix is malformed"),
    (prefix(8, 8, flags=2), "prefix is malformed"),
    (prefix(8, 8, MORE) + bytes(8) + prefix(8, 8), "prefix is malformed"),
    (prefix(2**32 - 1, 8) + bytes(8), "header is longer than its message"),
    (frames(msgpack.packb([1, 2])), "expected a msgpack map"),
    (frames(b"\xdf\xff\xff\xff\xff"), "expected a msgpack map"),
    (frames(b"\x81\xa1x\xdd\xff\xff\xff\xff"), "flat msgpack map"),
    (frames(b"\x81\xa4name\xdb\xff\xff\xff\xff"), "flat msgpack map"),
    (frames(b"\x80\x00"), "bytes after its map"),
    (frames(b"\x82\xa2id\x01\xa2id\x02"), "'id' is repeated"),
    (frames({"type": "send"}), "'type' is repeated, too long or of the wrong type"),
    (
        frames({"type": int(Type.JOIN), "rank": -1}),
        "'rank' is repeated, too long or of the wrong type",
    ),
    (frames({"type": int(Type.DROP), "name": "x" * 256}), "'name' is repeated, too long"),
]


@pytest.fixture
def server(cluster):
    return cluster.server(conf="max_message: 8MiB")


@pytest.fixture
def member(cluster, server):
    """A connection whose job has the row 1: [5, 6]."""
    connection = Connection(cluster, server).open_job()
    assert connection.send_gradient(0, [1], [-5, -6])["status"] == Status.OK
    return connection


@pytest.mark.threads
def test_a_malformed_frame_closes_that_connection_alone_and_says_why(cluster, server, member):
    for data, cause in MALFORMED:
        stranger = Connection(cluster, server)
        stranger.socket.sendall(data)
        reply = stranger.receive()
        assert reply["status"] == Status.PROTOCOL and cause in reply["error"], data
        assert stranger.receive() is None
        assert member.fetch([1]) == [5, 6]
    assert server.process.stderr.count("closing the connection from 127.0.0.1:") == len(MALFORMED)


def test_a_save_that_no_rank_can_complete_ends_in_a_rollback(cluster, server):
    rank = Connection(cluster, server).open_job(dir="out")
    assert rank.call(Type.COMPLETE)["status"] == rank.call(Type.HOLD)["status"] == Status.OK
    save = rank.call(Type.SAVE, save_id=1, step=1, marks=struct.pack("<Q", 1))
    assert save["status"] == Status.STALE and "only some servers have" in save["error"]
    assert rank.call(Type.HOLD)["status"] == Status.STALE


def test_a_message_is_refused_at_the_frame_that_would_pass_the_limit(member):
    whole = member.encode(Type.SEND, bytes(2 * FRAME_BYTES_MAX))
    member.socket.sendall(whole[: 2 * FRAME_BYTES_MAX + 3 * len(prefix(0, 0))])
    assert "a message is over the limit of 8" in member.receive()["error"]
    assert member.receive() is None


def test_a_message_may_come_in_frames_of_any_size_with_unknown_fields(member):
    for sequence, size in enumerate([1, 7, 64], 1):
        reply = member.send_gradient(sequence, [1], [-1, 0], frame_bytes=size, from_the_future=1)
        assert reply["status"] == Status.OK
    assert member.fetch([1]) == [8, 6]


def test_an_empty_text_may_take_msgpacks_longer_form(member):
    member.socket.sendall(frames(b"\x83\xa4type\x03\xa2id\x63\xa4name\xd9\x00"))
    assert member.receive()["id"] == 0x63


def test_an_abort_without_words_still_gives_a_cause(member):
    assert member.call(Type.ABORT)["status"] == Status.OK
    assert "a trainer aborted the job" in member.call(Type.STATE)["error"]


def test_a_send_that_is_cut_short_is_not_applied(cluster, server, member):
    send = member.encode(Type.SEND, rows_payload([1], [1, 1]), sequence=1, weight=1.0)
    member.socket.sendall(send[:-1])
    member.close()
    wait_until(lambda: server.jobs()[0]["absent"], "the server to notice")
    successor = Connection(cluster, server).join(token=2)
    assert successor.fetch([1]) == [5, 6]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 3e38])
def test_the_server_refuses_an_update_that_is_not_finite(member, value):
    reply = member.send_gradient(1, [1, 2], [1, 1, 1, value])
    assert reply["status"] == Status.DIVERGED and "'rows'" in reply["error"]
    assert member.fetch([1, 2]) == [5, 6, 0, 0]


def test_a_wrong_request_is_refused_and_changes_nothing(cluster, server, member):
    gradient = rows_payload([1], [1, 1])
    send = {"sequence": 1, "weight": 1.0}
    for reply, cause in [
        (member.call(Type.SEND, gradient[:-4], **send), "size does not match its counts"),
        (member.call(Type.SEND, struct.pack("<Q", 2**61), **send), "size does not match"),
        (member.call(Type.PREFETCH), "size does not match"),
        (member.call(Type.PREFETCH, rows_payload([1]), kind=9), "unknown kind of transfer"),
        (member.call(Type.SEND, gradient, **send, worker=1), "out of range"),
        (member.call(Type.SEND, gradient, sequence=1, weight=math.nan), "weight must be"),
        (member.call(Type.SEND, gradient, sequence=1, weight=1e-300), "weight must be"),
        (member.call(Type.SEND, gradient, **send, weight_unit=math.nan), "weight_unit is out of"),
        (member.call(Type.SEND, gradient, **send, generation=0), "loaded again"),
        (member.call(Type.JOIN), "joins one job, once"),
        (member.call(200), "unknown request type 200"),
        (Connection(cluster, server).call(Type.SEND, gradient, **send), "needs a join first"),
    ]:
        assert reply["status"] != Status.OK and cause in reply["error"]
    assert member.fetch([1]) == [5, 6]


def test_seeded_damage_to_a_conversation_never_reaches_another_job(cluster, server, member):
    for seed in range(150):
        draw = random.Random(seed)
        stranger = Connection(cluster, server).open_job(f"damaged_{seed}")
        data = bytearray(stranger.encode(Type.SEND, rows_payload([1, 2], [1] * 4), weight=1.0))
        data += stranger.encode(Type.PREFETCH, rows_payload([1, 2]))
        data += stranger.encode(draw.choice(list(Type)), step=draw.randrange(3), hold_step=1)
        for _ in range(draw.randint(1, 3)):
            data[draw.randrange(len(data))] = draw.randrange(256)
        with contextlib.suppress(OSError):
            stranger.socket.sendall(data)
            stranger.socket.shutdown(socket.SHUT_WR)
        while stranger.receive():
            pass
        stranger.close()
        assert member.fetch([1]) == [5, 6], f"seed {seed}"


@pytest.mark.threads
def test_a_slow_reader_costs_bounded_memory_and_delays_nobody(cluster):
    server = cluster.server("--threads", 1)
    slow = Connection(cluster, server).open_job("slow", dim=16384)
    other = Connection(cluster, server).open_job("other")
    before = server.process.memory()
    requests, reply_bytes = 250, 16 * 16384 * 4
    ids = rows_payload(range(16))
    slow.socket.sendall(b"".join(slow.encode(Type.PREFETCH, ids) for _ in range(requests)))
    for _ in range(2 * requests):
        assert other.fetch([1]) == [0, 0]
    assert SANITIZED or server.process.memory() - before < requests * reply_bytes / 3
    replies = (slow.receive() for _ in range(requests))
    sizes = {reply["id"]: len(reply["payload"]) for reply in replies}
    assert list(sizes.values()) == [reply_bytes] * requests


def test_a_peer_that_stays_silent_past_its_deadline_is_dropped(cluster, server, member):
    silent = Connection(cluster, server)
    silent.socket.sendall(silent.encode(Type.HEARTBEAT, deadline_ms=200) + prefix(8, 100))
    assert silent.receive() is None
    assert member.fetch([1]) == [5, 6]
