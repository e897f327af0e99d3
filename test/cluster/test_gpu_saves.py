"""An embedded job keeps its dense parameters on the GPUs, and every save must still have them."""

import signal

import pytest
from harness import clicks
from harness.gpus import (
    GPUS,
    fingerprint,
    finish,
    library,  # noqa: F401
    on_gpus,
    saved_steps,
    uneven_job,
)

OWNERS = {"train.build_strategy.reduce": "reduce"}
KEPT = {"checkpoint.keep": 1000}


def pair(cluster, settings):
    """The job, and the same one on a server, which has the whole model at every step."""
    resident = on_gpus(uneven_job(cluster, 2, settings=OWNERS | KEPT | settings), min(GPUS, 2))
    served = {"checkpoint.dir": "served", "checkpoint.every": 1, "checkpoint.full_every": None}
    return resident, resident.but(served, cluster.servers(1))


@pytest.mark.threads
@pytest.mark.parametrize("every", [7, "1ms"])
def test_each_checkpoint_is_of_one_step(cluster, every):
    resident, served = pair(cluster, {"checkpoint.every": every, "checkpoint.full_every": 3})
    finish([resident.start(), served.start()])
    steps = saved_steps(resident)
    assert steps[-1] == 50 and (every != 7 or len(steps) == 8)
    for step in steps[:3] + steps[-2:]:
        assert fingerprint(resident, step) == fingerprint(served, step)


def test_bad_input_loses_no_step(cluster):
    resident, served = pair(cluster, {"data.shuffle": False})
    lines = clicks.text(20_000).splitlines(keepends=True)
    lines[700] = lines[700].replace(",", ",,", 1)
    (cluster.dir / "part-0.csv").write_text("".join(lines))
    settled = [f"--set={key}={value}" for key, value in clicks.FIXED_DEFAULTS.items()]
    runs = finish([resident.start(*settled), served.start(*settled)], status=2)
    assert "not saved" not in runs[0].stderr
    (step,) = saved_steps(resident)
    assert step > 10 and fingerprint(resident) == fingerprint(served, step)


@pytest.mark.parametrize("every", ["200ms", "1h"])
def test_input_that_has_stalled_keeps_neither_the_clock_nor_a_signal_from_a_save(cluster, every):
    settings = clicks.FIXED_DEFAULTS | {"data.shuffle": False, "data.eval": None}
    settings |= {"train.batch_size": 512, "checkpoint.every": every, "model.hidden": [2]}
    resident, served = pair(cluster, settings | {"cluster.rpc_deadline": "1s"})
    clicks.write(cluster.dir / "part-0.csv", 20_000)
    rank = resident.but({"data.pipe_command": "cat; exec sleep 600"}).start()
    expected = served.but({"data.pipe_command": "cat", "cluster.rpc_deadline": "60s"}).start()
    rank.wait_for_log("%  waiting for data from")
    if every != "1h":
        rank.wait_for(lambda: rank.events("checkpoint"), "a checkpoint")
    rank.signal(signal.SIGTERM)
    assert "run the same command to go on" in rank.wait(1).stderr
    expected.wait()
    assert fingerprint(resident) == fingerprint(served, saved_steps(resident)[-1])
