"""No --output replaces a file of a checkpoint, whichever job saved it."""

import os
import shutil

import pytest
from harness.exports import export

COMMANDS = {
    "predict": ["predict", "--input", "eval.csv"],
    **{k: ["export", "--format", k] for k in ["onnx", "safetensors", "text", "checkpoint"]},
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_way_into_a_checkpoint_is_refused(cluster, command):
    job = cluster.job()
    job.train()
    other = shutil.copytree(job.checkpoints, cluster.dir / "other")
    (step,) = other.glob("step-*")
    (rows,) = step.glob("embedding_0/rows-*")
    (cluster.dir / "to-file").symlink_to(rows)
    (cluster.dir / "to-folder").symlink_to(step)
    os.link(rows, cluster.dir / "hard")
    renamed = shutil.copytree(step, other / "renamed")
    (other / "step-900").mkdir()  # As while it is being saved.
    (damaged := shutil.copytree(step, other / "step-1") / "manifest").write_text("damaged")
    before = contents(job.checkpoints), contents(other)
    for path in [
        job.checkpoints / step.name / "manifest",
        rows,
        "to-file",
        "to-folder/manifest",
        "hard",
        f"scratch/../other/{step.name}/new",
        renamed / "manifest",
        damaged,
        other / "step-900/manifest",
        other / "step-901",
        other / ".lock-0",
        other / ".replacing",
        other / "previous",
    ]:
        failure = job.run(*COMMANDS[command], "--output", path, status=2)
        assert "a checkpoint; name another --output" in failure.stderr
    assert (contents(job.checkpoints), contents(other)) == before


def test_the_data_file_of_an_onnx_export_does_not_follow_a_link_into_a_checkpoint(cluster):
    job = cluster.job({"model.dim": 1024, "data.sparse": ["row", "user"], "model.type": "fm"})
    lines = (f"{n % 2},r{n},u,1,1\n" for n in range(4200))
    (cluster.dir / "train.csv").write_text("label,row,user,price,age\n" + "".join(lines))
    job.train()
    export(job, "onnx")
    (data,) = cluster.dir.glob("model.onnx.*.data")
    (manifest,) = job.checkpoints.glob("step-*/manifest")
    data.unlink()
    data.symlink_to(manifest)
    before = manifest.read_bytes()
    export(job, "onnx", status=2)
    assert manifest.read_bytes() == before


def test_names_that_only_resemble_a_checkpoints_are_written(cluster):
    job = cluster.job()
    job.train()
    scores = job.predict()
    (cluster.dir / "step-5").mkdir()
    for name in "out/scores", "manifest", "step-5/scores", "step-6":
        for _ in range(2):
            job.run(*COMMANDS["predict"], "--output", name)
        assert (cluster.dir / name).read_text() == scores
    copy = export(job, "checkpoint", name="out/copy")
    assert job.but({"checkpoint.dir": copy}).predict() == scores
