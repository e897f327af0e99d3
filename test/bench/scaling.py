"""A model of the small DeepFM's rate in sync mode, at sizes that this machine cannot run.

It is fitted to what a step costs here, and checked against other sizes that do run here.
docs/internals/scaling.md gives the method.
"""

import contextlib
import json
import os
import re
import resource
import statistics
import subprocess
import time
from typing import NamedTuple

import growth
import harness

ROWS = 400_000
SLICE_ROWS = 256
THREADS = (2, 8, 64)
TRAINER_ROWS = 512  # In each step.
# Each size is a number of trainers and a number of servers.
FITTED = ((4, 4), (4, 32))
CHECKED = ((1, 1), (2, 8), (8, 16))
MODELLED = ((100, 10), (1000, 25), (1000, 100))
SERVER_CORES = 16
LINK_BYTES_PER_S = 25e9 / 8
ROUND_TRIP_S = 100e-6
ROUND_TRIPS = 3


class Cost(NamedTuple):
    """Of a run, or of one step. Each is the sum over all trainers, or over all servers."""

    seconds: float
    serial_s: float
    trainer_cpu_s: float
    server_cpu_s: float
    wire_bytes: float


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_s(pid):
    """By the clock that clock_getcpuclockid gives on Linux: /proc counts only in ticks."""
    return time.clock_gettime(~pid << 3 | 2)


def serial_seconds(events, log):
    done = json.loads(events.splitlines()[-1])
    share = re.search(r"only one thread can work: ([\d.]+)%", log)
    return float(share[1]) / 100 * done["rows"] / done["rows_per_s"] if share else 0


def train(job, settings, trainers=1, servers=0, cores=harness.CORES):
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(harness.pserver(job.parent)) for _ in range(servers)]
        settings = settings | {"train.mode": "sync", "data.eval": "null"}
        if servers > 0:
            addresses = ", ".join(address for _, address in started)
            settings |= {"cluster.pservers": f"[{addresses}]", "cluster.trainers": trainers}
        command = harness.trainer_command(job, settings)
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        options = {
            "stdout": subprocess.PIPE,
            "preexec_fn": lambda: os.sched_setaffinity(0, allowed),
        }
        log = stack.enter_context(open(job.parent / "trainer.log", "w+"))
        start_s, cpu_before_s = time.monotonic(), children_cpu_s()
        ranks = [
            stack.enter_context(
                harness.running([*command, "--rank", str(rank)], stderr=log, **options)
            )
            for rank in range(trainers)
        ]
        events = [rank.communicate(timeout=harness.TIMEOUT_S)[0] for rank in ranks]
        seconds = time.monotonic() - start_s
        log.seek(0)
        if any(rank.returncode != 0 for rank in ranks):
            raise SystemExit(f"a trainer failed:\n{log.read()}")
        return Cost(
            seconds,
            serial_seconds(events[0], log.read()),
            children_cpu_s() - cpu_before_s,
            sum(cpu_s(pid) for pid, _ in started),
            sum(growth.load_of(pid)["wire_bytes"] for pid, _ in started),
        )


def step_cost(rows, repeats, batch, slices, threads, **where):
    """A short run is taken from a long one, which leaves out the start and the end."""
    settings = {
        "train.batch_size": batch,
        "train.virtual_workers": slices,
        "train.threads": threads,
        "train.debug": "true" if "cores" in where else "false",
    }
    long, short = (
        [train(harness.kept_job(count), settings, **where) for _ in range(repeats)]
        for count in (rows, rows // 4)
    )
    steps = (rows - rows // 4) / batch
    return Cost(
        *(
            (statistics.median(more) - statistics.median(less)) / steps
            for more, less in zip(zip(*long, strict=True), zip(*short, strict=True), strict=True)
        )
    )


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |")


def print_heading(*names):
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def ms(seconds):
    return f"{1000 * seconds:.2f}"


def thousands(rows, seconds):
    return f"{rows / seconds / 1000:,.0f}"


def model_cores(rows, repeats):
    print_heading(
        "Threads",
        "CPU ms a step",
        "Serial ms",
        "Model, here",
        "Measured, here",
        "Model, a core for each thread",
    )
    for threads in THREADS:
        batch = threads * SLICE_ROWS
        alone = step_cost(rows, repeats, batch, threads, threads, cores=1)
        here = step_cost(rows, repeats, batch, threads, threads)
        rates = [
            thousands(batch, alone.serial_s + (alone.trainer_cpu_s - alone.serial_s) / cores)
            for cores in (min(threads, harness.CORES), threads)
        ]
        measured = thousands(batch, here.seconds)
        print_row(
            threads, ms(alone.trainer_cpu_s), ms(alone.serial_s), rates[0], measured, rates[1]
        )


def fit(costs):
    """Returns what each trainer adds to a step, and what each pair of trainer and server adds."""
    (trainers, few), (_, many) = FITTED
    pair = Cost(*((b - a) / trainers / (many - few) for a, b in zip(*costs, strict=True)))
    own = Cost(*(a / trainers - few * each for a, each in zip(costs[0], pair, strict=True)))
    return own, pair


def predict(own, pair, trainers, servers):
    return Cost(*(trainers * (a + servers * b) for a, b in zip(own, pair, strict=True)))


def all_cpu_s(cost):
    return cost.trainer_cpu_s + cost.server_cpu_s


def check_cluster(own, pair, costs):
    figures = ("CPU ms a step", "MB a step", "Rate")
    print_heading("Trainers", "Servers", *(f"{name}: model, measured" for name in figures))
    for (trainers, servers), cost in costs.items():
        model = predict(own, pair, trainers, servers)
        batch = trainers * TRAINER_ROWS
        # A trainer has one thread that computes, and it waits for the servers.
        seconds = all_cpu_s(model) / min(trainers, harness.CORES)
        print_row(
            trainers,
            servers,
            f"{ms(all_cpu_s(model))}, {ms(all_cpu_s(cost))}",
            f"{model.wire_bytes / 1e6:.2f}, {cost.wire_bytes / 1e6:.2f}",
            f"{thousands(batch, seconds)}, {thousands(batch, cost.seconds)}",
        )


def extrapolate(own, pair):
    parts = ("A trainer's ms", "A server's ms", "The network's ms")
    print_heading("Trainers", "Servers", *parts, "Pairs' share of the CPU", "Model of the rate")
    for trainers, servers in MODELLED:
        model = predict(own, pair, trainers, servers)
        wire_s = model.wire_bytes / min(trainers, servers) / LINK_BYTES_PER_S
        times = (
            model.trainer_cpu_s / trainers,
            model.server_cpu_s / servers / SERVER_CORES,
            wire_s + ROUND_TRIPS * ROUND_TRIP_S,
        )
        share = trainers * servers * all_cpu_s(pair) / all_cpu_s(model)
        rate = thousands(trainers * TRAINER_ROWS, sum(times))
        print_row(f"{trainers:,}", servers, *map(ms, times), f"{share:.0%}", rate)


def cluster_cost(rows, repeats, trainers, servers):
    batch = trainers * TRAINER_ROWS
    return step_cost(rows, repeats, batch, trainers, 1, trainers=trainers, servers=servers)


def model_cluster(costs):
    own, pair = fit([costs[size] for size in FITTED])
    print_heading("In a step", "Trainer's CPU, µs", "Servers' CPU, µs", "Bytes")
    for name, cost in (("Each trainer", own), ("Each pair of a trainer and a server", pair)):
        figures = (1e6 * cost.trainer_cpu_s, 1e6 * cost.server_cpu_s, cost.wire_bytes)
        print_row(name, *(f"{figure:,.0f}" for figure in figures))
    check_cluster(own, pair, {size: costs[size] for size in CHECKED})
    extrapolate(own, pair)


def run(_, options):
    rows = max(options.rows or ROWS, 8 * max(THREADS) * SLICE_ROWS)
    print("These are models. Rates are in thousands of rows a second.")
    model_cores(rows, options.repeats)
    sizes = (*FITTED, *CHECKED)
    model_cluster({size: cluster_cost(rows // 2, options.repeats, *size) for size in sizes})
