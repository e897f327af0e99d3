"""A wrong command, job or row exits 2, and divergence exits 3, on every rank."""

import gzip
import re

import pytest
from checkpoint_reader import Checkpoint, steps
from harness import clicks

DIVERGING = {f"train.{kind}_optimizer": {"type": "sgd", "lr": 1e6} for kind in ("dense", "sparse")}


def with_line(cluster, line, after=1500):
    lines = clicks.text(2000).splitlines()
    lines.insert(after, line)
    (cluster.dir / "bad.csv").write_text("\n".join(lines))
    return {"data.train": "bad.csv"}


def failure(process):
    """The cause, which must be both in the log and in the last event."""
    event = process.events()[-1]
    assert event["event"] == "error" and event["message"] in process.stderr
    return event["message"]


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--set", "train.epoch=2"], "unknown key 'train.epoch'; did you mean 'train.epochs'?"),
        (["--set", "train.optimizer=sgd"], "did you mean 'train.dense_optimizer'?"),
        (["--set", "data.train=absent.csv"], "absent.csv"),
        (["--set", "data.eval=absent.csv"], "absent.csv"),
        (["--set", "data.sparse=[usr]"], "'usr'"),
        (["--set", "cluster.trainers=2"], "cluster.pservers"),
        (["--rank", "1"], "rank"),
        (["--fresh", "--resume"], "--fresh"),
        (["--frsh"], "--frsh"),
    ],
)
def test_a_wrong_command_exits_2_and_writes_nothing(cluster, flags, cause):
    job = cluster.job()
    assert cause in failure(job.start(*flags).wait(2))
    assert steps(job.checkpoints) == []


def test_a_wrong_job_file_is_named_with_its_line(cluster):
    (cluster.dir / "job.yaml").write_text("data:\n  train: a.csv\n  lable: y\n")
    log = cluster.run("trainer", "--conf", "job.yaml", status=2).stderr
    assert "job.yaml:3: unknown key 'data.lable'; did you mean 'data.label'?" in log
    assert "absent.yaml" in cluster.run("trainer", "--conf", "absent.yaml", status=2).stderr
    assert "--conf" in cluster.run("trainer", status=2).stderr


@pytest.mark.parametrize(
    "line, cause",
    [
        ("2,r,u,i,t,1,1", "column 1 (label): the label is '2'"),
        ("1,r,u,i,t,inf,1", "column 6 (price)"),
        ("1,r,u,i", "4 cells"),
    ],
)
def test_a_malformed_row_is_named_with_file_line_and_cause(cluster, line, cause):
    message = failure(cluster.job(with_line(cluster, line)).train(status=2)[0])
    assert "bad.csv:1501: " in message and cause in message


@pytest.mark.parametrize("mode", ["async", "sync", "geo"])
def test_one_ranks_malformed_row_ends_every_rank_with_2(cluster, mode):
    settings = with_line(cluster, "2,r,u,i,t,1,1") | {"train.mode": mode}
    for rank in cluster.job(settings, cluster.servers(2), trainers=3).train(status=2):
        assert "bad.csv:1501: column 1 (label)" in failure(rank)


def test_a_cut_gzip_stream_is_an_error_and_not_the_end_of_the_data(cluster):
    (cluster.dir / "cut.csv.gz").write_bytes(gzip.compress(clicks.text(60_000).encode())[:-999])
    job = cluster.job({"data.train": "cut.csv.gz"}, cluster.servers(1), trainers=2)
    for rank in job.train(status=2):
        assert "cut.csv.gz" in failure(rank)
    assert steps(job.checkpoints) == []


def test_skipped_rows_are_counted_and_limited(cluster):
    job = cluster.job(with_line(cluster, "2,r,u,i,t,1,1") | {"data.on_error": "skip"})
    trainer = job.train()[0]
    assert trainer.done["rows"] == 2000 and "bad.csv:1501" in trainer.stderr
    strict = job.but({"data.max_error_rate": 0.0001, "checkpoint.dir": "strict"})
    assert "max_error_rate" in failure(strict.train(status=2)[0])


def test_a_dense_column_on_a_wild_scale_gets_a_warning(cluster):
    settings = with_line(cluster, "1,r,u,i,t,1,1700000000", after=5)
    raw = cluster.job(settings | {"data.dense_transform": "none", "checkpoint.dir": None})
    assert re.search("warning: .*age", raw.train()[0].stderr)
    assert "warning" not in cluster.job(settings).train()[0].stderr


@pytest.mark.parametrize(
    "mode, servers, trainers",
    [("async", 0, 1), ("sync", 0, 1), ("async", 2, 2), ("sync", 2, 2), ("geo", 2, 2)],
)
def test_divergence_exits_3_naming_the_step_and_spares_the_checkpoint(
    cluster, mode, servers, trainers
):
    settings = {f"train.{kind}_optimizer": {"type": "sgd"} for kind in ("dense", "sparse")}
    settings |= {"train.mode": mode, "checkpoint.keep": 1}
    job = cluster.job(settings, cluster.servers(servers), trainers)
    job.train()
    good = Checkpoint(job.checkpoints)
    for rank in job.but(DIVERGING | {"train.epochs": 3}).train("--resume", status=3):
        assert len(re.findall(r"diverged at step \d+", failure(rank))) == 1
    assert Checkpoint(job.checkpoints).fingerprint() == good.fingerprint()


@pytest.mark.parametrize(("key", "is_threads"), [("train.threads", True), ("seed", False)])
def test_async_ranks_that_differ_in_threads_are_told_which_key_to_set(cluster, key, is_threads):
    job = cluster.job({"train.mode": "async"}, cluster.servers(1), trainers=2)
    job.start().wait_for_log("waiting for trainer rank 1")
    message = failure(job.but({key: 2}).start(rank=1).wait(2))
    assert "settings differ" in message
    assert ("train.threads set if their machines differ" in message) == is_threads


def test_a_loss_that_explodes_and_stays_finite_is_divergence_too(cluster):
    job = cluster.job({"model.type": "lr", "train.sparse_optimizer.lr": 1e8})
    assert re.search(r"step 2: the loss has grown from 0\.\d+ to", failure(job.train(status=3)[0]))
    assert not list(job.checkpoints.glob("step-*"))


@pytest.mark.parametrize("late", [0, 1])
def test_a_refusal_while_rank_0_loads_ends_every_rank_with_2(cluster, late):
    settings = {"checkpoint.init_from": "absent", "cluster.rpc_deadline": "8s"}
    job = cluster.job(settings, cluster.servers(2), trainers=2)
    early = job.start(rank=1 - late)
    early.wait_for(lambda: "waiting for" in early.stderr or early.status, "it to wait or end")
    for rank in (early, job.start(rank=late)):
        assert "there is no checkpoint in absent" in failure(rank.wait(2))
