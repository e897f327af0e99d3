"""What a job leaves unset is decided from its data, once."""

import math
import random
import re

import numpy
import pytest
from harness import clicks
from harness.exports import export, onnx_inputs, onnx_scores, read_safetensors
from numpy.testing import assert_allclose

BARE = {
    "data.train": "train.csv",
    "data.eval": "eval.csv",
    "train.mode": "sync",
    "train.threads": 1,
    "checkpoint.dir": "out",
}
TWO_TOWERS = [
    {"name": "x", "type": "dense"},
    {"name": "left", "type": "fc", "units": 4},
    {"name": "right", "type": "fc", "inputs": ["x"], "units": 4},
    {"name": "match", "type": "dot", "inputs": ["left", "right"]},
]


def write(path, rows):
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return [{name: str(value) for name, value in row.items()} for row in rows]


def make_job(cluster, make_row, settings=None, count=4000):
    """Returns the job, and its eval rows."""
    draw = random.Random(1)
    write(cluster.dir / "train.csv", [make_row(draw) for _ in range(count)])
    rows = write(cluster.dir / "eval.csv", [make_row(draw) for _ in range(500)])
    return cluster.job(settings, base=BARE), rows


def decided(process):
    return dict(re.findall(r"decided (\S+): (.*)", process.stderr))


def scores(job):
    return numpy.float64(job.run("predict", "--input", "eval.csv").stdout.split())


def bowl(draw, unit=1.0, offset=0.0):
    """Positive at both ends of `x`, and where `y` is missing. One `x` in 1,000 is absurd."""
    x, y = draw.uniform(-1, 1), draw.choice(["", "0", "0.5", "1.5", "2.5"])
    cell = 1e30 if draw.random() < 0.001 else offset + unit * x
    return {"label": int(abs(x) > 0.6 or y == ""), "x": f"{cell:.6e}", "y": y}


@pytest.mark.parametrize("model", ["lr", "deepfm", "dcn_v2"])
@pytest.mark.parametrize("unit, offset", [(1e-9, 0), (1e6, 1.6e9)])
def test_numbers_need_no_preparing(cluster, model, unit, offset):
    settings = {"model.type": model, "data.dense": ["x", "y"]}
    job, _ = make_job(cluster, lambda draw: bowl(draw, unit, offset), settings)
    assert job.train()[0].done["eval"]["auc"] > 0.97


def test_a_number_far_outside_the_training_range_counts_as_its_edge(cluster):
    job, _ = make_job(cluster, bowl, {"model.type": "lr"})
    job.train()
    cells = [1, 50, 3e38, -1, -3e38]
    write(cluster.dir / "eval.csv", [{"x": x, "y": 0} for x in cells])
    high, higher, highest, low, lowest = scores(job)
    assert high == higher == highest != low == lowest


def test_a_common_value_leaves_knots_for_the_others(cluster):
    def row(draw):
        gain = draw.uniform(1000, 2000) if draw.random() < 0.05 else 0
        return {"label": int(draw.random() < 0.5), "gain": gain, "flat": 7.5}

    job, _ = make_job(cluster, row)
    job.train()
    about, _ = read_safetensors(export(job, "safetensors"))
    flat, gain = about["numbers"]
    assert gain["center"] == 0 == gain["knots"][0] and len(gain["knots"]) >= 5
    assert flat == {"knots": [-100, -1, 0, 1, 10, 100, 1e4, 1e6], "center": 7.5}


def basket(draw):
    row = bowl(draw)
    tags = [f"t{draw.randrange(30)}:{draw.choice([0.2, 1, -40, 5e4])}" for _ in range(9)]
    return row | {"tags": "|".join(tags[: draw.randrange(10)])}


@pytest.mark.parametrize("pooling", [None, "sqrt"])
def test_exports_and_the_library_apply_all_of_it(cluster, pooling):
    settings = {
        "model.task": "regression",
        "model.type": "lr",
        "data.fields": {"tags": {"split": "|", "valued": True}},
        "data.pooling": pooling,
    }
    job, rows = make_job(cluster, lambda d: (r := basket(d)) | {"label": 900 + 70 * r["label"]})
    job = job.but(settings)
    job.train()
    expected = scores(job)
    assert_allclose(onnx_scores(export(job, "onnx"), rows), expected, rtol=1e-6)
    with (cluster.dir / "eval.csv").open() as stdin:
        assert cluster.run("examples/score", job.checkpoints, stdin=stdin).stdout == job.predict()

    # From the formulas in docs/internals/deciding-defaults.md.
    about, tensors = read_safetensors(export(job, "safetensors"))
    inputs = onnx_inputs(about, rows)
    z = numpy.full(len(rows), tensors["linear.bias"][0, 0], float)
    for name, rule, x in zip(about["dense"], about["numbers"], inputs["dense"].T, strict=True):
        *weights, flag = tensors[f"linear.dense.{name}"][:, 0]
        curve = numpy.cumsum([0, *weights])
        height = numpy.interp(x, rule["knots"], curve)
        height -= numpy.interp(rule["center"], rule["knots"], curve)
        z += numpy.where(numpy.isnan(x), flag, height)
    weight_of = dict(zip(tensors["embedding.ids"], tensors["embedding.linear"], strict=True))
    for row, (ids, values) in enumerate(
        zip(inputs["tags.ids"], inputs["tags.values"], strict=True)
    ):
        values = [v if abs(v) <= 1 else math.copysign(1 + math.log(abs(v)), v) for v in values if v]
        length = math.sqrt(sum(min(v * v, 1) for v in values)) if pooling else len(values)
        z[row] += sum(weight_of[i] * v for i, v in zip(ids, values, strict=False)) / max(length, 1)
    assert_allclose(about["label_center"] + about["label_scale"] * z, expected, rtol=1e-6)


@pytest.mark.parametrize("center, scale", [(0, 1e-12), (5e6, 1e3), (-1e25, 1e24)])
def test_a_label_of_any_scale_is_learnt_in_its_own_units(cluster, center, scale):
    def row(draw):
        x = draw.uniform(-1, 1)
        return {"label": center + scale * (x + draw.gauss(0, 0.1)), "x": x}

    job, rows = make_job(cluster, row, {"model.task": "regression"})
    done = job.train()[0].done
    errors = scores(job) - numpy.float64([row["label"] for row in rows])
    assert done["eval"]["rmse"] == pytest.approx(numpy.sqrt(numpy.mean(errors**2)), rel=1e-3, abs=0)
    assert done["eval"]["rmse"] < 0.12 * scale
    assert 0.01 < done["loss"] / scale**2 < 0.1


@pytest.mark.parametrize(
    "settings", [{"model.type": "lr"}, {"model.type": "dnn"}, {"model.layers": TWO_TOWERS}]
)
def test_the_output_starts_at_the_weighted_mean_of_the_label(cluster, settings):
    def row(draw):
        label = int(draw.random() < 0.2)
        return {"label": label, "w": 1 if label else 10, "x": draw.random()}

    frozen = {"train.dense_optimizer.lr": 1e-9, "data.weight": "w"}
    job, _ = make_job(cluster, row, settings | frozen)
    job.train()
    assert scores(job).mean() == pytest.approx(0.2 / 8.2, rel=0.3)


def test_layers_that_count_on_one_input_for_a_column_get_one(cluster):
    layers = [
        {"name": "x", "type": "dense"},
        {"name": "gate", "type": "fc", "units": 2},
        {"name": "product", "type": "multiply", "inputs": ["x", "gate"]},
        {"name": "output", "type": "fc", "units": 1},
    ]
    job, _ = make_job(cluster, bowl, {"model.layers": layers})
    assert decided(job.train()[0])["data.dense_transform"] == "log1p"
    towers = job.but({"model.layers": TWO_TOWERS, "checkpoint.dir": "towers"})
    assert decided(towers.train()[0])["data.dense_transform"] == "quantile"


@pytest.mark.parametrize(
    "name, line",
    [
        ("rows.libsvm", "{label} 1:{x} 2:{y}"),
        ("rows.ffm", "{label} 1:1:{x} 2:2:{y}"),
        ("rows.vw", "{label} |n a:{x} b:{y}"),
    ],
)
def test_large_values_in_a_line_format_learn_as_in_csv(cluster, name, line):
    def row(draw):
        x, y = draw.uniform(18, 80), draw.uniform(2e4, 6e4)
        return {"label": int((x - 50) / 30 + (y - 4e4) / 2e4 > draw.gauss(0, 0.2)), "x": x, "y": y}

    draw = random.Random(1)
    rows = write(cluster.dir / "rows.csv", [row(draw) for _ in range(3000)])
    (cluster.dir / name).write_text("".join(line.format(**row) + "\n" for row in rows))
    losses = []
    for path in "rows.csv", name:
        job = cluster.job(
            {"data.train": path, "data.eval": path, "checkpoint.dir": None}, base=BARE
        )
        losses.append(job.train()[0].done["eval"]["logloss"])
    assert losses[0] < 0.25 and losses[1] == pytest.approx(losses[0], abs=0.02)


@pytest.mark.parametrize("count, size", [(100, 32), (32767, 32), (32768, 64), (140000, 256)])
def test_the_batch_grows_with_the_rows(cluster, count, size):
    (cluster.dir / "train.csv").write_text("label,a\n0,x\n" + "1,y\n" * (count - 1))
    job = cluster.job({"data.eval": None, "train.batch_size": "auto"}, base=BARE)
    assert decided(job.run("check"))["train.batch_size"] == str(size)
    piped = job.but({"data.pipe_command": "cat"})
    assert decided(piped.run("check"))["train.batch_size"] == "512"


def test_rates_follow_the_batch(cluster):
    job, _ = make_job(cluster, bowl, count=100)
    small, large = (decided(job.but({"train.batch_size": n}).run("check")) for n in (256, 1024))
    for key, ratio in ("dense_optimizer.lr", 2), ("sparse_optimizer.initial_accumulator", 1 / 16):
        key = f"train.{key}"
        assert float(large[key]) / float(small[key]) == pytest.approx(ratio, rel=0.1)


def test_the_decisions_depend_on_the_rows_alone(cluster):
    job, _ = make_job(cluster, bowl, count=70000)
    expected = decided(job.run("check"))
    path = cluster.dir / "train.csv"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    other = job.but({"seed": 9, "train.threads": 7, "train.epochs": 3})
    assert "data.numbers" in expected and decided(other.run("check")) == expected


def test_a_run_keeps_its_decisions_whatever_becomes_of_the_data(cluster):
    job, _ = make_job(cluster, bowl, {"data.dense": ["x", "y"]})
    job = job.but(servers=cluster.servers(1), trainers=2)
    first, second = job.train()
    assert decided(first) == decided(second) != {}
    expected = job.predict()
    (cluster.dir / "train.csv").unlink()
    assert job.predict() == expected
    assert "train.batch_size" not in job.run("eval").stderr

    draw = random.Random(2)
    write(cluster.dir / "train.csv", [bowl(draw, unit=2) for _ in range(40000)])
    resumed = job.train("--resume")[0]
    assert decided(resumed) == {} and "train.batch_size, from the checkpoint: 32" in resumed.stderr
    assert decided(job.train("--fresh")[0])["train.batch_size"] == "64"


def test_a_rate_of_ones_own_replaces_the_stored_schedule(cluster):
    job, _ = make_job(cluster, bowl)
    job.train()
    job.but({"train.epochs": 2, "train.dense_optimizer.lr": 1e-5}).train("--resume")
    shown = cluster.run("trainer", "inspect", job.checkpoints).stdout
    assert "train.dense_optimizer.decay: none" in shown


def test_a_warm_start_keeps_the_knots_and_decides_the_rest_anew(cluster):
    job, _ = make_job(cluster, lambda d: bowl(d) | {"z": d.random()}, {"data.dense": ["x", "y"]})
    job.train()
    draw = random.Random(2)
    rows = [bowl(draw, unit=9) | {"z": draw.random(), "label": 0} for _ in range(40000)]
    write(cluster.dir / "train.csv", rows)
    warm = job.but(
        {
            "data.dense": ["z", "y", "x"],
            "train.dense_optimizer.lr": 1e-12,
            "checkpoint.init_from": "out",
            "checkpoint.dir": "warm",
        }
    )
    news = decided(warm.train()[0])
    assert re.findall(r"(\w+): {", news["data.numbers"]) == ["z"]
    assert news["train.batch_size"] == "64" and "model.output_bias" not in news
    assert_allclose(scores(warm), scores(job), atol=1e-5)

    other = warm.but({"data.numbers": {"x": {"knots": [0, 1]}}, "checkpoint.dir": "other"})
    assert "trained with another data.numbers.x" in other.train(status=2)[0].stderr


@pytest.mark.parametrize("label, word", [(0, "negative"), (1, "positive")])
def test_a_new_model_of_one_class_is_refused(cluster, label, word):
    path = cluster.dir / "train.csv"
    path.write_text("label,a\n" + f"{label},x\n" * 100)
    job = cluster.job({"data.eval": None}, base=BARE)
    assert f"all 100 rows are {word}" in job.train(status=2)[0].stderr
    with path.open() as stdin:
        piped = job.but({"data.train": "-"}).start(stdin=stdin).wait(2)
    assert f"all 100 rows are {word}" in piped.stderr
    assert not job.checkpoints.exists()

    path.write_text("label,a\n" + f"{label},x\n" * 150000 + f"{1 - label},y\n")
    job.train()


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"data.numbers": {"x": {"knots": [2, 1]}}}, "x.knots: must be 2 to 256 rising numbers"),
        ({"data.numbers": {"x": {"knot": [1, 2]}}}, "a column has knots and center"),
        ({"data.numbers": {"w": {"center": 1}}}, "'w' is not in data.dense"),
        (
            {"data.numbers": {"x": {"center": 1}}, "data.dense_transform": "none"},
            "needs data.dense",
        ),
    ],
)
def test_wrong_knots_are_refused(cluster, settings, message):
    job, _ = make_job(cluster, bowl, settings, count=100)
    assert message in job.train(status=2)[0].stderr


def test_a_job_that_sets_every_key_has_nothing_decided(cluster):
    assert decided(cluster.job(clicks.FIXED_DEFAULTS).train()[0]) == {}
