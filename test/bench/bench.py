"""Measures sherd beside its peers and the machine's limits.

Run it through `make bench`. It uses the cores that it may, so `taskset` narrows all sides alike.
Each part replaces its results in build/bench.json, which `make bench-docs` publishes. A missed
target is printed, and does not change the exit status.
"""

import argparse
import functools
import json
import platform
import re
import sys
import tempfile
from pathlib import Path

import commands
import failover
import follow
import gpu
import growth
import harness
import histories
import limits
import modes
import report
import row_store
import save
import scale
import scaling
import serve
import speed
import time_to_auc
import torch_module
from harness import positive

PARTS = {
    "limits": limits.run,
    **{name: functools.partial(speed.run, name) for name in speed.CASES},
    "time-to-auc": time_to_auc.run,
    "row-store": row_store.run,
    **{name: functools.partial(serve.run, rows) for name, rows in serve.PARTS.items()},
    "rows": growth.more_rows,
    "servers": growth.more_servers,
}
# These print their own figures. All but the first run only when named.
EXTRA_PARTS = {
    "gpu-feed": gpu.feed,
    "failover": failover.run,
    "follow": follow.run,
    "histories": histories.run,
    "modes": modes.run,
    "save": save.run,
    "scale": scale.run,
    "scaling": scaling.run,
    "export": commands.exports,
    "start-up": commands.start_up,
    "torch": torch_module.run,
}
DEFAULT_PARTS = [*PARTS, "gpu-feed"]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    choices = f"{', '.join(DEFAULT_PARTS)} (the default); {', '.join(list(EXTRA_PARTS)[1:])}"
    add("parts", nargs="*", metavar="PART", help=choices)
    add("--repeats", type=positive, default=3, help="runs of each side, and saves (default: 3)")
    add("--rows", type=positive, help="rows to train on, or to store (default: by part)")
    add(
        "--table-rows",
        type=positive,
        default=10_000_000,
        help="the size of the table to save, export or follow",
    )
    add("--no-peers", action="store_true", help="measure sherd alone")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, *EXTRA_PARTS}:
        parser.error(f"no part is named {', '.join(unknown)}; choose from {choices}")
    return options


def machine():
    info = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    name = info.get("model name", platform.machine())
    model = f" (family {info['cpu family']}, model {info['model']})" if "cpu family" in info else ""
    return f"{harness.CORES} cores of {name}{model}"


def keep(part, sides):
    """Results from another machine are dropped, so that no ratio spans two."""
    results = json.loads(harness.RESULTS.read_text()) if harness.RESULTS.exists() else {}
    if results.get("machine") != machine():
        results = {"machine": machine()}
    harness.RESULTS.write_text(json.dumps(results | {part: sides}, indent=1))


def main():
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)
    measured = {"machine": machine()}
    for part in options.parts or DEFAULT_PARTS:
        print(part, file=sys.stderr)
        if part in PARTS:
            measured[part] = PARTS[part](options)
            keep(part, measured[part])
        else:
            # Not under /tmp, which may be memory: a save should meet a real disk.
            with tempfile.TemporaryDirectory(prefix="bench-", dir=harness.BUILD) as folder:
                EXTRA_PARTS[part](Path(folder), options)
    print(report.text(measured))


if __name__ == "__main__":
    main()
