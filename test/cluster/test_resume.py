"""What a second run does with a directory: resume, --fresh, --resume, keep and init_from."""

import pytest
from checkpoint_reader import Checkpoint, id_of, steps
from harness import audit, clicks
from harness.shims import Fault

OTHER_SHAPES = [
    ({"model.dim": 5}, "hidden1.sparse.user (4x16, now 5x16)"),
    ({"model.hidden": [16, 9]}, "hidden2.weight (16x8, now 16x9)"),
]


@pytest.fixture(params=[0, 2], ids=["embedded", "servers"])
def job(cluster, request):
    return cluster.job({"train.mode": "sync"}, cluster.servers(request.param))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_and_keep_decide_which_checkpoints_stay(job):
    trainer = job.but({"checkpoint.every": 15, "checkpoint.keep": 2}).train()[0]
    assert [event["step"] for event in trainer.events("checkpoint")] == [15, 30, 45, 60, 63]
    assert sorted(path.name for path in job.checkpoints.glob("step-*")) == ["step-60", "step-63"]


def test_a_duration_saves_without_an_end_in_sight(cluster):
    trainer = cluster.job({"checkpoint.every": "50ms", "train.epochs": 1_000_000}).start()
    first, second, *_ = trainer.wait_for(
        lambda: (saves := trainer.events("checkpoint"))[1:] and saves, "two saves"
    )
    assert first["step"] < second["step"]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_finished_job_says_so_without_waiting_for_its_peers(cluster, rank):
    job = cluster.job(servers=cluster.servers(2), trainers=2)
    job.train()
    before = contents(job.checkpoints)
    for server in job.servers:
        server.restart()
    again = job.start(rank=rank).wait()
    assert "finished" in again.stderr and again.done["rows"] == 0
    assert contents(job.checkpoints) == before


@pytest.mark.parametrize("mode", ["async", "sync"])
def test_more_epochs_go_on_and_only_async_keeps_the_checkpoints_thread_count(cluster, mode):
    job = cluster.job(audit.SETTINGS | {"train.mode": mode, "train.threads": 3})
    job.train()
    longer = job.but({"train.epochs": 3, "train.threads": 2}).train()[0]
    assert longer.done["rows"] == 2 * clicks.TRAIN_ROWS
    assert ("keeping the checkpoint's 3 threads" in longer.stderr) == (mode == "async")
    audit.assert_each_row_applied(job, 3)


def test_a_changed_setting_is_named_and_needs_a_flag(job):
    job.train()
    before = contents(job.checkpoints)
    clicks.write(job.cluster.dir / "more.csv", 100, seed=3)
    for key, value in [
        ("train.sparse_optimizer.lr", 0.01),
        ("model.hidden", [16]),
        ("data.train", ["train.csv", "more.csv"]),
    ]:
        log = job.but({key: value, "train.epochs": 2}).train(status=2)[0].stderr
        assert key in log and "--fresh" in log and "--resume" in log
    assert contents(job.checkpoints) == before

    slower = job.but({"train.sparse_optimizer.lr": 0.01, "train.epochs": 2})
    assert slower.train("--resume")[0].done["rows"] == clicks.TRAIN_ROWS
    assert Checkpoint(job.checkpoints).tables["embedding"].spec["optimizer.lr"] == 0.01


def test_a_rewritten_data_file_is_noticed(job):
    job.train()
    clicks.write(job.cluster.dir / "train.csv", clicks.TRAIN_ROWS, seed=9)
    assert "data.train" in job.train(status=2)[0].stderr


def test_resume_cannot_force_another_shape(job):
    job.train()
    for settings, name in OTHER_SHAPES:
        changed = job.but(settings | {"train.epochs": 2})
        assert name in changed.train("--resume", status=2)[0].stderr


def test_fresh_starts_again_and_deletes_only_what_sherd_wrote(job):
    job.train()
    scores = job.predict()
    job.but({"train.epochs": 2}).train()
    names = ["notes.txt", "step-126/notes", "step-126/dense_0/rows-mine", "step-7/manifest"]
    for name in names:
        (job.checkpoints / name).parent.mkdir(exist_ok=True)
        (job.checkpoints / name).write_text("mine")
    (job.checkpoints / "step-9").symlink_to(job.cluster.dir / "scratch")

    assert job.train("--fresh")[0].done["rows"] == clicks.TRAIN_ROWS
    assert job.predict() == scores
    assert not (job.checkpoints / "step-126/manifest").exists()
    assert [(job.checkpoints / name).read_text() for name in names] == ["mine"] * len(names)
    assert (job.checkpoints / "step-9").is_symlink()


def test_fresh_starts_every_rank_again(cluster):
    job = cluster.job(audit.SETTINGS, cluster.servers(2), trainers=2)
    job.train()
    assert sum(rank.done["rows"] for rank in job.train("--fresh")) == clicks.TRAIN_ROWS
    audit.assert_each_row_applied(job)


def test_init_from_brings_weights_and_optimizer_state_to_new_data(job):
    yesterday = job.but(audit.SETTINGS | {"data.sparse": ["row", "tag"]})
    yesterday.train()
    before = contents(yesterday.checkpoints)
    clicks.write(job.cluster.dir / "today.csv", 64, seed=3)
    settings = {"data.train": "today.csv", "checkpoint.dir": "today", "checkpoint.init_from": "out"}
    today = yesterday.but(settings | {"data.sparse": ["row", "tag", "user"]})
    assert today.train()[0].done["rows"] == 64
    assert contents(yesterday.checkpoints) == before

    old, new = [Checkpoint(each.checkpoints).tables["embedding"] for each in (yesterday, today)]
    untouched, tag = [id_of("row", "r1-0")], [id_of("tag", "t0")]
    assert new.weights[new.find(untouched)] == old.weights[old.find(untouched)]
    assert new.adam_steps[new.find(tag)] == old.adam_steps[old.find(tag)] + 2
    assert new.adam_steps[new.find([id_of("row", "r3-0")])] == 1

    longer = today.but({"train.epochs": 2, "checkpoint.init_from": "long-gone"})
    assert longer.train()[0].done["rows"] == 64


def test_init_from_starts_a_new_field_afresh_and_keeps_the_network(job):
    job.but({"data.sparse": ["user", "item"]}).train()
    still = {"train.dense_optimizer.lr": 1e-9}
    warm = job.but(still | {"checkpoint.dir": "warm", "checkpoint.init_from": "out"})
    cold = job.but(still | {"checkpoint.dir": "cold"})
    warm.train()
    cold.train()
    for name, source in [("hidden1.sparse.user", job), ("hidden1.sparse.tag", cold)]:
        got, expected = [Checkpoint(each.checkpoints).dense(name, 4, 16) for each in (warm, source)]
        assert got == pytest.approx(expected, abs=1e-6)


def test_init_from_refuses_a_missing_path_or_another_shape_by_name(job):
    job.train()
    for settings, cause in [({"checkpoint.init_from": "absent"}, "absent"), *OTHER_SHAPES]:
        warm = job.but({"checkpoint.dir": "warm", "checkpoint.init_from": "out"} | settings)
        assert cause in warm.train(status=2)[0].stderr
    assert steps(job.cluster.dir / "warm") == []


def test_two_runs_cannot_write_one_directory(cluster):
    disk = Fault(cluster, "hold", "write", path="rows-")
    job = cluster.job()
    first = job.start(env=disk.env)
    disk.wait(first)
    for second in [job.start("--fresh"), job.but(servers=cluster.servers(2)).start()]:
        assert "another run is writing to" in second.wait(2).stderr
    disk.disarm()
    first.wait()
    assert Checkpoint(job.checkpoints).step == 63


def test_a_directory_that_cannot_be_made_is_refused_before_training(job):
    trainer = job.but({"checkpoint.dir": "train.csv/out"}).train(status=2)[0]
    assert "train.csv/out': Not a directory" in trainer.stderr
    assert [event["event"] for event in trainer.events()] == ["error"]
