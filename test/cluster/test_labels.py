"""Several labels: how they are read, learnt, measured, scored and carried into a warm start."""

import csv
import ctypes
import json
import math
import re

import numpy
import pytest
from checkpoint_reader import Checkpoint
from harness import BUILD, SANITIZED, exports, objectives
from harness.objectives import COLUMNS, LABELS
from numpy.testing import assert_allclose

needs_arrow = pytest.mark.skipif(
    not (BUILD / "libsherd_arrow.so").exists(), reason="it needs scripts/deps arrow"
)
HELD = list(objectives.rows(600, seed=2))


def fingerprint(job):
    job.train()
    return Checkpoint(job.checkpoints).fingerprint()


def check_learnt(measures):
    labels = measures["labels"]
    assert labels["click"]["auc"] > 0.8 and labels["buy"]["auc"] > 0.75
    assert labels["seconds"]["rmse"] < 70 and labels["seconds"]["constant_rmse"] > 130
    # Were a missing purchase taken for 0, this would be under a half.
    assert labels["buy"]["calibration"] == pytest.approx(1, abs=0.15)
    assert labels["seconds"]["calibration"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    "preset", ["lr", "fm", "dnn", "deepfm", "wide_deep", "dcn_v2", "dlrm", "mmoe"]
)
def test_every_ranking_preset_learns_each_label(cluster, preset):
    settings = {"model.type": preset, "train.epochs": 3}
    job = objectives.job(
        cluster, settings | dict.fromkeys(["model.dim", "model.hidden", "train.virtual_workers"])
    )
    check_learnt(job.train()[0].done["eval"])


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_the_other_modes_learn_each_label(cluster, mode):
    settings = {"model.type": "mmoe", "train.mode": mode, "train.epochs": 4}
    job = objectives.job(
        cluster, settings | {"train.dense_optimizer.lr": 0.005}, cluster.servers(2)
    )
    check_learnt(job.train()[0].done["eval"])


@pytest.mark.parametrize(
    "settings", [{"model.type": "mmoe"}, {"model.type": "deepfm", "data.keep_negatives": 0.3}]
)
def test_the_model_has_the_same_bits_on_any_hardware(cluster, settings):
    alone = objectives.job(cluster, settings)
    threads = alone.but({"checkpoint.dir": "threads", "train.threads": 3})
    spread = alone.but({"checkpoint.dir": "spread", "train.threads": 2}, cluster.servers(2), 3)
    assert fingerprint(alone) == fingerprint(threads) == fingerprint(spread)


@pytest.mark.parametrize("dense_sync", ["servers", "nccl"])
def test_emulated_gpus_train_the_model_of_the_cpu(cluster, monkeypatch, dense_sync):
    monkeypatch.setenv("SHERD_CUDA_LIBRARY", str(BUILD / "emulation/libsherd_cuda.so"))
    settings = {"model.type": "mmoe", "data.train": "held.csv", "data.keep_negatives": 0.5}
    cpu = objectives.job(cluster, settings | {"train.virtual_workers": 2})
    cuda = {"train.device": "cuda", "train.devices": [0, 1], "train.dense_sync": dense_sync}
    gpu = cpu.but(cuda | {"checkpoint.dir": "gpu"})
    assert cpu.train()[0].done["loss"] == pytest.approx(gpu.train()[0].done["loss"], rel=1e-4)
    assert_allclose(objectives.scores(gpu), objectives.scores(cpu), rtol=1e-4)


def test_launch_reports_each_label(cluster):
    job = objectives.job(cluster)
    launched = job.run("launch", "--json", "--trainers", "2").done["eval"]
    assert launched == job.run("eval", "--json").done["eval"]
    assert list(launched["labels"]) == LABELS


def test_fewer_negatives_leave_every_head_calibrated(cluster):
    settings = {"model.type": "lr", "data.keep_negatives": 0.2, "train.epochs": 3}
    job = objectives.job(cluster, settings | {"train.virtual_workers": None})
    done = job.train()[0].done
    assert done["rows"] < 0.6 * 3 * 4000
    check_learnt(done["eval"])
    assert done["eval"]["labels"]["click"]["calibration"] == pytest.approx(1, abs=0.08)


def exact_auc(pairs):
    ones, zeros = ([score for score, label in pairs if label == side] for side in (1, 0))
    return (numpy.sign(numpy.subtract.outer(ones, zeros)).mean() + 1) / 2


def test_each_label_is_measured_on_the_rows_that_have_it(cluster):
    job = objectives.job(cluster, {"train.eval_group": "tag"})
    rank = job.train()[0]
    assert re.search(r"loss \S+, click AUC 0\.\d+, buy AUC 0\.\d+ on the training", rank.stderr)
    measures, scores = rank.done["eval"], objectives.scores(job)
    assert list(measures) == ["rows", "labels", "step"] and list(measures["labels"]) == LABELS
    for at, (name, found) in enumerate(measures["labels"].items()):
        pairs = [(s[at], row[name]) for s, row in zip(scores, HELD, strict=True)]
        pairs = [pair for pair in pairs if pair[1] is not None]
        p, y = numpy.array(pairs).T
        expected = {"rows": len(pairs), "calibration": p.sum() / y.sum()}
        if name == "seconds":
            expected |= {"rmse": math.sqrt(((p - y) ** 2).mean()), "constant_rmse": y.std()}
        else:
            loss = -numpy.log(numpy.where(y == 1, p, 1 - p)).mean()
            expected |= {"auc": exact_auc(pairs), "logloss": loss}
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-4)
        assert ("group_auc" in found) == (name != "seconds")

    done = job.run("eval", "--json", "--by", "tag", "--importance").done
    assert done["eval"] == measures
    bought = sum(segment["labels"]["buy"]["rows"] for segment in done["by"]["values"])
    assert bought == measures["labels"]["buy"]["rows"]
    for name, key, cause in (("click", "auc_fall", "user"), ("seconds", "rmse_rise", "tag")):
        inputs = {each["name"]: each["labels"][name][key] for each in done["importance"]["inputs"]}
        assert max(inputs, key=inputs.get) == cause
    assert "eval: 600 rows\n  click: 600 rows, AUC 0." in job.run("eval").stdout


@pytest.mark.parametrize("metric", ["auc", "logloss"])
def test_early_stopping_goes_by_the_weighted_mean_of_the_labels(cluster, metric):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = {"train.epochs": 50, "train.early_stopping": 2, "train.eval_every": 25}
    settings |= {"train.eval_metric": metric, "train.dense_optimizer.lr": 0.02}
    rank = objectives.job(cluster, settings | {"train.log_dir": "logs"}).train()[0]
    events = rank.events("eval")

    def merit(event):
        *binary, seconds = event["labels"].values()
        values = [
            b["auc"] if metric == "auc" else -b[metric] / b["constant_logloss"] for b in binary
        ]
        return sum(values) - 0.5 * seconds["rmse"] / seconds["constant_rmse"]

    assert rank.done["eval"]["step"] == max(events, key=merit)["step"] == events[-3]["step"]
    points = EventAccumulator(str(cluster.dir / "logs")).Reload().Scalars("eval/seconds/rmse")
    assert [point.value for point in points] == pytest.approx(
        [event["labels"]["seconds"]["rmse"] for event in events]
    )


def test_each_label_has_its_own_defaults_and_the_checkpoint_keeps_them(cluster):
    job = objectives.job(cluster)
    decided = dict(re.findall(r"decided model.tasks.(\S+): (\S+)", job.train()[0].stderr))
    known = {n: [row[n] for row in objectives.rows(4000) if row[n] is not None] for n in LABELS}
    odds = {name: sum(known[name]) / known[name].count(0) for name in LABELS[:2]}
    assert {key: float(value) for key, value in decided.items()} == {
        "click.output_bias": pytest.approx(math.log(odds["click"]), abs=0.01),
        "buy.output_bias": pytest.approx(math.log(odds["buy"]), abs=0.01),
        "seconds.label_center": pytest.approx(numpy.mean(known["seconds"])),
        "seconds.label_scale": pytest.approx(numpy.std(known["seconds"]), rel=0.01),
    }
    scores = job.predict()
    assert "decided" not in job.but({"train.epochs": 1}).train()[0].stderr

    # A weight is a matter of training alone.
    tasks = {"buy": {"weight": 3}, "seconds": {"task": "regression"}}
    changed = job.but({"model.tasks": tasks, "train.epochs": 2})
    assert changed.predict() == scores
    assert "model.tasks.training" in changed.run("train", status=2).stderr
    assert changed.train("--resume")[0].done["rows"] == 4000
    assert "model.tasks" in job.but({"model.tasks": None}).run("eval", status=2).stderr


def test_one_label_is_the_same_model_however_it_is_spelled(cluster):
    plain = objectives.job(cluster, {"data.label": "age", "data.dense": ["price"]})
    plain = plain.but({"model.tasks": None, "model.task": "regression"})
    settings = {"data.label": ["age"], "model.tasks": {"age": {"task": "regression"}}}
    listed = plain.but(settings | {"model.task": None, "checkpoint.dir": "listed"})
    assert fingerprint(plain) == fingerprint(listed)
    assert plain.predict() == listed.predict()


def as_words(folder, rows):
    spell = {"click": ["no", "yes"], "buy": [2, 5]}
    worded = [row | {n: spell[n][row[n]] for n in spell if row[n] is not None} for row in rows]
    objectives.write(folder / "other", worded, missing="NA")
    tasks = objectives.SETTINGS["model.tasks"] | {"buy": {"positive_from": 4}}
    return {"data.positive": ["yes"], "model.tasks": tasks}


def as_signs(folder, rows):
    signed = [row | {"buy": row["buy"] or -1} if row["click"] else row for row in rows]
    objectives.write(folder / "other", signed, missing="None", header=False)
    return {"data.columns": COLUMNS}


def as_european(folder, rows):
    text = objectives.write(folder / "other", rows, columns=COLUMNS[::-1]).read_text()
    (folder / "other").write_text(text.replace(",", ";").replace(".", ","))
    return {}


def as_json_lines(folder, rows):
    known = [{name: value for name, value in row.items() if value is not None} for row in rows]
    (folder / "other").write_text("".join(json.dumps(row) + "\n" for row in known))
    return {}


def as_parquet(folder, rows):
    import pyarrow
    from pyarrow import parquet

    # As pandas has them: a boolean, and floats with NaN.
    typed = [
        r | {"click": r["click"] == 1, "buy": float(r["buy"] if r["click"] else "nan")}
        for r in rows
    ]
    parquet.write_table(pyarrow.Table.from_pylist(typed), folder / "other")
    return {}


@pytest.mark.parametrize(
    "save",
    [as_words, as_signs, as_european, as_json_lines, pytest.param(as_parquet, marks=needs_arrow)],
)
def test_other_spellings_and_formats_give_the_same_model(cluster, save):
    plain = objectives.job(cluster, {"data.shuffle": False, "data.eval": None})
    settings = save(cluster.dir, list(objectives.rows(4000)))
    other = plain.but(settings | {"data.train": "other", "checkpoint.dir": "again"})
    assert fingerprint(plain) == fingerprint(other)


def slot_line(row, names):
    cells = {name: str(row[name]).lstrip("uit") for name in names if row[name] is not None}
    return " ".join(f"{name}:{cell}" for name, cell in cells.items())


def multislot_line(row, names):
    return " ".join("0" if row[n] is None else f"1 {str(row[n]).lstrip('uit')}" for n in names)


@pytest.mark.parametrize(("kind", "line"), [("slot", slot_line), ("multislot", multislot_line)])
def test_slots_hold_several_labels(cluster, kind, line):
    for name, rows, names in (
        ("fit", objectives.rows(4000), COLUMNS),
        ("held", HELD, COLUMNS),
        ("bare", HELD, COLUMNS[3:]),
    ):
        (cluster.dir / name).write_text("".join(line(row, names) + "\n" for row in rows))
    settings = {"data.format": kind, "data.train": "fit", "data.eval": "held", "train.epochs": 3}
    settings |= {"model.type": "lr", "data.columns": COLUMNS if kind == "multislot" else None}
    job = objectives.job(cluster, settings)
    check_learnt(job.train()[0].done["eval"])
    assert job.run("predict", "--input", "bare").stdout == job.predict()


def test_an_older_file_may_lack_a_label(cluster):
    job = objectives.job(cluster, {"data.train": ["old.jsonl", "fit.csv"]})
    rows = [{name: row[name] for name in COLUMNS if name != "buy"} for row in HELD]
    (cluster.dir / "old.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    checked = job.run("check", "--json")
    assert "column 'buy' is not in 1 of 2 files" in checked.stderr
    bought = [row["buy"] for row in objectives.rows(4000) if row["click"]]
    assert checked.events("data")[0]["labels"]["buy"] == {
        "missing": 4600 - len(bought),
        "mean": pytest.approx(numpy.mean(bought)),
    }
    assert checked.events("row")[0]["labels"] == pytest.approx(
        {name: rows[0].get(name) for name in LABELS}
    )
    assert re.search(r"old.jsonl:1: click \d, buy missing, seconds", job.run("check").stdout)


def test_no_label_is_inferred_to_be_an_input(cluster):
    job = objectives.job(cluster, {"data.dense": None, "data.sparse": None})
    row = job.run("check", "--json").events("row")[0]
    assert {*row["dense"], *(entry["field"] for entry in row["sparse"])} == set(COLUMNS[3:])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.label": []}, "data.label: name at least one column"),
        ({"data.label": ["buy", "seconds", "buy"]}, "data.label: 'buy' is listed twice"),
        ({"data.label": ["buy", "seconds", "Buy"]}, "names the column 'Buy' twice"),
        ({"data.label": [f"y{i}" for i in range(65)]}, "more than 64 labels"),
        ({"data.label": ["clik", "seconds"]}, "fit.csv:1: the header has no column 'clik'"),
        ({"data.dense": ["seconds"]}, "'seconds' is the label, so it cannot be an input too"),
        ({"model.tasks": {"second": {"weight": 1}}}, "not in data.label; did you mean 'seconds'"),
        ({"model.tasks": {"buy": {"wieght": 1}}}, "buy.wieght: unknown option; did you mean"),
        ({"model.tasks": {"buy": {"weight": 0}}}, "buy.weight: must be from 1e-06"),
        ({"model.tasks": {"buy": {"task": "rank"}}}, "must be binary or regression, not 'rank'"),
        ({"model.tasks": {"buy": {"negative": 0}}}, "buy.negative: needs `positive`"),
        ({"model.label_scale": 2}, "model.label_scale: is for one label"),
        ({"model.tasks": None}, "column 3 (seconds): the label is '"),
        ({"model.tasks": {"seconds": {"positive_from": 1}}}, "rows are positive, so a model"),
        ({"data.format": "libsvm"}, "a row of libsvm, libfm, libffm or vw has one label"),
    ],
)
def test_a_wrong_job_is_refused_with_its_place_and_cause(cluster, settings, message):
    stderr = objectives.job(cluster, settings).run("train", status=2).stderr
    assert message in stderr and re.search(r"error: .*\.(yaml|csv):\d+: ", stderr)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({7: "maybe"}, "fit.csv:9: column 2 (buy): the label is 'maybe', not 0 or 1"),
        ({7: -1, 8: 0}, "has both 0 and -1 as the label 'buy'"),
        (dict.fromkeys(range(600)), "none of the 600 rows has the label 'buy'"),
    ],
)
def test_a_wrong_label_is_refused(cluster, cells, message):
    job = objectives.job(cluster)
    rows = [row | {"buy": cells.get(i, row["buy"])} for i, row in enumerate(HELD)]
    objectives.write(cluster.dir / "fit.csv", rows)
    assert message in job.run("train", status=2).stderr


def test_predict_has_a_column_for_each_label(cluster):
    job = objectives.job(cluster)
    job.train()
    scores = objectives.scores(job)
    assert numpy.shape(scores) == (600, 3)
    objectives.write(cluster.dir / "bare.csv", HELD, columns=COLUMNS[3:], header=False)
    bare = job.but({"data.columns": COLUMNS, "data.eval": "bare.csv"})
    assert objectives.scores(bare) == scores
    events = job.run("predict", "--input", "held.csv", "--json").events("score")
    assert [[event["scores"][name] for name in LABELS] for event in events] == scores


@needs_arrow
def test_parquet_has_the_scores_beside_a_kept_label(cluster):
    from pyarrow import parquet

    job = objectives.job(cluster)
    job.train()
    job.run("predict", "--input", "held.csv", "--keep", "click", "--output", "scores.parquet")
    table = parquet.read_table(cluster.dir / "scores.parquet")
    assert table.column_names == ["click", "score_click", "score_buy", "score_seconds"]
    assert_allclose(numpy.transpose(table.columns[1:]), objectives.scores(job), rtol=1e-7)


@pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized library")
def test_libsherd_gives_the_first_score_or_all(cluster):
    job = objectives.job(cluster, {"model.type": "mmoe"})
    job.train()
    library, model = ctypes.CDLL(str(BUILD / "libsherd.so")), ctypes.c_void_p()
    assert library.sherd_model_open(bytes(job.checkpoints), ctypes.byref(model), None) == 0
    cluster.defer(lambda: library.sherd_model_close(model))
    library.sherd_model_label_name.restype = ctypes.c_char_p
    names = [library.sherd_model_label_name(model, ctypes.c_size_t(i)) for i in range(4)]
    assert library.sherd_model_label_count(model) == 3
    assert names == [b"click", b"buy", b"seconds", None]

    def score(call):
        header, *rows = (cluster.dir / "held.csv").read_bytes().splitlines()
        out = (ctypes.c_float * 1800)()
        assert (
            call(model, header, (ctypes.c_char_p * 600)(*rows), ctypes.c_size_t(600), out, None)
            == 0
        )
        return list(out)

    expected = numpy.float32(objectives.scores(job))
    assert score(library.sherd_model_score_labels) == expected.ravel().tolist()
    assert score(library.sherd_model_score) == expected[:, 0].tolist() + [0] * 1200


@pytest.mark.parametrize("preset", ["mmoe", "deepfm", "wide_deep"])
def test_exports_describe_the_labels_and_onnx_scores_as_predict_does(cluster, preset):
    job = objectives.job(cluster, {"model.type": preset})
    job.train()
    rows = list(csv.DictReader((cluster.dir / "held.csv").read_text().splitlines()))
    scores = exports.onnx_scores(exports.export(job, "onnx"), rows)
    expected = numpy.array(objectives.scores(job))
    assert_allclose(scores[:, :2], expected[:, :2], rtol=0, atol=1e-5)
    assert_allclose(scores[:, 2], expected[:, 2], rtol=1e-5)

    about, tensors = exports.read_safetensors(exports.export(job, "safetensors"))
    assert [(label["name"], label["task"]) for label in about["labels"]] == list(
        zip(LABELS, ["binary", "binary", "regression"], strict=True)
    )
    assert about["labels"][2]["label_center"] == pytest.approx(700, abs=10)
    if preset == "wide_deep":
        weights = Checkpoint(job.checkpoints).tables["embedding"].weights
        assert sorted(tensors["embedding.linear"].tolist()) == sorted(weights[:, -3:].tolist())
    from_text = exports.read_text(exports.export(job, "text"))[1]
    assert all(numpy.array_equal(from_text[name], tensors[name]) for name in tensors)


@pytest.mark.parametrize("kind", ["text", "safetensors"])
@pytest.mark.parametrize(("old", "new"), [(LABELS, ["click"]), (["click"], LABELS)])
def test_pretrained_rows_bring_no_linear_weight_of_another_label(cluster, kind, old, new):
    source = with_labels(objectives.job(cluster, {"model.type": "wide_deep"}), old)
    source.train()
    settings = {"table.init_from": {"user": {"file": exports.export(source, kind)}}}
    settings |= {"checkpoint.dir": "next", "train.sparse_optimizer.lr": 1e-12}
    job = with_labels(source, new, settings)
    job.train()
    before, after = (Checkpoint(j.checkpoints).tables["embedding"].weights for j in (source, job))
    assert_allclose(after, numpy.pad(before[:, :4], ((0, 0), (0, len(new)))), atol=1e-8)


def with_labels(job, labels, settings=None):
    tasks = objectives.SETTINGS["model.tasks"] if "seconds" in labels else None
    return job.but({"data.label": labels, "model.tasks": tasks} | (settings or {}))


@pytest.mark.parametrize("preset", ["deepfm", "mmoe"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["click", "seconds"], ["seconds", "buy", "click"]),
        (LABELS, ["seconds", "buy"]),
        (["click"], LABELS),
        (LABELS, ["click"]),
    ],
)
def test_a_warm_start_keeps_each_head_by_its_label(cluster, preset, old, new):
    source = with_labels(objectives.job(cluster, {"model.type": preset}), old)
    source.train()
    # Other rows would give other defaults, and these rates leave the weights as they are.
    settings = {"checkpoint.init_from": "out", "checkpoint.dir": "next", "data.train": "held.csv"}
    settings |= {f"train.{kind}_optimizer.lr": 1e-12 for kind in ("dense", "sparse")}
    job = with_labels(source, new, settings)
    stderr = job.train()[0].stderr
    # A lone label of deepfm has no weight for the shallow terms.
    changes = preset == "deepfm" and len(new) == 1
    assert ("scores change" in stderr) == changes
    before = dict(zip(old, numpy.transpose(objectives.scores(source)), strict=True))
    after = dict(zip(new, numpy.transpose(objectives.scores(job)), strict=True))
    for name in LABELS:
        assert (f"new label: {name}" in stderr) == (name in new and name not in old)
        assert (f"checkpoint's label '{name}'" in stderr) == (name in old and name not in new)
        if name in old and name in new:
            assert numpy.allclose(after[name], before[name], rtol=1e-5, atol=0) != changes
        elif name in new:
            mean = numpy.mean([row[name] for row in HELD if row[name] is not None])
            assert after[name].mean() == pytest.approx(mean, rel=0.3)


@pytest.mark.parametrize("preset", ["deepfm", "mmoe"])
def test_an_added_head_learns(cluster, preset):
    source = with_labels(objectives.job(cluster, {"model.type": preset}), ["click"])
    source.train()
    settings = {"checkpoint.init_from": "out", "checkpoint.dir": "next", "train.epochs": 5}
    job = with_labels(source, LABELS, settings | {"train.dense_optimizer.lr": 0.005})
    check_learnt(job.train()[0].done["eval"])


WIDE = {"model.type": "wide_deep"}
ONE_LAYER = [
    {"name": "fields", "type": "embedding"},
    {"name": "heads", "type": "fc", "units": 3},
]


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (WIDE, {"data.label": ["buy", "click", "seconds"]}, "a linear weight for each label"),
        (WIDE, {"data.label": ["click", "seconds"]}, "a linear weight for each label"),
        (
            {"model.layers": ONE_LAYER, "model.hidden": None, "data.dense": None},
            {"data.label": ["buy", "click", "seconds"]},
            "'buy' has the place that 'click' had",
        ),
        (
            {},
            {"model.tasks": {"seconds": {"task": "regression", "label_scale": 2}}},
            "the label 'seconds' was trained with another label_scale",
        ),
    ],
)
def test_a_warm_start_that_would_mix_the_labels_up_is_refused(cluster, model, change, message):
    source = objectives.job(cluster, model)
    source.train()
    job = source.but(change | {"checkpoint.init_from": "out", "checkpoint.dir": "next"})
    assert message in job.run("train", status=2).stderr
