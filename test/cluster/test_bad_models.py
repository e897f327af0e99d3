"""An evaluation says so when the model is not one to ship."""

import re
import signal

import pytest
from checkpoint_reader import Checkpoint
from harness import clicks
from harness.shims import Fault

CONSTANT_WINS = "a constant score does better"


@pytest.mark.parametrize("task, title", [("binary", "logloss"), ("regression", "RMSE")])
def test_a_constant_that_wins_is_pointed_out(cluster, task, title):
    job = cluster.job({"model.task": task})
    run = job.run("train")
    assert f"a constant's {title} 0." in run.stdout and CONSTANT_WINS not in run.stderr

    flipped = [f"{1 - int(line[0])}{line[1:]}" for line in clicks.lines(300, seed=2)]
    (cluster.dir / "eval.csv").write_text("\n".join([clicks.HEADER, *flipped]))
    assert CONSTANT_WINS in job.run("eval").stderr
    assert job.run("train", "--fresh").stderr.count(CONSTANT_WINS) == 1

    ones = [line for line in flipped if line[0] == "1"]
    (cluster.dir / "eval.csv").write_text("\n".join([clicks.HEADER, *ones]))
    assert CONSTANT_WINS not in job.run("eval").stderr


def test_later_epochs_that_do_harm_are_pointed_out(cluster):
    worse = "later epochs made the model worse"
    settings = {"data.sparse": ["user", "item", "tag", "row"], "train.mode": "sync"}
    settings |= {"train.epochs": 12, "train.eval_every": "epoch", "train.sparse_optimizer.lr": 0.1}
    job = cluster.job(settings | {"checkpoint.dir": None})
    rank = job.train()[0]
    peak = max(rank.events("eval"), key=lambda event: event["auc"])
    assert f"{worse}: its AUC was {peak['auc']:.4f} at step {peak['step']}," in rank.stderr
    assert worse not in job.but({"train.early_stopping": 20}).train()[0].stderr

    learning = {"train.epochs": 2, "train.eval_every": "epoch", "model.type": "lr"}
    assert (
        worse
        not in cluster.job(learning | {"model.dim": None, "model.hidden": None}).train()[0].stderr
    )


@pytest.mark.parametrize("trainers", [1, 2])
def test_they_are_pointed_out_unasked_with_no_other_bit_or_event(cluster, trainers):
    settings = {"data.sparse": ["user", "item", "tag", "row"], "train.epochs": 6}
    job = cluster.job(
        settings | {"train.sparse_optimizer.lr": 0.1}, cluster.servers(trainers - 1), trainers
    )
    rank = job.train()[0]
    assert "later epochs made the model worse" in rank.stderr
    assert re.findall(r"step (\d+), eval", rank.stderr) == ["63", "126", "252", "378"]
    assert [event["step"] for event in rank.events("eval")] == [378]
    blind = job.but({"data.eval": None, "checkpoint.dir": "blind"}, [], 1)
    blind.train()
    assert Checkpoint(blind.checkpoints).fingerprint() == Checkpoint(job.checkpoints).fingerprint()


def test_eval_rows_that_are_piped_or_bad_are_left_to_the_end(cluster):
    job = cluster.job({"train.epochs": 3})
    with (cluster.dir / "eval.csv").open() as rows:
        piped = job.but({"data.eval": "-", "checkpoint.dir": None}).start(stdin=rows).wait()
    assert piped.done["eval"]["rows"] == clicks.EVAL_ROWS
    (cluster.dir / "eval.csv").write_text(clicks.text(2000) + "maybe,,,,,,\n")
    assert "eval.csv:2002" in job.train(status=2)[0].stderr
    assert Checkpoint(job.checkpoints).step == 3 * 63


def test_a_trainer_that_is_killed_between_those_evaluations_ends_with_the_same_bits(cluster):
    calm = cluster.job({"train.epochs": 7, "train.virtual_workers": 3})
    calm.train()
    job = calm.but({"checkpoint.dir": "killed"}, cluster.servers(1))
    for _ in range(3):
        job.start(env=Fault(cluster, signal.SIGKILL, "send", nth=150).env).wait(-signal.SIGKILL)
    assert 0 < job.train()[0].done["rows"] < 7 * clicks.TRAIN_ROWS
    assert Checkpoint(job.checkpoints).fingerprint() == Checkpoint(calm.checkpoints).fingerprint()
