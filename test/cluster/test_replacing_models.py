"""--fresh and job names: no command costs a directory its model."""

import shutil
import signal

import pytest
from checkpoint_reader import Checkpoint, steps, stray_files
from harness import clicks
from harness.shims import Fault
from harness.watching import WatchedFolder, stop

SYNC = {"train.mode": "sync"}
ENDLESS = {"train.epochs": 1_000_000, "checkpoint.every": 50}


def interrupt_after_a_save(job, *flags):
    rank = job.start(*flags)
    rank.wait_for(lambda: rank.events("checkpoint"), "a checkpoint")
    rank.signal(signal.SIGTERM)
    return rank.wait(1)


def separate_disks(cluster, count):
    return [cluster.server(root=f"disk-{i}") for i in range(count)]


@pytest.mark.parametrize("servers", [0, 2])
def test_the_replaced_model_is_kept_for_eval_export_and_init_from(cluster, servers):
    old = cluster.job(SYNC, separate_disks(cluster, servers))
    logloss = old.train()[0].done["eval"]["logloss"]
    scores = old.predict()
    new = old.but({"seed": 7})  # It ends at the same step, so the two share a folder's name.
    new.train("--fresh")
    assert new.predict() != scores
    assert new.predict("--checkpoint", "previous") == scores
    assert new.run("eval", "--json", "--checkpoint", "previous").done["eval"]["logloss"] == logloss

    new.run("export", "--checkpoint", "previous", "--format", "checkpoint", "--output", "copy")
    assert old.but({"checkpoint.dir": "copy"}, servers=[]).predict() == scores
    warm = old.but({"checkpoint.dir": "warm", "checkpoint.init_from": "out/previous"})
    assert warm.train()[0].done["eval"]["logloss"] < logloss


def test_the_replaced_model_is_kept_by_servers_that_are_listed_in_another_order(cluster):
    old = cluster.job(SYNC, separate_disks(cluster, 2))
    old.train()
    scores = old.predict()
    old.but({"seed": 7}, servers=old.servers[::-1]).train("--fresh")
    assert old.predict("--checkpoint", "previous") == scores


def test_a_run_that_fails_on_its_data_replaces_nothing(cluster):
    job = cluster.job()
    job.train()
    scores = job.predict()
    (cluster.dir / "bad.csv").write_text(clicks.text(20_000) + "7,r,u,i,t,1,1\n")
    job.but({"data.train": "bad.csv", "data.shuffle": False}).train("--fresh", status=2)
    assert job.predict() == scores and steps(job.checkpoints) == [63]


@pytest.mark.parametrize("servers", [0, 1])
def test_runs_that_are_stopped_before_their_first_step_replace_nothing(cluster, servers):
    job = cluster.job(servers=cluster.servers(servers))
    job.train()
    scores = job.predict()
    watched = WatchedFolder(cluster)
    for seed in 7, 8:
        trainer = job.but({"data.train": "in", "data.watch": True, "seed": seed}).start("--fresh")
        watched.await_rest(trainer)
        stop(trainer)
    assert job.predict() == scores


def test_a_stopping_server_saves_no_untrained_run_over_the_kept_model(cluster):
    job = cluster.job(clicks.FIXED_DEFAULTS, cluster.servers(1))
    job.train()
    scores = job.predict()
    watched = WatchedFolder(cluster)
    for seed in 7, 8:
        trainer = job.but({"data.train": "in", "data.watch": True, "seed": seed}).start("--fresh")
        watched.await_rest(trainer)
        job.servers[0].process.signal(signal.SIGTERM)
        job.servers[0].process.wait(0)
        trainer.kill()
        job = job.but({}, servers=cluster.servers(1))
    assert job.predict("--checkpoint", "previous") == scores


def test_a_kill_at_any_point_of_the_first_save_leaves_one_of_the_two_models(cluster):
    old = cluster.job(SYNC)
    old.train()
    scores = old.predict()
    shutil.copytree(old.checkpoints, cluster.dir / "pristine")
    new = old.but({"seed": 7})
    calls = "rename,hardlink,unlink,mkdir"
    watch = Fault(cluster, "watch", calls, times=0)
    new.start("--fresh", env=watch.env).wait(0)
    new_scores = new.predict()
    seen = set()
    for nth in range(1, len(watch.hits) + 1):
        shutil.rmtree(old.checkpoints)
        shutil.copytree(cluster.dir / "pristine", old.checkpoints)
        new.start("--fresh", env=Fault(cluster, signal.SIGKILL, calls, nth=nth).env).wait(None)
        found = new.predict()
        seen.add(found)
        if found != scores:
            assert found == new_scores and new.predict("--checkpoint", "previous") == scores
    assert seen == {scores, new_scores}


def test_a_disk_with_no_hard_links_keeps_a_copy(cluster):
    job = cluster.job()
    job.train()
    scores = job.predict()
    no_links = Fault(cluster, "fail", "hardlink", times=0)
    job.but({"seed": 7}).start("--fresh", env=no_links.env).wait(0)
    assert no_links.hits and job.predict("--checkpoint", "previous") == scores


@pytest.mark.parametrize("servers", [0, 1])
def test_fresh_goes_on_with_its_own_unfinished_run_and_no_other(cluster, servers):
    first = cluster.job(servers=cluster.servers(servers))
    first.train()
    scores = first.predict()
    job = first.but(ENDLESS)
    reached = interrupt_after_a_save(job, "--fresh").events("checkpoint")[-1]["step"]
    assert interrupt_after_a_save(job, "--fresh").events("checkpoint")[0]["step"] > reached

    other = job.but({"seed": 7})
    assert interrupt_after_a_save(other, "--fresh").events("checkpoint")[0]["step"] == 50
    # Neither unfinished run has pushed the finished model out.
    assert job.predict("--checkpoint", "previous") == scores
    assert stray_files(job.checkpoints / "previous") == []


def test_the_best_checkpoint_of_a_job_that_stopped_early_is_kept_too(cluster):
    overfit = {"data.sparse": ["user", "item", "row"], "train.epochs": 30}
    job = cluster.job(SYNC | overfit | {"train.early_stopping": 1, "train.eval_metric": "logloss"})
    done = job.train()[0].done
    assert done["eval"]["step"] < done["steps"]
    scores = job.predict()
    job.but({"seed": 7}).train("--fresh")
    assert job.predict("--checkpoint", "previous") == scores


@pytest.mark.parametrize("flags", [[], ["--fresh"], ["--resume"]])
def test_a_job_of_another_name_can_neither_replace_nor_use_a_model(cluster, flags):
    job = cluster.job({"name": "ads"})
    job.train()
    before = Checkpoint(job.checkpoints).fingerprint()
    other = job.but({"name": "search", "train.epochs": 2})
    message = other.train(*flags, status=2)[0].stderr
    assert "'ads'" in message and "'search'" in message
    other.run("eval", status=2)
    other.run("checkpoints", "prune", status=2)
    assert Checkpoint(job.checkpoints).fingerprint() == before


def test_a_job_that_sets_no_name_may_go_on_and_leaves_the_name(cluster):
    job = cluster.job({"name": "ads"})
    job.train()
    assert job.but({"name": None, "train.epochs": 2}).train()[0].done["steps"] == 126
    job.but({"name": "search"}).run("eval", status=2)
    job.but({"name": "search", "checkpoint.dir": "warm", "checkpoint.init_from": "out"}).train()


def test_a_fresh_run_that_sets_no_name_leaves_the_name(cluster):
    job = cluster.job({"name": "ads"})
    job.train()
    job.but({"name": None, "seed": 7}).train("--fresh")
    assert "'ads'" in job.but({"name": "search"}).train("--fresh", status=2)[0].stderr


@pytest.mark.parametrize("source", ["out/previous", "outside"])
def test_a_fresh_restart_takes_its_settings_from_its_own_run(cluster, source):
    job = cluster.job()
    bucketed = job.but({"data.fields": {"price": {"buckets": "log"}}})
    bucketed.but({"checkpoint.dir": source.split("/")[0]}).train()
    job.train("--fresh")
    heir = job.but(ENDLESS | {"checkpoint.init_from": source})
    reached = interrupt_after_a_save(heir, "--fresh").events("checkpoint")[-1]["step"]
    shutil.rmtree(cluster.dir / "outside", ignore_errors=True)
    restart = interrupt_after_a_save(heir, "--fresh")
    assert restart.events("checkpoint")[0]["step"] > reached and "buckets" in restart.stderr


def test_fresh_takes_no_settings_from_an_unfinished_run_of_other_data(cluster):
    job = cluster.job(ENDLESS | {"data.dense": None, "data.sparse": None})
    interrupt_after_a_save(job, "--fresh")
    for name in ["train.csv", "eval.csv"]:
        (cluster.dir / name).write_text(clicks.text(3200).replace(",item,", ",product,"))
    assert interrupt_after_a_save(job, "--fresh").events("checkpoint")[0]["step"] == 50


@pytest.mark.parametrize("stays, earlier_epochs", [(0, 0), (0, 2), (1, 1)])
def test_a_model_that_is_replaced_on_fewer_servers_opens_on_its_own(cluster, stays, earlier_epochs):
    old = cluster.job(SYNC, separate_disks(cluster, 2))
    if earlier_epochs:
        old.but({"seed": 5, "train.epochs": earlier_epochs}).train()
    old.train("--fresh")
    scores = old.predict()
    old.but({"seed": 7}, servers=[old.servers[stays]]).train("--fresh")
    assert old.predict("--checkpoint", "previous") == scores
    old.run("checkpoints", "verify", "--checkpoint", "previous")
    old.run("export", "--checkpoint", "previous", "--format", "checkpoint", "--output", "copy")
    assert old.but({"checkpoint.dir": "copy"}, servers=[]).predict() == scores


def test_a_server_that_comes_back_keeps_its_share_before_a_job_sweeps_it_away(cluster):
    old = cluster.job(SYNC, separate_disks(cluster, 2))
    old.train()
    scores = old.predict()
    interrupt_after_a_save(old.but(ENDLESS, servers=old.servers[:1]), "--fresh")
    other = old.but(ENDLESS | {"seed": 7, "checkpoint.keep": 1})
    interrupt_after_a_save(other, "--fresh")
    assert old.predict("--checkpoint", "previous") == scores


def test_a_server_that_was_away_does_not_bring_the_replaced_model_back(cluster):
    old = cluster.job(SYNC | {"train.epochs": 2}, separate_disks(cluster, 2))
    old.train()
    older = old.predict()
    new = old.but({"seed": 7, "train.epochs": 1}, old.servers[1:])
    new.train("--fresh")
    scores = new.predict()
    both = new.but(servers=old.servers)
    assert both.predict() == scores
    assert both.train()[0].done["steps"] == 63
    assert both.predict("--checkpoint", "previous") == older


def test_a_model_that_looks_damaged_is_kept_beside_an_older_checkpoint_that_is_whole(cluster):
    first = cluster.job(SYNC)
    first.train()
    older = first.predict()
    job = first.but({"train.epochs": 2})
    job.train()
    scores = job.predict()
    rows = Checkpoint(job.checkpoints).files[0]
    whole = rows.read_bytes()
    rows.write_bytes(whole[:-1])
    job.but({"seed": 7}).train("--fresh")
    assert job.predict("--checkpoint", "previous") == older
    (job.checkpoints / "previous" / rows.relative_to(job.checkpoints)).write_bytes(whole)
    assert job.predict("--checkpoint", "previous") == scores


def test_a_model_that_looks_damaged_and_the_whole_one_before_it_are_both_kept(cluster):
    first = cluster.job(SYNC | {"checkpoint.copies": 1}, separate_disks(cluster, 2))
    first.train()
    older = first.predict()
    second = first.but({"seed": 7})
    second.train("--fresh")
    newer = second.predict()
    share = first.servers[1].root / "out/step-63/dense_1"
    share.rename(cluster.dir / "away")
    first.but({"seed": 8}).train("--fresh")
    (cluster.dir / "away").rename(first.servers[1].root / "out/previous/step-63/dense_1")
    assert second.predict("--checkpoint", "previous") == newer
    assert first.but({"checkpoint.dir": "out/previous/previous"}).predict() == older
