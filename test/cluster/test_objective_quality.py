"""The example jobs with several labels, on held-out rows."""

import statistics

import pytest
from harness import BUILD, REPOSITORY, clicks
from harness.seeds import QUALITY_SEEDS

pytestmark = pytest.mark.slow

# The files' ending, and each label's least AUC.
TARGETS = {
    "kuairand": ("parquet", {"is_click": 0.735, "long_view": 0.731, "is_like": 0.735}),
    "census": ("csv.gz", {"income": 0.953, "never_married": 0.994}),
}


@pytest.mark.parametrize("name", TARGETS)
def test_mmoe_reaches_its_targets(cluster, name):
    ending, targets = TARGETS[name]
    if ending == "parquet" and not (BUILD / "libsherd_arrow.so").exists():
        pytest.skip("it needs scripts/deps arrow")
    command = ["trainer", "--conf", REPOSITORY / f"conf/{name}_mmoe.yaml", "--json"]
    for part in ("train", "eval"):
        command += ["--set", f"data.{part}={clicks.shared(f'data/{name}/{part}.{ending}')}"]
    command += ["--set", "checkpoint=null", "--set", "train.threads=1"]
    runs = [cluster.run(*command, "--set", f"seed={seed}").done["eval"] for seed in QUALITY_SEEDS]
    means = {each: statistics.mean(run["labels"][each]["auc"] for run in runs) for each in targets}
    print(name, means)
    assert all(means[label] >= least for label, least in targets.items())
