"""data.watch: files are trained on as they appear, each once, whatever is stopped or removed.

SHERD_WATCH_RUNS sets the number of kills in each mode."""

import os
import random
import shutil
import signal

import pytest
from checkpoint_reader import Checkpoint, steps
from harness import clicks
from harness.shims import SAVE_CALLS, Fault
from harness.watching import WATCH, WatchedFolder, stop

KILL_RUNS = int(os.environ.get("SHERD_WATCH_RUNS", 4))
THREADS = pytest.mark.threads
MODES = ["async", "sync", "geo"]


@pytest.fixture
def watched(cluster):
    return WatchedFolder(cluster)


def stop_inside_a_round(job, watched):
    """Leaves a checkpoint with a.csv trained and b.csv not begun. A pipe holds b.csv's last row."""
    gate = job.cluster.dir / "gate"
    # The command has a process group of its own, so it must notice the trainer's death itself.
    wait = f"while [[ $SHERD_FILE = *b.csv && ! -e {gate} && -e /proc/$PPID ]]; do sleep 0.01; done"
    # In sync mode, a.csv's last step would wait for the next one's rows.
    job = job.but({"train.mode": "async"})
    job = job.but({"data.pipe_command": f"cat; {wait}", "checkpoint.every": 6})
    # The first look at a file reads only its start, so this one must be long.
    copies = [watched.drop("a.csv"), watched.drop("b.csv", 40000), watched.drop("c.csv")]
    trainer = job.start()
    trainer.wait_for(lambda: trainer.events("checkpoint"), "a checkpoint")
    trainer.kill()
    gate.touch()
    return job.but({"checkpoint.every": None}), copies


@pytest.mark.parametrize(
    ("mode", "servers"),
    [
        pytest.param("async", 0, marks=THREADS),
        ("sync", 0),
        ("geo", 0),
        pytest.param("sync", 2, marks=THREADS),
    ],
)
def test_files_are_trained_once_across_runs(cluster, watched, mode, servers):
    job = cluster.job(WATCH | {"train.mode": mode}, cluster.servers(servers), max(servers, 1))
    ranks = job.start_all()
    watched.await_rest(ranks[0])
    watched.drop("m.csv")
    watched.await_rest(ranks[0])
    for name in [
        ".m.csv.x7Gq",
        "_SUCCESS",
        "n.csv.tmp",
        "_temporary/n.csv",
        "n.csv._COPYING_",
        "n.csv_.gstmp",
    ]:
        watched.write(name, "not yet a file of rows")
    (watched.path / "empty.csv").touch()
    for name, rows in [("z.csv", 1), ("a.csv.gz", 100), ("day=2/a.csv", 16), ("header.csv", 0)]:
        watched.drop(name, rows)
    (watched.path / "latest").symlink_to("day=2")
    watched.await_rest(ranks[0])
    stop(*ranks)
    watched.audit(job)

    # While it is down, a cleaner comes, files arrive, and the whole folder moves.
    (watched.path / "m.csv").unlink()
    watched.drop("b.csv")
    watched.drop("empty.csv")
    watched.path = watched.path.rename(cluster.dir / "moved")
    ranks = job.but({"data.train": "moved"}).start_all()
    watched.await_rest(ranks[0])
    stop(*ranks)
    # The one warning is of `row`, which never repeats.
    assert ranks[0].stderr.count("warning") == ranks[0].stderr.count("warning: field 'row'") <= 1
    watched.audit(job)


@pytest.mark.parametrize("seed", range(KILL_RUNS))
@pytest.mark.parametrize("mode", MODES)
def test_each_row_is_applied_once_despite_a_kill(cluster, watched, mode, seed):
    draw = random.Random(f"{mode} {seed}")
    servers = cluster.servers(2, start=False)
    job = cluster.job(WATCH | {"train.mode": mode, "checkpoint.every": 7}, servers, trainers=2)
    victim = seed % 4  # The ranks, then the servers.
    if victim == 3 and seed % 8 == 3:
        fault = Fault(
            cluster, signal.SIGKILL, SAVE_CALLS, "/step-", draw.randint(1, 15), armed=False
        )
    else:
        fault = Fault(cluster, signal.SIGKILL, "send", nth=draw.randint(1, 70), armed=False)
    envs = [fault.env if each == victim else None for each in range(4)]
    for server, env in zip(servers, envs[2:], strict=True):
        server.start(env)
    ranks = [job.start(rank=rank, env=envs[rank]) for rank in (0, 1)]
    watched.drop("m.csv", 100)
    watched.await_rest(ranks[0])

    fault.arm()
    for name in "zbyc":
        watched.drop(f"{name}.csv", draw.randint(100, 120))
    [*ranks, *(server.process for server in servers)][victim].wait(-signal.SIGKILL)
    if victim < 2:
        ranks[victim] = job.start(rank=victim)
    else:
        servers[victim - 2].start()
    watched.drop("a.csv")
    watched.await_rest(ranks[0])
    stop(*ranks)
    watched.audit(job)


def test_deletions_and_increments_give_the_same_bits_despite_kills(cluster, watched):
    """With one trainer, the batches do not depend on which files share a round."""
    settings = {"data.sparse": ["row", "user", "item"], "train.mode": "sync", "table.ttl": 25}
    settings |= {"table.admit_after": 2, "table.max_rows": 1024, "table.precision": "fp16"}
    calm = cluster.job(clicks.FIXED_DEFAULTS | WATCH | settings | {"checkpoint.dir": "calm"})
    chained = {"checkpoint.dir": "out", "checkpoint.every": 4, "checkpoint.full_every": 99}
    crash = Fault(cluster, signal.SIGKILL, "write", path="/step-16/")
    job = calm.but(chained, [cluster.server(), cluster.server(env=crash.env)])
    trainer = job.start(env=Fault(cluster, signal.SIGKILL, "read", path="/d.csv").env)
    for name in "ab":
        watched.drop(f"{name}.csv", 160)
    job.servers[1].process.wait(-signal.SIGKILL)
    job.servers[1].start()
    watched.await_rest(trainer)
    for name in "cde":
        watched.drop(f"{name}.csv", 160)
    trainer.wait(-signal.SIGKILL)
    for each in (job, calm):
        trainer = each.start()
        watched.await_rest(trainer)
        stop(trainer)
    chain = Checkpoint(job.checkpoints)
    assert chain.deleted > 0 and chain.fingerprint() == Checkpoint(calm.checkpoints).fingerprint()


def test_a_server_that_is_stopped_has_the_job_saved_so_old_files_are_not_needed(cluster, watched):
    servers = cluster.servers(2)
    job = cluster.job(WATCH, servers, trainers=2)
    ranks = job.start_all()
    watched.drop("a.csv")
    watched.await_rest(ranks[0])
    (watched.path / "a.csv").unlink()
    servers[0].process.signal(signal.SIGTERM)
    servers[0].process.wait()
    watched.drop("b.csv")
    servers[0].start()
    watched.await_rest(ranks[0])
    stop(*ranks)
    watched.audit(job)


def test_a_round_goes_on_without_the_files_that_went_while_it_was_down(cluster, watched):
    job, copies = stop_inside_a_round(cluster.job(WATCH), watched)
    (watched.path / "a.csv").unlink()
    # This one was not begun, so its replacement is trained whole.
    copies[1].unlink()
    watched.drop("b.csv", 20)
    trainer = job.start()
    watched.await_rest(trainer)
    stop(trainer)
    assert "a.csv was in training at this checkpoint, and has gone" in trainer.stderr
    watched.audit(job)


@pytest.mark.parametrize(("mode", "is_late"), [("async", False), ("async", True), ("sync", True)])
def test_a_file_that_goes_with_a_batch_on_one_server_costs_a_rollback(
    cluster, watched, mode, is_late
):
    """Only a load can make the servers agree again. A late file goes after the successor's first
    look at it."""
    servers = cluster.servers(2)
    job = cluster.job(
        clicks.FIXED_DEFAULTS | WATCH | {"train.threads": 1, "train.mode": mode}, servers
    )
    fault = Fault(cluster, signal.SIGKILL, "send", nth=300, armed=False)
    trainer = job.start(env=fault.env)
    watched.drop("a.csv")
    watched.await_rest(trainer)
    trainer.freeze()
    lost = watched.drop("b.csv", 4000)
    fault.arm()
    trainer.signal(signal.SIGCONT)
    assert "training on b.csv" in trainer.wait(-signal.SIGKILL).stderr
    lost.unlink()
    watched.drop("c.csv")
    if is_late:
        look = Fault(cluster, "hold", "read", path="/b.csv")
        trainer = job.start(env=look.env)
        look.wait(trainer)
        (watched.path / "b.csv").unlink()
        look.disarm()
    else:
        (watched.path / "b.csv").unlink()
        trainer = job.start()
    trainer.wait_for_log("b.csv is missing")
    watched.await_rest(trainer, files=2)
    stop(trainer)
    watched.audit(job)


def test_a_rank_waits_for_a_file_that_it_sees_late(cluster, watched):
    job = cluster.job(WATCH, cluster.servers(1), trainers=2)
    (cluster.dir / "mount").mkdir()
    ranks = [job.start(), job.but({"data.train": "mount"}).start(rank=1)]
    watched.drop("a.csv")
    ranks[1].wait_for_log("mount/a.csv is missing, or has changed since it was listed; waiting")
    shutil.copy(watched.path / "a.csv", cluster.dir / "mount")
    watched.await_rest(ranks[0])
    stop(*ranks)
    watched.audit(job)


@pytest.mark.slow
def test_a_rank_that_never_sees_a_file_says_so(cluster, watched):
    job = cluster.job(WATCH, cluster.servers(1), trainers=2)
    (cluster.dir / "mount").mkdir()
    blind = job.but({"data.train": "mount", "cluster.rpc_deadline": "3s"})
    ranks = [job.start()]
    # The short deadline must not be spent on waiting for rank 0.
    ranks[0].wait_for(job.servers[0].jobs, "it to join")
    ranks.append(blind.start(rank=1))
    watched.drop("a.csv")
    assert "All trainers must see the same files" in ranks[1].wait(1).stderr
    ranks[1] = job.start(rank=1)
    watched.await_rest(ranks[0])
    stop(*ranks)
    watched.audit(job)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,row,other\n1,2,3\n", "bad.csv:1"),
        (clicks.text(30, seed=99) + "maybe,,,,,,\n", "bad.csv:32"),
    ],
    ids=["header", "row"],
)
def test_a_bad_file_says_how_to_go_on(cluster, watched, text, cause):
    job = cluster.job(WATCH)
    watched.drop("a.csv")
    watched.write("bad.csv", text)
    watched.drop("c.csv")
    message = job.start().wait(2).events("error")[0]["message"]
    assert cause in message
    assert "Move that file out of data.train, or mend it" in message
    watched.drop("bad.csv")
    trainer = job.start()
    watched.await_rest(trainer)
    stop(trainer)
    watched.audit(job)


def test_a_bad_row_in_a_tiny_file_is_skipped_and_a_burst_is_not(cluster, watched):
    trainer = cluster.job(WATCH | {"data.on_error": "skip"}).start()
    watched.write("a.csv", clicks.text(3) + "maybe,,,,,,\n")
    watched.await_rest(trainer, files=1)
    watched.write("b.csv", clicks.text(3) + "maybe,,,,,,\n" * 101)
    assert "data.max_error_rate" in trainer.wait(2).stderr


def test_a_trained_file_that_changes_is_warned_of_and_not_read_again(cluster, watched):
    job = cluster.job(WATCH)
    trainer = job.start()
    watched.drop("a.csv")
    watched.await_rest(trainer)
    watched.write("a.csv", clicks.text(50, seed=99))
    trainer.wait_for_log("a.csv has changed since it was taken")
    watched.drop("b.csv")
    watched.await_rest(trainer)
    stop(trainer)
    assert trainer.stderr.count("has changed") == 1
    watched.audit(job)


@pytest.mark.parametrize("every", [None, "epoch", 6])
def test_saves_and_evaluations_come_at_rest_and_only_with_news(cluster, watched, every):
    job = cluster.job(WATCH | {"checkpoint.every": "20ms", "train.eval_every": every})
    for step in (6, 12):
        trainer = job.start()
        watched.await_rest(trainer)
        watched.drop(f"{step}.csv")
        for kind in ("checkpoint", "eval"):
            trainer.wait_for(
                lambda t=trainer, k=kind, s=step: s in [e["step"] for e in t.events(k)], kind
            )
        # Each of these warnings shows that it has been round its loop again.
        for name in range(3):
            os.utime(watched.path / f"{step}.csv", (name, name))
            trainer.wait_for(lambda t=trainer, n=name: t.stderr.count("has changed") > n, "a scan")
        stop(trainer)
        for kind in ("checkpoint", "eval"):
            reported = [event["step"] for event in trainer.events(kind)]
            assert len(set(reported)) == len(reported)
            assert min(reported) > step - 6
    assert steps(job.checkpoints)[-1] == 12


def test_each_evaluation_reads_the_eval_files_of_its_time(cluster, watched):
    trainer = cluster.job(WATCH | {"train.eval_every": "epoch"}).start()
    watched.drop("a.csv")
    watched.await_rest(trainer)
    (cluster.dir / "eval.csv").unlink()
    watched.drop("b.csv")
    watched.await_rest(trainer)
    clicks.write(cluster.dir / "eval.csv", 77)
    watched.drop("c.csv")
    watched.await_rest(trainer)
    stop(trainer)
    assert trainer.stderr.count("skipping this evaluation") == 1
    assert [(e["step"], e["rows"]) for e in trainer.events("eval")] == [(6, 300), (18, 77)]


def test_columns_are_inferred_from_the_first_file_to_come_and_then_kept(cluster, watched):
    job = cluster.job(WATCH | {"data.train": "in/*.csv", "data.dense": None, "data.sparse": None})
    trainer = job.start()
    trainer.wait_for_log("waiting for a first file")
    watched.write("notes.txt", "no rows")
    watched.drop("a.csv")
    watched.await_rest(trainer)
    stop(trainer)
    assert "ready to train" in job.run("check").stdout
    (watched.path / "a.csv").unlink()
    assert "ready to train" in job.run("check").stdout
    trainer = job.start()
    watched.await_rest(trainer)
    stop(trainer)
    assert "price" in Checkpoint(job.checkpoints).manifest["settings"].decode()


def test_fresh_goes_on_with_the_columns_that_its_own_run_inferred(cluster, watched):
    job = cluster.job(WATCH | {"data.dense": None, "data.sparse": None, "data.eval": None})
    watched.drop("a.csv")
    trainer = job.start("--fresh")
    watched.await_rest(trainer)
    stop(trainer)
    reached = steps(job.checkpoints)[-1]
    (watched.path / "a.csv").unlink()
    head, *rows = clicks.text(45).splitlines()
    watched.write("b.csv", "".join([f"{head},extra\n", *(f"{row},x\n" for row in rows)]))

    trainer = job.start("--fresh")
    trainer.wait_for_log("training on b.csv")
    assert f"resuming from {job.checkpoints}/step-{reached}" in trainer.stderr
    watched.await_rest(trainer, 2)
    stop(trainer)
    assert b"extra" not in Checkpoint(job.checkpoints).manifest["settings"]

    trainer = job.but({"seed": 7}).start("--fresh")
    watched.await_rest(trainer, 1)
    stop(trainer)
    assert b"extra" in Checkpoint(job.checkpoints).manifest["settings"]


def test_a_finished_job_becomes_a_watching_one_only_by_consent(cluster, watched):
    job = cluster.job(WATCH)
    old = job.but({"data.watch": None, "data.train": "train.csv"})
    old.train()
    assert "data.train" in job.start().wait(2).stderr
    (watched.copies / "old").write_text((cluster.dir / "train.csv").read_text())
    watched.count = 1
    watched.drop("a.csv")
    trainer = job.start("--resume")
    watched.await_rest(trainer, files=1)
    stop(trainer)
    watched.audit(job)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.train": "absent/*.csv"}, "absent is not a folder"),
        ({"data.train": "train.csv"}, "train.csv is not a folder"),
        ({"data.train": ["in", "copies"]}, "watches one local folder or glob"),
        ({"checkpoint.dir": None}, "needs a place for its checkpoints"),
        ({"train.epochs": 2}, "trains on each file once"),
        ({"train.early_stopping": 2}, "runs until it is stopped"),
        ({"data.eval": None, "data.eval_fraction": 0.1}, "use data.eval"),
        (
            {"train.dense_optimizer.decay": "linear", "train.dense_optimizer.decay_steps": 9},
            "set final_lr",
        ),
    ],
)
def test_what_cannot_go_with_it_is_refused(cluster, watched, settings, message):
    assert message in cluster.job(WATCH | settings).start().wait(2).stderr


@pytest.mark.parametrize("workers", [2, 8])
def test_sync_ranks_with_fewer_sends_or_none_pass_over_files_that_are_done(
    cluster, watched, workers
):
    job = cluster.job(WATCH | {"train.virtual_workers": workers}, cluster.servers(1), trainers=3)
    for name in ("a.csv", "b.csv"):
        ranks = job.start_all()
        watched.drop(name)
        ranks[0].wait_for_log(f"training on {name}")
        watched.await_rest(ranks[0])
        stop(*ranks)
        (watched.path / name).unlink()
    watched.audit(job)
