"""libsherd through ctypes. A call returns a Handle, whose wait() gives the result or raises.

The structs are those of the first release, so these tests show that its programs keep working.
"""

import ctypes
import enum
import functools
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p

import numpy

from .process import BUILD, REPOSITORY, SANITIZED

SGD, ADAGRAD, ADAM = range(3)
Status = enum.IntEnum("Status", "OK INVALID NOT_FINITE TIMEOUT UNAVAILABLE STALE FAILED", start=0)


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Var = structure(
    name=c_char_p,
    dim=c_size_t,
    dense_size=c_size_t,
    init_range=c_double,
    optimizer=c_int,
    lr=c_double,
    admit_after=c_uint64,
    ttl=c_uint64,
    max_rows=c_uint64,
    precision=c_int,
    admit_ids=c_uint64,
)
Options = structure(
    job=c_char_p,
    servers=POINTER(c_char_p),
    server_count=c_size_t,
    vars=POINTER(Var),
    var_count=c_size_t,
    seed=c_uint64,
    rank=c_size_t,
    trainers=c_size_t,
    workers=c_size_t,
    sync=c_int,
    deadline_ms=c_uint64,
    checkpoint_dir=c_char_p,
    keep=c_size_t,
    resume=c_int,
    secret_file=c_char_p,
    full_every=c_size_t,
)
Rows = structure(var=c_size_t, ids=c_void_p, count=c_size_t, values=c_void_p)

SIGNATURES = {
    "client_open_sized": (c_int, c_void_p, c_size_t, c_size_t, c_void_p, c_void_p),
    "client_close": (None, c_void_p),
    "first_sequence": (c_uint64, c_void_p, c_size_t),
    "async_prefetch_var": (c_void_p, c_void_p, c_void_p, c_size_t, c_uint64),
    "async_lookup_var": (c_void_p, c_void_p, c_void_p, c_size_t, c_uint64),
    "handle_poll": (c_int, c_void_p, c_uint64),
    "async_get_var": (c_void_p, c_void_p, c_size_t, c_void_p, c_uint64),
    "async_send_var": (c_void_p, c_void_p, c_size_t, c_uint64, c_void_p, c_size_t, c_uint64),
    "async_send_batch_barrier": (c_void_p, c_void_p, c_uint64),
    "async_send_fetch_barrier": (c_void_p, c_void_p, c_uint64),
    "async_checkpoint_notify": (c_void_p, c_void_p, c_uint64),
    "async_send_complete": (c_void_p, c_void_p, c_uint64),
    "send_complete": (c_int, c_void_p, c_uint64, c_void_p),
    "handle_wait": (c_int, c_void_p, c_void_p),
    "wait": (c_int, c_void_p, c_void_p),
    "model_open": (c_int, c_char_p, c_void_p, c_void_p),
    "model_close": (None, c_void_p),
    "model_score": (c_int, c_void_p, c_char_p, c_void_p, c_size_t, c_void_p, c_void_p),
}


@functools.cache
def function(name):
    # Python cannot load a sanitized library. The C programs beside the tests cover that one.
    folder = REPOSITORY / "build" if SANITIZED else BUILD
    found = ctypes.CDLL(str(folder / "libsherd.so"))[f"sherd_{name}"]
    found.restype, *found.argtypes = SIGNATURES[name]
    return found


class Failure(Exception):
    """Reads as "STATUS: message"."""


def checked(name, *arguments):
    error = ctypes.create_string_buffer(1024)
    if status := function(name)(*arguments, error):
        raise Failure(f"{Status(status).name}: {error.value.decode()}")


def table(name="rows", dim=2, optimizer=SGD, lr=1.0, init_range=0.0, **limits):
    return Var(name.encode(), dim, 0, init_range, optimizer, lr, **limits)


def dense(name, size, optimizer=SGD, lr=1.0, init_range=0.0):
    return Var(name.encode(), 0, size, init_range, optimizer, lr)


class Handle:
    def __init__(self, pointer, result=None):
        self._pointer, self.result = pointer, result

    def poll(self, wait_ms):
        return function("handle_poll")(self._pointer, wait_ms)

    def wait(self):
        checked("handle_wait", self._pointer)
        return self.result


class Client:
    """By default it has one table, which starts at zeros and subtracts each gradient."""

    def __init__(self, cluster, servers, variables=None, job="library", dir="", **options):
        self.variables = variables or [table()]
        addresses = [getattr(server, "address", server).encode() for server in servers]
        options = Options(
            job=job.encode(),
            servers=(c_char_p * len(addresses))(*addresses),
            server_count=len(addresses),
            vars=(Var * len(self.variables))(*self.variables),
            var_count=len(self.variables),
            checkpoint_dir=dir.encode(),
            **{"deadline_ms": 60_000} | options,
        )
        self._client = c_void_p()
        sizes = ctypes.sizeof(Options), ctypes.sizeof(Var)
        checked("client_open_sized", byref(options), *sizes, byref(self._client))
        cluster.defer(self.close)

    def close(self):
        function("client_close")(self._client)
        self._client = None

    def _start(self, name, *arguments, result=None):
        return Handle(function(f"async_{name}")(self._client, *arguments), result)

    def first_sequence(self, worker=0):
        return function("first_sequence")(self._client, worker)

    def prefetch(self, ids, var=0, timeout_ms=0, call="prefetch_var"):
        ids = numpy.ascontiguousarray(ids, numpy.uint64)
        dim = self.variables[var].dim if var < len(self.variables) else 1
        values = numpy.full((len(ids), dim), numpy.nan, numpy.float32)
        rows = Rows(var, ids.ctypes.data, len(ids), values.ctypes.data)
        return self._start(call, byref(rows), 1, timeout_ms, result=values)

    def read(self, ids, var=0):
        return self.prefetch(ids, var).wait().tolist()

    def look_up(self, ids, var=0):
        return self.prefetch(ids, var, call="lookup_var").wait().tolist()

    def get(self, var, timeout_ms=0):
        values = numpy.full(max(self.variables[var].dense_size, 1), numpy.nan, numpy.float32)
        return self._start("get_var", var, values.ctypes.data, timeout_ms, result=values)

    def send(self, sequence, ids, values, var=0, worker=0, timeout_ms=0):
        ids = numpy.ascontiguousarray(ids, numpy.uint64)
        values = numpy.ascontiguousarray(values, numpy.float32)
        rows = Rows(var, ids.ctypes.data, len(ids), values.ctypes.data)
        return self._start("send_var", worker, sequence, byref(rows), 1, timeout_ms)

    def batch_barrier(self, timeout_ms=0):
        return self._start("send_batch_barrier", timeout_ms)

    def fetch_barrier(self, timeout_ms=0):
        return self._start("send_fetch_barrier", timeout_ms)

    def checkpoint(self, timeout_ms=0):
        return self._start("checkpoint_notify", timeout_ms)

    def complete(self, timeout_ms=0):
        checked("send_complete", self._client, timeout_ms)

    def wait_all(self):
        checked("wait", self._client)


class Model:
    def __init__(self, path):
        self._model = c_void_p()
        checked("model_open", bytes(path), byref(self._model))

    def close(self):
        function("model_close")(self._model)
        self._model = None

    def score(self, header, rows):
        lines, scores = (c_char_p * len(rows))(*rows), (ctypes.c_float * len(rows))()
        checked("model_score", self._model, header, lines, len(rows), scores)
        return list(scores)
