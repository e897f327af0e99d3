"""Readiness, status, restarts, the watchdog and the journal. The test plays the manager."""

import os
import re
import signal

import pytest
from checkpoint_reader import steps
from harness import wait_until
from harness.manager import ALIVE, READY, STOPPING, Manager
from harness.shims import Fault


def test_a_server_is_ready_once_it_listens_and_says_when_it_stops(cluster, tmp_path_factory):
    manager = Manager(cluster, tmp_path_factory.mktemp("n") / "s", watchdog=False)
    server = cluster.server(start=False)
    process = cluster.start("pserver", "--listen", server.address, env=manager.env)
    manager.wait_for(READY)
    assert server.jobs() == []
    cluster.run("pserver", "--listen", server.address, env=manager.env, status=1)
    process.signal(signal.SIGTERM)
    process.wait()
    assert manager.take() == [STOPPING]


def test_readiness_reaches_a_manager_whose_queue_was_full(cluster):
    manager = Manager(cluster, watchdog=False, reading=False)
    manager.fill_queue()
    cluster.server(env=manager.env)
    manager.start_reading()
    manager.wait_for(READY)


def test_a_server_stays_alive_and_asks_for_time_while_its_job_saves(cluster):
    manager, disk = Manager(cluster), Fault(cluster, "hold", "write", path="rows-")
    server = cluster.server(env=manager.env | disk.env)
    trainer = cluster.job({"train.epochs": 1_000_000}, [server]).start()
    trainer.wait_for(lambda: any(job["step"] for job in server.jobs()), "a step")
    manager.take()
    server.process.signal(signal.SIGTERM)
    manager.wait_for(STOPPING)
    disk.wait(server.process)
    manager.wait_for_pings()
    manager.wait_for("EXTEND_TIMEOUT_USEC=60000000")
    disk.disarm()
    assert "loses" not in server.process.wait().stderr


def test_a_trainer_is_ready_only_with_a_sound_job(cluster):
    manager = Manager(cluster)
    env = manager.env | {"WATCHDOG_PID": str(os.getpid())}
    job = cluster.job()
    job.start("--set", "data.train=absent.csv", env=env).wait(2)
    assert manager.take() == [] and "absent.csv" in manager.status
    job.start(env=env).wait()
    assert manager.take() == [READY] and manager.status == "finished"


@pytest.mark.parametrize("key", ["checkpoint.dir", "train.log_dir", "cluster.secret_file"])
def test_paths_and_the_secret_are_checked_before_readiness(cluster, key):
    manager = Manager(cluster, watchdog=False)
    servers = [cluster.reserve_address()] if key == "cluster.secret_file" else []
    trainer = cluster.job({key: "train.csv/x"}, servers).start(env=manager.env).wait(2)
    assert manager.take() == [] and key in manager.status and key in trainer.stderr


def test_a_slow_data_check_does_not_put_off_readiness(cluster):
    manager, disk = Manager(cluster), Fault(cluster, "hold", "open,read", path="train.csv", times=0)
    trainer = cluster.job().start(env=manager.env | disk.env)
    manager.wait_for(READY)
    assert disk.hits and manager.status.startswith("checking")
    disk.disarm()
    trainer.wait()


@pytest.mark.threads
def test_every_rank_shows_its_phase_step_and_rate(cluster):
    job = cluster.job({"train.epochs": 1_000_000}, cluster.servers(1), trainers=2)
    managers = [Manager(cluster), Manager(cluster)]
    for rank, manager in enumerate(managers):
        job.start(rank=rank, env=manager.env)
    for manager in managers:
        wait_until(
            lambda m=manager: re.fullmatch(r"training: step [1-9]\d*, [1-9]\d* rows/s", m.status),
            "a rate",
        )


@pytest.mark.parametrize(
    "is_unit, can_save, status", [(True, True, 75), (True, False, 1), (False, True, 1)]
)
def test_only_a_unit_that_has_saved_stops_cleanly(cluster, is_unit, can_save, status):
    disk = Fault(cluster, "fail", "write", path="rows-", times=0, armed=not can_save)
    job = cluster.job({"train.epochs": 1_000_000})
    trainer = job.start(env=disk.env | ({"SHERD_SERVICE": "1"} if is_unit else {}))
    trainer.wait_for_log("epoch 2/")
    trainer.signal(signal.SIGTERM)
    trainer.wait(status)
    assert bool(steps(job.checkpoints)) == can_save


def unit_env(cluster):
    (cluster.dir / "run").mkdir()
    return {"SHERD_SERVICE": "1", "RUNTIME_DIRECTORY": str(cluster.dir / "run")}


def test_a_lasting_failure_ends_the_restarts(cluster):
    job, env = cluster.job({"data.pipe_command": "exit 7"}), unit_env(cluster)
    for _ in range(10):
        job.start(env=env).wait(1)
    assert re.search("giving up after 10 .*pipe_command", job.start(env=env).wait(2).stderr)
    job.but({"data.pipe_command": "cat"}).start(env=env).wait()


def test_progress_and_an_absent_server_do_not_use_up_the_restarts(cluster):
    env = unit_env(cluster)
    broken = cluster.job({"data.pipe_command": "exit 7"})
    for _ in range(9):
        broken.start(env=env).wait(1)
    away = cluster.job({"cluster.rpc_deadline": "100ms"}, [cluster.reserve_address()])
    for _ in range(2):
        away.start(env=env).wait(1)
    manager = Manager(cluster)
    trainer = cluster.job({"train.epochs": 1_000_000}).start(env=env | manager.env)
    for _ in range(2):
        manager.status = ""
        wait_until(lambda: re.search(r"step \d{3}", manager.status), "a hundred steps")
    trainer.kill()
    for _ in range(2):
        broken.start(env=env).wait(1)


def test_launch_speaks_for_all_its_children(cluster):
    manager = Manager(cluster, watchdog=False)
    cluster.job().run("launch", "--pservers", 2, "--trainers", 2, env=manager.env)
    assert manager.take() == [READY]


@pytest.mark.threads
def test_a_trainer_is_ready_and_alive_while_it_waits_for_a_server(cluster):
    manager, server = Manager(cluster), cluster.server(start=False)
    trainer = cluster.job({}, [server]).start(env=manager.env)
    manager.wait_for(READY)
    manager.wait_for_pings()
    server.start()
    assert trainer.wait().done["steps"] == 63


@pytest.mark.parametrize("call", ["write", "read"], ids=["save", "load"])
@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.threads)])
def test_a_slow_disk_does_not_starve_the_watchdog(cluster, remote, call):
    job = cluster.job()
    job.train()
    disk = Fault(cluster, "hold", call, path="rows-")
    of_trainer, of_server = Manager(cluster), Manager(cluster)
    servers = cluster.servers(remote, env=disk.env | of_server.env)
    job = job.but({"train.epochs": 2}, servers)
    trainer = job.start(env=of_trainer.env | ({} if remote else disk.env))
    disk.wait(trainer)
    of_trainer.wait_for_pings()
    if remote:
        of_server.wait_for_pings()
    disk.disarm()
    assert trainer.wait().done["steps"] == 126


def test_one_stuck_loop_silences_a_server(cluster):
    stuck, sound = Manager(cluster), Manager(cluster)
    loop = Fault(cluster, "hold", "send")
    server = cluster.server(env=loop.env | stuck.env)
    cluster.server(env=sound.env)
    cluster.start("pserver", "status", server.address)
    loop.wait(server.process)
    stuck.take()
    sound.wait_for_pings(8)
    # One may have been on its way, and one more is owed for the loop's last turn.
    assert stuck.take().count(ALIVE) <= 2
    loop.disarm()
    stuck.wait_for_pings()


def test_lines_have_priorities_only_in_the_journal(cluster):
    job = cluster.job({"checkpoint.dir": None})
    journal = cluster.scratch("journal")
    with journal.open("w") as stream:
        found = journal.stat()
        env = {"JOURNAL_STREAM": f"{found.st_dev}:{found.st_ino}"}
        job.start(env=env | {"NOTIFY_SOCKET": "nonsense"}, stderr=stream).wait()
        cluster.run("pserver", "--nonsense", env=env, stderr=stream, status=2)
    warning, *notices, error = journal.read_text().splitlines()
    assert warning.startswith("<4>trainer: warning: NOTIFY_SOCKET")
    assert {line[:3] for line in notices} == {"<6>"}
    assert error.startswith("<3>pserver: error: ")
    assert job.start(env=env).wait().stderr.startswith("trainer: ")
