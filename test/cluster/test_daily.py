"""conf/systemd/daily.sh, without systemd."""

import os
import shutil
import signal

import pytest
from checkpoint_reader import Checkpoint, id_of, steps
from harness import BUILD, REPOSITORY, clicks

pytestmark = pytest.mark.slow


class Daily:
    def __init__(self, cluster, servers=0):
        self.cluster, self.last = cluster, cluster.dir / "daily.last"
        self.job = cluster.job({"data.sparse": ["row"]}, cluster.servers(servers))

    def deliver(self, day, text=None):
        folder = self.cluster.dir / f"days/2030-01-0{day}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "part.csv").write_text(text or clicks.text(50, seed=day))

    def start(self, *flags, **env):
        script, path = REPOSITORY / "conf/systemd/daily.sh", f"{BUILD}:{os.environ['PATH']}"
        arguments = ["daily", self.cluster.dir / "days", "--conf", self.job.path, *flags]
        return self.cluster.start(script, *arguments, env={"PATH": path} | env)

    def interrupt(self, status=1, **env):
        endless = self.start("--set", "train.epochs=1000000", **env)
        endless.wait_for_log("epoch 2/")
        endless.signal(signal.SIGTERM)
        endless.wait(status)

    def assert_model_has(self, *days):
        newest = Checkpoint(self.cluster.dir / "daily" / self.last.read_text().strip())
        assert set(newest.tables["embedding"].ids.tolist()) == {
            id_of("row", f"r{day}-{index}") for day in days for index in range(50)
        }


@pytest.mark.parametrize("servers", [0, 1])
def test_it_catches_up_and_never_skips_a_day(cluster, servers):
    daily = Daily(cluster, servers)
    daily.start().wait(2)
    daily.deliver(1)
    daily.deliver(3, clicks.text(50) + "1,too,short\n")
    daily.deliver(5)
    daily.start().wait(2)
    assert daily.last.read_text() == "2030-01-01\n"

    daily.deliver(3)
    daily.interrupt()
    assert steps(cluster.dir / "daily/2030-01-03") and daily.last.read_text() == "2030-01-01\n"
    daily.deliver(2)
    daily.start().wait()
    daily.assert_model_has(1, 2, 3, 5)

    daily.deliver(4)
    daily.deliver(6)
    daily.start().wait()
    daily.assert_model_has(1, 2, 3, 4, 5, 6)
    assert daily.start().wait().stdout == ""


def test_a_day_that_was_set_aside_starts_from_the_newest_model(cluster):
    daily = Daily(cluster)
    daily.deliver(1)
    daily.interrupt(75, SHERD_SERVICE="1")
    shutil.rmtree(cluster.dir / "days/2030-01-01")
    daily.deliver(2)
    daily.start().wait()
    daily.deliver(1)
    daily.start().wait()
    daily.assert_model_has(1, 2)


def test_with_no_list_the_days_up_to_the_last_are_finished(cluster):
    daily = Daily(cluster)
    daily.deliver(1)
    daily.deliver(2)
    daily.start().wait()
    (cluster.dir / "daily.done").unlink()
    daily.deliver(3)
    assert daily.start().wait().stdout.count("training on") == 1
    daily.assert_model_has(1, 2, 3)
