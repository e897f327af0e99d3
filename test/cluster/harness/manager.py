"""The notify socket of a service manager. Pass its `env` to a process."""

import contextlib
import select
import socket
import threading
import uuid

from .process import wait_until

READY, ALIVE, STOPPING = "READY=1", "WATCHDOG=1", "STOPPING=1"


class Manager:
    """A thread reads all the time, as systemd does: sd_notify waits while the queue is full."""

    def __init__(self, cluster, path=None, watchdog=True, reading=True):
        self._cluster = cluster
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        cluster.defer(self._socket.close)
        name = str(path or f"@sherd-test-{uuid.uuid4()}")
        self._socket.bind(name if path else "\0" + name[1:])
        self.env = {"NOTIFY_SOCKET": name} | ({"WATCHDOG_USEC": "200000"} if watchdog else {})
        self.status = ""
        self._messages, self._lock = [], threading.RLock()
        if reading:
            self.start_reading()

    def _read(self):
        with self._lock, contextlib.suppress(BlockingIOError):
            while True:
                message = self._socket.recv(4096).decode()
                if message.startswith("STATUS="):
                    self.status = message.removeprefix("STATUS=")
                else:
                    self._messages.append(message)

    def start_reading(self):
        ended = threading.Event()

        def follow():
            while not ended.is_set():
                select.select([self._socket], [], [], 0.05)
                self._read()

        thread = threading.Thread(target=follow)
        thread.start()
        self._cluster.defer(lambda: (ended.set(), thread.join()))

    def take(self):
        """The messages since the last call, but for those that set `status`."""
        with self._lock:
            self._read()
            messages, self._messages = self._messages, []
        return messages

    def fill_queue(self):
        other = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        with other, contextlib.suppress(BlockingIOError):
            while True:
                other.sendto(b"STATUS=busy", self._socket.getsockname())

    def wait_for(self, message):
        wait_until(lambda: message in self.take(), message)

    def wait_for_pings(self, count=5):
        self.take()
        for _ in range(count):
            self.wait_for(ALIVE)
