"""How the small DeepFM's cost grows with the rows, and how its load spreads over servers."""

import contextlib
import functools
import os
import re
import subprocess
import time
from pathlib import Path

import harness
import speed

CASE = speed.CASES["deepfm-small"]
ROWS = 500_000


def more_rows(options):
    sides = {}
    for rows in (options.rows or ROWS, 10 * (options.rows or ROWS)):
        sides[f"{rows:,}"] = functools.partial(harness.train, harness.kept_job(rows), CASE.model)
    return harness.in_turns(sides, options.repeats)


def load_of(pid):
    """A server uses no files here, so what it reads and writes is its traffic."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    counts = re.findall(r"[rw]char: (\d+)", Path(f"/proc/{pid}/io").read_text())
    return {
        "cpu_seconds": sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
        "wire_bytes": sum(map(int, counts)),
        "peak_bytes": harness.memory_bytes(pid, "VmHWM"),
    }


def rows_held(job, settings, addresses, total):
    """A finished job is freed, so this trains again, and asks once the table is whole."""
    command = harness.trainer_command(job, settings | {"train.epochs": 1000})
    with harness.running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as trainer:
        while trainer.poll() is None:
            rows = [sum(held["rows"] for held in harness.server_jobs(a)) for a in addresses]
            if sum(rows) == total:
                return rows
            time.sleep(0.1)
    raise SystemExit(f"the servers never held {total} rows")


def on_servers(job, count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(harness.pserver(job.parent)) for _ in range(count)]
        addresses = [address for _, address in servers]
        settings = CASE.model | {"cluster.pservers": f"[{', '.join(addresses)}]"}
        done = harness.train(job, settings)
        loads = [load_of(pid) for pid, _ in servers]
        held = rows_held(job, settings | {"name": "again"}, addresses, done["table_rows"])
    return done | {"servers": [load | {"rows": n} for load, n in zip(loads, held, strict=True)]}


def more_servers(options):
    job = harness.kept_job(options.rows or CASE.rows)
    sides = {str(count): functools.partial(on_servers, job, count) for count in (1, 2, 4, 8)}
    return harness.in_turns(sides, options.repeats)
