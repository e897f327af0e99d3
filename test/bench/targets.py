"""The targets, each a ratio of median rates from one part of the benchmark."""

from statistics import median
from typing import NamedTuple

import serve
from limits import GEMM_LIBRARIES
from speed import IN_PROCESS, SERVERS, VOWPAL_WABBIT

EMBEDDED = "sherd, embedded"
PARQUET = "sherd, embedded, from Parquet"
ONE_SERVER = "sherd, one server"
NARROW_WIRE = "sherd, one server, bf16 wire"
SYNC = "sherd, sync"
PRODUCTS = [f"{library}, products alone" for library in GEMM_LIBRARIES]


class Target(NamedTuple):
    part: str
    ours: str
    rivals: list[str]  # The fastest counts.
    ratio: float | None = None  # With neither of these, the figures are only shown.
    auc_loss: float | None = None
    is_by_cpu: bool = False  # Rows for each CPU second, which other work on the machine sways less.


TARGETS = [
    Target("lr", EMBEDDED, VOWPAL_WABBIT, 5),
    Target("lr", EMBEDDED, ["PyTorch, tuned"], 2),
    Target("lr", PARQUET, [EMBEDDED], 1, is_by_cpu=True),
    Target("deepfm-small", EMBEDDED, ["PyTorch, stock"], 8),
    Target("deepfm-small", EMBEDDED, IN_PROCESS + SERVERS, 2.5),
    Target("deepfm-small", ONE_SERVER, [EMBEDDED], 0.7),
    Target("deepfm-small", ONE_SERVER, SERVERS, 10),
    Target("deepfm-small", NARROW_WIRE, [ONE_SERVER]),
    Target("deepfm-small", "sherd, sync, bf16 wire", [SYNC]),
    Target("deepfm-large", EMBEDDED, PRODUCTS, 0.85),
    Target("deepfm-large", EMBEDDED, IN_PROCESS + SERVERS, 1.5),
    Target("deepfm-large", ONE_SERVER, [EMBEDDED], 0.7),
    Target("deepfm-large", ONE_SERVER, SERVERS, 3),
    Target("deepfm-large", NARROW_WIRE, [ONE_SERVER]),
    Target("deepfm-large", "sherd, sync, bf16 wire", [SYNC]),
    Target("deepfm-large", "sherd, embedded, bf16", [EMBEDDED], 1.5),
    Target("deepfm-large", "sherd, sync, bf16", [SYNC], auc_loss=0.001),
    Target("row-store", "sherd", ["Redis"], 10),
    Target("serve-1", serve.OURS, list(serve.PEERS), 10),
    Target("serve-100", serve.OURS, list(serve.PEERS), 3),
]


def measured(sides):
    """Leaves out the sides that could not run."""
    return {name: runs for name, runs in sides.items() if isinstance(runs, list)}


def rate(runs, is_by_cpu=False):
    return median(done["rows_per_cpu_s" if is_by_cpu else "rows_per_s"] for done in runs)


def auc(runs):
    return median(done["eval"]["auc"] for done in runs)


def assess(target, sides):
    """Returns the fastest rival, our ratio to it, our lead in AUC, the target, and the verdict."""
    sides = measured(sides)
    wanted = f"{target.ratio:g}" if target.ratio else ""
    if target.is_by_cpu:
        wanted += ", in CPU seconds"
    if target.auc_loss:
        wanted = f"AUC within {target.auc_loss}"
    rivals = [name for name in target.rivals if name in sides]
    if target.ours not in sides or not rivals:
        return [" or ".join(target.rivals), "", "", wanted, "not measured"]
    rival = max(rivals, key=lambda name: rate(sides[name]))
    ratio = rate(sides[target.ours], target.is_by_cpu) / rate(sides[rival], target.is_by_cpu)
    lead = auc(sides[target.ours]) - auc(sides[rival]) if "eval" in sides[rival][0] else None
    verdict = ""
    if wanted:
        met = lead >= -target.auc_loss if target.auc_loss else ratio >= target.ratio
        verdict = "met" if met else "**MISSED**"
        if len(rivals) < len(target.rivals):
            verdict += ", of those that ran"
    shown = "" if rival == SYNC else f"{ratio:.2f}"  # Sync runs are there for their AUC.
    return [rival, shown, "" if lead is None else f"{lead:+.4f}", wanted, verdict]
