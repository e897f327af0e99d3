"""Finding the other processes of a job, and waiting for them: in any order, but not for ever."""

import signal
import socket
import time

import pytest
from harness import audit, clicks
from harness.shims import Fault, Resolver

ENDLESS = {"train.epochs": 1_000_000}
IMPATIENT = {"cluster.rpc_deadline": "2s"}


def wait_for_training(job, ranks):
    ranks[0].wait_for(lambda: any(each["step"] for each in job.servers[0].jobs()), "a step")


@pytest.mark.parametrize("order", ["t1 t0 s0 s1", "s1 t0 s0 t1", "s0 s1 t1 t0"])
def test_members_start_in_any_order_and_say_whom_they_wait_for(cluster, order):
    job = cluster.job({"train.mode": "sync"}, cluster.servers(2, start=False), trainers=2)
    *early, last = [(name[0], int(name[1])) for name in order.split()]
    ranks = []

    def start(role, index):
        return job.servers[index].start() if role == "s" else ranks.append(job.start(rank=index))

    for member in early:
        start(*member)
    awaited = (
        f"server {job.servers[last[1]].address}" if last[0] == "s" else f"trainer rank {last[1]}"
    )
    for rank in ranks:
        rank.wait_for_log(f"waiting for {awaited}")
    start(*last)
    assert sum(rank.wait().done["rows"] for rank in ranks) == clicks.TRAIN_ROWS


def test_a_server_that_never_comes_is_named_by_every_trainer(cluster):
    absent = cluster.reserve_address()
    job = cluster.job(IMPATIENT, [cluster.server(), absent], trainers=2)
    for rank in job.train(status=1):
        assert f"server {absent}: silent for 2s" in rank.events()[-1]["message"]


@pytest.mark.parametrize("mode, absent", [("sync", 0), ("async", 2)])
def test_a_trainer_that_never_comes_is_named_by_the_others(cluster, mode, absent):
    job = cluster.job(IMPATIENT | {"train.mode": mode}, cluster.servers(2), trainers=3)
    for rank in [job.start(rank=rank) for rank in range(3) if rank != absent]:
        assert f"trainer rank {absent} has not joined within 2s" in rank.wait(1).stderr


@pytest.mark.parametrize("mode, blow", [("async", signal.SIGKILL), ("sync", signal.SIGSTOP)])
def test_a_dead_or_frozen_server_is_named(cluster, mode, blow):
    job = cluster.job(ENDLESS | IMPATIENT | {"train.mode": mode}, cluster.servers(2), trainers=2)
    ranks = job.start_all()
    wait_for_training(job, ranks)
    job.servers[1].process.signal(blow)
    for rank in ranks:
        assert f"server {job.servers[1].address}" in rank.wait(1).events()[-1]["message"]


@pytest.mark.parametrize(
    "mode, blow, victim",
    [("async", signal.SIGKILL, 1), ("sync", signal.SIGSTOP, 0), ("async", signal.SIGKILL, 0)],
)
def test_a_dead_or_frozen_trainer_is_named(cluster, mode, blow, victim):
    job = cluster.job(ENDLESS | IMPATIENT | {"train.mode": mode}, cluster.servers(2), trainers=2)
    ranks = job.start_all()
    wait_for_training(job, ranks)
    ranks[victim].signal(blow)
    message = ranks[1 - victim].wait(1).events()[-1]["message"]
    assert f"trainer rank {victim} on " in message and f"(pid {ranks[victim].pid})" in message


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_a_trainer_that_is_slow_but_alive_is_waited_for(cluster, mode):
    for seed in (10, 11):
        clicks.write(cluster.dir / f"part-{seed}.csv", 1000, seed=seed)
    settings = {"data.train": "part-*.csv", "train.mode": mode, "cluster.rpc_deadline": "3s"}
    job = cluster.job(audit.SETTINGS | settings | {"train.epochs": 30}, cluster.servers(2), 2)
    disk = Fault(cluster, "hold", "read", path="part-", nth=70)
    ranks = [job.start(rank=0), job.start(rank=1, env=disk.env)]
    disk.wait(ranks[1])
    wait_for_training(job, ranks)
    time.sleep(3.5)
    assert [rank.status for rank in ranks] == [None, None]
    disk.disarm()
    assert [rank.wait().done["rows"] for rank in ranks] == pytest.approx([30_000] * 2, rel=0.05)
    audit.assert_each_row_applied(job, 30)


def test_a_new_process_takes_over_a_frozen_rank_and_the_old_one_is_refused(cluster):
    settings = {"train.mode": "sync", "cluster.rpc_deadline": "6s"}
    job = cluster.job(audit.SETTINGS | settings, cluster.servers(2), trainers=2)
    freeze = Fault(cluster, signal.SIGSTOP, "send", nth=80)
    first, old = job.start(rank=0), job.start(rank=1, env=freeze.env)
    freeze.wait(old)
    new = job.start(rank=1)
    first.wait()
    new.wait()
    old.signal(signal.SIGCONT)
    old.wait(None)
    audit.assert_each_row_applied(job)


def test_a_name_is_resolved_again_at_each_attempt(cluster):
    resolver, server = Resolver(cluster), cluster.server()
    name = server.address.replace("127.0.0.1", "pserver.test")
    trainer = cluster.job(servers=[name]).start(env=resolver.env)
    trainer.wait_for_log(f"waiting for server {name}: its name does not resolve")
    resolver.answer("127.0.0.1")
    assert trainer.wait().done["rows"] == clicks.TRAIN_ROWS


def test_ipv6_works(cluster):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server = cluster.server(host="::1")
    assert server.process.stdout == f"listening on {server.address}\n"
    assert cluster.job(servers=[server]).train()[0].done["rows"] == clicks.TRAIN_ROWS
