"""train.precision: bf16, on this CPU and on one that lacks it."""

import os
from pathlib import Path

import pytest
from checkpoint_reader import Checkpoint

CPU = Path("/proc/cpuinfo").read_text()
HAS_BF16 = "avx512_bf16" in CPU and "SHERD_CPU" not in os.environ
IS_AMD = "AuthenticAMD" in CPU
# Wide enough for the kernel that skips zeros.
FP32 = {"train.mode": "sync", "train.threads": 2, "train.epochs": 2, "model.hidden": [80, 72]}
FP32 |= {"train.batch_size": 128, "train.virtual_workers": 2}
BF16 = {"train.precision": "bf16", "checkpoint.dir": "bf16"}


def fingerprint(job):
    return Checkpoint(job.checkpoints).fingerprint()


@pytest.mark.skipif(not (HAS_BF16 and IS_AMD), reason="needs AMD's AVX-512 BF16")
def test_it_learns_nearly_the_same_model_and_scores_in_fp32(cluster):
    exact = cluster.job(FP32)
    rough = exact.but(BF16)
    (want,), (got,) = exact.train(), rough.train()
    assert "train in bf16" in got.stderr
    assert "bf16" not in want.stderr
    assert fingerprint(rough) != fingerprint(exact)
    assert got.done["loss"] == pytest.approx(want.done["loss"], abs=0.002)
    assert got.done["eval"]["auc"] == pytest.approx(want.done["eval"]["auc"], abs=0.005)
    assert rough.predict() == rough.but({"train.precision": "fp32"}).predict()


def test_it_keeps_the_same_bits_on_servers_and_after_a_resume(cluster):
    job = cluster.job(FP32 | BF16)
    job.train()
    other = job.but({"checkpoint.dir": "other"}, cluster.servers(2))
    other.but({"train.epochs": 1}).train()
    other.train()
    assert fingerprint(other) == fingerprint(job)


@pytest.mark.skipif(not HAS_BF16, reason="needs AVX-512 BF16")
def test_it_trains_in_fp32_where_that_is_quicker_and_says_so(cluster):
    exact = cluster.job(FP32 | ({"model.hidden": [63, 72]} if IS_AMD else {}))
    asked = exact.but(BF16)
    exact.train()
    (run,) = asked.train()
    assert ("at least 64; smaller ones" if IS_AMD else "slower than fp32 on this CPU") in run.stderr
    assert fingerprint(asked) == fingerprint(exact)


def test_a_cpu_without_it_warns_and_trains_in_fp32(cluster):
    exact = cluster.job(FP32)
    asked = exact.but(BF16)
    runs = [job.start(env={"SHERD_CPU": "avx2"}).wait() for job in (exact, asked)]
    assert ["needs AVX-512 BF16" in run.stderr for run in runs] == [False, True]
    assert fingerprint(asked) == fingerprint(exact)
