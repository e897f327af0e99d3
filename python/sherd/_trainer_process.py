"""Runs a command of the trainer as a child process, and passes its log and Ctrl-C along."""

import codecs
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import tty
from collections.abc import Sequence
from typing import Any

from sherd._errors import DivergedError, Error, InvalidError
from sherd._library import BINARIES

_ERRORS = {2: InvalidError, 3: DivergedError}  # By exit status.
_CLEAR_LINE = "\r\033[K"


class _Log:
    """The trainer's stderr, copied to sys.stderr, which in a notebook is no file."""

    def __init__(self, progress: bool) -> None:
        self._progress = progress
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._line = ""  # What has come since the last line's end.
        # The trainer draws its bar only for a terminal.
        if progress and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            self.reader, self.writer = os.openpty()
            tty.setraw(self.writer)
            termios.tcsetwinsize(self.writer, (1, shutil.get_terminal_size((100, 1)).columns))
        else:
            self.reader, self.writer = os.pipe()

    def copy_to_end(self) -> None:
        while chunk := self._read():
            first, *redrawn = self._decoder.decode(chunk).split(_CLEAR_LINE)
            self._write(first)
            for text in redrawn:
                # A notebook knows the carriage return, but no escape that clears a line.
                self._write(f"\r{' ' * len(self._line)}\r{text}")

    def _read(self) -> bytes:
        try:
            return os.read(self.reader, 1 << 16)
        except OSError as error:
            if error.errno != errno.EIO:  # This is how a terminal ends.
                raise
            return b""

    def _write(self, text: str) -> None:
        *lines, rest = (self._line + text).split("\n")
        self._line = rest.rpartition("\r")[2]
        if not self._progress:
            text = "".join(f"{line}\n" for line in lines if ": warning: " in line)
        print(text, end="", file=sys.stderr, flush=True)


def _follow(process: subprocess.Popen[bytes], log: _Log) -> None:
    """Waits for the end. After Ctrl-C the trainer saves and stops, and after another it exits."""
    interrupt = None
    while process.returncode is None:
        try:
            log.copy_to_end()
            process.wait()
        except KeyboardInterrupt as error:
            interrupt = error
            process.send_signal(signal.SIGINT)
    if interrupt is not None:
        raise interrupt


def _run(arguments: Sequence[str], output: int, progress: bool) -> int:
    # In a session of its own, it gets each Ctrl-C once. If Python dies, it saves and stops.
    command = ["setpriv", "--pdeathsig", "TERM", str(BINARIES / "trainer"), *arguments, "--json"]
    log = _Log(progress)
    with open(log.reader, "rb"):
        with open(log.writer, "wb") as writer:
            process = subprocess.Popen(
                command, stdout=output, stderr=writer, start_new_session=True
            )
        try:
            _follow(process, log)
        finally:
            # Any other exception, as from a signal's handler, must not leave it running either.
            process.terminate()
            log.copy_to_end()
    return process.wait()


def run_trainer(arguments: Sequence[str], *, progress: bool) -> dict[str, Any]:
    """Returns the fields of the `done` event. With no `progress`, only warnings are shown."""
    with tempfile.TemporaryFile() as output:
        status = _run(arguments, output.fileno(), progress)
        output.seek(0)
        lines = output.read().split(b"\n")[:-1]
    event: dict[str, Any] = json.loads(lines[-1]) if lines else {}
    kind = event.pop("event", None)
    if kind == "error":
        raise _ERRORS.get(status, Error)(event["message"])
    if status < 0:
        raise Error(f"the trainer was killed by {signal.Signals(-status).name}")
    if status != 0 or kind != "done":
        raise Error(f"the trainer ended with status {status} and no result")
    return event
