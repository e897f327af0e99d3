"""For jobs with data.watch: their settings, their folder, and their end."""

import gzip
import signal

from . import audit, clicks

WATCH = audit.SETTINGS | {
    "data.train": "in",
    "data.watch": True,
    "data.watch_settle": "10ms",
    "train.threads": 2,
    "train.batch_size": 8,
    "train.geo_steps": 2,
}


class WatchedFolder:
    """A folder to drop files in. It keeps copies, for the audit, of those that should count."""

    def __init__(self, cluster):
        self.cluster, self.count = cluster, 0
        self.path, self.copies = cluster.dir / "in", cluster.dir / "copies"
        self.path.mkdir()
        self.copies.mkdir()

    def write(self, name, text):
        (self.path / name).parent.mkdir(exist_ok=True)
        temporary = self.cluster.scratch("temporary")
        temporary.write_bytes(
            gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
        )
        temporary.rename(self.path / name)

    def drop(self, name, rows=45):
        self.count += 1
        text = clicks.text(rows, seed=self.count)
        (self.copies / str(self.count)).write_text(text)
        self.write(name, text)
        return self.copies / str(self.count)

    def await_rest(self, leader, files=None):
        count = self.count if files is None else files
        leader.wait_for_log(f": {count} file{'' if count == 1 else 's'} so far; waiting")

    def audit(self, job):
        audit.assert_each_row_applied(job.but({"data.train": "copies/*"}))


def stop(*ranks):
    for rank in ranks:
        rank.signal(signal.SIGTERM)
    for rank in ranks:
        rank.wait(1)
    assert "run the same command to go on" in ranks[0].stderr
