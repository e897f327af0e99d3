"""In sync mode trainers may die, freeze, leave and join, at the cost of no step and no bit.

SHERD_ELASTIC_RUNS=100 sets the number of seeded runs."""

import os
import random
import shutil
import signal
import urllib.request

import pytest
from harness import clicks
from harness.endless import ROLLBACKS, SETTINGS, EndlessJob, own_servers
from harness.shims import Fault
from pyarrow import csv, parquet

RUNS = int(os.environ.get("SHERD_ELASTIC_RUNS", 1))
QUICK = {"cluster.failover_after": "1s"}
WATCH = {"data.watch": True, "data.watch_settle": "10ms", "data.train": "."}


def write_data(cluster, kind):
    """Enough files, of several sizes, for two lanes with many windows each."""
    clicks.write(cluster.dir / "eval.csv", clicks.EVAL_ROWS, seed=2)
    clicks.write(cluster.dir / "train.csv", 10)
    folder = cluster.dir / "parts"
    folder.mkdir()
    for number in range(8):
        path = clicks.write(folder / f"{number}.csv", 1500 + 200 * number, seed=10 + number)
        if "parquet" in kind:
            parquet.write_table(csv.read_csv(path), path.with_suffix(".pq"), row_group_size=300)
            path.unlink()
    return {
        "data.train": "parts",
        "data.shuffle_rows": 2000,
        "data.shuffle": "in order" not in kind,
        "data.pipe_command": "cat" if kind == "streams" else None,
        "train.batch_size": 140,
        "train.virtual_workers": 7,
    }


KINDS = ["text", "streams", "parquet", "parquet in order", "text in order"]


def add(run, draw):
    run.start_rank(draw.choice([rank for rank in range(7) if rank not in run.ranks]))


def remove(run, draw):
    rank = run.ranks.pop(draw.choice(sorted(run.ranks)[1:]))
    rank.signal(draw.choice([signal.SIGKILL, signal.SIGTERM]))
    rank.wait(None)


def freeze(run, draw):
    victim = draw.choice(sorted(run.ranks)[1:])
    run.ranks[victim].freeze()
    run.wait_for_ranks(set(run.ranks) - {victim})
    run.ranks[victim].signal(signal.SIGCONT)


def restart(run, draw):
    run.restart_rank(draw.choice(sorted(run.ranks)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(RUNS))
def test_seeded_changes_of_trainers_cost_no_step_and_no_bit(cluster, seed):
    draw = random.Random(seed)
    settings = write_data(cluster, KINDS[seed % len(KINDS)]) | {
        "cluster.replicas": 2,
        "checkpoint.every": draw.choice([7, 20, "1h"]),
    }
    servers = own_servers(cluster, 3)
    run = EndlessJob(cluster, servers, settings | QUICK, trainers=draw.choice([1, 2, 3]))
    add(run, draw)
    run.wait_for_ranks(run.ranks)
    changes = draw.sample([add, remove, freeze, restart], 4)
    for change in changes:
        if len(run.ranks) == 1:
            add(run, draw)
            run.wait_for_ranks(run.ranks)
        if change is changes[seed % 4]:
            servers[1].process.kill()
        change(run, draw)
        run.wait_for_ranks(run.ranks)
    run.stop_and_compare()


@pytest.mark.threads
@pytest.mark.parametrize(
    ("kind", "action", "settings"),
    [
        ("streams", signal.SIGKILL, {"train.epochs": 2, "checkpoint.every": 1000}),
        ("parquet", signal.SIGSTOP, {"checkpoint.every": 10}),
        ("parquet in order", signal.SIGTERM, {"data.eval_fraction": 0.1, "data.eval": None}),
        ("text", signal.SIGKILL, {"train.eval_every": 10, "train.early_stopping": 4}),
    ],
)
def test_a_job_saves_evaluates_and_ends_without_a_trainer(cluster, kind, action, settings):
    job = cluster.job(write_data(cluster, kind) | QUICK | settings, cluster.servers(2), trainers=3)
    gone = job.start(rank=1, env=Fault(cluster, action, "send", nth=300).env)
    leader, other = job.start(rank=0), job.start(rank=2)
    assert other.wait().done["steps"] == leader.wait().done["steps"]
    assert "trainer rank 1 is gone" in leader.stderr
    assert "the job trains on ranks 0, 2" in leader.stderr
    assert "this trainer has 3 of the 7 slices" in other.stderr
    assert not any(text in leader.stderr + other.stderr for text in (*ROLLBACKS, "cannot save"))
    gone.signal(signal.SIGCONT)
    gone.wait({signal.SIGKILL: -signal.SIGKILL, signal.SIGSTOP: 0, signal.SIGTERM: 1}[action])

    quiet = job.but({"checkpoint.dir": "alone"}, servers=[], trainers=1)
    alone = quiet.train()[0]
    assert leader.done["steps"] == alone.done["steps"]
    for event in ("eval", "checkpoint"):
        assert [e["step"] for e in leader.events(event)] == [e["step"] for e in alone.events(event)]
    flags = "--input", "eval.csv"
    assert job.run("predict", *flags).stdout == quiet.run("predict", *flags).stdout


def test_status_and_metrics_show_who_takes_part(cluster):
    metrics = cluster.reserve_address()
    server = cluster.server("--metrics", metrics)
    run = EndlessJob(cluster, [server], QUICK)
    further = cluster.start("trainer", "--conf", run.job.path, env={"JOB_COMPLETION_INDEX": "3"})
    miscounted = run.job.but(trainers=3).start(rank=2)
    run.wait_for_ranks([0, 1, 3])
    assert "taking part: ranks 0-1, 3\n" in cluster.run("pserver", "status", server.address).stdout
    assert "leave cluster.trainers as it was" in miscounted.wait(2).stderr
    leaver = run.ranks.pop(1)
    leaver.signal(signal.SIGTERM)
    assert "the other trainers take over" in leaver.wait(1).stderr
    state = run.wait_for_ranks([0, 3])
    assert (state["trainers"], state["absent"]) == (2, 0)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(f"http://{metrics}/metrics").read().decode()
    assert 'sherd_job_trainers{job_name="clicks",dir="out"} 2\n' in page
    parts = [line[-5:] for line in page.split("\n") if line.startswith("sherd_trainer_takes_part")]
    assert parts == ['0"} 1', '1"} 0', '3"} 1']
    assert further.status is None
    run.stop_and_compare()


def test_a_further_trainer_that_fails_on_its_own_files_leaves_the_job_running(cluster):
    server = cluster.server()
    job = cluster.job(SETTINGS | QUICK, [server])
    job.but({"train.epochs": 1}).train()  # Else it would count the rows at once, for its defaults.
    (disk := cluster.scratch("disk")).mkdir()
    own = shutil.copy(cluster.dir / "train.csv", disk)
    further = job.but({"data.train": own}).start(rank=1)
    further.wait_for(server.jobs, "it to join")
    further.freeze()
    run = EndlessJob(cluster, [server], QUICK, trainers=1)
    os.truncate(own, 100)
    further.signal(signal.SIGCONT)
    assert "train.csv" in further.wait(2).stderr
    run.train_on()


def test_a_job_starts_and_rolls_back_without_a_trainer_that_never_comes(cluster):
    stall = Fault(cluster, "hold", "open", "step-40")
    server = cluster.server(env=stall.env)
    settings = QUICK | {"cluster.rpc_deadline": "4s", "checkpoint.every": 20, "train.epochs": 2}
    job = cluster.job(settings, [server], trainers=2)
    leader = job.start()
    stall.wait(leader)
    server.restart()
    leader.wait()
    assert leader.stderr.count("only 1 of the 2 trainers is there") == 2
    assert "resuming from out/step-20" in leader.stderr
    quiet = job.but({"checkpoint.dir": "alone"}, servers=[], trainers=1)
    quiet.train()
    assert job.predict() == quiet.predict()


@pytest.mark.parametrize(
    ("settings", "rank", "cause"),
    [
        ({"train.mode": "async"}, 1, "train.mode: async allows no further trainers"),
        ({"train.mode": "geo"}, 1, "train.mode: geo allows no further trainers"),
        (WATCH, 1, "data.watch allows no further trainers"),
        ({"data.train": "-"}, 1, "standard input allows no further trainers"),
        ({}, 4, "the job has work for 4 trainers at most"),
    ],
)
def test_a_further_trainer_that_cannot_take_part_is_refused(cluster, settings, rank, cause):
    job = cluster.job(settings, cluster.servers(1))
    with (cluster.dir / "train.csv").open() as rows:
        assert cause in job.start(rank=rank, stdin=rows).wait(2).stderr
