"""DIN, MMoE and SASRec from a CSV file, beside those of peers/histories.py from memory."""

import functools
import json
import os
import subprocess
from statistics import median

import harness
from peer_scripts import VARIABLES, installed

ROWS = 300_000
RATIO_TARGET = 2
FIELDS = ["user", "item", "author", "tab", "tag"]
HISTORY = {"split": " ", "space": "item", "max_length": 50}
RANKING = {"dense": ["age", "length"], "sparse": FIELDS, "dense_transform": "log1p"}
JOBS = {
    "din": {
        "data": RANKING
        | {
            "label": "click",
            "fields": {"history": HISTORY | {"pooling": "attention", "query": "item"}},
        },
        "model": {"type": "dnn", "dim": 16},
    },
    "mmoe": {
        "data": RANKING | {"label": ["click", "view", "like"], "fields": {"history": HISTORY}},
        "model": {"type": "mmoe", "dim": 16},
    },
    "sasrec": {
        "data": {"sparse": ["item"], "fields": {"history": HISTORY}},
        "model": {
            "type": "sasrec",
            "dim": 32,
            "dropout": 0.2,
            "query": ["history"],
            "item": ["item"],
        },
    },
}
TRAINING = {
    "train.batch_size": 512,
    "train.virtual_workers": 2,
    "train.dense_optimizer.lr": 0.001,
    "train.sparse_optimizer.lr": 0.05,
}


def pytorch(python, *arguments):
    command = [python, "-m", "peers.histories", *arguments]
    return json.loads(subprocess.check_output(command, env=os.environ | VARIABLES))


def run(folder, options):
    try:
        python = installed("pytorch", "bin/python")
    except harness.CannotRun as cause:
        print(f"Not run: {cause}")
        return
    version = pytorch(python, folder, "write", str(options.rows or ROWS))
    for name, job in JOBS.items():
        path = folder / f"{name}.yaml"
        path.write_text(json.dumps(job | {"data": job["data"] | {"train": "train.csv"}}))
        sides = {"sherd": functools.partial(harness.train, path, TRAINING)}
        for set_up in "threads", "processes":
            sides[f"PyTorch, {set_up}"] = functools.partial(pytorch, python, folder, name, set_up)
        results = harness.in_turns(sides, options.repeats)
        print(f"{name}, PyTorch {version}")
        rates = {side: [run["rows_per_s"] for run in runs] for side, runs in results.items()}
        for side, runs in results.items():
            loss = median(run["loss"] for run in runs)
            print(f"  {side:<22}{harness.spread(rates[side], ',.0f')} rows/s, mean loss {loss:.4f}")
        ours, *theirs = map(median, rates.values())
        ratio = ours / max(theirs)
        harness.print_target("ratio", f"{ratio:.2f}", RATIO_TARGET, ratio >= RATIO_TARGET)
