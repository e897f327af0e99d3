"""Every kind of model on 1, 2 and 4 GPUs, under every schedule of the emulation's streams."""

import random
import re

import pytest
from harness import clicks
from harness.gpus import (
    EMULATED,
    GPUS,
    finish,
    library,  # noqa: F401
    on_gpus,
)

# 50 steps of 6 slices, which differ in size. The last step has 3 rows.
BATCH_SIZE = 22
HISTORY = {"split": "|", "space": "item", "max_length": 4}
JOB = clicks.COMMON | {
    "data.train": "train.csv",
    "data.eval": "eval.csv",
    "data.dense": ["price"],
    "data.sparse": ["user", "item"],
    "data.fields": {"history": HISTORY},
    "model.dim": 4,
    "model.hidden": [6, 4],
    "model.dropout": 0.1,
    "train.batch_size": BATCH_SIZE,
    "train.virtual_workers": 6,
    "train.threads": 2,
    # Otherwise a gradient near 0 takes a whole step in the direction of its rounding, and even the
    # CPU's portable kernels end up 1e-2 from its others.
    "train.sparse_optimizer.initial_accumulator": 0.1,
    "train.dense_optimizer.epsilon": 1e-4,
}
NORMALIZED = {"model.batch_norm": True}
CLIPPED = {"train.clip_norm": 0.3, "model.dense_l2": 0.01, "model.sparse_l2": 0.01}
TOWERS = {"model.query": ["history", "user"], "model.item": ["item", "price"]}
PRESETS = {
    "lr": {},
    "fm": CLIPPED,
    "dnn": NORMALIZED,
    "wide_deep": {},
    "deepfm": NORMALIZED | CLIPPED,
    "dcn_v2": {},
    "dlrm": {},
    "mmoe": {"data.label": ["label", "liked"]},
    "two_tower": TOWERS,
    "sasrec": TOWERS | CLIPPED | {"model.query": ["history"]},
}
MODELS = {name: settings | {"model.type": name} for name, settings in PRESETS.items()} | {
    "attention": {"data.fields": {"history": HISTORY | {"pooling": "attention", "query": "item"}}}
}


def write(path, count, seed):
    draw = random.Random(seed).randrange
    lines = ["label,liked,user,item,history,price"]
    for _ in range(count):
        user, item = draw(20), draw(30)
        history = "|".join(f"i{(user + draw(6)) % 30}" for _ in range(draw(7)))
        label, liked = (int(draw(4) < 1 + 2 * (number % 2)) for number in (user, item))
        lines.append(f"{label},{liked},u{user},i{item},{history},{draw(50)}")
    path.write_text("\n".join(lines) + "\n")


def predictions(job, env=None):
    return [float(s) for s in job.run("predict", "--input", "eval.csv", env=env).stdout.split()]


def test_no_preset_is_left_out(cluster):
    refusal = cluster.job({"model.type": "?"}).train(status=2)[0].stderr
    assert set(re.search(r"one of: ([\w, ]+)", refusal)[1].split(", ")) == set(PRESETS)


@pytest.mark.parametrize("model", MODELS)
def test_fifty_steps_match_the_cpu_under_every_schedule(cluster, model):
    """On real GPUs, two runs take the place of the schedules. All runs must measure alike."""
    write(cluster.dir / "train.csv", 49 * BATCH_SIZE + 3, seed=1)
    write(cluster.dir / "eval.csv", 40, seed=2)
    cpu = cluster.job(MODELS[model], base=JOB)
    expected, wanted = cpu.train()[0].done, predictions(cpu)
    assert len(set(wanted)) > 20
    for gpus in (count for count in (1, 2, 4) if count <= GPUS):
        seed = str(list(MODELS).index(model) * 10 + gpus)
        schedules = ["lazy", "eager", seed] if EMULATED else ["first", "second"]
        jobs = {
            name: on_gpus(cpu, gpus, {"checkpoint.dir": f"{gpus}-{name}"}) for name in schedules
        }
        runs = finish([job.start(env={"SHERD_EMULATED_SCHEDULE": n}) for n, job in jobs.items()])
        first, *others = (run.done for run in runs)
        assert (first["steps"], first["rows"]) == (50, expected["rows"])
        assert first["loss"] == pytest.approx(expected["loss"], abs=1e-4)
        assert all(done["eval"] == first["eval"] for done in others), schedules
        for name, job in jobs.items():
            found = predictions(job, {"SHERD_EMULATED_SCHEDULE": name})
            assert found == pytest.approx(wanted, rel=0, abs=1e-4), (gpus, name)
