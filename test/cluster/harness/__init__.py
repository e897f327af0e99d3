"""Runs sherd's programs on loopback, in a folder of the test's own.

    def test_two_trainers_share_the_rows(cluster):
        job = cluster.job({"train.mode": "sync"}, servers=cluster.servers(2), trainers=2)
        assert sum(rank.done["rows"] for rank in job.train()) == clicks.TRAIN_ROWS

    process.py   a child process and its output
    cluster.py   the `cluster` fixture, and servers
    job.py       a job file, and the trainer commands on it
    clicks.py    generated data, and the path of MovieLens
    gpus.py      jobs on GPUs, emulated or real
    audit.py     how often each row of the data was applied
    endless.py   a job that trains until it is stopped, for faults and resizes
    watching.py  a folder for data.watch
    shims.py     failing, holding or killing a process at a system call; a resolver; heap counts
    manager.py   the socket of a service manager
    proxy.py     a port forwarder that cuts or changes connections
    wire.py      the wire protocol, spoken by hand
    tls.py       secret files, and openssl as a peer
    library.py   libsherd through ctypes
    frames.py    rows with every kind of column, for the Python package
    wheels.py    checks of that package once pip has installed it
    exports.py   independent readers of the exports

test/oracle/checkpoint_reader.py reads checkpoints. No test measures time: each waits for an event,
and PATIENCE_S only turns a hang into a failure. A failed test shows every process's output.
"""

from .cluster import Cluster, Server
from .job import Job
from .process import BUILD, PATIENCE_S, REPOSITORY, SANITIZED, Process, wait_until

__all__ = [
    "BUILD",
    "PATIENCE_S",
    "REPOSITORY",
    "SANITIZED",
    "Cluster",
    "Job",
    "Process",
    "Server",
    "wait_until",
]
