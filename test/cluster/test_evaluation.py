"""The measures, evaluations on the way, early stopping, and the TensorBoard log."""

import csv
import math
import os
import signal
from collections import defaultdict

import pytest
from checkpoint_reader import steps
from harness import BUILD, clicks
from harness.shims import Fault

SYNC = {"train.mode": "sync"}
# At this rate the model is at its best after a few epochs, and then learns the rows by heart.
OVERFIT = SYNC | {
    "data.sparse": ["user", "item", "tag", "row"],
    "train.epochs": 30,
    "train.early_stopping": 2,
    "train.eval_metric": "logloss",
    "train.sparse_optimizer.lr": 0.1,
    "checkpoint.keep": 1,
}


def pairwise_auc(rows):
    """By its definition: the share of (positive, negative) pairs that are in order."""
    pairs = [(p, n) for p, yes in rows if yes for n, no in rows if not no]
    return sum((p > n) + (p == n) / 2 for p, n in pairs) / len(pairs) if pairs else None


@pytest.mark.parametrize("trainers", [1, 3])
def test_each_measure_is_exact_over_the_whole_eval_set(cluster, trainers):
    job = cluster.job({"train.eval_group": "user"}, cluster.servers(2), trainers)
    reported = job.train()[0].done["eval"]

    with open(cluster.dir / "eval.csv") as file:
        records = list(csv.DictReader(file))
    scores = map(float, job.predict().split())
    rows = [(score, int(record["label"])) for score, record in zip(scores, records, strict=True)]
    groups = defaultdict(list)
    for row, record in zip(rows, records, strict=True):
        groups[record["user"]].append(row)
    mixed = [group for group in groups.values() if pairwise_auc(group) is not None]
    assert 0 < len(mixed) < len(groups)
    expected = {
        "rows": clicks.EVAL_ROWS,
        "auc": pairwise_auc(rows),
        "logloss": -sum(math.log(p if yes else 1 - p) for p, yes in rows) / len(rows),
        "calibration": sum(p for p, _ in rows) / sum(yes for _, yes in rows),
        "group_auc": sum(pairwise_auc(g) * len(g) for g in mixed) / sum(map(len, mixed)),
    }
    assert {key: reported[key] for key in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("mode", ["async", "sync", "geo"])
def test_uneven_trainers_meet_for_an_evaluation_after_each_epoch(cluster, mode):
    names = [f"part-{rows}.csv" for rows in (10, 1000, 10007)]
    for seed, rows in enumerate((10, 1000, 10007)):
        clicks.write(cluster.dir / names[seed], rows, seed=seed + 10)
    settings = {"data.train": names, "train.mode": mode, "train.batch_size": 256}
    settings |= {"train.epochs": 3, "train.eval_every": "epoch"}
    ranks = cluster.job(settings, cluster.servers(2), 3).train()
    assert sum(rank.done["rows"] for rank in ranks) == 3 * 11017
    first = ranks[0].events("eval")[0]["step"]
    assert [event["step"] for event in ranks[0].events("eval")] == [first, 2 * first, 3 * first]
    assert not any("rolling back" in rank.stderr for rank in ranks)


def test_an_evaluation_every_n_steps_sees_the_model_of_that_step_and_changes_nothing(cluster):
    plain = cluster.job(SYNC | {"checkpoint.dir": "plain"})
    plain.train()
    settings = {"checkpoint.dir": "out", "train.eval_every": 20, "checkpoint.every": 8}
    job = plain.but(settings | {"checkpoint.keep": 100}, cluster.servers(2))
    events = job.train()[0].events("eval")
    assert [event["step"] for event in events] == [20, 40, 60, 63]
    assert steps(job.checkpoints) == [*range(8, 63, 8), 63]
    saved = job.run("eval", "--json", "--checkpoint", 40).done["eval"]
    assert saved["logloss"] == events[1]["logloss"]
    assert job.predict() == plain.predict()


@pytest.mark.parametrize("every", [None, 50])
def test_early_stopping_keeps_the_best_checkpoint_and_everything_uses_it(cluster, every):
    job = cluster.job(OVERFIT | {"train.eval_every": every})
    rank = job.train()[0]
    *_, best, _, last = events = rank.events("eval")
    assert best == min(events, key=lambda event: event["logloss"])
    assert rank.done["steps"] == last["step"] < 30 * 63
    assert rank.done["eval"] | {"event": "eval", "unseen": rank.done["unseen"]} == best
    assert steps(job.checkpoints) == [best["step"], last["step"]]

    assert job.run("eval", "--json").done["eval"] == rank.done["eval"]
    assert (
        job.predict()
        == job.predict("--checkpoint", "best")
        != job.predict("--checkpoint", "latest")
    )
    assert "already finished" in job.train()[0].stderr

    # At this rate every update is rounded away, so the warm start stays as it came.
    frozen = {
        f"train.{kind}_optimizer": {"type": "sgd", "lr": 1e-30} for kind in ("dense", "sparse")
    }
    warm = cluster.job(SYNC | frozen | {"data.sparse": OVERFIT["data.sparse"]})
    warm = warm.but({"checkpoint.dir": "warm", "checkpoint.init_from": "out"})
    assert warm.train()[0].done["eval"]["logloss"] == pytest.approx(best["logloss"], abs=1e-9)


@pytest.mark.parametrize("every", [None, 25])
@pytest.mark.parametrize(("victim", "nth"), [(0, 90), (0, 420), (1, 260), (1, 500)])
def test_a_killed_trainer_changes_neither_the_best_nor_when_the_job_stops(
    cluster, every, victim, nth
):
    settings = OVERFIT | {"train.eval_every": every, "train.early_stopping": 4}
    calm = cluster.job(settings | {"checkpoint.dir": "calm"}, cluster.servers(2), 2)
    expected = calm.train()[0].done

    job = calm.but({"checkpoint.dir": "out"})
    fault = Fault(cluster, signal.SIGKILL, "send", nth=nth)
    ranks = [job.start(rank=r, env=fault.env if r == victim else None) for r in (0, 1)]
    ranks[victim].wait(-signal.SIGKILL)
    ranks[victim] = job.start(rank=victim)
    done = [rank.wait(0) for rank in ranks][0].done
    assert (done["steps"], done["eval"]) == (expected["steps"], expected["eval"])
    assert job.predict() == calm.predict()


@pytest.mark.parametrize("every", [None, 25])
def test_gpus_that_hold_the_dense_network_stop_where_the_cpu_does(cluster, monkeypatch, every):
    monkeypatch.setenv("SHERD_CUDA_LIBRARY", str(BUILD / "emulation" / "libsherd_cuda.so"))
    monkeypatch.setenv("TMPDIR", os.fspath(cluster.dir))
    cpu = cluster.job(OVERFIT | {"train.eval_every": every}, cluster.servers(1), 2)
    expected = cpu.train()[0].done
    gpu = cpu.but({"checkpoint.dir": "gpu", "train.device": "cuda", "train.dense_sync": "nccl"})
    ranks = [gpu.start("--set", f"train.devices=[{rank}]", rank=rank) for rank in (0, 1)]
    done = [rank.wait(0) for rank in ranks][0].done
    assert done["steps"] == expected["steps"]
    assert done["eval"] == pytest.approx(expected["eval"], abs=1e-3)


def test_tensorboard_reads_the_log(cluster):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    rank = cluster.job({"train.log_dir": "logs/run", "train.eval_every": 25}).train()[0]
    log = EventAccumulator(str(cluster.dir / "logs/run")).Reload()
    for measure in ("auc", "logloss", "calibration"):
        assert [(point.step, point.value) for point in log.Scalars(f"eval/{measure}")] == [
            (event["step"], pytest.approx(event[measure])) for event in rank.events("eval")
        ]
    assert log.Scalars("train/loss")[-1].step == rank.done["steps"]
    assert 0.3 < log.Scalars("train/loss")[-1].value < 0.8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.eval_every": "daily"}, "neither `epoch` nor a number of steps"),
        ({"train.early_stopping": 1, "data.eval": None}, "needs data.eval or data.eval_fraction"),
        ({"train.eval_metric": "group_auc"}, "needs train.eval_group"),
        ({"train.eval_group": "nobody"}, "nobody"),
        ({"train.log_dir": "train.csv/logs"}, "train.log_dir"),
        ({"train.sparse_optimizer.decay": "cosine"}, "decay and decay_steps go together"),
        ({"train.sparse_optimizer.l1": 1}, "l1 and l2 belong to ftrl"),
        ({"train.dense_optimizer.type": "rowwise_adagrad"}, "is for the rows of tables"),
    ],
)
def test_a_wrong_setting_is_refused_before_training(cluster, settings, message):
    assert message in cluster.job(settings).train(status=2)[0].stderr
    assert steps(cluster.dir / "out") == []


@pytest.mark.parametrize("optimizer", ["ftrl", "rowwise_adagrad"])
def test_the_optimizer_learns_and_gives_the_same_bits_on_servers(cluster, optimizer):
    schedule = {"warmup_steps": 10, "decay": "linear", "decay_steps": 200}
    rule = {"type": optimizer, "lr": 0.3} | schedule
    embedded = cluster.job(SYNC | {"train.sparse_optimizer": rule, "train.epochs": 2})
    assert embedded.train()[0].done["eval"]["auc"] > 0.75
    remote = embedded.but({"checkpoint.dir": "remote"}, cluster.servers(3))
    remote.train()
    assert remote.predict() == embedded.predict()
