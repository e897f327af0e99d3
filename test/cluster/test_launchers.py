"""Rank and size from the variables of Slurm, Open MPI, Kubernetes and Paddle's launcher."""

import os

import pytest
from harness import clicks

SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
PADDLE = ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM")
KUBERNETES = ("JOB_COMPLETION_INDEX",)
UNSET = {"cluster.trainers": None}


def placed(names, rank, size):
    return dict(zip(names, (str(rank), str(size)), strict=False))


def start(job, env, *flags):
    return job.cluster.start("trainer", "--conf", job.path, "--json", *flags, env=env)


@pytest.mark.parametrize(
    "names, size, settings, size_origin",
    [
        (SLURM, 2, UNSET, SLURM[1]),
        (MPI, 2, UNSET, MPI[1]),
        (PADDLE, 2, UNSET, PADDLE[1]),
        (KUBERNETES, None, {}, "cluster.trainers"),
        (SLURM, 5, {}, "cluster.trainers"),
    ],
)
def test_placed_trainers_share_the_rows(cluster, names, size, settings, size_origin):
    job = cluster.job(settings, cluster.servers(1), trainers=2)
    outer = placed(SLURM, 0, 9) if names in (MPI, PADDLE) else {}
    ranks = [start(job, outer | placed(names, n, size)) for n in range(2)]
    assert sum(rank.wait().done["rows"] for rank in ranks) == clicks.TRAIN_ROWS
    for n, rank in enumerate(ranks):
        assert f"rank {n} from {names[0]}, of 2 trainers from {size_origin}" in rank.stderr


@pytest.mark.parametrize(
    "servers, settings, env, flags",
    [
        pytest.param(0, UNSET, placed(MPI, 3, "junk"), [], id="no servers"),
        pytest.param(1, {}, placed(SLURM, 3, 4), [], id="one trainer"),
        pytest.param(1, UNSET, placed(SLURM, 3, 4), ["--rank", 0], id="--rank"),
        pytest.param(1, UNSET, {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, [], id="batch script"),
        pytest.param(1, UNSET, placed(SLURM, 0, 4) | {"SLURM_PTY_PORT": "1"}, [], id="shell"),
        pytest.param(1, UNSET, placed(KUBERNETES, 3, None), [], id="index without size"),
    ],
)
def test_a_lone_trainer_stays_alone_in_an_allocation(cluster, servers, settings, env, flags):
    trainer = start(cluster.job(settings, cluster.servers(servers)), env, *flags).wait()
    assert trainer.done["rows"] == clicks.TRAIN_ROWS


@pytest.mark.parametrize("has_input", [True, False])
def test_an_srun_from_a_pty_shell_places_its_tasks(cluster, has_input):
    job = cluster.job(UNSET, cluster.servers(1), trainers=2)
    # With a pipe the task is a wrapper, and with no input it is the trainer itself.
    run = '"$@"; exit' if has_input else 'exec "$@"'
    task = ["sh", "-c", f"export SLURM_TASK_PID=$$; {run}", "-"]
    command = ["trainer", "--conf", job.path, "--json"]
    reader, writer = os.pipe()
    cluster.defer(lambda: (os.close(reader), os.close(writer)))
    options = {"wrapper": task} | ({"stdin": reader} if has_input else {})
    ranks = [
        cluster.start(*command, env=placed(SLURM, n, 2) | {"SLURM_PTY_PORT": "1"}, **options)
        for n in range(2)
    ]
    assert sum(rank.wait().done["rows"] for rank in ranks) == clicks.TRAIN_ROWS
    assert all(f"rank {n} from SLURM_PROCID" in rank.stderr for n, rank in enumerate(ranks))


def test_the_flag_wins_and_launch_ignores_the_variables(cluster):
    job = cluster.job({}, cluster.servers(1), trainers=2)
    env = placed(MPI, 7, 8)
    for n, rank in enumerate([job.start(rank=n, env=env) for n in range(2)]):
        assert f"rank {n} from --rank" in rank.wait().stderr
    launch = job.but(UNSET).run("launch", "--fresh", "--json", env=env)
    assert launch.done["rows"] == clicks.TRAIN_ROWS and "1 x 1 threads" in launch.stderr


@pytest.mark.parametrize(
    "settings, env, blamed",
    [
        ({"train.mode": "async"}, placed(KUBERNETES, 2, None), KUBERNETES[0]),
        (UNSET, placed(MPI, "one", 2), MPI[0]),
        (UNSET, placed(MPI, 0, 0), MPI[1]),
        ({}, {}, "--rank"),
    ],
)
def test_a_wrong_place_exits_2_naming_its_variable(cluster, settings, env, blamed):
    job = cluster.job(settings, [cluster.reserve_address()], trainers=2)
    assert blamed in start(job, env).wait(2).stderr
