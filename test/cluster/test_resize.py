"""`trainer resize` moves a running job, or leaves it as it was."""

import re
import shutil
import signal

import pytest
from harness import wait_until
from harness.endless import EndlessJob, own_servers
from harness.proxy import Proxy
from harness.shims import Fault

LIMITS = {"table.ttl": 40, "table.admit_after": 2, "table.precision": "fp16"}


@pytest.mark.threads
def test_a_job_moves_off_its_first_server_which_can_then_go(cluster):
    old = own_servers(cluster, 1, "--exit-when-done")
    new = own_servers(cluster, 2)
    run = EndlessJob(cluster, old, LIMITS | {"checkpoint.every": 15, "checkpoint.full_every": 4})
    run.resize(old + new)
    placement = run.wait_for_members(old + new)
    assert sorted(server["partitions"] for server in placement["servers"]) == [341, 341, 342]
    assert "copying 682 partitions" in run.log
    run.witness = new[0]
    run.resize(new)
    assert "has moved to other servers" in old[0].process.wait().stderr
    shutil.rmtree(old[0].root)
    assert run.job.run("checkpoints", "verify", "--checkpoint", "latest").status == 0
    run.restart_rank(0)
    run.stop_and_compare()


def test_a_resize_that_cannot_be_done_leaves_the_job_as_it_was(cluster):
    servers = own_servers(cluster, 2)
    run = EndlessJob(cluster, servers, {"cluster.replicas": 2, "cluster.failover_after": "1s"}, 1)
    stranger = cluster.server()
    for listed, cause in [
        ([*servers, cluster.reserve_address()], "connection refused; the job goes on as it was"),
        ([*servers, Proxy(cluster, servers[0])], "are one server"),
        (servers[:1], "2 replicas need as many servers"),
        ([stranger, cluster.server()], "none of these servers runs job 'clicks'"),
    ]:
        assert cause in run.start_resize(listed).wait(2).stderr
    asked = run.job.but({"cluster.replicas": 1}, servers[:1]).run("resize", status=2)
    assert "the job keeps 2 replicas" in asked.stderr
    assert (
        "only a job in sync mode"
        in run.job.but({"train.mode": "async", "train.virtual_workers": None})
        .run("resize", status=2)
        .stderr
    )
    run.job.configure({}, servers, 1)
    run.wait_for_members(servers)
    run.stop_and_compare()


@pytest.mark.slow
def test_a_server_that_is_too_small_is_refused_and_a_large_one_relieves(cluster):
    first = own_servers(cluster, 1)
    wide = {"model.dim": 1024, "model.type": "fm", "model.hidden": None, "train.batch_size": 500}
    run = EndlessJob(
        cluster,
        first,
        wide | {"data.sparse": ["row", "user"], "train.sparse_optimizer.type": "adam"},
        trainers=1,
    )
    full = run.wait_for(lambda state: state["step"] >= 4, "all rows")
    small = own_servers(cluster, 1, "--memory", "16MiB")
    assert "do not fit in its memory limit" in run.start_resize(first + small).wait(2).stderr
    run.wait_for_members(first)
    run.resize(first + own_servers(cluster, 1))
    state = run.wait_for(lambda state: state["rows"] < 0.6 * full["rows"], "it to shed rows")
    assert state["bytes"] < 0.7 * full["bytes"]
    run.stop_and_compare()


@pytest.mark.parametrize("victim", ["rank 0", "the only rank", "target", "source"])
def test_a_kill_in_the_middle_of_a_move_loses_nothing(cluster, victim):
    """The new server is held where it opens its directory, at the start of its copying."""
    hold = Fault(cluster, "hold", "flock", times=0)
    servers = own_servers(cluster, 2) + own_servers(cluster, 1, env=hold.env)
    settings = {"cluster.replicas": 2 if victim == "source" else 1}
    run = EndlessJob(cluster, servers[:2], settings, trainers=1 if victim == "the only rank" else 2)
    resize = run.start_resize(servers)
    wait_until(lambda: hold.hits, "the move to begin")
    assert run.train_on()["placement"]["moving"] > 0
    if victim == "rank 0":
        run.restart_rank(0)
    elif victim == "the only rank":
        run.job.configure({}, servers[:2], 1)  # Its file does not have the new list yet.
        run.restart_rank(0)
    else:
        server = servers[2 if victim == "target" else 1]
        server.process.signal(signal.SIGKILL)
        server.restart()
    hold.disarm()
    resize.wait()
    run.wait_for_members(servers)
    run.stop_and_compare()


def restart_with(run, servers, number=signal.SIGKILL):
    run.train_on()
    run.ranks[0].signal(number)
    run.ranks[0].wait(None)
    run.job.configure({}, servers, 1)
    run.start_rank(0)
    run.ranks[0].wait_for(lambda: re.search("rejoining|resuming", run.ranks[0].stderr), "the job")
    return run.ranks[0].stderr


def resized_job(cluster):
    """It has moved from the first two of its servers to the last two."""
    servers = own_servers(cluster, 3)
    run = EndlessJob(cluster, servers[:2], {}, trainers=1)
    run.witness = servers[1]
    run.resize(servers[1:])
    return run, servers


def test_trainers_that_all_die_and_return_with_the_old_list_lose_no_step(cluster):
    run, servers = resized_job(cluster)
    servers[0].process.kill()
    assert "and stays on them" in restart_with(run, servers[:2])
    run.wait_for_members(servers[1:])
    run.job.configure({}, servers[1:], 1)
    run.stop_and_compare()


def test_the_old_list_takes_a_job_off_a_new_server_that_has_died(cluster):
    run, servers = resized_job(cluster)
    run.train_on()
    servers[2].process.kill()
    run.ranks[0].kill()
    run.job.configure({}, servers[:2], 1)
    run.start_rank(0)
    run.ranks[0].wait_for_log("resuming from")
    assert "now starts on the listed ones" in run.log
    run.wait_for_members(servers[:2])


def test_a_stopped_job_goes_by_its_list_whatever_a_server_that_it_left_remembers(cluster):
    run, servers = resized_job(cluster)
    assert "now starts on the listed ones" in restart_with(run, servers[:2], signal.SIGTERM)
    run.wait_for_members(servers[:2])
    assert "was resized" not in restart_with(run, servers[1:], signal.SIGTERM)
    run.wait_for_members(servers[1:])
