"""Signals, and the end of a job as its servers see it."""

import signal

import pytest
from checkpoint_reader import Checkpoint, steps, stray_files
from harness import audit, clicks, wait_until
from harness.shims import Fault

ENDLESS = {"train.epochs": 1_000_000, "checkpoint.every": 50}


def start_and_wait_for_a_save(job):
    ranks = job.start_all()
    ranks[0].wait_for(lambda: ranks[0].events("checkpoint"), "a save")
    return ranks


def epochs_past(job):
    """A number of epochs that no worker in the newest checkpoint has reached."""
    batches_per_epoch = clicks.TRAIN_ROWS // job.trainers // job.settings["train.batch_size"]
    return Checkpoint(job.checkpoints).step // batches_per_epoch + 2


@pytest.mark.parametrize(
    "mode, servers, stop",
    [
        ("sync", 0, signal.SIGTERM),
        ("async", 0, signal.SIGINT),
        ("geo", 1, signal.SIGTERM),
        pytest.param("async", 2, signal.SIGTERM, marks=pytest.mark.threads),
    ],
)
def test_a_signal_saves_and_exits_1_and_the_next_run_loses_nothing(cluster, mode, servers, stop):
    settings = ENDLESS | {"train.mode": mode, "checkpoint.every": "1h"}
    job = cluster.job(audit.SETTINGS | settings, cluster.servers(servers))
    trainer = job.start()
    trainer.wait_for_log("epoch 1/")
    trainer.signal(stop)
    trainer.wait(1)
    assert trainer.events()[-1]["event"] == "error"
    assert steps(job.checkpoints) == [trainer.events("checkpoint")[-1]["step"]]
    assert not Checkpoint(job.checkpoints).manifest.get("finished")

    for server in job.servers:
        server.restart()
    epochs = epochs_past(job)
    rest = job.but({"train.epochs": epochs}).train()[0]
    assert rest.done["rows"] < epochs * clicks.TRAIN_ROWS
    audit.assert_each_row_applied(job, epochs)


@pytest.mark.parametrize("mode, rank", [("async", 0), ("async", 1), ("sync", 0)])
def test_a_signal_to_one_rank_saves_and_the_job_goes_on_when_it_is_back(cluster, mode, rank):
    settings = ENDLESS | {"train.mode": mode, "checkpoint.every": "1h"}
    job = cluster.job(settings, cluster.servers(2), trainers=2)
    ranks = job.start_all()

    def step():
        return max([each["step"] for each in job.servers[0].jobs()], default=0)

    ranks[rank].wait_for_log("epoch 1/")
    reached = ranks[0].wait_for(step, "a step")
    ranks[rank].signal(signal.SIGTERM)
    ranks[rank].wait(1)
    assert Checkpoint(job.checkpoints).step >= reached

    ranks[rank], reached = job.start(rank=rank), step()
    ranks[rank].wait_for(lambda: job.servers[0].jobs()[0]["absent"] == 0, "the rank to rejoin")
    ranks[1 - rank].wait_for(lambda: step() > reached + 100, "more steps")


def test_after_sigterm_to_every_process_the_job_resumes_to_the_same_bytes(cluster):
    settings = ENDLESS | {"train.mode": "sync", "cluster.rpc_deadline": "2s"}
    job = cluster.job(settings, cluster.servers(2), trainers=2)
    ranks = start_and_wait_for_a_save(job)
    for process in [*ranks, *(server.process for server in job.servers)]:
        process.signal(signal.SIGTERM)
    for rank in ranks:
        rank.wait(1)
    for server in job.servers:
        server.process.wait(0)
        server.start()

    job = job.but({"train.epochs": epochs_past(job), "cluster.rpc_deadline": "60s"})
    calm = job.but({"checkpoint.dir": "calm"})
    job.train()
    calm.train()
    assert job.predict() == calm.predict() and stray_files(job.checkpoints) == []


def test_a_signal_ends_the_wait_for_a_server(cluster):
    trainer = cluster.job({"cluster.rpc_deadline": "1d"}, [cluster.reserve_address()]).start()
    trainer.wait_for_log("waiting for server")
    trainer.signal(signal.SIGINT)
    assert "interrupted" in trainer.wait(1).stderr


def test_job_scoped_servers_exit_0_after_the_last_save(cluster):
    job = cluster.job(servers=cluster.servers(2, "--exit-when-done"), trainers=2)
    job.train()
    for server in job.servers:
        server.process.wait(0)
    assert Checkpoint(job.checkpoints).manifest["finished"]


def test_a_reader_does_not_end_a_job_scoped_server_that_waits_for_its_job(cluster):
    job = cluster.job(servers=cluster.servers(1))
    job.train()
    scoped = cluster.server("--exit-when-done")
    job = job.but({"train.epochs": 2, "cluster.rpc_deadline": "2s"}, servers=[scoped])
    job.run("eval")
    wait_until(lambda: "has finished" in scoped.process.stderr, "the reader's end")
    assert job.train()[0].done["rows"] == clicks.TRAIN_ROWS
    scoped.process.wait(0)


def test_when_all_trainers_die_job_scoped_servers_exit_1_and_resident_ones_go_on(cluster):
    scoped, resident = cluster.server("--exit-when-done"), cluster.server()
    job = cluster.job(ENDLESS | {"cluster.rpc_deadline": "2s"}, [scoped, resident], trainers=2)
    for rank in start_and_wait_for_a_save(job):
        rank.kill()
    assert "job 'clicks' is abandoned" in scoped.process.wait(1).stderr

    successor = cluster.job({"model.dim": 3}, [resident])
    assert successor.train("--fresh")[0].done["rows"] == clicks.TRAIN_ROWS
    wait_until(lambda: resident.jobs() == [], "both jobs to be freed")


def test_a_whole_job_of_trainers_may_be_frozen_past_the_deadline_and_go_on(cluster):
    settings = {"train.mode": "sync", "train.epochs": 40, "cluster.rpc_deadline": "2s"}
    brake = Fault(cluster, "slow", "send", times=0)  # So that the job cannot end too soon.
    server = cluster.server(env=brake.env)
    job = cluster.job(settings | {"checkpoint.every": "1h"}, [server], 2)
    ranks = job.start_all()
    wait_until(lambda: server.jobs() and server.jobs()[0]["step"] > 0, "the first step")
    for rank in ranks:
        rank.signal(signal.SIGSTOP)
    brake.disarm()
    wait_until(lambda: server.jobs()[0]["absent"] == 2, "the deadline to pass")
    for rank in ranks:
        rank.signal(signal.SIGCONT)
    assert sum(rank.wait(0).done["rows"] for rank in ranks) == 40 * clicks.TRAIN_ROWS
