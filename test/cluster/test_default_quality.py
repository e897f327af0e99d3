"""Jobs that set nothing but their data, as the mean of seeds 1 to 3 on held-out rows."""

import statistics

import pytest
from harness import BUILD, clicks

pytestmark = pytest.mark.slow

# The least AUC, and the most logloss or RMSE.
TARGETS = {
    "first/time-liked": (0.79, 0.56),
    "first/time-rare": (0.75, 0.0446),
    "first/time-points": (None, 95),
    "first/kuairand-click": (0.735, 0.60),
    "first/kuairand-like": (0.758, 0.0763),
    "first/adult": (0.921, 0.292),
    "first/census": (0.953, 0.115),
    "movielens": (0.788, 0.56),
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_first_job_reaches_its_target(cluster, name):
    if "kuairand" in name and not (BUILD / "libsherd_arrow.so").exists():
        pytest.skip("it needs scripts/deps arrow")
    command = ["trainer", "--conf", clicks.shared(f"jobs/{name}.yaml"), "--json"]
    command += ["--set", "train={mode: sync, threads: 1}"]
    results = [cluster.run(*command, "--set", f"seed={seed}").done["eval"] for seed in (1, 2, 3)]
    auc_min, loss_max = TARGETS[name]
    keys = ["rmse"] if auc_min is None else ["auc", "logloss"]
    means = {key: statistics.mean(result[key] for result in results) for key in keys}
    print(name, means)
    assert means[keys[-1]] <= loss_max
    assert auc_min is None or means["auc"] >= auc_min
