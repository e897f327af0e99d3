"""Measures sherd on GPU 0, and the rate at which the host can feed one.

The GPU kit runs this file's three commands. `make bench` runs `feed`, which needs no GPU.
"""

import argparse
import functools
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import harness
from harness import positive

BATCH_SIZE = 8192
WARM_UP_BATCHES = 5
BUSY_SECONDS = 5
LARGE = [400, 400, 400]
MODELS = {"deepfm-small": [64, 32], "deepfm-large": LARGE}
ON_GPU = {"train.device": "cuda", "train.threads": max(harness.CORES - 1, 1)}
SIDES = {
    "fp32": ON_GPU,
    "tf32": ON_GPU | {"train.tf32": "true"},
    "bf16": ON_GPU | {"train.precision": "bf16"},
    "fp32, nccl": ON_GPU | {"train.dense_sync": "nccl"},
    "fp32, async": ON_GPU | {"train.mode": "async"},
}
IS_REAL = "SHERD_TEST_GPUS" in os.environ


def make_job(folder, options):
    job = harness.make_job(folder, options.rows, min(options.rows, 50_000))
    harness.generate(folder / "warm-up.tsv", WARM_UP_BATCHES * options.batch_size, "--seed", "1")
    return job


def log_of(job, settings):
    command = harness.trainer_command(job, settings)
    result = subprocess.run(command, capture_output=True, text=True, timeout=harness.TIMEOUT_S)
    if result.returncode != 0:
        raise SystemExit(f"the trainer failed:\n{result.stderr}")
    return result.stderr


def train_warm(job, settings):
    """Like PyTorch's, the rate leaves out the first batches, in which cuBLAS loads its kernels.
    Their time is that of a run of those batches alone."""
    warm_up = {"data.train": Path(job).with_name("warm-up.tsv"), "data.eval": "null"}
    first = harness.train(job, settings | warm_up)
    done = harness.train(job, settings)
    seconds = done["rows"] / done["rows_per_s"] - first["rows"] / first["rows_per_s"]
    is_longer = seconds > 0 and done["rows"] > first["rows"]
    return done | {"rows_per_s": (done["rows"] - first["rows"]) / seconds} if is_longer else done


def busy_share(job, settings, epoch_seconds):
    """The driver's own measure: the share of the time in which a kernel runs. Events around our
    calls would count the gaps between launches too."""
    if not (IS_REAL and shutil.which("nvidia-smi")):
        return ""
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    epochs = int(BUSY_SECONDS / epoch_seconds) + 1
    with harness.running(["nvidia-smi", "--id=0", *query], stdout=subprocess.PIPE) as sampler:
        harness.train(job, settings | {"train.epochs": epochs, "data.eval": "null"})
        sampler.terminate()
        samples = [int(word) for word in sampler.stdout.read().split() if word.isdigit()]
    # The samples of 0 are from before and after the training.
    return f"{median([sample for sample in samples if sample > 0] or [0]):.0f}%"


def make_rival(job, folder, options):
    """Stock PyTorch, with its table and all the data on the card; or else sherd on the CPU."""
    try:
        from peers import stock_pytorch as models
    except ImportError:
        models = None
    if not (IS_REAL and models and models.torch.cuda.is_available()):
        return "CPU", functools.partial(train_warm, job)
    data = models.peer.Data(folder)
    return "PyTorch, fp32", lambda s: models.train(
        data, s["model.hidden"], "cuda", options.batch_size
    )


def attempt(train, *arguments):
    """A side that fails must not cost the others their figures."""
    try:
        return train(*arguments)
    except (SystemExit, RuntimeError) as cause:
        raise harness.CannotRun(f"FAILED: {cause}") from cause


def compare(job, folder, options):
    rival, train_rival = make_rival(job, folder, options)
    print(f"{harness.CORES} cores; {options.rows:,} rows in batches of {options.batch_size}")
    print(f"Medians of {options.repeats}, with the range")
    has_failed = False
    for model in options.models:
        settings = {"model.hidden": MODELS[model], "train.batch_size": options.batch_size}
        sides = {
            n: functools.partial(attempt, train_warm, job, settings | s) for n, s in SIDES.items()
        }
        sides[rival] = functools.partial(attempt, train_rival, settings)
        results = harness.in_turns(sides, options.repeats)
        print(f"\n{model} {MODELS[model]}")
        print(f"  {'':<15}{'rows/s':<40}{'held-out loss':<15}GPU busy")
        for name, runs in results.items():
            if isinstance(runs, str):
                print(f"  {name:<15}{runs}")
                has_failed = True
                continue
            rates = [done["rows_per_s"] for done in runs]
            loss = median(done["eval"]["logloss"] for done in runs)
            seconds = options.rows / median(rates)
            busy = busy_share(job, settings | SIDES[name], seconds) if name in SIDES else ""
            print(f"  {name:<15}{harness.spread(rates, ',.0f'):<40}{loss:<15.4f}{busy}")
    if has_failed:
        raise SystemExit("a side could not run")


def profile(job, folder, options):
    """Where the time of the large model goes, and what bounds it if the GPU takes none."""
    settings = {"model.hidden": MODELS[options.models[-1]], "train.batch_size": options.batch_size}
    for name in "fp32", "bf16":
        print(f"{options.models[-1]}, {name}")
        print(log_of(job, settings | SIDES[name] | {"train.debug": "true", "data.eval": "null"}))
    print_feed(job, folder, options.repeats, options.batch_size)


def start(job, _folder, _options):
    """The first thing to try: a few steps without NCCL, and with it."""
    for name in "fp32", "fp32, nccl":
        print(log_of(job, SIDES[name] | {"train.batch_size": 64}))


def print_feed(job, folder, repeats, batch_size=BATCH_SIZE):
    counts = folder / "counts.json"
    stand_ins = {
        "SHERD_CUDA_LIBRARY": str(harness.BUILD / "emulation/libsherd_cuda.so"),
        "SHERD_EMULATED_SCHEDULE": "never",
        "SHERD_EMULATED_COUNTS": str(counts),
    }
    settings = ON_GPU | {"model.hidden": LARGE, "train.batch_size": batch_size, "data.eval": "null"}

    def train(threads):
        done = harness.train(job, settings | {"train.threads": threads}, env=stand_ins)
        return done | json.loads(counts.read_text())

    threads = sorted({min(2**power, harness.CORES) for power in range(6)})
    results = harness.in_turns({n: functools.partial(train, n) for n in threads}, repeats)
    print(f"What the host can feed a GPU that takes no time: deepfm-large, batches of {batch_size}")
    print(f"  {'threads':<9}{'rows/s':<38}{'for each busy core':<20}the GPU's thread")
    for count, runs in results.items():
        rates = harness.spread([run["rows_per_s"] for run in runs], ",.0f")
        each = median(run["rows_per_cpu_s"] for run in runs)
        share = median(run["driver_seconds"] / (run["host_seconds"] or math.nan) for run in runs)
        print(f"  {count:<9}{rates:<38}{each:<20,.0f}{share:.1%} of the work")
    step = {
        name: runs[0][name] / runs[0]["steps"] for name in ("launches", "bytes_up", "bytes_down")
    }
    megabytes = f"{step['bytes_up'] / 1e6:.1f} MB up and {step['bytes_down'] / 1e6:.1f} MB down"
    print(f"  A step has {step['launches']:.0f} launches, {megabytes}.")


def feed(folder, options):
    print_feed(harness.kept_job(options.rows or 2_000_000), folder, options.repeats)


def main():
    commands = {command.__name__: command for command in (start, compare, profile)}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("command", choices=commands)
    add("--repeats", type=positive, default=3, help="runs of each side (default: 3)")
    add("--rows", type=positive, default=3_000_000, help="rows to train on (default: 3000000)")
    add("--batch-size", type=positive, default=BATCH_SIZE, help=f"(default: {BATCH_SIZE})")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="(default: both)")
    options = parser.parse_args()
    if options.command == "start":
        options.rows, options.batch_size = 256, 1
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=harness.BUILD) as folder:
        commands[options.command](make_job(Path(folder), options), Path(folder), options)


if __name__ == "__main__":
    main()
