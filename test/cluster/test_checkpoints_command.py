"""trainer checkpoints list|verify|prune, embedded and on servers with disks of their own.

Each share is on one disk here. test_copies.py has these commands with two copies.
"""

import shutil
import signal
import time

import pytest
from checkpoint_reader import steps
from harness.shims import Fault

SETTINGS = {
    "train.mode": "sync",
    "checkpoint.every": 20,
    "checkpoint.keep": 9,
    "checkpoint.copies": 1,
}
KEEP_1 = ["--set", "checkpoint.keep=1"]


def separate_servers(cluster, count):
    return [cluster.server(root=f"disk{i}") for i in range(count)]


def trained(cluster, servers, settings=None):
    """The job, and its directory on each disk."""
    job = cluster.job(SETTINGS | (settings or {}), separate_servers(cluster, servers))
    job.train()
    return job, [server.root / "out" for server in job.servers] or [job.checkpoints]


def contents(folders):
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return {path: path.read_bytes() for path in paths if not path.name.startswith(".lock-")}


def flip(folder, pattern):
    (path,) = folder.glob(pattern)
    path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]))
    return path


@pytest.mark.parametrize("servers", [0, 2])
def test_list_and_verify_describe_each_checkpoint_and_name_all_damage(cluster, servers):
    job, disks = trained(cluster, servers, {"checkpoint.full_every": 3})
    (cluster.dir / "train.csv").unlink()
    before = contents(disks)
    listed = job.run("checkpoints", "list", "--json").events("checkpoint")
    kinds = [(event["step"], event["incremental"], event["finished"]) for event in listed]
    assert kinds == [(20, False, False), (40, True, False), (60, True, False), (63, False, True)]
    last = [data for path, data in before.items() if path.match("step-63/*/rows-*")]
    assert listed[-1]["bytes"] == sum(map(len, last))
    lines = job.run("checkpoints", "verify").stdout.splitlines()
    assert lines[2].split()[:2] == ["40", listed[1]["saved_at"]]
    assert lines[2].endswith("incremental on 20, whole") and contents(disks) == before

    damaged = [flip(disks[0], "step-63/embedding_*/*"), flip(disks[-1], "step-63/dense_*/*")]
    manifest = flip(disks[-1], "step-40/manifest")
    reports = job.run("checkpoints", "verify", "--json", status=2).events("checkpoint")
    assert [report["ok"] for report in reports] == [True, False, True, False]
    assert str(manifest) in reports[1]["error"]
    assert all(str(path) in reports[3]["error"] for path in damaged)
    assert all(server.address in reports[3]["error"] for server in job.servers)
    assert "DAMAGED" in job.run("checkpoints", "verify", "--checkpoint", "latest", status=2).stdout
    assert len(job.run("checkpoints", "verify", "--checkpoint", 60, "--json").events()) == 1
    assert str(manifest) in job.run("checkpoints", "list").stdout


@pytest.mark.parametrize("servers", [0, 2])
def test_prune_keeps_the_newest_whole_the_best_and_what_is_not_its_own(cluster, servers):
    stopping = {"train.epochs": 20, "train.eval_every": 20, "train.early_stopping": 4}
    job, disks = trained(cluster, servers, stopping | {"checkpoint.keep": 99})
    listed = job.run("checkpoints", "list", "--json").events()
    (best,) = [event["step"] for event in listed if event["best"]]
    *_, whole, newest = saved = [event["step"] for event in listed]
    flip(disks[0], f"step-{newest}/dense_*/*")
    dead = disks[-1] / "step-9999"
    shutil.copytree(disks[-1] / f"step-{whole}", dead)
    (dead / "manifest").rename(dead / "manifest-00000000000000aa-1.tmp")
    foreign = [disks[-1] / "notes", dead / "notes", disks[0] / f"step-{saved[0]}/dense_0/rows-1"]
    for path in foreign:
        path.write_text("mine")
    if servers:
        # As after a crash in the middle of a commit: the other disk has the manifest.
        (disks[1] / f"step-{whole}/manifest").unlink()
    kept = [best, whole, newest]
    before = contents(disks)

    done = job.run("checkpoints", "prune", "--json", *KEEP_1).done
    assert done["kept"] == kept and done["removed"] == [step for step in saved if step not in kept]
    folders = [disk / f"step-{step}" for disk in disks for step in kept]
    stay = {path for path in before if set(path.parents) & set(folders)} | set(foreign)
    assert contents(disks) == {path: before[path] for path in stay}
    assert done["files"] == len(before) - len(stay)
    assert done["bytes"] == sum(len(data) for path, data in before.items() if path not in stay)
    job.run("checkpoints", "verify", "--checkpoint", whole)
    assert "removed 0 files" in job.run("checkpoints", "prune", *KEEP_1).stdout


def test_prune_removes_nothing_if_no_checkpoint_is_whole(cluster):
    job, disks = trained(cluster, 0)
    for step in steps(job.checkpoints):
        flip(job.checkpoints, f"step-{step}/dense_0/*")
    before = contents(disks)
    assert "no usable checkpoint" in job.run("checkpoints", "prune", *KEEP_1, status=2).stderr
    assert contents(disks) == before


@pytest.mark.parametrize("servers", [0, 2])
def test_beside_a_live_job_prune_is_refused_and_the_others_work(cluster, servers):
    disk = Fault(cluster, "hold", "write", path="/step-60/")
    held = [cluster.server(root="held", env=disk.env)] if servers else []
    job = cluster.job(SETTINGS, separate_servers(cluster, servers // 2) + held)
    trainer = job.start(env=None if servers else disk.env)
    disk.wait(trainer)
    for action in ("list", "verify"):
        assert [e["step"] for e in job.run("checkpoints", action, "--json").events()] == [20, 40]
    assert "a job is writing" in job.run("checkpoints", "prune", *KEEP_1, status=2).stderr
    disk.disarm()
    trainer.wait()
    assert len(job.run("checkpoints", "verify", "--json").events()) == 4


def test_verify_passes_over_a_checkpoint_that_a_live_job_removes_under_it(cluster):
    job, _ = trained(cluster, 0)
    disk = Fault(cluster, "hold", "read", path="/step-20/embedding_0/")
    command = ["trainer", "checkpoints", "verify", "--conf", job.path, "--json"]
    verify = cluster.start(*command, env=disk.env)
    disk.wait(verify)
    job.but({"train.epochs": 2, "checkpoint.keep": 1}).train()
    disk.disarm()
    assert [(event["step"], event["ok"]) for event in verify.wait().events()] == [(126, True)]


@pytest.mark.slow
def test_verify_outlasts_the_deadline_and_leaves_the_server_responsive(cluster):
    job, _ = trained(cluster, 0)
    disk = Fault(cluster, "hold", "read", path="/rows-")
    server = cluster.server(env=disk.env)
    remote = job.but({"cluster.rpc_deadline": "3s"}, [server])
    verify = cluster.start("trainer", "checkpoints", "verify", "--conf", remote.path)
    disk.wait(verify)
    assert len(remote.run("checkpoints", "list", "--json").events()) == 4
    time.sleep(3.5)
    disk.disarm()
    assert verify.wait().stdout.count("whole") == 4


def test_a_manifest_that_reached_one_disk_reaches_the_other_with_the_next_save(cluster):
    fault = Fault(cluster, "fail", "rename", path="/step-40/")
    servers = [cluster.server(root="sound"), cluster.server(root="failing", env=fault.env)]
    job = cluster.job(SETTINGS | {"checkpoint.full_every": 9}, servers)
    assert "training goes on" in job.train()[0].stderr
    assert steps(servers[1].root / "out") == [20, 40, 60, 63]
    reports = job.run("checkpoints", "verify", "--json").events()
    assert [report["full_step"] for report in reports] == [20, 20, 60, 60]


def test_a_signal_ends_a_verify_between_two_blocks(cluster):
    job, _ = trained(cluster, 0)
    disk = Fault(cluster, signal.SIGTERM, "read", path="/rows-")
    verify = job.run("checkpoints", "verify", env=disk.env, status=1)
    assert "interrupted" in verify.stderr and verify.stdout == ""


def test_a_job_that_starts_during_a_prune_waits_for_it(cluster):
    job, _ = trained(cluster, 0)
    disk = Fault(cluster, "hold", "unlink", path="/step-20/")
    command = ["trainer", "checkpoints", "prune", "--conf", job.path, *KEEP_1]
    prune = cluster.start(*command, env=disk.env)
    disk.wait(prune)
    trainer = job.but({"train.epochs": 2}).start()
    time.sleep(1.5)  # Longer than it would wait for another run.
    disk.disarm()
    prune.wait()
    assert trainer.wait().done["rows"] == 2000 and steps(job.checkpoints)[0] == 63


def test_wrong_uses_and_an_empty_directory(cluster):
    job = cluster.job()
    assert "list|verify|prune" in job.run("checkpoints", status=2).stderr
    assert "list|verify|prune" in job.run("checkpoints", "lsit", status=2).stderr
    assert "no --checkpoint" in job.run("checkpoints", "prune", "--checkpoint", 1, status=2).stderr
    nowhere = job.but({"checkpoint.dir": None})
    assert "no checkpoint.dir" in nowhere.run("checkpoints", "list", status=2).stderr
    assert job.run("checkpoints", "list").stdout == ""
    assert "no checkpoint in" in job.run("checkpoints", "verify", status=2).stderr
    assert "'best'" in job.run("checkpoints", "list", "--checkpoint", "best", status=2).stderr
    assert job.run("checkpoints", "prune", "--json").done["files"] == 0
    assert not job.checkpoints.exists()
