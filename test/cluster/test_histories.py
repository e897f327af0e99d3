"""max_length, attention pooling and self-attention, from files to scores and exports."""

import statistics

import pytest
from harness import BUILD, REPOSITORY, clicks, exports, histories, library
from harness.histories import ATTENTION, SELF_ATTENTION
from harness.seeds import QUALITY_SEEDS
from numpy.testing import assert_allclose

SHORT = {"split": " ", "max_length": 6}
EVERY_LAYER = [
    *SELF_ATTENTION[:5],
    {"name": "asked", "type": "embedding", "inputs": "topic"},
    {"name": "price", "type": "dense"},
    {"name": "looked_up", "type": "attention", "inputs": ["asked", "both"]},
    {"name": "relevance", "type": "fc", "inputs": ["both", "asked", "price"], "units": 1},
    {"name": "weights", "type": "softmax"},
    {"name": "weighted", "type": "mix", "inputs": ["weights", "both"]},
    {"name": "pooled", "type": "sum"},
    {"name": "latest", "type": "last", "inputs": "both"},
    {"name": "single", "type": "entries", "inputs": "topic"},
    {"name": "again", "type": "sum"},
    {"name": "gate", "type": "fc", "inputs": "asked", "units": 5, "activation": "sigmoid"},
    {"name": "part", "type": "slice", "from": 1, "units": 4},
    {"name": "shares", "type": "softmax"},
    {
        "name": "mixed",
        "type": "mix",
        "inputs": ["shares", "looked_up", "pooled", "latest", "again"],
    },
    {"name": "unit", "type": "normalize", "length": 3},
    {"name": "output", "type": "fc", "units": 1},
]
MODELS = {
    "attention": (ATTENTION, {}),
    "attention_to_the_last_few": (ATTENTION | SHORT, {"model.type": "dcn_v2"}),
    "sum_of_the_last_few": (SHORT | {"pooling": "sum"}, {}),
    "root_of_the_last_few": (SHORT | {"pooling": "sqrt"}, {}),
    "every_layer": (SHORT, {"model.layers": EVERY_LAYER}),
}


def scores_of(text):
    return [float(score) for score in text.split()]


def auc(job):
    return job.train()[0].done["eval"]["auc"]


@pytest.mark.slow
def test_attention_finds_the_entry_that_a_mean_loses(cluster):
    job = histories.job(cluster, histories.opinion, 60_000, ATTENTION)
    attention = auc(job)
    mean = auc(job.but({"data.fields": {"history": {"split": " "}}, "checkpoint.dir": "mean"}))
    print(attention, mean)
    assert attention > 0.97 and mean < attention - 0.08


@pytest.mark.slow
def test_self_attention_learns_an_order_that_pooling_cannot(cluster):
    history = {"split": " ", "max_length": 8}
    job = histories.job(cluster, histories.order, 20_000, history)
    ordered = auc(job.but({"model.layers": SELF_ATTENTION, "checkpoint.dir": "ordered"}))
    pooled = auc(job)
    print(ordered, pooled)
    assert ordered > 0.99 and pooled < 0.56


def test_max_length_keeps_the_last_entries(cluster):
    job = histories.job(cluster, histories.ragged, 500, SHORT)
    job.train()
    whole = job.predict()
    for name in "train.csv", "eval.csv":
        rows = histories.read(cluster.dir / name)
        assert max(len(row["history"].split()) for row in rows) > 6
        lines = [
            ",".join((row | {"history": " ".join(row["history"].split()[-6:])}).values())
            for row in rows
        ]
        (cluster.dir / name).write_text("\n".join([",".join(rows[0]), *lines]) + "\n")
    cut = job.but({"data.fields": {"history": {"split": " "}}, "checkpoint.dir": "cut"})
    cut.train()
    assert cut.predict() == whole


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_onnx_and_libsherd_score_as_predict_does(cluster, model):
    job = histories.job(cluster, histories.ragged, 600, *MODELS[model])
    job.train()
    expected = scores_of(job.predict())
    rows = histories.read(cluster.dir / "eval.csv")
    path = exports.export(job, "onnx")
    assert_allclose(exports.onnx_scores(path, rows), expected, rtol=0, atol=1e-5)
    empty = [place for place, row in enumerate(rows) if not row["history"]]
    alone = exports.onnx_scores(path, [rows[place] for place in empty])
    assert_allclose(alone, [expected[place] for place in empty], rtol=0, atol=1e-5)
    header, *lines = (cluster.dir / "eval.csv").read_bytes().splitlines()
    scorer = library.Model(job.checkpoints)
    cluster.defer(scorer.close)
    assert_allclose(scorer.score(header, lines), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("model", ["attention", "every_layer"])
def test_the_bits_depend_on_no_hardware(cluster, model):
    history, settings = MODELS[model]
    settings = settings | {"train.batch_size": 40, "train.virtual_workers": 5}
    job = histories.job(cluster, histories.ragged, 400, history, settings)
    job.train()
    spread = job.but({"train.threads": 2, "checkpoint.dir": "spread"}, cluster.servers(2), 2)
    ranks = [spread.start(rank=0), spread.start(rank=1, env={"SHERD_CPU": "avx2"})]
    for rank in ranks:
        rank.wait()
    assert spread.predict() == job.predict()


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_the_other_modes_learn_it_too(cluster, mode):
    settings = {"model.layers": SELF_ATTENTION, "train.mode": mode}
    job = histories.job(cluster, histories.order, 8000, {"split": " ", "max_length": 8}, settings)
    assert auc(job.but(servers=cluster.servers(1))) > 0.8


def test_a_warm_start_adds_a_history_and_changes_no_score(cluster):
    settings = {"data.sparse": ["topic"], "data.fields": None, "model.type": "dnn"}
    old = histories.job(cluster, histories.ragged, 400, {}, settings)
    old.train()
    still = {
        f"train.{kind}_optimizer": {"type": "sgd", "lr": 1e-30} for kind in ("dense", "sparse")
    }
    fields = {"data.sparse": ["history", "topic"], "data.fields": {"history": ATTENTION}}
    new = old.but(fields | still | {"checkpoint.init_from": "out", "checkpoint.dir": "new"})
    new.train()
    assert_allclose(scores_of(new.predict()), scores_of(old.predict()), rtol=0, atol=1e-6)


def test_a_warm_start_keeps_the_positions(cluster):
    old = histories.job(cluster, histories.order, 400, SHORT, {"model.layers": SELF_ATTENTION})
    old.train()
    still = {
        f"train.{kind}_optimizer": {"type": "sgd", "lr": 1e-30} for kind in ("dense", "sparse")
    }
    new = old.but(
        still | {"data.dense": [], "checkpoint.init_from": "out", "checkpoint.dir": "new"}
    )
    new.train()
    assert_allclose(scores_of(new.predict()), scores_of(old.predict()), rtol=0, atol=1e-6)
    longer = new.but({"data.fields": {"history": {"max_length": 9}}, "checkpoint.dir": "longer"})
    assert "max_length" in longer.train(status=2)[0].stderr


@pytest.mark.parametrize(
    ("history", "layers", "cause"),
    [
        (ATTENTION | {"dim": 3}, None, "history has dim 3, but its query topic has 10"),
        (ATTENTION | {"query": "topc"}, None, "history.query: 'topc' is not a field"),
        (ATTENTION | {"query": "history"}, None, "its query cannot be"),
        (ATTENTION | {"valued": True}, None, "cannot be valued"),
        ({"split": " ", "pooling": "attention"}, None, "needs a query"),
        ({"split": " ", "query": "topic"}, None, "needs pooling: attention"),
        ({"pooling": "attention", "query": "topic"}, None, "history: it is no list"),
        (SHORT | {"max_length": 0}, None, "history.max_length: must be at least 1"),
        ({"split": " "}, SELF_ATTENTION, "layer 'placed': positions need data.fields.history.max"),
        (SHORT, SELF_ATTENTION[:-2] + SELF_ATTENTION[-1:], "layer 'output': has a row for each"),
        (SHORT, [SELF_ATTENTION[0] | {"batch_norm": True}], "use a layer_norm layer"),
        (SHORT, [SELF_ATTENTION[0], SELF_ATTENTION[3] | {"heads": 3}], "10 columns among 3 heads"),
    ],
)
def test_a_wrong_job_is_refused_with_its_line(cluster, history, layers, cause):
    settings = {"model.layers": layers} if layers else {"model.type": "dnn"}
    job = histories.job(cluster, histories.ragged, 50, history, settings)
    error = job.train(status=2)[0].stderr.splitlines()[-1]
    assert cause in error
    assert error.partition(f"{job.path.name}:")[2][:1].isdigit()


@pytest.mark.slow
def test_the_example_reaches_its_target_on_kuairand(cluster):
    if not (BUILD / "libsherd_arrow.so").exists():
        pytest.skip("it needs scripts/deps arrow")
    command = ["trainer", "--conf", REPOSITORY / "conf/din.yaml", "--json"]
    for part in "train", "eval":
        command += ["--set", f"data.{part}={clicks.shared(f'data/kuairand/{part}.parquet')}"]
    command += ["--set", "train.threads=1"]
    runs = [cluster.run(*command, "--set", f"seed={seed}") for seed in QUALITY_SEEDS]
    mean = statistics.mean(run.done["eval"]["auc"] for run in runs)
    print(mean)
    assert mean >= 0.738
