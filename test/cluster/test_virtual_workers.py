"""The job decides the model: threads, trainers and servers change no bit of it.

SHERD_SHAPES=all runs the first test on every count of each, and not on a sample of them."""

import itertools
import os
import random
import shutil

import pytest
from checkpoint_reader import Checkpoint, steps
from harness import audit, clicks

# 4 steps an epoch, the last of them short.
JOB = {
    "data.sparse": ["user", "item", "tag", "row"],
    "model.dropout": 0.2,
    "model.batch_norm": True,
    "table.admit_after": 2,
    "table.ttl": 3,
    "train.epochs": 2,
    "train.batch_size": 640,
    "train.virtual_workers": 64,
}
# Threads, trainers and servers.
SHAPES = [(2, 1, 0), (7, 1, 0), (64, 1, 0), (2, 1, 1), (7, 3, 1), (1, 16, 3), (2, 3, 8)]
if os.environ.get("SHERD_SHAPES") == "all":
    SHAPES = [(threads, 1, 0) for threads in (2, 7, 64)]
    SHAPES += [(1 + n % 3, trainers, n) for trainers in (1, 3, 16) for n in range(1, 9)]

WEIGHTED = {"data.train": "weighted.csv", "data.weight": "weight", "data.shuffle": False}
FEATURES = {
    "gradient_scale": {"train.build_strategy.gradient_scale": "sum"},
    "clip_norm and L2": {"train.clip_norm": 0.05, "model.sparse_l2": 0.01, "model.dense_l2": 0.01},
    "max_rows": {"table.admit_after": None, "table.max_rows": 1024},
    "fp16": {"table.precision": "fp16"},
    "bf16": {"table.precision": "bf16"},
    "early stopping": {
        "train.epochs": 50,
        "train.early_stopping": 1,
        "train.dense_optimizer.lr": 0.05,
    },
}
# The weight of a row, from its place in the file and a random number.
WEIGHTS = {
    "some 0": lambda row, u: max(0, 3 * u - 1),
    "slices and a step of 0": lambda row, u: 0 if row % 640 < 300 or row // 640 == 1 else u,
    "huge": lambda row, u: 3e38 * u,
    "far apart": lambda row, u: u * 10.0 ** (row // 100 % 7 * 10 - 30),
}


def outcome(job):
    job.train()
    return job.but(servers=[], trainers=1).predict(), Checkpoint(job.checkpoints).fingerprint()


def on(job, servers, shape, dir=None):
    threads, trainers, count = shape
    settings = {"train.threads": threads, "checkpoint.dir": dir or "on-{}-{}-{}".format(*shape)}
    return job.but(settings, servers[:count], trainers)


def assert_same_bits(job, shapes):
    servers = job.cluster.servers(max(count for _, _, count in shapes))
    expected = outcome(job)
    assert [shape for shape in shapes if outcome(on(job, servers, shape)) != expected] == []


@pytest.mark.parametrize("workers, files", [(64, 1), (67, 5)])
def test_threads_trainers_and_servers_change_no_bit(cluster, workers, files):
    """A step has so many ids that one server applies it in parts."""
    for part in range(files):
        clicks.write(cluster.dir / f"part-{part}.csv", 7000 // files + 50 * part, seed=part + 3)
    settings = {"data.train": "part-*.csv", "train.virtual_workers": workers}
    assert_same_bits(cluster.job(JOB | settings | {"train.batch_size": 2048}), SHAPES)


@pytest.mark.threads
@pytest.mark.parametrize("feature", FEATURES)
def test_no_setting_brings_the_hardware_back(cluster, feature):
    job = cluster.job(JOB | {"train.virtual_workers": 11} | FEATURES[feature])
    assert_same_bits(job, [(3, 1, 0), (2, 3, 2)])
    assert Checkpoint(job.checkpoints).step < 200


@pytest.mark.parametrize("scale", ["mean", "sum"])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_nor_do_row_weights(cluster, weights, scale):
    draw = random.Random(1).random
    lines = [f"{line},{WEIGHTS[weights](n, draw()):g}" for n, line in enumerate(clicks.lines(2000))]
    (cluster.dir / "weighted.csv").write_text("\n".join([f"{clicks.HEADER},weight", *lines]) + "\n")
    settings = {"train.virtual_workers": 11, "train.build_strategy.gradient_scale": scale}
    settings |= {"train.sparse_optimizer.type": "adam", "table.admit_after": None}
    assert_same_bits(cluster.job(JOB | WEIGHTED | settings), [(3, 1, 0), (2, 3, 2)])


def test_the_count_of_virtual_workers_follows_the_batch_and_is_part_of_the_job(cluster):
    job = cluster.job(JOB | {"train.virtual_workers": None})
    assert "batches of 640 in 3 slices" in job.train()[0].stderr
    assert outcome(job) == outcome(job.but({"train.virtual_workers": 3, "checkpoint.dir": "3"}))
    other = job.but({"train.virtual_workers": 4, "train.epochs": 3})
    assert "train.virtual_workers (3, now 4)" in other.train(status=2)[0].stderr


def test_ranks_may_have_different_counts_of_threads(cluster):
    alone = cluster.job(JOB)
    job = alone.but({"checkpoint.dir": "mixed"}, cluster.servers(2), trainers=3)
    ranks = [job.but({"train.threads": n}).start(rank=r) for r, n in enumerate([5, 1, None])]
    assert sum(rank.wait().done["rows"] for rank in ranks) == 2 * clicks.TRAIN_ROWS
    assert outcome(job) == outcome(alone)


def test_trainers_beyond_the_virtual_workers_are_idle_and_say_so(cluster):
    alone = cluster.job(JOB | {"train.virtual_workers": 2, "checkpoint.every": 3})
    job = alone.but({"checkpoint.dir": "crowd"}, cluster.servers(2), trainers=5)
    ranks = job.train()
    assert "only 2 of the 5 trainers will have rows" in ranks[0].stderr
    assert [rank.done["rows"] > 0 for rank in ranks].count(True) == 2
    assert outcome(job) == outcome(alone)


def go_back_to(job, step):
    for later in steps(job.checkpoints):
        if later > step:
            shutil.rmtree(job.checkpoints / f"step-{later}")


def test_a_job_resumes_on_other_counts_of_each_with_no_flag(cluster):
    settings = {"train.virtual_workers": 11, "train.epochs": 3}
    job = cluster.job(JOB | settings | {"checkpoint.every": 1, "checkpoint.keep": 99})
    expected, servers = outcome(job), cluster.servers(3)
    # Step 4 ends an epoch.
    for step, shape in [(1, (2, 3, 2)), (4, (1, 13, 1)), (6, (2, 2, 3)), (9, (7, 1, 0))]:
        go_back_to(job, step)
        moved = on(job, servers, shape, "out")
        assert f"resuming from out/step-{step}" in moved.train()[0].stderr.replace(
            f"{cluster.dir}/", ""
        )
        assert outcome(moved) == expected


def test_epochs_that_are_added_later_give_the_bits_of_asking_at_the_start(cluster):
    job, servers = cluster.job(JOB | {"train.epochs": 4}), cluster.servers(2)
    for epochs, shape in zip(itertools.count(1), [(2, 3, 2), (3, 1, 0), (1, 5, 1), (2, 2, 2)]):
        grown = on(job, servers, shape, "grown").but({"train.epochs": epochs})
        assert sum(rank.done["rows"] for rank in grown.train()) == clicks.TRAIN_ROWS
    assert outcome(grown) == outcome(job)


def test_another_batch_size_repeats_only_the_interrupted_epoch(cluster):
    """Of 8 workers on 3 trainers, one rank has fewer subtrees than another, and so an idle mark."""
    settings = {"train.batch_size": 500, "train.virtual_workers": 8, "train.epochs": 1}
    settings |= {"checkpoint.every": 2, "checkpoint.keep": 99}
    job = cluster.job(audit.SETTINGS | settings, cluster.servers(1), trainers=3)
    job.train()
    job.but({"train.epochs": 4}).train()
    go_back_to(job, 14)
    ranks = job.but({"train.epochs": 4, "train.batch_size": 400}).train("--resume")
    assert sum(rank.done["rows"] for rank in ranks) == clicks.TRAIN_ROWS
