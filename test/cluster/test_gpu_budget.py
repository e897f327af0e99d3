"""What a step of the large DeepFM asks of a GPU and of the thread that drives it.

The emulation only counts here. A step's figure is the difference between a long run and a short
one, so that the start and the end drop out.
"""

import pytest
from harness import BUILD
from harness.gpus import NCCL, counted, emulated_only, library, on_gpus, uneven_job  # noqa: F401

pytestmark = emulated_only

BATCH_SIZE, STEPS = 8192, 3
NEVER = {"SHERD_EMULATED_SCHEDULE": "never"}
HIDDEN = [400, 400, 400]
JOB = {
    "data.format": "tsv",
    "data.train": "train.tsv",
    "data.columns": ["label", "I1..I13", "C1..C26"],
    "data.dense": ["I1..I13"],
    "data.sparse": ["C1..C26"],
    "data.dense_transform": "log1p",
    "data.shuffle": False,
    "model.type": "deepfm",
    "model.dim": 10,
    "model.hidden": HIDDEN,
    "train.batch_size": BATCH_SIZE,
    "train.threads": 2,
}


@pytest.fixture
def job(cluster):
    with open(cluster.dir / "train.tsv", "wb") as file:
        cluster.run(BUILD / "tools/clickgen", STEPS * BATCH_SIZE, stdout=file)
    return on_gpus(cluster.job(base=JOB), 1, {"checkpoint.dir": None})


def per_step(job, env=NEVER, epochs=(2, 6)):
    short, long = (counted(job.but({"train.epochs": count}), env) for count in epochs)
    steps = long["steps"] - short["steps"]
    return {name: (long[name] - short[name]) / steps for name in long}, long


@pytest.mark.slow  # A sanitizer would change the shares of the time.
def test_a_step_keeps_to_its_budget(job):
    step, whole = per_step(job)
    assert 0 < whole["driver_seconds"] < 0.1 * whole["host_seconds"]
    assert (step["waits"], step["allocations"], whole["nccl_loads"]) == (1, 0, 0)
    assert step["launches"] <= 80
    assert step["bytes_up"] < 13e6 and step["bytes_down"] < 2.5e6

    tiny, _ = per_step(job.but({"model.hidden": [4]}))
    assert (step["bytes_up"], step["bytes_down"]) == (tiny["bytes_up"], tiny["bytes_down"])


@pytest.mark.parametrize(("gpus", "settings"), [(1, NCCL), (2, {})])
def test_with_nccl_each_gpu_still_waits_once(cluster, gpus, settings):
    """Here the work must run, or the self-test would fail."""
    job = on_gpus(
        uneven_job(cluster, 2), gpus, settings | {"checkpoint.dir": None, "data.eval": None}
    )
    step, whole = per_step(job, {}, (1, 2))
    assert (step["waits"], step["collectives"], whole["nccl_loads"]) == (gpus, gpus, 1)


def test_the_launches_do_not_grow_with_the_slices(job):
    regularized = {"model.batch_norm": True, "model.dropout": 0.1, "train.clip_norm": 1}
    few, many = (
        counted(
            job.but(regularized | {"model.hidden": [8], "train.virtual_workers": slices}),
            NEVER,
        )
        for slices in (2, 32)
    )
    assert few["launches"] == many["launches"]
