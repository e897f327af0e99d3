"""The LD_PRELOAD libraries in test/cluster/programs. Pass an object's `env` to a process."""

import json
import os
import signal

from .process import BUILD

SAVE_CALLS = "write,fsync,close,rename"


def preload(name, **variables):
    return {
        "LD_PRELOAD": str(BUILD / f"test/{name}_shim.so"),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    } | {key: str(value) for key, value in variables.items()}


class Fault:
    """Acts on a process's `nth` call and the next ones, `times` in all (0: without end).

    `calls` lists those that count: open, read, write, fsync, close, rename, mkdir, hardlink, unlink
    and flock, on files whose path holds `path`; and send, a write to a socket. Calls count only
    while the fault is armed. The action is a signal, or one of:

        "fail"   the call fails with ENOSPC, and flock with ENOSYS
        "hold"   the call waits until the fault is disarmed
        "hang"   the call never returns, and its thread never wakes
        "slow"   the call waits 5 ms
        "watch"  nothing, but the call is listed in `hits`
    """

    def __init__(self, cluster, action, calls, path="", nth=1, times=1, armed=True):
        self._switch, self._log = cluster.scratch("armed"), cluster.scratch("hits")
        self._log.touch()
        self.env = preload(
            "fault",
            FAULT_ACTION=action.value if isinstance(action, signal.Signals) else action,
            FAULT_CALLS=calls,
            FAULT_PATH=path,
            FAULT_NTH=nth,
            FAULT_TIMES=times,
            FAULT_SWITCH=self._switch,
            FAULT_LOG=self._log,
        )
        cluster.defer(self.disarm)
        if armed:
            self.arm()

    def arm(self):
        self._switch.touch()

    def disarm(self):
        self._switch.unlink(missing_ok=True)

    @property
    def hits(self):
        """(call, path) for each call that it has acted on."""
        return [tuple(line.split(" ", 1)) for line in self._log.read_text().split("\n")[:-1]]

    def wait(self, process):
        process.wait_for(lambda: self.hits, "the fault")


class Resolver:
    """Answers for every host name with one loopback address, or with none. DNS is never asked."""

    def __init__(self, cluster):
        self._answer = cluster.scratch("answer")
        self.env = preload("resolver", RESOLVER_ANSWER=self._answer)

    def answer(self, address):
        temporary = self._answer.with_suffix(".tmp")
        temporary.write_text(address)
        temporary.rename(self._answer)


class Heap:
    """Counts allocations. It cannot run beside a sanitizer, so mark the test `slow`."""

    def __init__(self, cluster):
        self._report = cluster.scratch("heap")
        self.env = preload("heap", HEAP_REPORT=self._report)

    @property
    def report(self):
        """After the process has exited: its `allocations` and `peak_bytes`."""
        return json.loads(self._report.read_text())
