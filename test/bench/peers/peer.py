"""What the peers' scripts share: the job's settings, its data, and the loop that takes orders.

A script imports its framework once. Then it forks a fresh process for each line of JSON on its
standard input, which trains one epoch, and answers with a line on its standard output.
"""

import contextlib
import faulthandler
import json
import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np

# As in test/tools/clicks.yaml.
DENSE_FIELDS = 13
SPARSE_FIELDS = 26
DIM = 10
BATCH_SIZE = 512
SPARSE_LR = 0.05
DENSE_LR = 0.001

CORES = len(os.sched_getaffinity(0))
FORK = multiprocessing.get_context("fork")
SCRIPT_PID = os.getpid()
ID_CELL_BYTES = 9  # Eight hex digits, and a tab or a newline.


@contextlib.contextmanager
def writing(path):
    """A file that has its name only once it is whole."""
    with open(path.with_suffix(".part"), "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".part").rename(path)


def number_ids(folder):
    """The arrays of train.tsv and then eval.tsv. Ids count from 1; 0 is any that is not trained."""
    lines = (folder / "train.tsv").read_bytes().splitlines(keepends=True)
    rows = len(lines)
    lines += (folder / "eval.tsv").read_bytes().splitlines(keepends=True)

    ids_at = -SPARSE_FIELDS * ID_CELL_BYTES
    numbers = (int(cell or 0) for line in lines for cell in line[: ids_at - 1].split(b"\t"))
    numbers = np.fromiter(numbers, np.float32).reshape(len(lines), -1)
    cells = np.frombuffer(b"".join(line[ids_at:] for line in lines), np.uint8)
    cells = cells.reshape(len(lines), SPARSE_FIELDS, ID_CELL_BYTES)

    ids = np.empty((len(lines), SPARSE_FIELDS), np.int32)
    for field in range(SPARSE_FIELDS):
        texts = cells[:, field, :-1].copy().view(np.uint64).ravel()
        known, numbered = np.unique(texts[:rows], return_inverse=True)
        first = ids[:rows, field - 1].max() + 1 if field else 1
        places = np.searchsorted(known, texts[rows:]) % len(known)
        ids[:rows, field] = first + numbered
        ids[rows:, field] = np.where(known[places] == texts[rows:], first + places, 0)
    return {"rows": rows, "ids": ids, "dense": np.log1p(numbers[:, 1:]), "labels": numbers[:, 0]}


class Data:
    """`train` and `held_out` are each ids[row, field], dense[row, field] and labels[row]."""

    def __init__(self, folder):
        self.folder = folder
        if not (folder / "arrays.npz").exists():
            with writing(folder / "arrays.npz") as file:
                np.savez(file, **number_ids(folder))
        arrays = np.load(folder / "arrays.npz")
        self.rows = int(arrays["rows"])
        columns = [arrays[name] for name in ("ids", "dense", "labels")]
        self.train = [column[: self.rows] for column in columns]
        self.held_out = [column[self.rows :] for column in columns]
        self.id_count = int(self.train[0].max()) + 1

    def text_files(self, name, count, columns, line_format):
        """`count` files that share the rows of `columns`, written as ids, dense values, label."""
        paths = [self.folder / f"{name}-{i}-of-{count}.txt" for i in range(count)]
        for i, path in enumerate(paths):
            if not path.exists():
                with writing(path) as file:
                    for ids, dense, label in zip(*(c[i::count] for c in columns), strict=True):
                        file.write(line_format(ids.tolist(), dense.tolist(), int(label)).encode())
        return [str(path) for path in paths]


def peak_bytes():
    """Of all the run's processes, which must still be alive. A shared page counts once."""
    total = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(folder.name)) == os.getpgrp() or int(folder.name) == SCRIPT_PID:
                text = (folder / "status").read_text() + (folder / "smaps_rollup").read_text()
                kib = {key: int(n) for key, n in re.findall(r"(\w+):\s*(\d+) kB", text)}
                total += 1024 * (kib["Pss"] + kib["VmHWM"] - kib["VmRSS"])
    return total


def result(data, seconds, peak, logits):
    """The figures, in the form of the trainer's `done` event."""
    labels, logits = data.held_out[2], np.asarray(logits, np.float64).ravel()
    clicks, others = logits[labels == 1], np.sort(logits[labels == 0])
    beaten = sum(np.searchsorted(others, clicks, side).mean() for side in ("left", "right")) / 2
    logloss = (np.logaddexp(0, logits) - labels * logits).mean()
    return {
        "rows": data.rows,
        "rows_per_s": data.rows / seconds,
        "peak_bytes": peak,
        "eval": {"auc": beaten / len(others), "logloss": logloss},
    }


def in_processes(count, work):
    """Calls work(i, start) in `count` processes; each calls start() when it is warm.

    Returns the seconds from then until the last is done, and the peak memory. `work` may return a
    function, which its process calls after that.
    """
    barrier = FORK.Barrier(count + 1)

    def run(i):
        try:
            afterwards = work(i, barrier.wait)
        except BaseException:
            barrier.abort()
            raise
        barrier.wait()  # All are done.
        barrier.wait()  # The memory has been read.
        if afterwards:
            afterwards()

    for i in range(count):
        FORK.Process(target=run, args=[i]).start()
    barrier.wait()
    start = time.perf_counter()
    barrier.wait()
    figures = time.perf_counter() - start, peak_bytes()
    barrier.wait()
    return figures


def serve(train, version):
    """Answers each order with train(data, hidden); `hidden` is empty for logistic regression."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Frameworks print freely.

    def run(order):
        global BATCH_SIZE
        BATCH_SIZE = order["batch_size"] or BATCH_SIZE
        os.setpgrp()
        faulthandler.dump_traceback_later(order["timeout_s"], exit=True)
        try:
            figures = train(Data(Path(order["folder"])), order["hidden"])
        except Exception:
            traceback.print_exc()
            os._exit(1)  # A plain exit would wait for the run's servers.
        print(json.dumps(figures | {"version": version}), file=answers)
        os._exit(0)

    for line in sys.stdin:
        process = FORK.Process(target=run, args=[json.loads(line)])
        process.start()
        try:
            process.join()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if process.exitcode != 0:
            raise SystemExit(f"the run ended with status {process.exitcode}")
