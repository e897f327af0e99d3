"""Measures rows a second on GPU 0, and the share of the time that it is busy.

Run it through `make bench-gpu`. The rival is stock PyTorch on the same card if this Python has it,
and otherwise sherd's CPU device.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import harness
from harness import positive

MODELS = {"deepfm-small": [64, 32], "deepfm-large": [400, 400, 400]}
ON_GPU = {"train.device": "cuda", "train.devices": "[0]"}
MODES = {
    "GPU, async": ON_GPU | {"train.mode": "async"},
    "GPU, sync, nccl": ON_GPU | {"train.mode": "sync", "train.dense_sync": "nccl"},
}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--repeats", type=positive, default=3, help="runs of each side (default: 3)")
    add("--rows", type=positive, default=1_000_000, help="rows to train on (default: 1000000)")
    add("--batch-size", type=positive, default=4096, help="on every side (default: 4096)")
    return parser.parse_args()


def load_pytorch():
    """Our PyTorch models, or None if they cannot run on the GPU."""
    try:
        from peers import stock_pytorch
    except ImportError:
        return None
    return stock_pytorch if stock_pytorch.torch.cuda.is_available() else None


def busy_share(job, settings):
    """From a run of its own, because timing every op slows a step."""
    command = harness.trainer_command(job, settings | {"train.debug": "true"})
    result = subprocess.run(command, capture_output=True, text=True, timeout=harness.TIMEOUT_S)
    if result.returncode != 0:
        raise SystemExit(f"the trainer failed:\n{result.stderr}")
    return re.search(r"devices busy in ops: (\S+)", result.stderr)[1]


def compare(job, hidden, rival, options):
    settings = {"model.hidden": hidden, "train.batch_size": options.batch_size}
    results = {name: [] for name in [*MODES, rival.__name__]}
    # In turns, so that a change in the machine's load reaches all alike.
    for _ in range(options.repeats):
        for name, mode in MODES.items():
            results[name].append(harness.train(job, settings | mode))
        results[rival.__name__].append(rival(settings))

    print(f"  {'':<18}{'rows/s':<40}{'held-out loss':<15}GPU busy")
    for name, runs in results.items():
        rates = harness.spread([done["rows_per_s"] for done in runs], ",.0f")
        loss = median(done["eval"]["logloss"] for done in runs)
        busy = busy_share(job, settings | MODES[name]) if name in MODES else ""
        print(f"  {name:<18}{rates:<40}{loss:<15.4f}{busy}")


def make_rival(job, folder, options):
    models = load_pytorch()
    data = models and models.peer.Data(folder)

    def pytorch(settings):
        return models.train(data, settings["model.hidden"], "cuda", options.batch_size)

    def cpu(settings):
        return harness.train(job, settings)

    return pytorch if models else cpu


def main():
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)
    if "SHERD_TEST_GPUS" in os.environ:
        subprocess.run(["nvidia-smi", "--list-gpus"], check=True)
    else:
        print("The GPU is emulated, so these figures say nothing about a real one.")
    print(f"{harness.CORES} cores; {options.rows:,} rows in batches of {options.batch_size}")
    print(f"Medians of {options.repeats}, with the range")
    with tempfile.TemporaryDirectory(prefix="bench-", dir=harness.BUILD) as folder:
        job = harness.make_job(Path(folder), options.rows, min(options.rows, 50_000))
        rival = make_rival(job, Path(folder), options)
        for name, hidden in MODELS.items():
            print(f"\n{name} {hidden}")
            compare(job, hidden, rival, options)


if __name__ == "__main__":
    main()
