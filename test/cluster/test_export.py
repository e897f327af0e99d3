"""`trainer export`, read by ONNX Runtime, by safetensors and by readers of the tests' own."""

import csv
import os
import shutil
import signal

import numpy
import onnx
import pytest
from checkpoint_reader import Checkpoint, steps
from harness import REPOSITORY, clicks
from harness.exports import deepfm_scores, export, onnx_scores, read_safetensors, read_text
from harness.shims import Fault, Heap

FORMATS = ["onnx", "safetensors", "text", "checkpoint"]
PRESETS = ["lr", "fm", "dnn", "wide_deep", "deepfm", "dcn_v2", "dlrm"]
LAYERS = [
    {"name": "user", "type": "embedding", "inputs": ["user"]},
    {"name": "left", "type": "fc", "units": 4, "batch_norm": True, "dropout": 0.2},
    {"name": "item", "type": "embedding", "inputs": ["tag", "item"]},
    {"name": "age", "type": "dense", "inputs": ["age"]},
    {"name": "both", "type": "concat", "inputs": ["item", "age"]},
    {"name": "right", "type": "fc", "units": 4, "activation": "relu"},
    {"name": "match", "type": "dot", "inputs": ["left", "right"]},
    {"name": "wide", "type": "linear", "inputs": ["item"]},
    {"name": "logit", "type": "add", "inputs": ["match", "wide"]},
]
MODELS = {preset: {"model.type": preset} for preset in PRESETS} | {
    "layers": {"model.layers": LAYERS, "model.hidden": None},
    "regularized": {"model.batch_norm": True, "model.dropout": 0.3},
    "regression": {"model.task": "regression", "data.dense_transform": "none"},
    "no dense": {"data.dense": None},
    "no sparse": {"data.sparse": None},
}


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def trained(cluster, settings=None, servers=(), trainers=1):
    """Half of the users in its eval file are unseen."""
    job = cluster.job(settings, servers, trainers)
    clicks.write(cluster.dir / "eval.csv", 300, seed=2, users=120)
    job.train()
    return job


def assert_scores(scores, printed, tolerance=1e-5):
    numpy.testing.assert_allclose(scores, numpy.float64(printed.split()), rtol=0, atol=tolerance)


def assert_same(left, right):
    assert left[0] == right[0] and left[1].keys() == right[1].keys()
    for name, tensor in left[1].items():
        numpy.testing.assert_array_equal(tensor, right[1][name])


@pytest.mark.parametrize("model", MODELS)
def test_onnx_runtime_scores_as_predict_does(cluster, model):
    job = trained(cluster, MODELS[model])
    path = export(job, "onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_scores(onnx_scores(path, rows_of(cluster.dir / "eval.csv")), job.predict())
    assert list(cluster.dir.glob("model.*")) == [path]


def test_onnx_takes_lists_values_buckets_and_crosses(cluster):
    for name, seed in ("train.csv", 1), ("eval.csv", 2):
        lines = [f"{clicks.HEADER},seen,terms"]
        for n, line in enumerate(clicks.lines(300, seed)):
            seen = "|".join(f"i{n * k % 97}" for k in range(n % 4))
            terms = " ".join(f"w{n * k % (9 * seed)}:{k / 2}" for k in range(n % 3))
            lines.append(f"{line.rsplit(',', 1)[0] + ',' if n % 7 == 0 else line},{seen},{terms}")
        (cluster.dir / name).write_text("\n".join(lines))
    fields = {
        "seen": {"split": "|", "space": "item"},
        "terms": {"split": " ", "valued": True, "pooling": "mean", "dim": 3},
        "age": {"buckets": [18, 30, 65]},
        "tag_age": {"cross": ["tag", "age"], "dim": 2},
        "tag_terms": {"cross": ["tag", "terms"]},
    }
    job = cluster.job({"data.fields": fields, "model.type": "wide_deep"})
    job.train()
    assert_scores(
        onnx_scores(export(job, "onnx"), rows_of(cluster.dir / "eval.csv")), job.predict()
    )


def test_onnx_reduces_no_integer_that_grows_with_the_table(cluster):
    """ONNX Runtime's CUDA provider has reduced integers as floats, which round past 2^24."""
    path = export(trained(cluster, {}), "onnx")
    model = onnx.load(path)
    (reduced,) = {node.input[0] for node in model.graph.node if node.op_type == "ReduceMin"}
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    (choice,) = (node for node in model.graph.node if reduced in node.output)
    assert choice.op_type == "Where"
    assert max(constants[name].max() for name in choice.input[1:]) < 10


def test_onnx_finds_numeric_ids_at_both_ends_of_their_range(cluster):
    ids = [0, 1009, 2018, 2**63 - 1, 2**63, 2**64 - 1]
    rows = [{"a": f"{a} {b}", "b": str(b + 1)} for a in [*ids, 3027] for b in (0, 1009)]
    rows.append({"a": "", "b": "0"})
    lines = [
        " ".join([f"label:{n % 3 % 2}", *(f"{k}:{i}" for k in row for i in row[k].split())])
        for n, row in enumerate(rows)
    ]
    (cluster.dir / "train.slot").write_text("\n".join(lines[:12]))
    (cluster.dir / "eval.slot").write_text("\n".join(lines))
    data = {"data.train": "train.slot", "data.eval": "eval.slot", "data.sparse": ["a", "b"]}
    job = cluster.job(data | {"data.dense": None, "train.epochs": 3})
    job.train()
    assert_scores(onnx_scores(export(job, "onnx"), rows), job.predict())


@pytest.mark.slow
def test_large_tables_are_streamed_into_external_data(cluster):
    names = [f"f{n}" for n in range(12)]
    rows = [dict.fromkeys(names, str(n)) | {"label": str(n % 2)} for n in range(0, 110_000, 50)]
    for name, values in ("train.csv", range(100_000)), ("eval.csv", [int(r["f0"]) for r in rows]):
        lines = (f"{n % 2}{f',{n}' * len(names)}\n" for n in values)
        (cluster.dir / name).write_text(f"label,{','.join(names)}\n{''.join(lines)}")
    settings = {"data.sparse": names, "data.dense": None, "train.batch_size": 1024}
    job = cluster.job(clicks.FIXED_DEFAULTS | settings | {"model.type": "fm"})
    assert job.train()[0].done["table_rows"] == 1_200_000  # More than one window of the index.
    export(job, "onnx", env=Fault(cluster, "fail", "rename", nth=2).env, status=1)
    assert not list(cluster.dir.glob("model*"))
    idle = Heap(cluster)  # The shared libraries' pages, which are more than most exports take.
    cluster.run("trainer", "--version", env=idle.env)
    for kind, limit_mib in ("safetensors", 2.9), ("checkpoint", 2.9), ("onnx", 74):
        heap = Heap(cluster)
        export(job, kind, env=heap.env)
        assert heap.report["peak_bytes"] - idle.report["peak_bytes"] < limit_mib * 2**20
    (cluster.dir / "moved").mkdir()
    model, data = [
        shutil.move(p, cluster.dir / "moved") for p in sorted(cluster.dir.glob("*.onnx*"))
    ]
    assert os.path.getsize(model) < 20_000 and data.endswith(".data")
    assert_scores(onnx_scores(model, rows), job.predict())


def test_a_directory_of_checkpoints_needs_no_job_file(cluster):
    job = trained(cluster, MODELS["layers"])
    flags = ["--format", "text", "--output", "alone.txt"]
    cluster.run("trainer", "export", "out", *flags)
    assert (cluster.dir / "alone.txt").read_text() == export(job, "text").read_text()
    assert "beside --conf" in job.run("export", "out", *flags, status=2).stderr
    assert "no checkpoint" in cluster.run("trainer", "export", "absent", *flags, status=2).stderr


def test_exports_from_separate_disks_score_with_the_servers_gone(cluster):
    servers = [cluster.server(root=f"disk{n}") for n in range(3)]
    job = trained(cluster, {"train.mode": "async", "train.threads": 2}, servers, trainers=2)
    printed, files = job.predict(), sorted(cluster.dir.glob("disk*/**/*"))
    reordered = job.but(servers=servers[::-1])
    paths = {kind: export(reordered, kind) for kind in FORMATS}
    assert sorted(cluster.dir.glob("disk*/**/*")) == files
    for share in cluster.dir.glob("disk*/out/*/*_2"):
        shutil.rmtree(share)
    lacking = job.but(servers=servers[:2])
    failure = lacking.run("export", "--format", "text", "--output", "lacking", status=2)
    assert "_2/rows-" in failure.stderr and not list(cluster.dir.glob("lacking*"))
    for server in servers:
        server.process.kill()
        shutil.rmtree(server.root)
    (cluster.dir / "moved").mkdir()
    paths = {kind: path.rename(cluster.dir / "moved" / kind) for kind, path in paths.items()}

    rows = rows_of(cluster.dir / "eval.csv")
    weights = read_safetensors(paths["safetensors"])
    assert_scores(deepfm_scores(*weights, rows), printed, tolerance=1e-6)
    assert_same(read_text(paths["text"]), weights)
    assert_scores(onnx_scores(paths["onnx"], rows), printed)
    cluster.run("trainer", "inspect", paths["checkpoint"])
    assert job.but({"checkpoint.dir": paths["checkpoint"]}, [], 1).predict() == printed
    warm = job.but({"checkpoint.init_from": paths["checkpoint"], "train.threads": 1}, [], 1)
    assert (
        warm.train()[0].done["loss"]
        < warm.but({"checkpoint.init_from": None}).train("--fresh")[0].done["loss"]
    )


def test_the_chosen_checkpoint_is_named_and_copied_whole(cluster):
    job = trained(cluster, {"checkpoint.every": 30, "train.mode": "sync"})
    flags = ["--format", "checkpoint", "--output", "copy", "--checkpoint", 30, "--json"]
    done = job.run("export", *flags)
    assert done.done["checkpoint"] == 30 and "step-30" in done.stderr
    assert steps(cluster.dir / "copy") == [30]
    copy = Checkpoint(cluster.dir / "copy")
    assert copy.fingerprint() == Checkpoint(job.checkpoints, 30).fingerprint()
    assert "copy exists" in job.run("export", *flags, status=2).stderr


def test_a_copy_of_the_latest_does_not_point_at_a_best_that_it_lacks(cluster):
    settings = {"train.epochs": 30, "train.early_stopping": 1, "train.eval_every": "epoch"}
    job = trained(cluster, settings)
    best = export(job, "checkpoint", name="best")
    latest = export(job, "checkpoint", "--checkpoint", "latest", name="latest")
    assert steps(best) < steps(latest)
    assert job.but({"checkpoint.dir": best}).predict() == job.predict()
    assert job.but({"checkpoint.dir": latest}).predict() == job.predict("--checkpoint", "latest")


@pytest.mark.parametrize("kind", FORMATS)
def test_an_export_appears_whole_or_not_at_all(cluster, kind):
    job = trained(cluster)
    (folder := cluster.dir / "exports").mkdir()
    if kind != "checkpoint":
        (folder / "model").write_text("old")
    before = list(folder.iterdir())

    def attempt(action, call, nth, status):
        fault = Fault(cluster, action, call, "exports/model", nth)
        flags = ["--format", kind, "--output", folder / "model"]
        process = job.run("export", *flags, env=fault.env, status=status)
        assert all(path.read_text() == "old" for path in before)
        return process

    for call, nth in ("write", 1), ("write", 3), ("fsync", 1), ("rename", 1):
        if (kind, nth) != ("text", 3):  # So small a text is one write.
            assert "No space left" in attempt("fail", call, nth, 1).stderr
            assert list(folder.iterdir()) == before
    attempt(signal.SIGKILL, "rename", 1, -signal.SIGKILL)
    assert [path for path in folder.iterdir() if path.suffix != ".tmp"] == before
    export(job, kind, name="exports/model")


def test_a_checkpoint_that_is_pruned_meanwhile_fails_the_export(cluster):
    fault = Fault(cluster, "hold", "read", "embedding_0/rows", armed=False)
    job = trained(cluster, {"model.dim": 1024}, [cluster.server(env=fault.env)])
    fault.arm()
    flags = ["--conf", job.path, "--format", "safetensors", "--output", "model"]
    process = cluster.start("trainer", "export", *flags)
    fault.wait(process)
    shutil.rmtree(job.checkpoints)
    fault.disarm()
    assert "was removed while it was read" in process.wait(1).stderr
    assert not list(cluster.dir.glob("model*"))


@pytest.mark.parametrize("table, manifest_stays", [("embedding", True), ("dense", False)])
def test_the_export_goes_on_with_the_successor_of_a_pruned_checkpoint(
    cluster, table, manifest_stays
):
    fault = Fault(cluster, "hold", "read", f"{table}_0/rows", armed=False)
    job = trained(cluster, servers=[cluster.server(env=fault.env), cluster.server()])
    (old,) = job.checkpoints.glob("step-*")
    shutil.copytree(job.checkpoints, cluster.dir / "later")
    later = job.but({"checkpoint.dir": "later", "train.epochs": 5})
    step = later.train()[0].done["steps"]
    fault.arm()
    flags = ["--conf", job.path, "--format", "text", "--output", "model", "--json"]
    process = cluster.start("trainer", "export", *flags)
    fault.wait(process)
    shutil.copytree(later.checkpoints / f"step-{step}", job.checkpoints / f"step-{step}")
    shutil.rmtree(old / f"{table}_1" if manifest_stays else old)
    fault.disarm()
    assert process.wait(0).done["checkpoint"] == step
    expected = export(later, "text", name="expected")
    assert (cluster.dir / "model").read_bytes() == expected.read_bytes()


def test_damaged_rows_and_wrong_commands_export_nothing(cluster):
    job = trained(cluster)
    for flags, cause in [
        (["--output", "model"], "--format takes onnx"),
        (["--format", "onnx"], "--output PATH"),
        (["--format", "text", "--output", "."], "not a regular file"),
        (["--format", "text", "--output", job.path], "would replace"),
        (["--format", "text", "--output", "./eval.csv"], "would replace"),
        (["--format", "text", "--output", "model", "--checkpoint", 5], "no checkpoint"),
        (["--format", "text", "--output", "model", "--set", "model.dim=5"], "model.dim"),
    ]:
        assert cause in job.run("export", *flags, status=2).stderr
    (file,) = job.checkpoints.glob("step-*/embedding_0/rows-*")
    file.write_bytes(file.read_bytes()[:-4] + b"flip")
    for kind in FORMATS:
        failure = job.run("export", "--format", kind, "--output", "model", status=2)
        assert f"{file.name} is damaged" in failure.stderr
    assert not list(cluster.dir.glob("model*"))


def test_new_exports_have_the_form_of_the_stored_ones(cluster):
    stored = REPOSITORY / "test/exports/v1"
    about, tensors = read_safetensors(stored / "model.safetensors")
    assert_same(read_text(stored / "model.txt"), (about, tensors))
    job = trained(cluster, clicks.FIXED_DEFAULTS | {"model.dim": 2, "model.hidden": [2]})
    rows = rows_of(cluster.dir / "eval.csv")
    scores = onnx_scores(stored / "model.onnx", rows)
    numpy.testing.assert_allclose(scores, deepfm_scores(about, tensors, rows), atol=1e-6)

    new_about, new_tensors = read_safetensors(export(job, "safetensors"))
    assert new_tensors.keys() == tensors.keys() and new_about.keys() >= about.keys()
    for new, old in zip(new_about["fields"], about["fields"], strict=True):
        assert new.items() >= old.items()


def test_stored_exports_of_version_2_score_as_they_did_and_new_ones_have_their_form(cluster):
    stored = REPOSITORY / "test/exports/v2"
    shutil.copytree(REPOSITORY / "test/checkpoints/v2", cluster.dir, dirs_exist_ok=True)
    about, tensors = read_safetensors(stored / "model.safetensors")
    assert_same(read_text(stored / "model.txt"), (about, tensors))
    scores = onnx_scores(stored / "model.onnx", rows_of(cluster.dir / "eval.csv"))
    numpy.testing.assert_allclose(scores, numpy.loadtxt(cluster.dir / "scores.txt"), rtol=1e-6)

    cluster.run("trainer", "export", "--conf", "job.yaml", "--format", "text", "--output", "new")
    assert (cluster.dir / "new").read_text().startswith("#sherd 2 ")
    new_about, new_tensors = read_text(cluster.dir / "new")
    assert_same(({}, new_tensors), ({}, tensors))
    assert new_about["settings"].items() >= about.pop("settings").items()
    for new, old in zip(new_about["fields"], about.pop("fields"), strict=True):
        assert new.items() >= old.items()
    assert new_about.items() >= about.items()
