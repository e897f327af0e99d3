"""What replicas cost, and how long a job stands still when a server dies, freezes, joins or leaves.

A pause is the longest time between two samples of the step that differ, so it errs upwards by up to
two polls."""

import contextlib
import itertools
import math
import os
import signal
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import harness

TRAIN_ROWS = 200_000
POLL_S = 0.05
STEADY_S = 2
FAILOVER_S = 2
PAUSE_TARGET_S = 1
RATE_TARGET = 0.70
SERVER_CPU_TARGET = 2.1
TRAINER_CPU_TARGET = 1.15


class Sample(NamedTuple):
    time: float
    step: int
    moving: int
    members: int
    lacking: int


class Job:
    """One trainer on the first `count` of five servers. The first is never disturbed."""

    def __init__(self, stack, folder, job_file, count, replicas):
        self.servers = [stack.enter_context(harness.pserver(folder)) for _ in range(5)]
        self.job_file, self.log = job_file, folder / "trainer.log"
        self.settings = {
            "data.train": folder / "train.tsv",
            "data.eval": "null",
            "train.epochs": 10_000,
            "cluster.replicas": replicas,
            "cluster.failover_after": f"{FAILOVER_S}s",
            "checkpoint.init_from": folder / "filled",
        }
        log = stack.enter_context(self.log.open("w"))
        self.trainer = stack.enter_context(
            harness.running(self.command(range(count)), stdout=log, stderr=log)
        )
        self.watch(lambda samples: len(samples) > 10)

    def command(self, servers):
        listed = ",".join(self.servers[index][1] for index in servers)
        settings = self.settings | {"cluster.pservers": f"[{listed}]"}
        return harness.trainer_command(self.job_file, settings)

    def watch(self, is_over):
        samples = []
        deadline = time.monotonic() + harness.TIMEOUT_S
        while not samples or not is_over(samples):
            if self.trainer.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"the job did not go on:\n{self.log.read_text()}")
            for job in harness.server_jobs(self.servers[0][1]):
                if job["phase"] == "running" and job["step"] > 0:
                    placement = job["placement"]
                    members = sum(server["partitions"] > 0 for server in placement["servers"])
                    facts = job["step"], placement["moving"], members, placement["lacking_replica"]
                    samples.append(Sample(time.monotonic(), *facts))
            time.sleep(POLL_S)
        return samples

    def watch_for(self, seconds):
        return self.watch(lambda samples: samples[-1].time - samples[0].time >= seconds)

    def disturb(self, act, members):
        """Returns the longest pause, and the rate while copying as a share of that before."""
        before = self.watch_for(STEADY_S)
        act()
        during = self.watch(lambda s: s[-1].members == members and not s[-1].lacking)
        # A pause counts only once it has ended.
        after = self.watch(lambda s: s[-1].time - s[0].time >= 1 and s[-1].step > s[-2].step)
        during = [before[-1], *during, *after]
        copying = [ends for ends in itertools.pairwise(during) if ends[0].moving and ends[1].moving]
        share = rate(copying) / rate([(before[0], before[-1])]) if copying else math.nan
        return longest_pause(during), share

    def signal(self, index, number, members):
        return self.disturb(lambda: os.kill(self.servers[index][0], number), members)

    def resize(self, servers):
        program, *flags = self.command(servers)
        with contextlib.ExitStack() as stack:
            command = harness.running([program, "resize", *flags], stdout=subprocess.DEVNULL)
            return self.disturb(lambda: stack.enter_context(command), len(servers))

    def cpu_per_step(self):
        """Of the servers together, and of the trainer."""
        groups = [pid for pid, _ in self.servers], [self.trainer.pid]
        first = self.watch(bool)[0], [cpu_seconds(pids) for pids in groups]
        last = self.watch_for(STEADY_S)[-1], [cpu_seconds(pids) for pids in groups]
        steps = last[0].step - first[0].step
        return [(end - start) / steps for start, end in zip(first[1], last[1], strict=True)]


def cpu_seconds(pids):
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def rate(intervals):
    return sum(b.step - a.step for a, b in intervals) / sum(b.time - a.time for a, b in intervals)


def longest_pause(samples):
    firsts = [next(group).time for _, group in itertools.groupby(samples, lambda s: s.step)]
    return max(b - a for a, b in itertools.pairwise(firsts))


def print_disturbance(what, results, limit_s):
    pauses, shares = zip(*results, strict=True)
    print(what)
    figure = f"{harness.spread(pauses, '.2f')} s"
    harness.print_target("longest pause", figure, f"at most {limit_s} s", max(pauses) <= limit_s)
    if shares := [share for share in shares if not math.isnan(share)]:
        figure, met = harness.spread(shares, ".0%"), median(shares) >= RATE_TARGET
        harness.print_target("rate while copying", figure, f"at least {RATE_TARGET:.0%}", met)


def run(folder, options):
    job_file = harness.make_job(folder, TRAIN_ROWS)
    filler_rows = math.ceil(options.table_rows / harness.SPARSE_FIELDS)
    harness.generate(folder / "train-filler.tsv", filler_rows, "--new-ids")
    rows = harness.train(job_file, {"checkpoint.dir": folder / "filled"})["table_rows"]
    ratios, grown, shrunk, killed, frozen = [], [], [], [], []
    for _ in range(options.repeats):
        with contextlib.ExitStack() as stack:
            single = Job(stack, folder, job_file, 3, replicas=1).cpu_per_step()
        with contextlib.ExitStack() as stack:
            job = Job(stack, folder, job_file, 3, replicas=2)
            ratios.append([two / one for one, two in zip(single, job.cpu_per_step(), strict=True)])
            killed.append(job.signal(2, signal.SIGKILL, members=2))
            grown.append(job.resize([0, 1, 3, 4]))
            shrunk.append(job.resize([0, 3, 4]))
            frozen.append(job.signal(4, signal.SIGSTOP, members=2))

    print(f"\n{rows:,} table rows with 2 replicas, and cluster.failover_after: {FAILOVER_S}s")
    print("CPU time a step on 3 servers, as a multiple of that with 1 replica")
    targets = ("servers", SERVER_CPU_TARGET), ("trainer", TRAINER_CPU_TARGET)
    for (what, target), values in zip(targets, zip(*ratios, strict=True), strict=True):
        figure = harness.spread(values, ".2f")
        harness.print_target(what, figure, f"under {target}", median(values) < target)
    print_disturbance("one of 3 servers is killed", killed, PAUSE_TARGET_S)
    print_disturbance("one of 3 servers freezes", frozen, FAILOVER_S + PAUSE_TARGET_S)
    print_disturbance("a resize from 2 servers to 4", grown, PAUSE_TARGET_S)
    print_disturbance("a resize from 4 servers to 3", shrunk, PAUSE_TARGET_S)
