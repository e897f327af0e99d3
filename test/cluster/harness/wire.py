"""The wire protocol by hand, to send a server what no real client would."""

import enum
import itertools
import socket
import struct

import msgpack

from .process import PATIENCE_S

FRAME_BYTES_MAX = 4 << 20
MORE = 1
VERSION = 2
PREFIX = struct.Struct("<4sHHII")

Type = enum.IntEnum(
    "Type",
    "REPLY HEARTBEAT STATUS DROP LIST READ_MANIFEST VERIFY JOIN STATE PREFETCH SEND BATCH_BARRIER "
    "FETCH_BARRIER COMPLETE WANT_SAVE ABORT FINISH LOAD OPEN HOLD SAVE COMMIT SWEEP ADVANCE "
    "READ_ROWS PRUNE RETIRE READ_ROUND CHECKSUMS VANISHED LOCATE COPY FIND_JOB RESIZE "
    "AWAIT_PLACEMENT PLACE PULL READ_PARTITIONS SHED REGROUP",
    start=0,
)
Status = enum.IntEnum(
    "Status",
    "OK AGAIN END INVALID DIVERGED IO NO_MEMORY UNAVAILABLE TIMEOUT STALE CORRUPT CANCELLED "
    "PROTOCOL",
    start=0,
)


def split_address(address):
    host, port = address.rsplit(":", 1)
    return host.strip("[]"), int(port)


def prefix(header_bytes, frame_bytes, flags=0, version=VERSION):
    return PREFIX.pack(b"SHRD", version, flags, header_bytes, frame_bytes)


def frames(header, payload=b"", frame_bytes=FRAME_BYTES_MAX):
    """A whole message. `header` is a dict, or bytes to send as they are."""
    header = msgpack.packb(header) if isinstance(header, dict) else header
    body = header + bytes(-len(header) % 8) + payload
    out = bytearray()
    for at in range(0, len(body), frame_bytes):
        part = body[at : at + frame_bytes]
        out += prefix(0 if at else len(header), len(part), at + frame_bytes < len(body)) + part
    return bytes(out)


def rows_payload(ids, values=()):
    """For a job with one table."""
    return struct.pack(f"<{len(ids) + 1}Q{len(values)}f", len(ids), *ids, *values)


class Connection:
    def __init__(self, cluster, server, connected=None):
        self.socket = connected or socket.create_connection(
            split_address(server.address), PATIENCE_S
        )
        self._stream = self.socket.makefile("rb")
        self._ids = itertools.count(1)
        self.generation = 0
        cluster.defer(self.close)

    def close(self):
        self._stream.close()
        self.socket.close()

    def _read_message(self):
        body, header_bytes, flags = bytearray(), 0, MORE
        while flags == MORE:
            head = self._stream.read(PREFIX.size)
            if len(head) < PREFIX.size:
                return None
            magic, version, flags, declared, frame_bytes = PREFIX.unpack(head)
            assert (magic, version) == (b"SHRD", VERSION) and frame_bytes <= FRAME_BYTES_MAX
            header_bytes = header_bytes or declared
            body += self._stream.read(frame_bytes)
        payload = bytes(body[header_bytes + -header_bytes % 8 :])
        return {"status": Status.OK, "payload": payload} | msgpack.unpackb(body[:header_bytes])

    def receive(self):
        """The next reply's fields and `payload`; None once the server has closed."""
        try:
            while (message := self._read_message()) and message.get("type") == Type.HEARTBEAT:
                pass
        except ConnectionResetError:
            return None
        return message

    def encode(self, kind_of_message, payload=b"", frame_bytes=FRAME_BYTES_MAX, **fields):
        header = {"type": int(kind_of_message), "id": next(self._ids)}
        return frames(header | {"generation": self.generation} | fields, payload, frame_bytes)

    def call(self, *request, **fields):
        self.socket.sendall(self.encode(*request, **fields))
        return self.receive()

    def linger(self):
        """Asks not to be closed for silence, and returns the reply to a STATUS."""
        heartbeat = self.encode(Type.HEARTBEAT, deadline_ms=600_000)
        self.socket.sendall(heartbeat + self.encode(Type.STATUS))
        return self.receive()

    def join(self, name="by_hand", dim=2, token=1, **fields):
        """The job has one table, of zeros, under SGD with a rate of 1."""
        schema = msgpack.packb({"name": "rows", "dim": dim, "optimizer.lr": 1.0})
        fields |= {"trainers": 1, "workers": 1, "shards": 1, "deadline_ms": 600_000}
        assert "error" not in self.call(Type.JOIN, name=name, schema=schema, token=token, **fields)
        self.generation = 1
        return self

    def open_job(self, *job, **options):
        self.join(*job, **options)
        assert "error" not in self.call(Type.LOAD)
        assert "error" not in self.call(Type.HOLD, hold_step=2**64 - 1)
        assert "error" not in self.call(Type.OPEN)
        return self

    def send_gradient(self, sequence, ids, values, **fields):
        fields = {"sequence": sequence, "steps": 1, "weight": 1.0} | fields
        return self.call(Type.SEND, rows_payload(ids, values), **fields)

    def fetch(self, ids):
        payload = self.call(Type.PREFETCH, rows_payload(ids))["payload"]
        return list(struct.unpack(f"<{len(payload) // 4}f", payload))
