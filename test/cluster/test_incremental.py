"""A chain of incremental checkpoints is, to every reader, the full checkpoint of its step."""

import shutil
import signal
import struct

import msgpack
import pytest
from checkpoint_reader import Checkpoint, steps, stray_files, xxh3
from harness import audit, exports
from harness.library import Client, Failure
from harness.shims import SAVE_CALLS, Fault
from harness.wire import Connection, Type

# Each row of the data brings an id of its own, so most rows do not change between two saves.
PLAIN = {
    "train.mode": "sync",
    "data.sparse": ["row", "user", "item"],
    "checkpoint.every": 10,
    "checkpoint.keep": 99,
    "checkpoint.full_every": 4,
}
FULL = {"checkpoint.full_every": 1, "checkpoint.dir": "full"}
STEPS = [10, 20, 30, 40, 50, 60, 63]
DELETIONS = {
    "nothing": {},
    "expiry": {"table.ttl": 17},
    "eviction": {"table.max_rows": 1024},
    "admission": {"table.ttl": 12, "table.admit_after": 2, "table.precision": "fp16"},
}


def bits(directory, step=None):
    checkpoint = Checkpoint(directory, step)
    ages = {name: table.steps.tolist() for name, table in checkpoint.tables.items()}
    return checkpoint.fingerprint(), ages


def full_steps(job):
    return [event["full_step"] for event in job.run("checkpoints", "list", "--json").events()]


def train_in_full(job):
    twin = job.but(FULL, servers=[])
    twin.train()
    return twin


def forget_after(job, step):
    for later in steps(job.checkpoints):
        if later > step:
            shutil.rmtree(job.checkpoints / f"step-{later}")


@pytest.mark.parametrize("deletions", DELETIONS)
def test_a_chain_has_the_bits_of_a_full_checkpoint_on_any_number_of_servers(cluster, deletions):
    servers = cluster.servers(3)
    job = cluster.job(PLAIN | DELETIONS[deletions], servers[:2])
    job.train()
    full = train_in_full(job)
    assert full_steps(job) == [10, 10, 10, 10, 50, 50, 50] and full_steps(full) == STEPS
    assert all(bits(job.checkpoints, step) == bits(full.checkpoints, step) for step in STEPS)
    assert (Checkpoint(job.checkpoints, 40).deleted > 0) == (deletions != "nothing")
    assert stray_files(job.checkpoints) == []

    folded = exports.export(job, "checkpoint", "--checkpoint", 40)
    assert Checkpoint(folded).bases == [] and bits(folded) == bits(full.checkpoints, 40)

    for others in (servers, []):
        forget_after(job, 40)
        assert job.but(servers=others).train()[0].done["rows"] == 2000 - 40 * 32
        assert bits(job.checkpoints) == bits(full.checkpoints)


def test_an_increment_writes_only_what_changed(cluster):
    job = cluster.job(PLAIN | {"data.sparse": ["row"], "checkpoint.full_every": 99})
    saves = job.train()[0].events("checkpoint")
    listed = job.run("checkpoints", "list", "--json").events()
    assert [save["bytes"] for save in saves] == [event["bytes"] for event in listed]
    assert [event["table_rows"] for event in listed] == [min(2000, 32 * step) for step in STEPS]
    checkpoint = Checkpoint(job.checkpoints)
    # The rows of the step of a cut go into the next increment too.
    assert [base[3] for base in checkpoint.bases] == [320] + [352] * 5
    assert listed[-1]["chain_bytes"] == sum(path.stat().st_size for path in checkpoint.files)


def test_scores_exports_and_warm_starts_follow_a_chain(cluster):
    job = cluster.job(PLAIN | DELETIONS["expiry"] | {"checkpoint.keep": 1}, cluster.servers(2))
    job.train()
    full = train_in_full(job)
    assert steps(job.checkpoints) == [63] and full_steps(job) == [50]
    assert job.predict() == full.predict()
    assert "builds on step-50" in cluster.run("trainer", "inspect", job.checkpoints).stdout

    def exported(source):
        _, tensors = exports.read_safetensors(exports.export(source, "safetensors"))
        return sorted(zip(tensors["embedding.ids"], tensors["embedding.linear"], strict=True))

    def warm_started(source):
        old = source.settings["checkpoint.dir"]
        warm = source.but({"checkpoint.init_from": old, "checkpoint.dir": f"after-{old}"})
        warm.train()
        return bits(warm.checkpoints)

    assert exported(job) == exported(full)
    assert warm_started(job) == warm_started(full)


def test_a_copy_that_has_lost_its_hard_links_verifies_prunes_and_trains_on(cluster):
    job = cluster.job(PLAIN | DELETIONS["expiry"])
    job.train()
    shutil.copytree(job.checkpoints, cluster.dir / "copy")
    copy = job.but({"checkpoint.dir": "copy", "checkpoint.keep": 1})
    forget_after(copy, 40)
    assert "kept 1 checkpoint;" in copy.run("checkpoints", "prune").stdout
    assert copy.run("checkpoints", "verify").stdout.endswith("incremental on 10, whole\n")
    assert copy.train()[0].done["rows"] == 2000 - 40 * 32
    assert bits(copy.checkpoints) == bits(job.checkpoints)


@pytest.mark.parametrize("mode", [pytest.param("async", marks=pytest.mark.threads), "geo"])
def test_no_update_falls_between_two_cuts_while_workers_run_freely(cluster, mode):
    settings = {"train.mode": mode, "train.threads": 2, "train.batch_size": 8}
    settings |= {"checkpoint.every": 7, "checkpoint.keep": 1, "checkpoint.full_every": 1000}
    job = cluster.job(audit.SETTINGS | settings, cluster.servers(2), trainers=2)
    job.train()
    assert Checkpoint(job.checkpoints).bases
    audit.assert_each_row_applied(job)


def test_the_best_checkpoint_keeps_its_bases_when_their_own_folders_go(cluster):
    settings = {"train.epochs": 9, "train.eval_every": 10, "train.early_stopping": 4}
    job = cluster.job(PLAIN | settings | {"checkpoint.keep": 1, "checkpoint.full_every": 999})
    job.train()
    best, last = job.run("checkpoints", "verify", "--json").events()
    assert best["best"] and best["incremental"] and not last["best"]
    assert bits(job.checkpoints, best["step"]) == bits(train_in_full(job).checkpoints, best["step"])


@pytest.mark.parametrize("spoil", ["flip", "delete"])
def test_a_damaged_base_is_named_and_a_resume_falls_back_to_a_whole_chain(cluster, spoil):
    job = cluster.job(PLAIN)
    job.train()
    expected, base = bits(job.checkpoints), Checkpoint(job.checkpoints).files[0]
    if spoil == "flip":
        base.write_bytes(base.read_bytes()[:-1] + bytes([base.read_bytes()[-1] ^ 1]))
    else:
        base.unlink()
    whole = 40 if spoil == "flip" else 60
    reports = job.run("checkpoints", "verify", "--json", status=2).events("checkpoint")
    assert [report["ok"] for report in reports] == [step <= whole for step in STEPS]
    refusal = job.run("export", "--format", "text", "--output", "m.txt", status=2).stderr
    resumed = job.train()[0]
    for text in (reports[-1]["error"], refusal, resumed.stderr):
        assert f"the base from step-50: {base}" in text
    assert resumed.done["rows"] == 2000 - whole * 32 and bits(job.checkpoints) == expected
    job.run("checkpoints", "verify")


@pytest.mark.parametrize("call", ["write", "rename", "hardlink"])
def test_a_failed_save_or_link_on_one_server_loses_no_row_of_the_next(cluster, call):
    fault = Fault(cluster, "fail", call, path="/step-30/")
    # The other server waits, or it might commit the folder first and leave nothing to rename.
    turn = Fault(cluster, "hold", "rename", path="/step-30/")
    servers = [cluster.server(env=turn.env), cluster.server(env=fault.env)]
    job = cluster.job(PLAIN | DELETIONS["expiry"], servers)
    trainer = job.start()
    fault.wait(trainer)
    turn.disarm()
    log = trainer.wait().stderr
    assert ("training goes on" in log) == (call != "hardlink")
    assert ("saving the table in full" in servers[1].process.stderr) == (call == "hardlink")
    full, saved = train_in_full(job), steps(job.checkpoints)
    assert all(bits(job.checkpoints, step) == bits(full.checkpoints, step) for step in saved)
    assert saved[-1] == 63 and stray_files(job.checkpoints) == []


def test_a_job_whose_last_checkpoint_is_deleted_under_it_saves_in_full(cluster):
    disk = Fault(cluster, "hold", "mkdir", path="/step-30")
    job = cluster.job(PLAIN)
    trainer = job.start(env=disk.env)
    disk.wait(trainer)
    shutil.rmtree(job.checkpoints / "step-20")
    disk.disarm()
    assert "cannot build on" in trainer.wait().stderr
    assert full_steps(job)[:3] == [10, 30, 30]
    assert bits(job.checkpoints) == bits(train_in_full(job).checkpoints)


def test_a_rollback_and_a_fresh_start_begin_new_chains(cluster):
    crash = Fault(cluster, signal.SIGKILL, "write", path="/step-40/")
    servers = [cluster.server(), cluster.server(env=crash.env)]
    job = cluster.job(PLAIN | DELETIONS["eviction"], servers)
    trainer = job.start()
    servers[1].process.wait(-signal.SIGKILL)
    servers[1].restart()
    trainer.wait()
    expected = bits(train_in_full(job).checkpoints)
    assert full_steps(job) == [10, 10, 10, 40, 40, 40, 40] and bits(job.checkpoints) == expected
    job.train("--fresh")
    assert full_steps(job) == [10, 10, 10, 10, 50, 50, 50] and bits(job.checkpoints) == expected
    assert stray_files(job.checkpoints) == []


def test_saves_at_one_step_each_hold_the_writes_between_them(cluster):
    server = Connection(cluster, cluster.server())
    schema = msgpack.packb({"name": "rows", "dim": 1, "optimizer.lr": 1.0})
    sizes = {"trainers": 1, "workers": 1, "shards": 1}
    server.call(Type.JOIN, dir="out", schema=schema, token=1, deadline_ms=600_000, **sizes)
    server.generation = 1
    server.call(Type.LOAD)
    server.call(Type.HOLD, hold_step=2**64 - 1)
    server.call(Type.OPEN)
    manifest, expected = b"", {}
    for sequence, (row_id, moves) in enumerate([(7, 1), (0, 1), (8, 0), (7, 0), (9, 1), (0, 0)]):
        step = server.send_gradient(sequence, [row_id], [-1.0], steps=moves)["step"]
        expected[row_id] = expected.get(row_id, 0) + 1
        save = {"save_id": sequence + 1, "step": step, "marks": struct.pack("<Q", sequence + 1)}
        server.call(Type.HOLD)
        saved = server.call(Type.SAVE, base=manifest, hold_step=2**64 - 1, **save)
        files = {"tables": schema, "files": saved["files"], "bases": saved.get("bases", b"")}
        body = struct.pack("<Q", 1) + msgpack.packb(save | sizes | files)
        manifest = b"SHERDCKP" + struct.pack("<Q", xxh3(body)) + body
        assert "error" not in server.call(Type.COMMIT, manifest=manifest)
        assert "error" not in server.call(Type.SWEEP, step=step, keep=1)
        checkpoint = Checkpoint(cluster.dir / "out")
        table = checkpoint.tables["rows"]
        assert dict(zip(table.ids.tolist(), table.weights[:, 0], strict=True)) == expected
        assert len(checkpoint.bases) == sequence and stray_files(cluster.dir / "out") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("calls", "path"), [(SAVE_CALLS + ",mkdir,hardlink,unlink", "/step-4"), ("unlink", "/step-2")]
)
def test_a_kill_at_each_call_of_an_increment_and_its_pruning_leaves_a_whole_chain(
    cluster, calls, path
):
    """The first save's writes are not counted: it runs beside training, so their number varies."""
    settings = {"train.batch_size": 500, "checkpoint.every": 2, "checkpoint.keep": 1}
    job = cluster.job(PLAIN | settings | {"data.eval": None})
    full = job.but(FULL | {"checkpoint.keep": 2})
    full.train()
    watch = Fault(cluster, "watch", calls, path=path, times=0)
    job.start(env=watch.env).wait()
    assert {call for call, _ in watch.hits} == set(calls.split(","))
    for nth in range(1, len(watch.hits) + 1):
        kill = Fault(cluster, signal.SIGKILL, calls, path=path, nth=nth)
        shutil.rmtree(job.checkpoints)
        job.start(env=kill.env).wait(-signal.SIGKILL)
        job.run("checkpoints", "prune")
        (step,) = steps(job.checkpoints)
        assert bits(job.checkpoints) == bits(full.checkpoints, step)
        assert stray_files(job.checkpoints) == [], kill.hits


def test_a_libsherd_program_saves_incrementally(cluster):
    server = cluster.server()
    with pytest.raises(Failure, match="full_every is at most 1000"):
        Client(cluster, [server], full_every=1001)
    client = Client(cluster, [server], dir="out", full_every=2)
    for sequence, ids in enumerate([range(1000), [7], [8]]):
        client.send(sequence, ids, [[-1, 0]] * len(ids)).wait()
        client.checkpoint().wait()
    chains = [len(list(cluster.dir.glob(f"out/step-{step}/*_0/rows-*"))) for step in (1, 2, 3)]
    assert chains == [1, 2, 1]
    client.close()
    shutil.rmtree(cluster.dir / "out/step-3")
    server.restart()
    assert Client(cluster, [server], dir="out", resume=1).read([7, 8]) == [[2, 0], [1, 0]]
