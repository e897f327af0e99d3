"""Jobs on GPUs, which are emulated unless SHERD_TEST_GPUS gives the number of real ones."""

import json
import os

import pytest

from . import clicks
from .process import BUILD

EMULATED = "SHERD_TEST_GPUS" not in os.environ
GPUS = int(os.environ.get("SHERD_TEST_GPUS", 4))
NCCL = {"train.dense_sync": "nccl"}
emulated_only = pytest.mark.skipif(not EMULATED, reason="needs the emulation")


@pytest.fixture(autouse=True)
def library(monkeypatch, tmp_path):
    """For each module that imports it."""
    folder = BUILD / "emulation" if EMULATED else BUILD
    monkeypatch.setenv("SHERD_CUDA_LIBRARY", str(folder / "libsherd_cuda.so"))
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def sync(workers):
    return {"train.batch_size": 8 * workers, "train.virtual_workers": workers}


def on_gpus(job, count, settings=None):
    if count * job.trainers > GPUS:
        pytest.skip(f"needs {count * job.trainers} GPUs")
    cuda = {"train.device": "cuda", "train.devices": list(range(count)), "checkpoint.dir": "gpu"}
    return job.but(cuda | (settings or {}))


def start(job, rank, **options):
    """Trainers on one machine each need GPUs of their own."""
    count = len(job.settings["train.devices"])
    devices = list(range(rank * count, (rank + 1) * count))
    return job.start("--set", f"train.devices={devices}", rank=rank, **options)


def start_all(job):
    return [start(job, rank) for rank in range(job.trainers)]


def finish(ranks, status=0):
    return [rank.wait(status) for rank in ranks]


def uneven_job(cluster, workers, trainers=1, servers=0, settings=None):
    """50 steps an epoch, with so many slices and threads in each trainer. The last has 3 rows."""
    cluster.job()
    clicks.write(cluster.dir / "part-0.csv", 49 * 8 * workers * trainers + 3, seed=3)
    base = sync(workers * trainers) | {"data.train": "part-0.csv", "train.threads": workers}
    return cluster.job(base | (settings or {}), cluster.servers(servers), trainers)


def scores(job):
    return [float(score) for score in job.predict().split()]


def assert_same_predictions(job, expected):
    assert scores(job) == pytest.approx(scores(expected), rel=0, abs=1e-4)


def saved_steps(job):
    return sorted(int(path.parent.name[5:]) for path in job.checkpoints.glob("step-*/manifest"))


def fingerprint(job, step=None):
    """The reader needs compiled packages, which a machine with GPUs may lack."""
    reader = pytest.importorskip("checkpoint_reader", exc_type=ImportError)
    return reader.Checkpoint(job.checkpoints, step).fingerprint()


def counted(job, env=None):
    """Trains, and returns what the emulation has counted."""
    path = job.cluster.scratch("counts.json")
    done = job.start(env={"SHERD_EMULATED_COUNTS": str(path)} | (env or {})).wait().done
    return json.loads(path.read_text()) | {"steps": done["steps"]}
