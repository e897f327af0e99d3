"""`trainer launch`: a whole cluster from one command."""

import contextlib
import os
import pty
import re
import signal
from pathlib import Path

import pytest
from checkpoint_reader import Checkpoint
from harness import clicks, wait_until

ENDLESS = {"train.epochs": 1_000_000, "checkpoint.every": 50}


def launch(job, *flags, **options):
    sizes = ["--pservers", 2, "--trainers", 2]
    return job.cluster.start("trainer", "launch", "--conf", job.path, *sizes, *flags, **options)


def children(process):
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for path in lists for pid in path.read_text().split()]


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_launch_gives_the_model_of_a_cluster_started_by_hand(cluster):
    job = cluster.job({"train.mode": "sync"})
    launched = launch(job, "--json", "--set", "seed=5", cwd="/").wait()
    by_hand = job.but({"checkpoint.dir": "by-hand", "seed": 5}, cluster.servers(2), trainers=2)
    first = by_hand.train()[0].done
    assert len(launched.events("done")) == 1 and launched.done["rows"] == clicks.TRAIN_ROWS
    assert all(launched.done[key] == first[key] for key in ("eval", "steps", "table_rows"))
    assert Checkpoint(job.checkpoints).manifest["shards"] == 2
    assert job.predict() == by_hand.predict()

    assert launch(job, "--json", "--set", "seed=5").wait().done["rows"] == 0
    assert launch(job, "--json", "--fresh").wait().done["rows"] == clicks.TRAIN_ROWS


def test_launch_exits_as_its_trainers_do(cluster):
    (cluster.dir / "bad.csv").write_text(clicks.text(100) + "2,r,u,i,t,1,1\n")
    failed = launch(cluster.job({"data.train": "bad.csv"}), "--json").wait(2)
    assert "bad.csv:102" in failed.events()[-1]["message"]
    diverging = cluster.job({"train.dense_optimizer": {"type": "sgd", "lr": 1e6}})
    assert "step" in launch(diverging).wait(3).stderr


@pytest.mark.parametrize("stop, status", [(signal.SIGTERM, 1), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_child_outlives_launch(cluster, stop, status):
    job = cluster.job(ENDLESS)
    launched = launch(job, "--json")
    launched.wait_for(lambda: launched.events("checkpoint"), "a save")
    members = children(launched)
    assert len(members) == 4
    launched.signal(stop)
    launched.wait(status)
    wait_until(lambda: not any(map(is_running, members)), "the children to end")
    assert Checkpoint(job.checkpoints).step >= 50


def test_the_servers_together_stay_within_the_machines_memory(cluster):
    launched = launch(cluster.job(ENDLESS), "--json")
    launched.wait_for(lambda: launched.events("checkpoint"), "a save")
    commands = [Path(f"/proc/{pid}/cmdline").read_text().split("\0") for pid in children(launched)]
    limits = [int(words[words.index("--memory") + 1]) for words in commands if "--memory" in words]
    assert len(limits) == 2
    assert sum(limits) < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_the_criteo_job_trains_embedded_and_launched(cluster):
    path = clicks.shared("jobs/criteo.yaml")
    rows = len(clicks.shared("data/criteo/train.tsv").read_text().splitlines())
    for command in ([], ["launch", "--pservers", 2, "--trainers", 2]):
        done = cluster.run("trainer", *command, "--conf", path, "--json").done
        assert done["rows"] == rows and 0 < done["loss"] < 3


def test_a_terminal_gets_one_bar_that_no_other_process_writes_into(cluster):
    job = cluster.job(ENDLESS | {"checkpoint.every": "1h"})
    screen, terminal = pty.openpty()
    cluster.defer(lambda: os.close(screen))
    launcher = launch(job, stderr=terminal)
    os.close(terminal)
    os.set_blocking(screen, False)
    shown = bytearray()

    def drawn():
        with contextlib.suppress(OSError):
            shown.extend(os.read(screen, 1 << 16))
        return shown.decode().split("\r\033[K")

    def bars():
        return [text for text in drawn()[:-1] if text.startswith("[")]

    launcher.wait_for(lambda: len(bars()) >= 3 and b"trainer[1]: epoch" in shown, "three bars")
    launcher.signal(signal.SIGTERM)
    wait_until(lambda: drawn() and launcher.status == 1, "the end")
    for bar in bars():
        assert re.fullmatch(r"\[-{16}\] +0%  \d+ rows/s  loss [\d.]+  AUC \S+  \S+ left", bar)
