"""What a user does to a job between its runs, or beside one."""

import shutil
import signal

import pytest
from checkpoint_reader import steps
from harness import clicks, wait_until
from harness.shims import Fault

ENDLESS = {"train.epochs": 1_000_000, "checkpoint.every": 50}
STOPPING = {"train.mode": "sync", "train.early_stopping": 1, "train.eval_metric": "logloss"}


def start_and_wait_for_a_save(job, *flags):
    rank = job.start(*flags)
    rank.wait_for(lambda: rank.events("checkpoint"), "a checkpoint")
    return rank


def interrupt(rank):
    rank.signal(signal.SIGTERM)
    return rank.wait(1)


@pytest.mark.parametrize("keeps_a_copy", [False, True])
def test_with_its_directory_gone_a_job_starts_again_though_the_server_has_it(cluster, keeps_a_copy):
    job = cluster.job(ENDLESS, cluster.servers(1))
    interrupt(start_and_wait_for_a_save(job))
    saved = steps(job.checkpoints)
    if keeps_a_copy:
        job.checkpoints.rename(cluster.dir / "copy")
    else:
        shutil.rmtree(job.checkpoints)

    rank = interrupt(start_and_wait_for_a_save(job))
    assert rank.events("checkpoint")[0]["step"] == 50
    assert steps(job.checkpoints)[-1] == rank.events("checkpoint")[-1]["step"]
    assert not keeps_a_copy or steps(cluster.dir / "copy") == saved


def test_a_job_that_was_stopped_in_an_evaluation_starts_again_too(cluster):
    job = cluster.job(ENDLESS | {"train.eval_every": "epoch"}, cluster.servers(1))
    stop = Fault(cluster, signal.SIGTERM, "read", "eval.csv", armed=False)
    rank = job.start(env=stop.env)
    rank.wait_for(lambda: rank.events("checkpoint"), "a checkpoint")
    stop.arm()
    assert rank.wait(1).events("checkpoint")[-1]["step"] % 63 == 0
    shutil.rmtree(job.checkpoints)
    assert interrupt(start_and_wait_for_a_save(job)).events("checkpoint")[0]["step"] == 50


def test_a_running_job_makes_its_directory_again(cluster):
    job = cluster.job(ENDLESS)
    rank = start_and_wait_for_a_save(job)
    job.checkpoints.rename(cluster.dir / "moved")
    wait_until(lambda: job.checkpoints.exists(), "a new directory")
    assert interrupt(rank).events("checkpoint")[-1]["step"] == steps(job.checkpoints)[-1]


def test_a_frozen_trainer_does_not_keep_a_new_job_out_of_the_directory(cluster):
    job = cluster.job(ENDLESS | {"cluster.rpc_deadline": "4s"}, cluster.servers(1))
    frozen = start_and_wait_for_a_save(job)
    frozen.freeze()
    assert job.but({"train.epochs": 1}).train("--fresh")[0].done["steps"] == 63
    frozen.signal(signal.SIGCONT)
    assert "take" in frozen.wait(1).stderr
    assert steps(job.checkpoints) == [50, 63]


def test_eval_works_beside_a_job_that_prunes_its_checkpoints(cluster):
    job = cluster.job(ENDLESS | {"checkpoint.every": 20, "checkpoint.keep": 1})
    rank = start_and_wait_for_a_save(job)
    for _ in range(15):
        assert job.run("eval", "--json").done["eval"]["rows"] == clicks.EVAL_ROWS
    interrupt(rank)


def test_eval_finds_the_successor_of_a_checkpoint_that_goes_at_any_of_its_opens(cluster):
    job = cluster.job({"checkpoint.keep": 1})
    job.train()
    opens = Fault(cluster, "watch", "open", path="step-", times=0)
    job.run("eval", env=opens.env)
    assert opens.hits
    for nth in range(1, len(opens.hits) + 1):
        pause = Fault(cluster, "hold", "open", path="step-", nth=nth)
        reader = cluster.start("trainer", "eval", "--conf", job.path, "--json", env=pause.env)
        pause.wait(reader)
        job.but({"train.epochs": nth + 1}).train()
        pause.disarm()
        assert steps(job.checkpoints) == [reader.wait().done["eval"]["step"]] == [63 * (nth + 1)]


def test_a_bad_eval_row_between_epochs_loses_no_training(cluster):
    job = cluster.job({"train.epochs": 3, "train.eval_every": "epoch"})
    (cluster.dir / "eval.csv").write_text(clicks.text(20_000) + "7,r,u,i,t,1,1\n")
    assert "eval.csv:20002" in job.train(status=2)[0].stderr
    assert steps(job.checkpoints) == [63]


def test_without_early_stopping_a_longer_run_forgets_the_best(cluster):
    job = cluster.job(STOPPING)
    job.train()
    longer = job.but({"train.early_stopping": 0, "train.epochs": 3})
    assert longer.train()[0].done["eval"]["step"] == 3 * 63
    assert longer.predict() == longer.predict("--checkpoint", "latest")


def test_scores_on_other_eval_data_are_not_compared(cluster):
    job = cluster.job(STOPPING | {"data.eval": "train.csv"})
    job.train()
    rows = [line.split(",", 1) for line in clicks.lines(300, seed=5)]
    flipped = [f"{1 - int(label)},{rest}" for label, rest in rows]
    (cluster.dir / "flipped.csv").write_text("\n".join([clicks.HEADER, *flipped]))
    longer = job.but({"data.eval": "flipped.csv", "train.epochs": 5})
    assert longer.train()[0].done["eval"]["step"] == 2 * 63


def test_more_patience_goes_on_from_where_a_job_stopped(cluster):
    overfit = STOPPING | {"data.sparse": ["user", "item", "row"], "train.epochs": 30}
    job = cluster.job(overfit | {"train.eval_every": 63}, cluster.servers(1), 2)
    first, second = (rank.done for rank in job.train())
    assert second["steps"] == first["steps"] and second["table_rows"] == first["table_rows"]
    assert "already finished" in job.but({"train.epochs": 40}).train()[0].stderr
    resumed = job.but({"train.early_stopping": 2}).train()[0]
    assert [event["step"] for event in resumed.events("eval")] == [first["steps"] + 63]


def test_another_mode_goes_on_from_the_start_of_the_epoch(cluster):
    job = cluster.job({"train.mode": "sync", "train.threads": 2, "checkpoint.every": 20})
    job.train()
    shutil.rmtree(job.checkpoints / "step-63")
    resumed = job.but({"train.mode": "async"}).train("--resume")[0]
    assert resumed.done["rows"] == clicks.TRAIN_ROWS


@pytest.mark.parametrize("name", ["new.csv", "train.csv"])
def test_predict_does_not_write_over_its_input_or_the_jobs_data(cluster, name):
    job = cluster.job()
    job.train()
    clicks.write(cluster.dir / "new.csv", 5)
    before = (cluster.dir / name).read_bytes()
    refusal = job.run("predict", "--input", "new.csv", "--output", f"./{name}", status=2)
    assert "would replace" in refusal.stderr
    assert (cluster.dir / name).read_bytes() == before


def test_a_dash_in_an_override_is_standard_input(cluster):
    job = cluster.job()
    with open(cluster.dir / "train.csv") as rows:
        assert (
            job.start("--set", "data.train=-", stdin=rows).wait(0).done["rows"] == clicks.TRAIN_ROWS
        )


def test_yesterdays_job_can_be_dropped_while_todays_runs(cluster):
    server = cluster.server()
    monday = cluster.job(ENDLESS | {"checkpoint.dir": "monday"}, [server])
    interrupt(start_and_wait_for_a_save(monday))
    tuesday = start_and_wait_for_a_save(monday.but({"checkpoint.dir": "tuesday"}))
    cluster.run("pserver", "drop", "clicks", server.address)
    assert [job["dir"] for job in server.jobs()] == ["tuesday"]
    interrupt(tuesday)
