"""A process is killed at a seeded moment and started again, and nothing is lost or done twice.

SHERD_KILL_RUNS=100 sets the number of sync runs, on generated clicks and on MovieLens.
SHERD_KILL_STRIDE=1 kills a tiny job at every one of its socket writes, and not at a sample of them.
SHERD_STORM_RUNS sets the number of runs, in each mode, in which every process is killed twice."""

import itertools
import os
import random
import signal

import pytest
from checkpoint_reader import Checkpoint, steps, stray_files
from harness import audit, clicks, wait_until
from harness.proxy import Proxy
from harness.shims import SAVE_CALLS, Fault

SYNC = {"train.mode": "sync", "checkpoint.every": 20}
RUNS = int(os.environ.get("SHERD_KILL_RUNS", 12))
MOVIELENS_RUNS = int(os.environ.get("SHERD_KILL_RUNS", 3))
SWEEP_STRIDE = int(os.environ.get("SHERD_KILL_STRIDE", 53))
STORM_RUNS = int(os.environ.get("SHERD_STORM_RUNS", 2))

# A kill at a socket write falls before, between or after the barriers of some step.
MOMENTS = [
    ("trainer", 1, "send"),
    ("server", 0, SAVE_CALLS),
    ("trainer", 0, "send"),
    ("server", 1, "send"),
    ("trainer", 0, "while a server saves"),
    ("server", 1, SAVE_CALLS),
    ("server", 0, "send"),
    ("trainer", 1, "while a server saves"),
]
EVERY_WRITE = list(
    itertools.product(["sync", "async", "geo"], ["trainer", "server"], [0, 1], range(1, 71))
)


def start_with(job, fault, carrier):
    """Starts the servers and the ranks, one of them with the fault. Returns the ranks."""
    for index, server in enumerate(job.servers):
        server.start(fault.env if carrier == ("server", index) else None)
    return [job.start(rank=r, env=fault.env if carrier == ("trainer", r) else None) for r in (0, 1)]


def restart_victim(job, ranks, role, index):
    if role == "trainer":
        ranks[index].wait(-signal.SIGKILL)
        ranks[index] = job.start(rank=index)
    else:
        job.servers[index].process.wait(-signal.SIGKILL)
        job.servers[index].start()


def train_with_a_kill(job, seed, sends, saves):
    """The undisturbed job has more than `sends` writes to sockets in each process, and more than
    `saves` saves, so the kill always comes before its end."""
    cluster, draw = job.cluster, random.Random(seed)
    role, index, calls = MOMENTS[seed % len(MOMENTS)]
    save_call = {"path": "/step-", "nth": draw.randint(1, 15 * saves)}
    if calls == "send":
        fault = Fault(cluster, signal.SIGKILL, calls, nth=draw.randint(1, sends))
    elif role == "server":
        fault = Fault(cluster, signal.SIGKILL, calls, **save_call)
    else:
        fault = Fault(cluster, "hold", SAVE_CALLS, **save_call)
    is_held = calls == "while a server saves"
    carrier = ("server", draw.randrange(2)) if is_held else (role, index)

    ranks = start_with(job, fault, carrier)
    ranks[0].wait_for(lambda: fault.hits, "the fault")
    if is_held:
        ranks[index].kill()
    fault.disarm()
    restart_victim(job, ranks, role, index)
    for rank in ranks:
        rank.wait()
    assert stray_files(job.checkpoints) == []


def check_same_bytes(cluster, seed, settings, base, sends, saves):
    job = cluster.job(SYNC | settings, cluster.servers(2, start=False), trainers=2, base=base)
    train_with_a_kill(job, seed, sends, saves)
    settings = {"checkpoint.dir": "calm", "checkpoint.every": None, "train.threads": 1}
    calm = job.but(settings, servers=[], trainers=1)
    calm.train()
    assert job.predict() == calm.predict()
    assert Checkpoint(job.checkpoints).fingerprint() == Checkpoint(calm.checkpoints).fingerprint()


@pytest.mark.parametrize("seed", [pytest.param(1, marks=pytest.mark.threads), 0, *range(2, RUNS)])
def test_sync_mode_ends_with_the_undisturbed_bytes(cluster, seed):
    settings = {"train.epochs": 8, "train.threads": 2, "train.batch_size": 200}
    settings |= {"train.virtual_workers": 67, "model.dropout": 0.1, "model.batch_norm": True}
    settings |= {"table.admit_after": 2, "table.ttl": 10}
    check_same_bytes(cluster, seed, settings, None, sends=300, saves=3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(MOVIELENS_RUNS))
def test_sync_mode_ends_with_the_undisturbed_bytes_on_movielens(cluster, seed):
    check_same_bytes(
        cluster, seed, {"train.batch_size": 1024}, clicks.movielens(), sends=700, saves=7
    )


@pytest.mark.parametrize("seed", range(len(MOMENTS)))
@pytest.mark.parametrize("mode", ["async", "geo"])
def test_each_row_is_applied_exactly_once(cluster, mode, seed):
    settings = {"train.mode": mode, "train.threads": 2, "train.batch_size": 8}
    settings |= {"train.geo_steps": 2, "checkpoint.every": 20}
    job = cluster.job(audit.SETTINGS | settings, cluster.servers(2, start=False), trainers=2)
    train_with_a_kill(job, seed, sends=40, saves=2)
    audit.assert_each_row_applied(job)


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_each_row_is_applied_exactly_once_when_connections_drop(cluster, mode):
    proxies = [Proxy(cluster, server, (1000, 30_000)) for server in cluster.servers(2)]
    settings = {"train.mode": mode, "train.threads": 2, "train.geo_steps": 2}
    job = cluster.job(audit.SETTINGS | settings | {"checkpoint.every": 20}, proxies, trainers=2)
    job.train()
    audit.assert_each_row_applied(job)
    assert min(proxy.cuts for proxy in proxies) >= 2


def test_with_no_checkpoint_a_restarted_server_takes_the_job_back_to_the_start(cluster):
    fault = Fault(cluster, signal.SIGKILL, "send", nth=60)
    servers = [cluster.server(), cluster.server(env=fault.env)]
    job = cluster.job({"train.mode": "sync", "checkpoint.dir": None}, servers, trainers=2)
    ranks = job.start_all()
    servers[1].process.wait(-signal.SIGKILL)
    servers[1].start()
    first, _ = [rank.wait() for rank in ranks]
    assert first.done["eval"] == job.train()[0].done["eval"]


def test_every_process_may_die_at_once(cluster):
    disk = Fault(cluster, "hold", "fsync", path="step-40/embedding")
    servers = [cluster.server(), cluster.server(env=disk.env)]
    job = cluster.job(SYNC | {"train.epochs": 2}, servers, trainers=2)
    ranks = job.start_all()
    disk.wait(ranks[0])
    for process in [*ranks, *(server.process for server in servers)]:
        process.kill()
    for server in servers:
        server.start()
    assert "resuming from out/step-20" in job.train()[0].stderr
    calm = job.but({"checkpoint.dir": "calm"})
    calm.train()
    assert job.predict() == calm.predict()
    assert stray_files(job.checkpoints) == []


def test_a_rollback_before_the_first_save_goes_back_to_init_from(cluster):
    job = cluster.job({"train.mode": "sync"}, cluster.servers(2), trainers=2)
    job.train()
    warm = job.but({"checkpoint.dir": "warm", "checkpoint.init_from": "out"})
    job.servers[0].restart(Fault(cluster, signal.SIGKILL, "send", nth=80).env)
    ranks = warm.start_all()
    job.servers[0].process.wait(-signal.SIGKILL)
    job.servers[0].start()
    for rank in ranks:
        rank.wait()
    calm = warm.but({"checkpoint.dir": "calm"})
    calm.train()
    assert warm.predict() == calm.predict() != job.predict()


def tiny_job(cluster, mode):
    """Three batches for each trainer, with one save on the way."""
    settings = {"train.mode": mode, "train.batch_size": 400, "train.geo_steps": 1}
    settings |= {"checkpoint.every": 2} | ({"train.batch_size": 800} if mode == "sync" else {})
    return cluster.job(audit.SETTINGS | settings, cluster.servers(2, start=False), trainers=2)


@pytest.mark.slow
@pytest.mark.parametrize("mode, role, index, nth", EVERY_WRITE[::SWEEP_STRIDE])
def test_a_kill_at_any_socket_write_from_the_join_to_the_end(cluster, mode, role, index, nth):
    job, fault = tiny_job(cluster, mode), Fault(cluster, signal.SIGKILL, "send", nth=nth)
    ranks = start_with(job, fault, (role, index))
    wait_until(
        lambda: fault.hits or None not in [rank.status for rank in ranks], "a kill or the end"
    )
    fault.disarm()
    if fault.hits:
        restart_victim(job, ranks, role, index)
    for rank in ranks:
        rank.wait()
    audit.assert_each_row_applied(job)
    assert stray_files(job.checkpoints) == []


@pytest.mark.parametrize("index", [0, 1])
def test_a_server_may_die_just_after_the_last_commit(cluster, index):
    job = tiny_job(cluster, "sync").but({"checkpoint.keep": 1})
    disk = Fault(cluster, "hold", "read,write", path="step-3/manifest")
    first, second = start_with(job, disk, ("server", index))
    first.wait_for(lambda: 3 in steps(job.checkpoints), "the other server to commit")
    first.freeze()
    job.servers[index].restart()
    if index == 0:
        # Rank 1 watches the first server, and finds the job finished before rank 0 can.
        second.wait_for(lambda: "waiting for" in second.stderr or second.status == 0, "rank 1")
    first.signal(signal.SIGCONT)
    assert first.wait().done["eval"]["rows"] == clicks.EVAL_ROWS
    second.wait()
    audit.assert_each_row_applied(job)
    assert steps(job.checkpoints) == [3] and stray_files(job.checkpoints) == []


@pytest.mark.parametrize("seed", range(STORM_RUNS))
@pytest.mark.parametrize("mode", ["sync", "async", "geo"])
def test_every_process_may_be_killed_again_and_again_during_recovery(cluster, mode, seed):
    settings = {"train.mode": mode, "train.threads": 2, "train.batch_size": 10}
    settings |= {"train.geo_steps": 2, "checkpoint.every": 10}
    job = cluster.job(audit.SETTINGS | settings, cluster.servers(2, start=False), trainers=2)
    draw, lives, members = random.Random(seed), [3] * 4, [None] * 4

    def start(index):
        """Members 0 and 1 are the ranks. Each dies in all of its lives but the last."""
        lives[index] -= 1
        fault = Fault(cluster, signal.SIGKILL, "send", nth=draw.randint(1, 60), armed=lives[index])
        if index < 2:
            return job.start(rank=index, env=fault.env)
        return job.servers[index - 2].start(fault.env).process

    def restart_the_dead():
        for index, member in enumerate(members):
            if member is None or member.status == -signal.SIGKILL:
                members[index] = start(index)
        return all(rank.status not in (None, -signal.SIGKILL) for rank in members[:2])

    wait_until(restart_the_dead, "the job to end")
    assert [rank.status for rank in members[:2]] == [0, 0] and max(lives) <= 1
    audit.assert_each_row_applied(job)
    assert stray_files(job.checkpoints) == []
