"""AVX2 and AVX-512 train and score to the same bits, each alone and in one cluster."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from checkpoint_reader import Checkpoint
from harness import BUILD

FLAGS = set(Path("/proc/cpuinfo").read_text().split())
needs_both = pytest.mark.skipif(
    not {"avx512f", "avx512vl", "avx512bw", "avx512dq"} <= FLAGS or "SHERD_CPU" in os.environ,
    reason="needs AVX-512, to compare it with AVX2",
)

# No width is a multiple of a vector's, and the layers are wide enough to have their zeros skipped.
ODD = {"train.mode": "sync", "train.batch_size": 77, "model.dim": 19}
DEEP = {"model.hidden": [83, 70]}
REGULARIZED = {
    "model.dropout": 0.2,
    "model.batch_norm": True,
    "model.sparse_l2": 0.01,
    "model.dense_l2": 0.01,
    "train.clip_norm": 0.05,
}
COSINE = {"train.dense_optimizer.decay": "cosine", "train.dense_optimizer.decay_steps": 20}
WEIGHTED = {"data.weight": "age", "data.dense": ["price"]}
ROWWISE = {"train.sparse_optimizer.type": "rowwise_adagrad"}
LAYERS = [
    {"name": "ids", "type": "embedding", "dropout": 0.1},
    {"name": "numbers", "type": "dense", "batch_norm": True},
    {"name": "left", "type": "fc", "inputs": ["ids", "numbers"], "units": 37, "activation": "relu"},
    {"name": "right", "type": "fc", "inputs": ["ids"], "units": 37},
    {"name": "gate", "type": "multiply", "inputs": ["left", "right"]},
    {"name": "all", "type": "concat", "inputs": ["left", "right", "gate"]},
    {"name": "dots", "type": "dot", "inputs": ["all"]},
    {"name": "deep", "type": "fc", "units": 1},
    {"name": "pairs", "type": "fm", "inputs": ["all"]},
    {"name": "wide", "type": "linear"},
    {"name": "z", "type": "add", "inputs": ["deep", "pairs", "wide"]},
]


def optimizers(name):
    return {f"train.{kind}_optimizer.type": name for kind in ("dense", "sparse")}


JOBS = {
    "lr": {"model.type": "lr", "train.clip_norm": 0.05} | optimizers("ftrl"),
    "fm": {"model.type": "fm", "table.precision": "fp16"} | ROWWISE,
    "dnn": DEEP | {"model.type": "dnn", "model.task": "regression"} | optimizers("adam"),
    "deepfm": DEEP | REGULARIZED | COSINE,
    "wide_deep": DEEP | {"model.type": "wide_deep", "table.precision": "bf16"},
    "dcn_v2": DEEP | {"model.type": "dcn_v2"} | WEIGHTED | optimizers("sgd"),
    "dlrm": DEEP | {"model.type": "dlrm"} | optimizers("adagrad"),
    "layers": {"model.hidden": None, "model.layers": LAYERS},
}


def at(level):
    return {"SHERD_CPU": level}


def outcome(job, levels):
    """Trains with one rank at each of `levels`, and scores at the first."""
    ranks = [job.start(rank=rank, env=at(level)) for rank, level in enumerate(levels)]
    for rank, level in zip(ranks, levels, strict=True):
        assert level in rank.wait().stderr
    scores = job.run("predict", "--input", job.settings["data.eval"], env=at(levels[0])).stdout
    assert len(set(scores.split())) > 1
    return scores, Checkpoint(job.checkpoints).fingerprint()


@needs_both
@pytest.mark.parametrize("name", JOBS)
def test_each_level_trains_and_scores_to_the_same_bits(cluster, name):
    job = cluster.job(ODD | JOBS[name])
    assert outcome(job, ["avx2"]) == outcome(job.but({"checkpoint.dir": "wide"}), ["avx512"])


@needs_both
def test_a_mixed_cluster_gives_the_bits_of_a_uniform_one(cluster):
    uniform = cluster.job(ODD | JOBS["deepfm"], cluster.servers(1), trainers=2)
    servers = [cluster.server(env=at(level)) for level in ("portable", "avx2", "avx512")]
    mixed = uniform.but({"checkpoint.dir": "mixed"}, servers)
    assert outcome(mixed, ["avx2", "avx512"]) == outcome(uniform, ["avx512", "avx512"])


@pytest.mark.parametrize("program", ["pserver", "libsherd.so"])
def test_updates_and_scores_call_no_function_whose_last_bit_depends_on_libm(program):
    """Between them, the two hold the optimizers, first values, transforms and kernels."""
    symbols = subprocess.check_output(["nm", "-D", "--undefined-only", BUILD / program], text=True)
    names = {line.split()[-1].partition("@")[0] for line in symbols.splitlines()}
    assert "memcpy" in names
    inexact = r"((exp|log)(2|10|m1|1p)?|pow|a?(sin|cos|tan)h?|sincos|cbrt|hypot|erfc?)[fl]?"
    assert not [name for name in names if re.fullmatch(inexact, name)]
