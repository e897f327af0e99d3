"""Whatever ends a job saves it first, and a job never silently starts again or drops steps."""

import shutil
import signal

import pytest
from checkpoint_reader import Checkpoint, steps
from harness import clicks

ENDLESS = {"train.epochs": 1_000_000, "checkpoint.every": "1h"}


def wait_for_step(rank, server, step):
    def reached():
        return max([job["step"] for job in server.jobs()], default=0)

    rank.wait_for(lambda: reached() > step, f"step {step}")
    return reached()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGXCPU])
def test_a_hangup_or_a_cpu_limit_saves(cluster, number):
    job = cluster.job(ENDLESS)
    rank = job.start()
    rank.wait_for_log("epoch 1/")
    rank.signal(number)
    rank.wait(1)
    assert Checkpoint(job.checkpoints).step >= 63


def test_a_hangup_of_a_server_saves(cluster):
    server = cluster.server()
    job = cluster.job(ENDLESS, [server])
    reached = wait_for_step(job.start(), server, 10)
    server.process.signal(signal.SIGHUP)
    server.process.wait(0)
    assert Checkpoint(job.checkpoints).step >= reached


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_a_peer_that_never_returns_costs_no_step_and_no_good_checkpoint(cluster, mode):
    settings = {"train.mode": mode, "checkpoint.keep": 1, "cluster.rpc_deadline": "2s"}
    job = cluster.job(settings, cluster.servers(2), trainers=2)
    good = job.train()[0].done["steps"]
    job = job.but(ENDLESS)
    reached = good
    for _ in range(2):
        ranks = job.start_all()
        reached = wait_for_step(ranks[0], job.servers[1], reached + 10)
        ranks[1].kill()
        assert "rank 1" in ranks[0].wait(1).stderr
        # The second such save takes the place of the first.
        assert steps(job.checkpoints) == [good, Checkpoint(job.checkpoints).step]
        assert Checkpoint(job.checkpoints).step >= reached


def test_a_bad_row_late_in_the_data_costs_no_step_and_the_mended_file_trains(cluster):
    job = cluster.job({"data.shuffle": False})
    (cluster.dir / "train.csv").write_text(clicks.text(40_000) + "7,r,u,i,t,1,1\n")
    assert "train.csv:40002" in job.train(status=2)[0].stderr
    assert Checkpoint(job.checkpoints).step > 0
    clicks.write(cluster.dir / "train.csv", 3200)
    assert job.train()[0].done["steps"] == 100
    assert steps(job.checkpoints) == [100] and not (job.checkpoints / "previous").exists()


def test_roles_are_inferred_again_once_bad_input_is_mended(cluster):
    job = cluster.job({"data.shuffle": False, "data.dense": None, "data.sparse": None})
    (cluster.dir / "train.csv").write_text(clicks.text(40_000) + "7,r,u,i,t,1,1\n")
    job.train(status=2)
    for name in ["train.csv", "eval.csv"]:
        (cluster.dir / name).write_text(clicks.text(3200).replace(",item,", ",product,"))
    assert job.train()[0].done["steps"] == 100


@pytest.mark.parametrize("trainers", [1, 2])
def test_a_job_stops_when_its_server_comes_back_with_an_empty_disk(cluster, trainers):
    server = cluster.server(root="disk")
    job = cluster.job(ENDLESS | {"checkpoint.every": 50}, [server], trainers)
    ranks = job.start_all()
    ranks[0].wait_for(lambda: ranks[0].events("checkpoint"), "a checkpoint")
    server.process.kill()
    shutil.rmtree(server.root / "out")
    server.start()
    for rank in ranks:
        assert "vanished" in rank.wait(2).stderr
    assert steps(server.root / "out") == []


def test_a_new_rank_0_finds_that_the_checkpoints_are_gone_and_spares_the_tables(cluster):
    server = cluster.server()
    job = cluster.job(ENDLESS | {"checkpoint.every": 50}, [server])
    rank = job.start()
    rank.wait_for(lambda: rank.events("checkpoint"), "a checkpoint")
    rank.freeze()
    reached = wait_for_step(server.process, server, 0)
    rank.kill()
    shutil.rmtree(job.checkpoints)
    assert "vanished" in job.train(status=2)[0].stderr
    rank = job.start("--resume")
    assert rank.wait_for(lambda: rank.events("checkpoint"), "a save")[0]["step"] >= reached


@pytest.mark.parametrize("change, flags", [({"seed": 7}, []), ({}, ["--fresh"])])
def test_steps_that_only_the_servers_hold_are_not_dropped_silently(cluster, change, flags):
    server = cluster.server()
    job = cluster.job(ENDLESS, [server])
    rank = job.start()
    wait_for_step(rank, server, 10)
    rank.kill()
    successor = job.but(change | {"train.epochs": 1}).train(*flags)[0]
    assert "steps of an earlier run that no checkpoint has; they are dropped" in successor.stderr
