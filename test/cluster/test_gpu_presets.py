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
    # CPU's portable kernels end up far from its others.
    "train.sparse_optimizer.initial_accumulator": 0.1,
    "train.dense_optimizer.epsilon": 1e-4,
}
# Normalizing a few small numbers magnifies their rounding. At the default rate that compounds from
# step to step, until the CPU's own kernels disagree by more than the GPUs may.
GENTLE = {"train.sparse_optimizer.lr": 0.01}
NORMALIZED = {"model.batch_norm": True}
CLIPPED = {"train.clip_norm": 0.3, "model.dense_l2": 0.01, "model.sparse_l2": 0.01}
TOWERS = {"model.query": ["history", "user"], "model.item": ["item", "price"]}
PRESETS = {
    "lr": {},
    "fm": CLIPPED,
    "dnn": NORMALIZED | GENTLE,
    "wide_deep": {},
    "deepfm": NORMALIZED | CLIPPED,
    "dcn_v2": {},
    "dlrm": {},
    "mmoe": {"data.label": ["label", "liked"]},
    "two_tower": TOWERS,
    "sasrec": TOWERS | CLIPPED | GENTLE | {"model.query": ["history"], "model.dim": 8},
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


def side_by_side(cluster, jobs):
    """Trains each (job, environment), and returns its `done` event and its predictions."""
    runs = finish([job.start(env=env) for job, env in jobs])
    predict = "trainer", "predict", "--input", "eval.csv", "--conf"
    scorers = finish([cluster.start(*predict, job.path, env=env) for job, env in jobs])
    return [
        (run.done, [float(score) for score in scorer.stdout.split()])
        for run, scorer in zip(runs, scorers, strict=True)
    ]


def test_no_preset_is_left_out(cluster):
    refusal = cluster.job({"model.type": "?"}).train(status=2)[0].stderr
    assert set(re.search(r"one of: ([\w, ]+)", refusal)[1].split(", ")) == set(PRESETS)


@pytest.mark.parametrize("model", MODELS)
def test_fifty_steps_match_the_cpu_under_every_schedule(cluster, model):
    """On real GPUs, two runs take the place of the schedules. All runs must give the same bits."""
    write(cluster.dir / "train.csv", 49 * BATCH_SIZE + 3, seed=1)
    write(cluster.dir / "eval.csv", 40, seed=2)
    cpu = cluster.job(MODELS[model], base=JOB)
    portable = cpu.but({"checkpoint.dir": "portable"}), {"SHERD_CPU": "portable"}
    (expected, wanted), (_, rounded) = side_by_side(cluster, [(cpu, None), portable])
    assert len(set(wanted)) > 20
    assert rounded == pytest.approx(wanted, rel=0, abs=1e-5), "the job itself magnifies rounding"
    for gpus in (count for count in (1, 2, 4) if count <= GPUS):
        seed = str(list(MODELS).index(model) * 10 + gpus)
        names = ["lazy", "eager", seed][: 3 if EMULATED else 2]
        jobs = [
            (on_gpus(cpu, gpus, {"checkpoint.dir": f"{gpus}-{n}"}), {"SHERD_EMULATED_SCHEDULE": n})
            for n in names
        ]
        (done, found), *others = side_by_side(cluster, jobs)
        assert (done["steps"], done["rows"]) == (50, expected["rows"])
        assert done["loss"] == pytest.approx(expected["loss"], abs=1e-4)
        assert found == pytest.approx(wanted, rel=0, abs=1e-4), gpus
        for name, (other, scores) in zip(names[1:], others, strict=True):
            assert (other["eval"], scores) == (done["eval"], found), (gpus, name)
