"""Runs sherd's programs as a user would, and prints figures."""

import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("SHERD_BUILD", "build")
PEERS = ROOT / ".venv-bench"
RESULTS = BUILD / "bench.json"
CORES = len(os.sched_getaffinity(0))
SPARSE_FIELDS = 26
TIMEOUT_S = 600


class CannotRun(Exception):
    """A side cannot run on this machine, for the reason given."""


def positive(text):
    """For argparse: a whole number of 1 or more."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def generate(path, rows, *options):
    with open(path, "wb") as file:
        subprocess.run([BUILD / "tools/clickgen", str(rows), *options], stdout=file, check=True)
        os.fsync(file.fileno())  # Or the kernel would write it out during a measurement.


def make_job(folder, rows, eval_rows=50_000):
    """Writes train.tsv and eval.tsv into `folder`, and returns the job file that names them."""
    generate(folder / "train.tsv", rows, "--seed", "1")
    generate(folder / "eval.tsv", eval_rows, "--seed", "2")
    return shutil.copy(ROOT / "test/tools/clicks.yaml", folder)


def kept_job(rows):
    """As make_job, in a folder that later runs use again, with the peers' copies of the data."""
    sample = subprocess.check_output([BUILD / "tools/clickgen", "1000"])
    folder = BUILD / f"bench-data/{rows}-{zlib.crc32(sample):08x}"
    if not (folder / "clicks.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make_job(folder, rows)
    for path in folder.iterdir():  # Into the page cache.
        with open(path, "rb") as file:
            while file.read(1 << 20):
                pass
    return Path(shutil.copy(ROOT / "test/tools/clicks.yaml", folder))


def trainer_command(job, settings, program=BUILD / "trainer"):
    command = [program, "--conf", job, "--json"]
    for key, value in {"train.threads": CORES, **settings}.items():
        command += ["--set", f"{key}={value}"]
    return command


def train(job, settings, program=BUILD / "trainer", env=None):
    """Trains to the end, and returns the `done` event with what the trainer used."""
    with tempfile.TemporaryFile("w+") as log:
        command = trainer_command(job, settings, program)
        env = os.environ | (env or {})
        with running(command, stdout=subprocess.PIPE, stderr=log, env=env) as trainer:
            timer = threading.Timer(TIMEOUT_S, trainer.kill)
            timer.daemon = True
            timer.start()
            events = trainer.stdout.read()
            timer.cancel()
            _, status, usage = os.wait4(trainer.pid, 0)
            trainer.returncode = os.waitstatus_to_exitcode(status)
        if trainer.returncode == 2:
            raise CannotRun(json.loads(events.splitlines()[-1])["message"])
        if trainer.returncode != 0:
            log.seek(0)
            raise SystemExit(f"the trainer failed:\n{events}{log.read()}")
    done = json.loads(events.splitlines()[-1])
    cpu_rate = done["rows"] / (usage.ru_utime + usage.ru_stime)
    return done | {"peak_bytes": 1024 * usage.ru_maxrss, "rows_per_cpu_s": cpu_rate}


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def pserver(root, *options):
    """Starts a server on a free port, and yields its process id and address."""
    command = [BUILD / "pserver", "--listen", "127.0.0.1:0", "--root", root, *options]
    log = root / "pserver.log"
    with open(log, "w") as file, running(command, stdout=subprocess.PIPE, stderr=file) as server:
        line = server.stdout.readline()
        if not line.startswith("listening on "):
            raise SystemExit(f"the server did not start:\n{log.read_text()}")
        yield server.pid, line.split()[-1]


def server_jobs(address):
    command = [BUILD / "pserver", "status", address, "--json"]
    return json.loads(subprocess.check_output(command, timeout=TIMEOUT_S))["jobs"]


def memory_bytes(pid, field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def in_turns(sides, repeats):
    """Calls each side in turn, so that a change in the machine's load reaches all alike.

    Returns for each the list of its results, or the text of why it cannot run.
    """
    results = {name: [] for name in sides}
    for repeat in range(repeats):
        for name, side in sides.items():
            if isinstance(results[name], list):
                start = time.monotonic()
                try:
                    results[name].append(side())
                    note = f"{time.monotonic() - start:.1f} s"
                except CannotRun as cause:
                    note = results[name] = str(cause)
                print(f"  {repeat + 1}/{repeats} {name}: {note}", file=sys.stderr)
    return results


def spread(values, form):
    """The median, and the range."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_target(what, figure, target, met):
    print(f"  {what:<22}{figure}; target {target}: {'met' if met else 'MISSED'}")
