"""A libsherd client with one table. Ids and rows are passed as addresses."""

import ctypes
import os
import threading
import weakref
from concurrent.futures import Future
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

from sherd._errors import InvalidError
from sherd._library import checked, function

NEWEST = 2**64 - 1

_POLL_MS = 100  # Python heeds a signal only between calls.


class Checkpoint(NamedTuple):
    """As struct sherd_checkpoint."""

    dir: str
    step: int
    id: int


class _Checkpoint(ctypes.Structure):
    _fields_ = [("dir", c_char_p), ("step", c_uint64), ("id", c_uint64)]


class _Var(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("dim", c_size_t),
        ("dense_size", c_size_t),
        ("init_range", c_double),
        ("optimizer", c_int),
        ("lr", c_double),
        ("admit_after", c_uint64),
        ("ttl", c_uint64),
        ("max_rows", c_uint64),
        ("precision", c_int),
        ("admit_ids", c_uint64),
        ("epsilon", c_double),
        ("beta1", c_double),
        ("beta2", c_double),
        ("initial_accumulator", c_double),
        ("l1", c_double),
        ("l2", c_double),
        ("warmup_steps", c_uint64),
        ("decay_steps", c_uint64),
        ("decay", c_int),
        ("final_lr", c_double),
        ("first_ids", c_void_p),
        ("first_count", c_size_t),
        ("first_values", c_void_p),
    ]


class _Options(ctypes.Structure):
    _fields_ = [
        ("job", c_char_p),
        ("servers", POINTER(c_char_p)),
        ("server_count", c_size_t),
        ("vars", POINTER(_Var)),
        ("var_count", c_size_t),
        ("seed", c_uint64),
        ("rank", c_size_t),
        ("trainers", c_size_t),
        ("workers", c_size_t),
        ("sync", c_int),
        ("deadline_ms", c_uint64),
        ("checkpoint_dir", c_char_p),
        ("keep", c_size_t),
        ("resume", c_int),
        ("secret_file", c_char_p),
        ("full_every", c_size_t),
        ("load", POINTER(_Checkpoint)),
        ("memory_bytes", c_uint64),
    ]


class _Rows(ctypes.Structure):
    """Also struct sherd_gradient."""

    _fields_ = [("var", c_size_t), ("ids", c_void_p), ("count", c_size_t), ("values", c_void_p)]


_open = checked("sherd_client_open_sized", c_void_p, c_size_t, c_size_t, c_void_p)
_close = function("sherd_client_close", None, c_void_p)
_first_sequence = function("sherd_first_sequence", c_uint64, c_void_p, c_size_t)
_prefetch = function("sherd_async_prefetch_var", c_void_p, c_void_p, c_void_p, c_size_t, c_uint64)
_lookup = function("sherd_async_lookup_var", c_void_p, c_void_p, c_void_p, c_size_t, c_uint64)
_send = function(
    "sherd_async_send_var", c_void_p, c_void_p, c_size_t, c_uint64, c_void_p, c_size_t, c_uint64
)
_barrier = function("sherd_async_send_batch_barrier", c_void_p, c_void_p, c_uint64)
_save = function("sherd_async_checkpoint_notify", c_void_p, c_void_p, c_uint64)
_complete = function("sherd_send_complete", c_int, c_void_p, c_uint64, c_void_p)
_last_checkpoint = function("sherd_last_checkpoint", None, c_void_p, c_void_p)
_verify = checked("sherd_verify_checkpoint", c_void_p, c_void_p)
_get_counts = checked("sherd_get_counts", c_void_p, c_void_p, c_void_p)
_poll = function("sherd_handle_poll", c_int, c_void_p, c_uint64)
_handle_wait = checked("sherd_handle_wait", c_void_p)


def _encoded(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: os.fsencode(v) if isinstance(v, str) else v for key, v in fields.items()}


def _structure(checkpoint: Checkpoint) -> _Checkpoint:
    return _Checkpoint(**_encoded(checkpoint._asdict()))


def _await(handle: int) -> None:
    while not _poll(handle, _POLL_MS):
        pass


def _leave(pointer: c_void_p, pid: int) -> None:
    if os.getpid() == pid:
        _complete(pointer, _POLL_MS, None)  # It takes effect even if that time runs out.
        _close(pointer)


class Client:
    """One thread at a time. Once it is closed or collected, the other ranks go on without it."""

    def __init__(
        self,
        var: dict[str, Any],
        options: dict[str, Any],
        load: Checkpoint | None,
        first_rows: tuple[Any, Any] | None,
    ) -> None:
        """The dicts have fields of sherd.h's structs. `first_rows` is two tensors."""
        self.rank: int = options["rank"]
        self.trainers: int = options["trainers"]
        self._has_servers = bool(options["servers"])
        self._pid = os.getpid()
        self._pointer = c_void_p()
        self._in_flight: list[int] = []
        # Opening may wait minutes for a peer, so another thread does it and this one heeds Ctrl-C.
        opened: Future[None] = Future()

        def run() -> None:
            try:
                self._open(var, options, load, first_rows)
                opened.set_result(None)
            except Exception as error:
                opened.set_exception(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join()
        opened.result()

    def _open(
        self,
        var: dict[str, Any],
        options: dict[str, Any],
        load: Checkpoint | None,
        first_rows: tuple[Any, Any] | None,
    ) -> None:
        table = _Var(**_encoded(var))
        if first_rows is not None:
            table.first_ids, table.first_values = (part.data_ptr() for part in first_rows)
            table.first_count = len(first_rows[0])
        servers = [address.encode() for address in options["servers"]]
        fields = _encoded(options) | {
            "servers": (c_char_p * len(servers))(*servers),
            "server_count": len(servers),
            "vars": ctypes.pointer(table),
            "var_count": 1,
            "load": None if load is None else ctypes.pointer(_structure(load)),
        }
        sizes = ctypes.sizeof(_Options), ctypes.sizeof(_Var)
        _open(byref(_Options(**fields)), *sizes, byref(self._pointer))
        self._finalizer = weakref.finalize(self, _leave, self._pointer, self._pid)
        self._sequence: int = _first_sequence(self._pointer, 0)

    def close(self) -> None:
        self._finalizer()

    def wait(self) -> None:
        """Waits for the send, barrier or save in flight, also for one that Ctrl-C left."""
        if os.getpid() != self._pid:
            raise InvalidError("a table cannot be used in a forked process, such as a loader's")
        if self._in_flight:
            _await(self._in_flight[0])
            _handle_wait(self._in_flight.pop())

    def read(self, ids: int, count: int, values: int, is_training: bool) -> None:
        self.wait()
        fetch = _prefetch if is_training else _lookup
        handle = fetch(self._pointer, byref(_Rows(0, ids, count, values)), 1, 0)
        if self._has_servers:
            _await(handle)
        _handle_wait(handle)

    def start_send(self, ids: int, count: int, values: int, timeout_ms: int) -> None:
        self.wait()
        sequence, self._sequence = self._sequence, self._sequence + 1
        rows = _Rows(0, ids, count, values)
        self._in_flight.append(_send(self._pointer, 0, sequence, byref(rows), 1, timeout_ms))

    def start_barrier(self, timeout_ms: int) -> None:
        self.wait()
        self._in_flight.append(_barrier(self._pointer, timeout_ms))

    def save(self) -> None:
        self.wait()
        self._in_flight.append(_save(self._pointer, 0))
        self.wait()

    def last_checkpoint(self) -> Checkpoint:
        last = _Checkpoint()
        _last_checkpoint(self._pointer, byref(last))
        return Checkpoint(os.fsdecode(last.dir or b""), last.step, last.id)

    def verify(self, checkpoint: Checkpoint) -> None:
        self.wait()
        _verify(self._pointer, byref(_structure(checkpoint)))

    def counts(self) -> tuple[int, int]:
        """Of steps, and of rows."""
        self.wait()
        steps, rows = c_uint64(), c_uint64()
        _get_counts(self._pointer, byref(steps), byref(rows))
        return steps.value, rows.value
