"""SIGTERM on a server: its jobs save first, and train on from that very step once it is back."""

import re
import signal

import pytest
from checkpoint_reader import Checkpoint, steps, stray_files
from harness import audit
from harness.library import Client
from harness.shims import Fault

WAITING = "SIGINT now stops at once"
# No save but the servers' own, and no end.
ENDLESS = {"train.epochs": 1_000_000, "checkpoint.every": "1h"}


def step_of(server, name="clicks"):
    running = [job for job in server.jobs() if job["phase"] == "running" and job["name"] == name]
    return running[0]["step"] if running else 0


def start_training(job):
    ranks = job.start_all()
    ranks[0].wait_for(lambda: step_of(job.servers[0], job.settings["name"]), "a step")
    return ranks


def terminate(*servers, status=0):
    for server in servers:
        server.process.signal(signal.SIGTERM)
    return "".join(server.process.wait(status).stderr for server in servers)


def resumed_steps(rank):
    return [int(step) for step in re.findall(r"resuming from \S+/step-(\d+)", rank.stderr)]


@pytest.mark.parametrize(
    "mode, together",
    [
        ("sync", False),
        ("sync", True),
        pytest.param("async", False, marks=pytest.mark.threads),
        ("geo", True),
    ],
)
def test_a_restart_of_every_server_rolls_nothing_back(cluster, mode, together):
    settings = {"train.mode": mode, "train.threads": 2, "train.geo_steps": 2}
    settings |= {} if mode == "sync" else audit.SETTINGS
    # Geo mode counts a row's updates only while the row stays with one trainer.
    settings |= {"data.shuffle": mode != "geo"}
    # Slow sockets keep the job short, and let one server get ahead of the other.
    slow = Fault(cluster, "slow", "send", times=0)
    servers = cluster.servers(2, env=slow.env)
    job = cluster.job(ENDLESS | settings, servers, trainers=2)
    ranks = start_training(job)
    for turn, group in enumerate([servers] if together else [[each] for each in servers]):
        assert "loses" not in terminate(*group)
        saved = steps(job.checkpoints)[-1]
        # The server that is left shows that nobody has trained past the checkpoint.
        assert all(step_of(each) == saved for each in servers if each not in group)
        for server in group:
            server.start(slow.env)
        ranks[0].wait_for(lambda s=saved: step_of(servers[0]) > s, "more steps")
        assert resumed_steps(ranks[0])[turn:] == [saved]
    assert "warning" not in ranks[0].stderr + ranks[1].stderr

    ranks[0].signal(signal.SIGTERM)
    ranks[0].wait(1)
    ranks[1].kill()
    slow.disarm()
    # No worker has reached this epoch: each has 15 batches or more in one.
    epochs = steps(job.checkpoints)[-1] // 15 + 2
    job = job.but({"train.epochs": epochs})
    job.train()
    assert stray_files(job.checkpoints) == []
    if mode == "sync":
        calm = job.but({"checkpoint.dir": "calm"})
        calm.train()
        assert (
            Checkpoint(job.checkpoints).fingerprint() == Checkpoint(calm.checkpoints).fingerprint()
        )
    else:
        audit.assert_each_row_applied(job, times=epochs)


def test_every_job_that_can_be_saved_is_and_the_others_are_named(cluster):
    server = cluster.server()
    dirs = {"first": "first", "second": "second", "nowhere": None, "dead": "dead"}
    jobs = {
        n: cluster.job(ENDLESS | {"name": n, "checkpoint.dir": d}, [server])
        for n, d in dirs.items()
    }
    start_training(jobs["dead"])[0].kill()
    for name in ("first", "second", "nowhere"):
        start_training(jobs[name])
    Client(cluster, [server], job="library", dir="library").send(0, [1], [[1, 1]]).wait()

    log = terminate(server)
    assert dict(re.findall(r"job '(\w+)' loses its last \d+ steps: (.*)", log)) == {
        "nowhere": "it has no checkpoint.dir",
        "dead": "its rank 0, which saves, is gone",
        "library": "a libsherd client saves only when its program says so",
    }
    assert steps(jobs["first"].checkpoints) and steps(jobs["second"].checkpoints)
    server.start()  # The client parts from it when it closes.


def test_a_libsherd_save_that_has_begun_is_seen_through(cluster):
    disk = Fault(cluster, "hold", "write", path="rows-")
    server = cluster.server(env=disk.env)
    client = Client(cluster, [server], dir="out")
    client.send(0, [1], [[1, 1]]).wait()
    client.checkpoint()
    disk.wait(server.process)
    server.process.signal(signal.SIGTERM)
    server.process.wait_for_log(WAITING)
    disk.disarm()
    assert "loses" not in server.process.wait(0).stderr
    assert steps(cluster.dir / "out") == [1]
    server.start()  # The client parts from it when it closes.


def test_ctrl_c_stops_a_server_whose_disk_is_stuck(cluster):
    disk = Fault(cluster, "hold", "write", path="rows-")
    server = cluster.server(env=disk.env)
    start_training(cluster.job(ENDLESS, [server]))
    server.process.signal(signal.SIGTERM)
    disk.wait(server.process)
    server.process.signal(signal.SIGINT)
    assert "job 'clicks' loses its last" in server.process.wait(0).stderr


def test_a_repeated_sigterm_does_not_cut_the_save_short(cluster):
    disk = Fault(cluster, "hold", "write", path="rows-")
    server = cluster.server(env=disk.env)
    job = cluster.job(ENDLESS, [server])
    start_training(job)
    server.process.signal(signal.SIGTERM)
    disk.wait(server.process)
    server.process.signal(signal.SIGTERM)
    # The thread that accepts these is the one that acts on signals.
    assert step_of(server) == step_of(server) > 0
    disk.disarm()
    assert "loses" not in server.process.wait(0).stderr and steps(job.checkpoints)


def test_a_failed_save_is_tried_again_and_then_fails_the_stop(cluster):
    disk = Fault(cluster, "fail", "write", path="rows-", times=0)
    once = Fault(cluster, "fail", "write", path="rows-")
    server = cluster.server(env=disk.env)
    (rank,) = start_training(cluster.job(ENDLESS, [server]))
    assert "its checkpoint failed" in terminate(server, status=1)
    assert "No space left on device; the server stops without it" in rank.stderr
    server.start(once.env)
    rank.wait_for(lambda: step_of(server), "a step")
    assert "loses" not in terminate(server) and once.hits


def test_the_wait_for_a_frozen_rank_0_is_bounded(cluster):
    server = cluster.server(conf="stop_timeout: 100ms")
    start_training(cluster.job(ENDLESS, [server]))[0].freeze()
    assert "its checkpoint was not done in time" in terminate(server, status=1)


def test_a_rank_0_that_waits_for_the_server_can_be_interrupted(cluster):
    server = cluster.server()
    (rank,) = start_training(cluster.job(ENDLESS, [server]))
    terminate(server)
    rank.signal(signal.SIGTERM)
    assert re.search(r"error: interrupted(; run the same command to go on)?$", rank.wait(1).stderr)


def test_servers_may_be_stopped_one_after_the_other_and_stay_down(cluster):
    job = cluster.job(ENDLESS, [cluster.server(root=disk) for disk in "ab"], trainers=2)
    start_training(job)
    assert "loses" not in terminate(job.servers[0]) + terminate(job.servers[1])
    assert steps(cluster.dir / "a/out") == steps(cluster.dir / "b/out") != []


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_servers_and_trainers_may_all_be_signalled_at_once(cluster, mode):
    job = cluster.job(ENDLESS | {"train.mode": mode}, cluster.servers(2), trainers=2)
    ranks = start_training(job)
    for server in job.servers:
        server.process.signal(signal.SIGTERM)
    for server in job.servers:
        process = server.process
        process.wait_for(lambda p=process: p.status == 0 or WAITING in p.stderr, "the signal")
    for rank in ranks:
        rank.signal(signal.SIGTERM)
    assert not any("loses" in server.process.wait(0).stderr for server in job.servers)
    assert "not saved" not in ranks[0].wait(1).stderr and steps(job.checkpoints)


def test_evaluations_and_early_stopping_decide_as_in_an_undisturbed_run(cluster):
    settings = {"train.mode": "sync", "train.epochs": 50, "train.eval_every": 7}
    slow = Fault(cluster, "slow", "send", times=0)
    job = cluster.job(settings | {"train.early_stopping": 9}, cluster.servers(1, env=slow.env))
    (rank,) = job.start_all()
    rank.wait_for(lambda: rank.events("eval"), "an evaluation")
    assert "loses" not in terminate(*job.servers)
    job.servers[0].start()
    (calm,) = job.but({"checkpoint.dir": "calm"}, servers=[]).train()
    assert rank.wait().events("eval") == calm.events("eval")
    assert rank.done["eval"] == calm.done["eval"] and rank.done["steps"] == calm.done["steps"]


def test_a_stop_during_a_load_only_delays_the_job(cluster):
    job = cluster.job({"train.mode": "sync"})
    job.train()
    disk = Fault(cluster, "hold", "read", path="rows-")
    server = cluster.server(env=disk.env)
    rank = job.but({"train.epochs": 2}, [server]).start()
    disk.wait(server.process)
    server.process.signal(signal.SIGTERM)
    server.process.wait_for_log("stopping")
    disk.disarm()
    assert "loses" not in server.process.wait(0).stderr
    server.start()
    assert rank.wait().done["steps"] == 126


def test_a_rank_that_is_interrupted_after_a_restart_claims_no_loss(cluster):
    server = cluster.server()
    ranks = start_training(cluster.job(ENDLESS, [server], trainers=2))
    ranks[1].freeze()
    assert "loses" not in terminate(server)
    server.start()
    ranks[1].signal(signal.SIGTERM)
    ranks[1].signal(signal.SIGCONT)
    assert "not saved" not in ranks[1].wait(1).stderr
