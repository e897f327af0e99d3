"""The time to a given AUC with the small DeepFM, each side with its own best batch size."""

import functools
import math
import sys
import time

import harness
import speed
from peer_scripts import Peer

AUC = 0.90
RATIO_TARGET = 5
ROW_COUNTS = [250_000, 500_000, 1_500_000]
BATCH_SIZES = [256, 512, 2048]
PEERS = ["PyTorch, tuned", "TorchRec"]
CASE = speed.CASES["deepfm-small"]


def sherd(job, rows, batch_size):
    """The whole command, which is timed without its evaluation."""
    settings = CASE.model | {"train.batch_size": batch_size}
    start = time.monotonic()
    harness.train(job, settings | {"data.eval": "null"})
    return time.monotonic() - start, harness.train(job, settings)["eval"]["auc"]


def peer(name, job, rows, batch_size):
    done = Peer(name).train(job.parent, CASE.hidden, rows, batch_size)
    return rows / done["rows_per_s"], done["eval"]["auc"]


def ladder(train, batch_size):
    """The (seconds, AUC) of one epoch on ever more rows, until one reaches the AUC."""
    runs = []
    for rows in ROW_COUNTS:
        runs.append(train(harness.kept_job(rows), rows, batch_size))
        if runs[-1][1] >= AUC:
            break
    return runs


def seconds_to_auc(runs):
    """Between the last two runs, the AUC is taken to rise with the logarithm of the time."""
    if runs[-1][1] < AUC:
        return math.inf
    if len(runs) == 1:
        return runs[0][0]
    (early, low), (late, high) = runs[-2:]
    return early * (late / early) ** ((AUC - low) / (high - low))


def best(ladders):
    return min((seconds_to_auc(runs), batch_size) for batch_size, runs in ladders.items())


def run(options):
    sides = {"sherd": sherd}
    sides |= {name: functools.partial(peer, name) for name in PEERS if not options.no_peers}
    results = {}
    for name, train in sides.items():
        print(f"  {name}", file=sys.stderr)
        try:
            results[name] = {size: ladder(train, size) for size in BATCH_SIZES}
        except harness.CannotRun as cause:
            results[name] = str(cause)
    return results
