"""Input that stops coming is named, and a signal still ends the command."""

import os
import signal

import pytest
from checkpoint_reader import steps
from harness import BUILD, clicks
from harness.shims import Fault

# More than the look at a file's start takes, and than one window of rows.
ROWS = 20_000
QUICK = {"cluster.rpc_deadline": "400ms", "data.shuffle": False, "train.batch_size": 512}
QUICK |= clicks.FIXED_DEFAULTS  # Or the wait would be for a sample, before training.
STALLING = {"data.pipe_command": "cat; exec sleep 600"}
HUNG = "its file system does not answer"


def long_job(cluster, settings=None, **options):
    clicks.write(cluster.dir / "long.csv", ROWS)
    return cluster.job(QUICK | {"data.train": "long.csv"} | (settings or {}), **options)


def interrupt_once_named(process, name, cause):
    def is_named():
        lines = process.stderr.split("\n")
        return any("warning" in line and name in line and cause in line for line in lines)

    process.wait_for(is_named, "a warning of the stall")
    process.signal(signal.SIGTERM)
    assert "interrupted" in process.wait(1).stderr


def pipe_with(cluster, text):
    reading, writing = os.pipe()
    cluster.defer(lambda: (os.close(reading), os.close(writing)))
    os.write(writing, text.encode())
    return reading


@pytest.mark.parametrize(
    "mode",
    [
        {"train.mode": "async"},
        {"train.mode": "sync", "train.threads": 2},
        {"train.mode": "sync", "train.dense_sync": "nccl", "train.device": "cuda"},
        {"train.mode": "geo", "train.geo_steps": 4},
    ],
    ids=["async", "sync", "nccl", "geo"],
)
def test_a_stalled_command_is_named_and_a_signal_saves(cluster, monkeypatch, mode):
    monkeypatch.setenv("SHERD_CUDA_LIBRARY", str(BUILD / "emulation/libsherd_cuda.so"))
    monkeypatch.setenv("TMPDIR", str(cluster.dir))
    settings = STALLING | mode | {"data.eval": None, "cluster.rpc_deadline": "2s"}
    job = long_job(cluster, settings, servers=cluster.servers(1))
    rank = job.start()
    rank.wait_for_log("%  waiting for data from")
    interrupt_once_named(rank, "long.csv", "data.pipe_command neither prints nor ends")
    (saved,) = steps(job.checkpoints)
    rest = job.but({"data.pipe_command": "cat"}).train("--resume")[0].done
    assert saved > 0 and rest["steps"] > saved


def test_a_command_that_closes_its_output_and_stays_is_named(cluster):
    job = cluster.job(QUICK | {"data.pipe_command": "cat; exec sleep 600 >&-"})
    interrupt_once_named(job.start(), "train.csv", "data.pipe_command")


@pytest.mark.parametrize("command", ["eval", "predict"])
def test_scoring_names_a_stall(cluster, command):
    job = long_job(cluster)
    job.train()
    start = ["trainer", command, "--conf", job.path, "--input"]
    waiting = cluster.start(*start, "-", stdin=pipe_with(cluster, clicks.text(10)))
    interrupt_once_named(waiting, "standard input", "its writer neither writes nor closes it")
    stalling = job.but(STALLING)
    waiting = cluster.start("trainer", command, "--conf", stalling.path, "--input", "long.csv")
    interrupt_once_named(waiting, "long.csv", "data.pipe_command")


@pytest.mark.parametrize("roles", [{}, {"data.dense": None, "data.sparse": None}])
def test_a_file_system_that_hangs_at_the_first_look(cluster, roles):
    hang = Fault(cluster, "hold", "read", path="train.csv")
    interrupt_once_named(cluster.job(QUICK | roles).start(env=hang.env), "train.csv", HUNG)


def test_launch_names_a_stall_in_a_trainer(cluster):
    job = long_job(cluster, STALLING | {"data.eval": None, "cluster.rpc_deadline": "2s"})
    launch = cluster.start("trainer", "launch", "--conf", job.path, "--pservers", 1)
    interrupt_once_named(launch, "long.csv", "data.pipe_command")


def test_a_file_system_that_hangs_in_training_costs_no_step(cluster):
    job = long_job(cluster, {"train.epochs": 1_000_000, "checkpoint.every": 20})
    hang = Fault(cluster, "hold", "read", path="long.csv", armed=False)
    rank = job.start(env=hang.env)
    rank.wait_for(lambda: rank.events("checkpoint"), "a checkpoint")
    hang.arm()
    rank.wait_for_log("%  waiting for data from")
    interrupt_once_named(rank, "long.csv", HUNG)
    assert "run the same command to go on" in rank.stderr
    assert steps(job.checkpoints)[-1] == rank.events("checkpoint")[-1]["step"]


def test_training_goes_on_when_the_data_comes(cluster):
    job = long_job(cluster, {"data.pipe_command": "cat; until [ -e go ]; do sleep 0.05; done"})
    rank = job.but({"data.eval": None}).start()
    rank.wait_for_log("waiting for data from")
    (cluster.dir / "go").touch()
    assert rank.wait().done["rows"] == ROWS


def test_a_watched_file_that_hangs_leaves_the_earlier_ones_saved(cluster):
    (cluster.dir / "in").mkdir()
    clicks.write(cluster.dir / "in/a.csv", 1000)
    settings = {"data.train": "in", "data.watch": True, "data.watch_settle": "10ms"}
    job = cluster.job(QUICK | settings)
    hang = Fault(cluster, "hold", "read", path="b.csv")
    rank = job.start(env=hang.env)
    rank.wait_for_log("1 file so far")
    clicks.write(cluster.dir / "b.csv", 1000).rename(cluster.dir / "in/b.csv")
    interrupt_once_named(rank, "b.csv", HUNG)
    assert steps(job.checkpoints) == [2]
