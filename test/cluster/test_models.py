"""The jobs in conf/, and what a model's options promise across runs and modes."""

import statistics

import pytest
from harness import clicks
from harness.process import REPOSITORY
from harness.seeds import QUALITY_SEEDS

REGULARIZED = {
    "model.type": "dcn_v2",
    "model.batch_norm": True,
    "model.dropout": 0.2,
    "model.sparse_l2": 0.01,
    "model.dense_l2": 1e-4,
    "train.clip_norm": 1,
    "train.threads": 2,
    "train.epochs": 2,
    "train.dense_optimizer.lr": 0.01,
}


def example(cluster, name, train, seed=1):
    """The flags that run conf/NAME on other files, and save in the test's folder."""
    settings = [f"data.train={train}", f"seed={seed}", f"checkpoint.dir=out-{seed}"]
    flags = [word for setting in settings for word in ("--set", setting)]
    return ["--conf", REPOSITORY / "conf" / name, "--json", *flags]


def movielens_auc(cluster, name, seed):
    folder = clicks.shared("data/movielens")
    flags = example(cluster, name, folder / "train-*.csv.gz", seed)
    cluster.run("trainer", *flags)
    result = cluster.run("trainer", "eval", *flags, "--input", folder / "eval.csv.gz").done["eval"]
    print(f"AUC {result['auc']:.4f} with conf/{name}, seed {seed}")
    assert result["rows"] == 20000
    return result["auc"]


@pytest.mark.slow
def test_the_tuned_job_reaches_its_target_on_unseen_rows(cluster):
    aucs = [movielens_auc(cluster, "movielens.yaml", seed) for seed in (1, 2, 3)]
    assert statistics.mean(aucs) >= 0.792


@pytest.mark.slow
@pytest.mark.parametrize("name, target", [("two_tower.yaml", 0.066), ("sasrec.yaml", 0.090)])
def test_retrieval_reaches_its_target_on_the_next_movie(cluster, name, target):
    folder = clicks.shared("data/movielens-next")
    found = []
    for seed in QUALITY_SEEDS:
        flags = example(cluster, name, folder / "train.parquet", seed)
        flags += ["--set", f"data.eval={folder}/eval.parquet", "--set", "train.threads=1"]
        done = cluster.run("trainer", *flags).done
        print(f"conf/{name}, seed {seed}:", done["eval"])
        found.append(done["eval"]["ndcg_at_50"])
    assert statistics.mean(found) >= target


def test_the_criteo_example_trains(cluster):
    rows = ["\t".join([str(row % 2), *[str(row)] * 39]) + "\n" for row in range(400)]
    (cluster.dir / "train.tsv").write_text("".join(rows))
    done = cluster.run("trainer", *example(cluster, "criteo.yaml", "train.tsv")).done
    assert done["rows"] + done["eval"]["rows"] == len(rows)


def test_a_regularized_sync_job_has_the_same_bits_on_servers_and_after_a_resume(cluster):
    job = cluster.job(REGULARIZED | {"train.mode": "sync"})
    job.train()
    other = job.but({"checkpoint.dir": "other"}, cluster.servers(2))
    other.but({"train.epochs": 1}).train()
    other.train()
    assert other.predict() == job.predict()


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_batch_norm_learns_without_a_barrier(cluster, mode):
    job = cluster.job(REGULARIZED | {"train.mode": mode}, cluster.servers(1), 2)
    job.train()
    evaluation = job.run("eval", "--json").done["eval"]
    assert evaluation["auc"] > 0.65
    assert evaluation["logloss"] < 1, "a running variance at or below 0 makes the scores extreme"


def test_dropout_may_change_under_a_checkpoint_but_the_layers_may_not(cluster):
    def with_layer(**options):
        layers = [
            {"name": "v", "type": "embedding"} | options,
            {"name": "output", "type": "fc", "units": 1},
        ]
        return cluster.job({"model.hidden": None, "model.layers": layers})

    job = with_layer()
    job.train()
    dropping = with_layer(dropout=0.5)
    assert dropping.predict() == job.predict()
    assert "model.layers.dropout" in dropping.train(status=2)[0].stderr
    assert "model.layers" in with_layer(batch_norm=True).run("eval", status=2).stderr
