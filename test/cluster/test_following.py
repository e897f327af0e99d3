"""`trainer serve` follows a job's checkpoints. `predict` says what each step's scores must be."""

import os
import shutil
import signal
import threading

import pytest
from checkpoint_reader import Checkpoint, steps
from harness import clicks, serving, wait_until
from harness.endless import EndlessJob, own_servers
from harness.shims import Fault
from harness.watching import WatchedFolder, stop

WATCH = {
    "data.train": "in",
    "data.watch": True,
    "data.watch_settle": "10ms",
    "data.sparse": ["row", "user", "item", "tag"],
    "checkpoint.every": 4,
}
FILE_ROWS = 4 * clicks.JOB["train.batch_size"]
STEP = "sherd_serve_model_step"
STALE = "sherd_serve_model_stale"


def updates(served, kind):
    return served.metrics()[f'sherd_serve_model_updates_total{{kind="{kind}"}}']


def await_step(served, step):
    served.process.wait_for(lambda: served.metrics()[STEP] == step, f"step {step} to be served")


def await_stale(served, is_stale=True):
    served.process.wait_for(lambda: served.metrics()[STALE] == is_stale, "a change of staleness")


def scores_of(served, job):
    rows = serving.rows_of(job.cluster.dir / job.settings["data.eval"])
    return serving.printed(served.predict(rows)["scores"])


def train_on_a_file(watched, trainer):
    """Returns the step of its checkpoint."""
    watched.drop(f"{watched.count:02}.csv", FILE_ROWS)
    step = 4 * watched.count
    trainer.wait_for(lambda: step in [e["step"] for e in trainer.events("checkpoint")], "a save")
    return step


class Askers:
    """Threads that ask for the same rows all the time, and keep each distinct answer."""

    def __init__(self, served, rows):
        self.answers, self.failures, self.is_done = set(), [], False
        self.threads = [threading.Thread(target=self.ask, args=(served, rows)) for _ in range(2)]

    def ask(self, served, rows):
        try:
            while not self.is_done:
                reply = served.predict(rows)
                self.answers.add((reply["step"], serving.printed(reply["scores"])))
                os.sched_yield()
        except Exception as failure:  # noqa: BLE001
            self.failures.append(failure)

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self.is_done = True
        for thread in self.threads:
            thread.join()
        assert not self.failures

    def await_step(self, step):
        wait_until(
            lambda: self.failures or step in [answer[0] for answer in list(self.answers)],
            f"an answer from step {step}",
        )


@pytest.mark.threads
@pytest.mark.parametrize(
    ("limits", "servers"),
    [({"table.ttl": 6, "table.precision": "fp16"}, 0), ({"table.max_rows": 1024}, 2)],
    ids=["expiry", "eviction on servers"],
)
def test_each_request_has_the_scores_of_one_step(cluster, limits, servers):
    watched = WatchedFolder(cluster)
    roots = [cluster.dir / f"disk{i}" for i in range(servers)]
    for root in roots:
        root.mkdir()
    settings = WATCH | limits | {"checkpoint.full_every": 4, "checkpoint.keep": 100}
    job = cluster.job(settings, servers=[cluster.server(root=root) for root in roots])
    trainer = job.start()
    saved = [train_on_a_file(watched, trainer)]
    # The first file's rows are those that will be deleted.
    job = job.but({"data.eval": "copies/1"})
    served = serving.start(job)
    with Askers(served, serving.rows_of(cluster.dir / "copies/1")) as askers:
        for _ in range(5):
            askers.await_step(saved[-1])
            saved.append(train_on_a_file(watched, trainer))
        askers.await_step(saved[-1])
    assert sorted(askers.answers) == [(s, job.predict("--checkpoint", s)) for s in saved]
    assert [updates(served, kind) for kind in ("incremental", "full", "failed")] == [4, 1, 0]
    assert served.metrics()["sherd_serve_table_rows"] < 6 * FILE_ROWS
    stop(trainer)


def test_a_watched_job_saves_increments_and_keeps_a_checkpoint_of_the_chain_before(cluster):
    watched = WatchedFolder(cluster)
    job = cluster.job(WATCH | {"checkpoint.keep": 2})
    for files in (2, 4):
        trainer = job.start()
        for _ in range(files):
            train_on_a_file(watched, trainer)
        stop(trainer)
    listed = cluster.run("trainer", "checkpoints", "list", "--conf", job.path, "--json")
    chains = [(e["step"], e["full_step"]) for e in listed.events("checkpoint")]
    assert chains == [(8, 4), (20, 12), (24, 12)]

    trainer = job.but({"checkpoint.full_every": 1}).start()
    for _ in range(2):
        step = train_on_a_file(watched, trainer)
    stop(trainer)
    assert steps(job.checkpoints) == [step - 4, step]
    assert len(list(job.checkpoints.glob(f"step-{step}/embedding_0/rows-*"))) == 1


class Replay:
    """A finished job's checkpoints, which appear in another folder when the test says."""

    def __init__(self, cluster, settings):
        self.source = cluster.job(settings | {"checkpoint.dir": "all", "checkpoint.keep": 100})
        self.source.train()
        self.job = self.source.but({"checkpoint.dir": "out"})
        self.job.checkpoints.mkdir()

    def show(self, step, damaged=None):
        """`damaged` is a glob, of whose files the last written gets a wrong byte."""
        copy = self.job.cluster.scratch("step")
        shutil.copytree(self.source.checkpoints / f"step-{step}", copy)
        if damaged:
            path = max(copy.glob(damaged), key=lambda path: path.stat().st_mtime_ns)
            data = path.read_bytes()
            path.write_bytes(data[:-5] + bytes([data[-5] ^ 1]) + data[-4:])
        self.hide(step)
        copy.rename(self.job.checkpoints / f"step-{step}")

    def hide(self, step):
        if (folder := self.job.checkpoints / f"step-{step}").exists():
            folder.rename(self.job.cluster.scratch("hidden"))

    def assert_served(self, served, step):
        await_step(served, step)
        assert scores_of(served, self.job) == self.source.predict("--checkpoint", step)


CHAINS = {"checkpoint.every": 10, "checkpoint.full_every": 4, "table.ttl": 15}


def test_it_takes_several_increments_at_once_and_goes_back_as_predict_does(cluster):
    replay = Replay(cluster, CHAINS)
    replay.show(10)
    served = serving.start(replay.job)
    replay.show(40)
    replay.assert_served(served, 40)
    assert updates(served, "incremental") == 1
    replay.hide(40)
    replay.assert_served(served, 10)
    replay.show(60)  # Of the next chain, whose full checkpoint it never saw.
    replay.assert_served(served, 60)
    replay.show(63)
    replay.assert_served(served, 63)
    assert [updates(served, kind) for kind in ("incremental", "full", "failed")] == [2, 2, 0]


@pytest.mark.parametrize(
    ("step", "damaged"),
    [(30, "embedding_0/*"), (50, "embedding_0/*"), (30, "dense_0/*"), (30, "manifest")],
    ids=["increment", "full", "dense", "manifest"],
)
def test_a_damaged_checkpoint_leaves_the_last_good_model(cluster, step, damaged):
    replay = Replay(cluster, CHAINS)
    replay.show(10)
    replay.show(20)
    served = serving.start(replay.job)
    replay.show(step, damaged)
    replay.hide(20)  # So that predict falls back further than the model that is served.
    await_stale(served)
    served.process.wait_for_log("; still serving step-20")
    assert f"step-{step}" in served.process.stderr
    assert updates(served, "failed") > 0
    replay.assert_served(served, 20)
    replay.show(step)
    replay.assert_served(served, step)
    await_stale(served, False)


def test_a_load_goes_on_in_a_later_folder_when_its_own_is_pruned(cluster):
    """Or a large table could never be loaded beside a job that saves often."""
    replay = Replay(cluster, CHAINS | {"model.dim": 512})  # It takes several reads.
    replay.show(10)
    fault = Fault(cluster, "hold", "read", path="embedding_0", nth=3)
    command = ["trainer", "serve", "--conf", replay.job.path, "--listen", "127.0.0.1:0"]
    process = cluster.start(*command, "--checkpoint", "latest", env=fault.env)
    fault.wait(process)
    replay.show(20)
    replay.hide(10)
    fault.disarm()
    served = serving.Served(cluster, process)
    assert served.metrics()[STEP] == 10
    replay.assert_served(served, 10)
    served.stop()


def test_a_pinned_checkpoint_stays(cluster):
    replay = Replay(cluster, CHAINS)
    replay.show(10)
    pinned, following = serving.start(replay.job, "--checkpoint", 10), serving.start(replay.job)
    for step in (20, 30):
        replay.show(step)
        await_step(following, step)
    replay.hide(10)
    replay.assert_served(pinned, 10)


def test_a_directory_is_followed_with_no_job_file(cluster):
    replay = Replay(cluster, CHAINS)
    replay.show(10)
    process = cluster.start("trainer", "serve", "out/", "--listen", "127.0.0.1:0")
    served = serving.Served(cluster, process)
    replay.show(20)
    replay.assert_served(served, 20)
    assert served.request("/v2/models/out")[1]["versions"] == ["20"]
    served.stop()


def test_the_next_chain_ends_the_wait_for_a_damaged_increment(cluster):
    replay = Replay(cluster, CHAINS)
    replay.show(10)
    served = serving.start(replay.job)
    replay.show(20, "embedding_0/*")
    await_stale(served)
    replay.show(50)
    replay.assert_served(served, 50)
    await_stale(served, False)


def test_a_disk_that_hangs_holds_up_no_request_and_no_stop(cluster):
    replay = Replay(cluster, CHAINS)
    replay.show(10)
    fault = Fault(cluster, "hang", "read", path="step-20")
    served = serving.start(replay.job.but({"cluster.rpc_deadline": "1s"}), env=fault.env)
    replay.show(20)
    fault.wait(served.process)
    await_stale(served)
    served.process.wait_for_log("out has not answered for")
    replay.assert_served(served, 10)
    served.stop()


def test_after_fresh_the_old_model_stays_until_the_new_run_has_finished(cluster):
    old = cluster.job()
    old.train()
    old_scores = old.predict()
    served = serving.start(old)
    new = old.but({"data.sparse": ["user", "item"], "model.dim": 6, "checkpoint.every": 20})
    trainer = new.but({"train.epochs": 100000}).start("--fresh")
    served.process.wait_for_log("the old model stays until it has finished")
    trainer.signal(signal.SIGTERM)
    trainer.wait(1)
    assert scores_of(served, old) == old_scores != new.predict()
    assert served.metrics()[STALE] == 0

    # Its best checkpoint is not its last, and so is not marked as finished.
    new = new.but({"train.epochs": 50, "train.early_stopping": 1, "train.eval_every": "epoch"})
    new.train("--fresh")
    best = Checkpoint(new.checkpoints).manifest["standing.best_step"]
    assert best < steps(new.checkpoints)[-1]
    served.process.wait_for(lambda: updates(served, "full") == 1, "the new model")
    assert served.metrics()[STEP] == best
    assert scores_of(served, new) == new.predict()


def test_a_fresh_run_under_watch_is_served_from_its_first_checkpoint(cluster):
    old = cluster.job()
    old.train()
    served = serving.start(old)
    watched, new = WatchedFolder(cluster), old.but(WATCH)
    trainer = new.start("--fresh")
    await_step(served, train_on_a_file(watched, trainer))
    assert scores_of(served, new) == new.predict()
    stop(trainer)


def test_it_follows_on_once_its_servers_are_back(cluster):
    server = cluster.server()
    job = cluster.job(servers=[server])
    job.train()
    served = serving.start(job.but({"cluster.rpc_deadline": "2s"}))
    scores = job.predict()
    server.process.kill()
    await_stale(served)
    assert scores_of(served, job) == scores
    server.start()
    await_step(served, job.but({"train.epochs": 2}).train()[0].done["steps"])
    assert scores_of(served, job) == job.predict() != scores
    await_stale(served, False)


def test_16_bit_tables_stay_16_bit(cluster):
    sizes = {}
    for precision in ("fp32", "bf16"):
        job = cluster.job({"table.precision": precision, "checkpoint.dir": precision})
        job = job.but({"model.dim": 255})
        rows = job.train()[0].done["table_rows"]
        served = serving.start(job)
        sizes[precision] = served.metrics()["sherd_serve_table_bytes"]
        assert scores_of(served, job) == job.predict()
    assert sizes["fp32"] - sizes["bf16"] == rows * 256 * 2


@pytest.mark.parametrize("flags", [(), ("--remote-rows",)], ids=["own rows", "remote rows"])
def test_it_does_without_a_server_that_the_job_can_spare(cluster, flags):
    servers = own_servers(cluster, 3)
    job = cluster.job({"cluster.replicas": 2, "cluster.failover_after": "1s"}, servers=servers)
    job.train()
    served = serving.start(job.but({"cluster.rpc_deadline": "1h"}), *flags)
    servers[0].process.kill()
    if flags:
        served.process.wait_for(lambda: served.process.stderr.count("(loaded in") == 2, "a load")
    else:
        await_step(served, job.but({"train.epochs": 2}).train()[0].done["steps"])
    assert scores_of(served, job) == job.predict()
    await_stale(served, False)


def test_it_follows_a_job_to_the_servers_of_a_resize(cluster):
    kept, removed, added = own_servers(cluster, 3)
    settings = {"checkpoint.every": "300ms", "cluster.failover_after": "1s"}
    endless = EndlessJob(cluster, [kept, removed], settings, trainers=1)
    endless.ranks[0].wait_for(lambda: endless.ranks[0].events("checkpoint"), "a save")
    served = serving.start(endless.job.but({"cluster.rpc_deadline": "1h"}))
    endless.resize([kept, added])
    removed.process.kill()
    step = endless.train_on()["step"]
    served.process.wait_for(lambda: served.metrics()[STEP] > step, "a later step")
