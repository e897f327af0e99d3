"""A child process whose output goes to files, so that it never blocks on a pipe."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
BUILD = REPOSITORY / os.environ.get("SHERD_BUILD", "build")
SANITIZED = any(word in BUILD.name for word in ("address", "undefined", "thread"))
PATIENCE_S = float(os.environ.get("SHERD_PATIENCE_S", 120))

# The trainer takes its rank from a scheduler's variables, and the tests may run under one.
SCHEDULER_PREFIXES = ("SLURM_", "OMPI_", "PMI_", "JOB_COMPLETION_", "PADDLE_", "RANK", "WORLD_SIZE")
# Nor may a child speak to a service manager that started the tests.
SERVICE_PREFIXES = ("NOTIFY_SOCKET", "WATCHDOG_", "JOURNAL_STREAM", "SHERD_SERVICE")
# Under nohup or in a script's background, we and our children would ignore these.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)


def wait_until(condition, what):
    """Polls `condition`, and returns its first true value."""
    give_up = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.003)
    return value


class Process:
    def __init__(self, command, log_stem, cwd, env=None, **streams):
        self.command = [str(word) for word in command]
        self._out, self._err = Path(f"{log_stem}.out"), Path(f"{log_stem}.err")
        hidden = SCHEDULER_PREFIXES + SERVICE_PREFIXES
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
        with self._out.open("wb") as out, self._err.open("wb") as err:
            # With --pdeathsig, a child ends even if pytest is killed.
            self._popen = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *self.command],
                cwd=cwd,
                env=inherited | (env or {}),
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err} | streams,
            )
        self.pid = self._popen.pid

    def __repr__(self):
        return f"<{self._out.stem}>"

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def status(self):
        """None while it runs; minus the signal's number if one ended it."""
        return self._popen.poll()

    def events(self, kind=None):
        """The objects that --json has printed so far."""
        events = [json.loads(line) for line in self.stdout.split("\n")[:-1]]
        return [event for event in events if kind in (None, event.get("event"))]

    @property
    def done(self):
        last = self.events()[-1]
        assert last["event"] == "done"
        return last

    def wait(self, status=0):
        """Waits for the end, and checks the exit status unless `status` is None."""
        wait_until(lambda: self.status is not None, f"{self} to end")
        assert status in (None, self.status), f"{self} ended with {self.status}:\n{self.stderr}"
        return self

    def wait_for(self, condition, what):
        """As wait_until, but fails as soon as the process ends without meeting the condition."""
        wait_until(lambda: condition() or self.status is not None, what)
        value = condition()
        assert value, f"{self} ended with {self.status} before {what}:\n{self.stderr}"
        return value

    def wait_for_log(self, text):
        self.wait_for(lambda: text in self.stderr, f"'{text}' in the log")

    def signal(self, number):
        self._popen.send_signal(number)

    def freeze(self):
        """Sends SIGSTOP, and waits until it has taken effect."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def kill(self):
        """Ends the process, and the group that it leads."""
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()

    def memory(self, field="VmRSS"):
        """Bytes in use now, or at the peak with VmHWM."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

    def transcript(self):
        head = f"--- {self}, status {self.status}: {' '.join(self.command)}"
        return f"{head}\n{self.stdout[-600:]}{self.stderr[-3000:]}"
