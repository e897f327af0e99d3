"""One server with a large table: bytes a row, the slowest request, and lookups. Then what 16-bit
weights cost in AUC."""

import json
import statistics
import subprocess

import harness

ROWS = 100_000_000
REQUEST_IDS = 40_000
BYTES_TARGETS = {"fp32": 64, "fp16": 48}
SLOWEST_TARGET_S = 0.1
RATE_TARGET = 0.70
AUC_TARGET = 0.001
SEEDS = range(1, 6)
MOVIELENS = harness.ROOT.parent / "shared/jobs/movielens.yaml"


def fill(folder, title, rows, ids, precision="fp32", max_rows=0, ttl=0):
    print(title)
    with harness.pserver(folder) as (pid, address):
        numbers = rows, ids, ["fp32", "fp16"].index(precision), max_rows, ttl
        command = [harness.BUILD / "tools/scale_driver", str(pid), address, *map(str, numbers)]
        result = json.loads(subprocess.check_output(command, timeout=3 * harness.TIMEOUT_S))
        resident, peak = (harness.memory_bytes(pid, field) / rows for field in ("VmRSS", "VmHWM"))
    memory = f"{resident:.1f} resident, {peak:.1f} at the peak"
    if ids == rows:
        target = BYTES_TARGETS[precision]
        harness.print_target("bytes a row", memory, f"at most {target}", resident <= target)
        ratio = result["full_rate"] / result["small_rate"]
        rates = f"{result['full_rate']:,}, or {ratio:.0%} of that at a tenth of the rows"
        harness.print_target("lookups a second", rates, f"{RATE_TARGET:.0%}", ratio >= RATE_TARGET)
    else:
        print(f"  {'bytes a row':<22}{memory}")
    slowest = result["slowest_s"]
    harness.print_target(
        "slowest send",
        f"{slowest * 1000:.0f} ms, at {result['new_rate']:,} new rows a second",
        f"at most {SLOWEST_TARGET_S * 1000:.0f} ms",
        slowest <= SLOWEST_TARGET_S,
    )
    # On a busy machine the first figure includes the waits for a core, and this one does not.
    print(f"  {'costliest send':<22}{result['slowest_cpu_s'] * 1000:.0f} ms of the server's CPU")


def auc_of(precision, seed):
    settings = {
        "train.mode": "sync",
        "train.threads": 1,
        "table.precision": precision,
        "seed": seed,
    }
    return harness.train(MOVIELENS, settings)["eval"]["auc"]


def compare_precisions():
    if not MOVIELENS.exists():
        print("No AUC for 16-bit weights: ../shared/jobs/movielens.yaml is absent")
        return
    aucs = {name: [auc_of(name, seed) for seed in SEEDS] for name in ("fp32", "fp16", "bf16")}
    print(f"AUC lost on MovieLens from {harness.spread(aucs['fp32'], '.4f')}, {len(SEEDS)} seeds")
    for precision in ("fp16", "bf16"):
        lost = [full - half for full, half in zip(aucs["fp32"], aucs[precision], strict=True)]
        met = statistics.median(lost) < AUC_TARGET
        harness.print_target(precision, harness.spread(lost, ".5f"), f"under {AUC_TARGET}", met)


def run(folder, options):
    rows = max(options.rows or ROWS, 10 * REQUEST_IDS)
    print(f"{rows:,} rows of dim 8 with row-wise Adagrad, in requests of {REQUEST_IDS:,} ids")
    for precision in BYTES_TARGETS:
        fill(folder, precision, rows, rows, precision)
    fill(folder, "twice as many ids, with max_rows", rows, 2 * rows, max_rows=rows)
    fill(folder, "twice as many ids, with a ttl", rows, 2 * rows, ttl=rows // REQUEST_IDS)
    compare_precisions()
