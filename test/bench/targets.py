"""The targets, each a ratio of median rates from one part of the benchmark."""

from statistics import median
from typing import NamedTuple

import serve
from limits import GEMM_LIBRARIES
from speed import IN_PROCESS, SERVERS, VOWPAL_WABBIT

EMBEDDED = "sherd, embedded"
ONE_CORE = "sherd, one core"
ONE_SERVER = "sherd, one server"
PARQUET = "sherd, from Parquet"
TENSORFLOW = ["TensorFlow, one server"]
AUC_LOSS_MAX = 0.001
PRODUCTS = [f"{library}, products alone" for library in GEMM_LIBRARIES]


class Target(NamedTuple):
    part: str
    ours: str
    rivals: list[str]  # The fastest counts.
    ratio: float  # It is met only if the AUC is within AUC_LOSS_MAX of the rival's, or above.
    is_by_cpu: bool = False  # Rows for each CPU second, which other work on the machine sways less.


TARGETS = [
    Target("lr", EMBEDDED, VOWPAL_WABBIT, 5),
    Target("lr", EMBEDDED, IN_PROCESS, 2),
    Target("lr", EMBEDDED, [ONE_CORE], 1.8),
    Target("lr", PARQUET, [EMBEDDED], 1, is_by_cpu=True),
    Target("deepfm-small", EMBEDDED, IN_PROCESS + SERVERS, 5),
    Target("deepfm-small", EMBEDDED, [ONE_CORE], 1.8),
    Target("deepfm-small", ONE_SERVER, [EMBEDDED], 0.85),
    Target("deepfm-small", ONE_SERVER, TENSORFLOW, 10),
    Target("deepfm-large", EMBEDDED, IN_PROCESS + SERVERS, 2.5),
    Target("deepfm-large", EMBEDDED, PRODUCTS, 0.85),
    Target("deepfm-large", EMBEDDED, [ONE_CORE], 1.8),
    Target("deepfm-large", ONE_SERVER, [EMBEDDED], 0.85),
    Target("deepfm-large", ONE_SERVER, TENSORFLOW, 3.5),
    Target("deepfm-large", "sherd, bf16", [EMBEDDED], 1),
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
    wanted = f"{target.ratio:g}" + (", in CPU seconds" if target.is_by_cpu else "")
    rivals = [name for name in target.rivals if name in sides]
    if target.ours not in sides or not rivals:
        return [" or ".join(target.rivals), "", "", wanted, "not measured"]
    rival = max(rivals, key=lambda name: rate(sides[name]))
    ratio = rate(sides[target.ours], target.is_by_cpu) / rate(sides[rival], target.is_by_cpu)
    lead = auc(sides[target.ours]) - auc(sides[rival]) if "eval" in sides[rival][0] else None
    verdict = "met" if ratio >= target.ratio and (lead or 0) >= -AUC_LOSS_MAX else "**MISSED**"
    if len(rivals) < len(target.rivals):
        verdict += ", of those that ran"
    return [rival, f"{ratio:.2f}", "" if lead is None else f"{lead:+.4f}", wanted, verdict]
