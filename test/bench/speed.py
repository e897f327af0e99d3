"""Trains each model on every side: sherd from text, and its peers."""

import functools
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import harness
import limits
from peer_scripts import Peer

IN_PROCESS = ["PyTorch, stock", "PyTorch, tuned", "TorchRec"]
VOWPAL_WABBIT = ["Vowpal Wabbit", "Vowpal Wabbit, sharded"]
SERVERS = ["TensorFlow, one server", "PaddlePaddle, one server"]
BF16_WIRE = {"cluster.wire_precision": "bf16"}


class Case(NamedTuple):
    hidden: list[int]  # Empty for lr.
    rows: int  # Fewer for the slower models, to bound the time.
    peers: list[str]

    @property
    def model(self):
        return {"model.hidden": self.hidden} if self.hidden else {"model.type": "lr"}


CASES = {
    "lr": Case([], 4_000_000, IN_PROCESS + VOWPAL_WABBIT),
    "deepfm-small": Case([64, 32], 1_500_000, IN_PROCESS + SERVERS),
    "deepfm-large": Case([400, 400, 400], 500_000, IN_PROCESS + SERVERS),
}


def on_one_server(job, settings):
    with harness.pserver(job.parent) as (pid, address):
        done = harness.train(job, settings | {"cluster.pservers": f"[{address}]"})
        return done | {"peak_bytes": done["peak_bytes"] + harness.memory_bytes(pid, "VmHWM")}


def from_parquet(job, settings):
    path = job.parent / "train.parquet"
    if not path.exists():
        python = harness.ROOT / ".tools/arrow/bin/python"
        script = Path(__file__).with_name("to_parquet.py")
        draft = path.with_suffix(".tmp")
        command = [python if python.exists() else sys.executable, script, job.parent / "train.tsv"]
        if subprocess.run([*command, draft]).returncode != 0:
            raise harness.CannotRun("it needs scripts/deps arrow")
        draft.rename(path)
    return harness.train(job, settings | {"data.train": path})


def on_one_core(job, settings):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return harness.train(job, settings | {"train.threads": 1})
    finally:
        os.sched_setaffinity(0, cores)


def run(name, options):
    case = CASES[name]
    rows = options.rows or case.rows
    job = harness.kept_job(rows)
    sides = {
        "sherd, embedded": lambda: harness.train(job, case.model),
        "sherd, one core": lambda: on_one_core(job, case.model),
        "sherd, one server": lambda: on_one_server(job, case.model),
        "sherd, async": lambda: harness.train(job, case.model | {"train.mode": "async"}),
    }
    if name == "lr":
        sides["sherd, from Parquet"] = lambda: from_parquet(job, case.model)
    else:
        sides["sherd, one server, bf16 wire"] = lambda: on_one_server(job, case.model | BF16_WIRE)
    if name == "deepfm-large":
        sides["sherd, bf16"] = lambda: harness.train(job, case.model | {"train.precision": "bf16"})
        for library in limits.GEMM_LIBRARIES if not options.no_peers else []:
            sides[f"{library}, products alone"] = functools.partial(limits.gemm, library)

    for peer in case.peers if not options.no_peers else []:
        sides[peer] = functools.partial(Peer(peer).train, job.parent, case.hidden, rows)
    results = harness.in_turns(sides, options.repeats)
    for side, runs in results.items():
        if isinstance(runs, list) and any(done.get("rows", rows) != rows for done in runs):
            raise SystemExit(f"{side} did not train on {rows} rows")
    return results
