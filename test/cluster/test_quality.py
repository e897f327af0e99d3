"""Eval AUC on MovieLens, as the mean of seeds 1 to 3."""

import statistics

import pytest
from harness import clicks

pytestmark = pytest.mark.slow

PYTORCH_AUC = {"lr": 0.774, "fm": 0.787, "dnn": 0.788}


def mean_auc(cluster, *settings, launch=()):
    command = ["trainer", *launch, "--conf", clicks.shared("jobs/movielens.yaml"), "--json"]
    flags = [word for setting in settings for word in ("--set", setting)]
    runs = [cluster.run(*command, *flags, "--set", f"seed={seed}") for seed in (1, 2, 3)]
    auc = statistics.mean(run.done["eval"]["auc"] for run in runs)
    print(f"AUC {auc:.4f} with", *launch, *settings)
    return auc


def on_two_servers(cluster, *settings, trainers=2):
    launch = ["launch", "--pservers", 2, "--trainers", trainers]
    return mean_auc(cluster, "train.threads=1", *settings, launch=launch)


def test_deepfm_reaches_its_target_embedded(cluster):
    assert mean_auc(cluster, "train.threads=2") >= 0.785


@pytest.mark.parametrize("preset", PYTORCH_AUC)
def test_the_other_presets_come_close_to_pytorch(cluster, preset):
    assert (
        mean_auc(cluster, "train.threads=2", f"model.type={preset}") >= PYTORCH_AUC[preset] - 0.004
    )


def test_two_trainers_reach_the_target_and_the_modes_agree(cluster):
    auc = {mode: on_two_servers(cluster, f"train.mode={mode}") for mode in ("async", "sync", "geo")}
    assert auc["async"] >= 0.785
    assert auc["sync"] == pytest.approx(auc["async"], abs=0.005)
    assert auc["geo"] == pytest.approx(auc["async"], abs=0.005)


def test_sixteen_async_trainers_still_learn(cluster):
    assert on_two_servers(cluster, "train.mode=async", trainers=16) >= 0.775
