"""The default mode beside the first release's async mode, and the serial share of its steps."""

import functools
import re
import subprocess
import time
from statistics import median

import harness
import speed

RELEASE = "4e51360"
BATCH_SIZES = [512, 4096]
LARGE_BATCH = 16384


def build_release():
    folder = harness.BUILD / f"release-{RELEASE}"
    if not (folder / "build/trainer").exists():
        folder.mkdir(exist_ok=True)
        source = subprocess.check_output(["git", "archive", RELEASE], cwd=harness.ROOT)
        subprocess.run(["tar", "-x"], input=source, cwd=folder, check=True)
        make = ["make", "--silent", f"-j{harness.CORES}", "BUILD=build", "build/trainer"]
        subprocess.run(make, cwd=folder, check=True)
    return folder / "build/trainer"


def train(program, job, settings):
    """The whole command's time counts too: rows are counted and sampled before training begins."""
    start = time.monotonic()
    done = harness.train(job, settings | {"data.eval": "null"}, program)
    return {"training": done["rows_per_s"], "command": done["rows"] / (time.monotonic() - start)}


def serial_percent(job, settings):
    settings = settings | {"train.batch_size": LARGE_BATCH, "train.debug": "true"}
    command = harness.trainer_command(job, settings)
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return float(re.search(r"only one thread can work: ([\d.]+)%", log)[1])


def run(_folder, options):
    release = build_release()
    for name, case in speed.CASES.items():
        job = harness.kept_job(options.rows or case.rows)
        for batch_size in BATCH_SIZES:
            settings = case.model | {"train.batch_size": batch_size}
            sides = {
                "default": functools.partial(train, harness.BUILD / "trainer", job, settings),
                "release": functools.partial(train, release, job, settings),
            }
            ours, theirs = harness.in_turns(sides, options.repeats).values()
            for span in "training", "command":
                ratios = [a[span] / b[span] for a, b in zip(ours, theirs, strict=True)]
                rate = median(each[span] for each in ours) / 1000
                figure = f"{span}: {rate:,.0f} thousand rows/s, {harness.spread(ratios, '.2f')}"
                harness.print_target(f"{name}, {batch_size}", figure, 0.9, median(ratios) >= 0.9)
        share = serial_percent(job, case.model)
        harness.print_target(f"{name}, {LARGE_BATCH}", f"{share}% serial", "under 3%", share < 3)
