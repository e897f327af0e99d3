"""Under init_from and --resume, each weight keeps its meaning, and a new input adds nothing."""

import shutil

import numpy
import pytest
from checkpoint_reader import Checkpoint, id_of, steps
from harness import REPOSITORY, clicks

PRESETS = ["lr", "fm", "dnn", "deepfm", "wide_deep", "dcn_v2", "dlrm"]
OUTPUT = {"name": "output", "type": "fc", "units": 1}
LAYERS = {
    "norms": [
        {"name": "v", "type": "embedding", "batch_norm": True},
        {"name": "x", "type": "dense", "batch_norm": True},
        {"name": "dots", "type": "dot", "inputs": ["v"]},
        {"name": "squares", "type": "multiply", "inputs": ["x", "x"]},
        OUTPUT | {"inputs": ["v", "x", "dots", "squares"]},
    ],
    "zeros": [
        {"name": "v", "type": "embedding"},
        {"name": "x", "type": "dense"},
        OUTPUT | {"inputs": ["v", "x"], "init": "zeros"},
    ],
}
MODELS = {name: {"model.type": name} for name in PRESETS} | {
    name: {"model.hidden": None, "model.layers": layers} for name, layers in LAYERS.items()
}
FEWER = {"data.sparse": ["user", "item"], "data.dense": ["price"]}
MORE = {"data.sparse": ["item", "tag", "user"], "data.dense": ["age", "price"]}
WARM = {"checkpoint.dir": "warm", "checkpoint.init_from": "out"}
# Rows get written, but nothing is learnt. Batches of one row leave a norm's statistics alone.
STILL = {
    "data.train": "few.csv",
    "train.batch_size": 1,
    "train.dense_optimizer.lr": 1e-12,
    "train.sparse_optimizer.lr": 1e-12,
}
OPTIONS = {
    "tag": {"split": "t", "pooling": "mean"},
    "item": {"space": "things"},
    "age": {"buckets": [30, 50]},
    "user_tag": {"cross": ["user", "tag"]},
}


@pytest.fixture
def job(cluster):
    # The first rows of the training file, so that the old fields get no new ids.
    clicks.write(cluster.dir / "few.csv", 40, seed=1)
    return cluster.job()


def scores(job):
    return numpy.array(job.predict().split(), float)


def assert_same_scores(job, expected):
    assert scores(job) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("model", MODELS)
def test_new_inputs_in_another_order_change_no_score_and_then_learn(job, model):
    old = job.but(MODELS[model] | FEWER)
    old.train()
    warm = old.but(MORE | WARM | STILL)
    log = warm.train()[0].stderr
    assert "new fields: tag\n" in log and "new dense columns: age\n" in log
    assert "warning" not in log
    assert_same_scores(warm, scores(old))

    rows = [f"{int(i % 4 > 0)},r,u1,i1,t{i % 2},1,{(i & 2) * 25}" for i in range(2000)]
    (job.cluster.dir / "telling.csv").write_text("\n".join([clicks.HEADER, *rows]) + "\n")
    probes = ["0,r,u1,i1,t0,1,0", "0,r,u1,i1,t1,1,0", "0,r,u1,i1,t0,1,50"]
    (job.cluster.dir / "probes.csv").write_text("\n".join([clicks.HEADER, *probes]) + "\n")
    files = {"data.train": "telling.csv", "data.eval": "probes.csv", "checkpoint.dir": "learnt"}
    learnt = old.but(MORE | WARM | files)
    learnt.train()
    plain, tagged, aged = scores(learnt)
    assert tagged > plain + 1e-4 and aged > plain + 1e-4


@pytest.mark.parametrize("model", ["dcn_v2", "norms"])
@pytest.mark.parametrize("mode", ["async", "sync", "geo"])
def test_on_servers_too(job, model, mode):
    old = job.but(MODELS[model] | FEWER)
    old.train()
    warm = old.but(MORE | WARM | STILL | {"train.mode": mode}, job.cluster.servers(2), trainers=2)
    warm.train()
    assert_same_scores(warm, scores(old))


@pytest.mark.parametrize("model", ["deepfm", "dlrm"])
def test_resume_takes_new_inputs_and_keeps_starting_their_rows_at_zero(job, model):
    old = job.but(MODELS[model] | FEWER)
    old.train()
    expected = scores(old)
    resumed = old.but(MORE | STILL)
    assert "new fields: tag" in resumed.train("--resume")[0].stderr
    assert_same_scores(resumed, expected)
    resumed.but({"train.epochs": 2}).train()
    assert Checkpoint(job.checkpoints).tables["embedding"].spec.get("init_range", 0) == 0


@pytest.mark.parametrize("model", ["dcn_v2", "dlrm"])
def test_optimizer_state_follows_its_weights_into_another_order(job, model):
    rates = {"train.dense_optimizer.lr": 0.01, "train.sparse_optimizer.initial_accumulator": 0}
    old = job.but(MODELS[model] | rates | {"train.mode": "sync"})
    old.train()
    same = old.but(WARM | {"data.train": "few.csv"})
    reordered = same.but(MORE | {"checkpoint.dir": "reordered"})
    same.train()
    reordered.train()
    assert numpy.abs(scores(same) - scores(old)).max() > 1e-3
    assert_same_scores(reordered, scores(same))


@pytest.mark.parametrize("model", ["deepfm", "dcn_v2", "dlrm"])
def test_removed_inputs_score_as_unseen_ids_and_zeros_did(job, model):
    old = job.but(MODELS[model] | MORE | {"data.numbers": {"age": {"knots": [0, 30, 70]}}})
    old.train()
    cells = [line.split(",") for line in clicks.lines(100, seed=2)]
    rows = [",".join([*row[:4], "unseen", row[5], "0"]) for row in cells]
    (job.cluster.dir / "eval.csv").write_text("\n".join([clicks.HEADER, *rows]) + "\n")
    warm = old.but(FEWER | WARM | STILL | {"data.numbers": None})
    assert "leaves out fields of the checkpoint, so scores change: tag" in warm.train()[0].stderr
    assert_same_scores(warm, scores(old))


def test_inputs_that_come_back_do_not_revive_their_old_weights(job):
    job.train()
    fewer = job.but(FEWER | WARM | STILL)
    fewer.train()
    again = job.but(STILL | {"checkpoint.dir": "again", "checkpoint.init_from": "warm"})
    assert "new field 'tag' would change the scores" in again.train(status=2)[0].stderr
    again = again.but({"data.fields": {"tag": {"space": "tag2"}}})
    again.train()
    assert_same_scores(again, scores(fewer))


def test_a_new_field_in_an_old_space_adds_nothing_to_a_network(job):
    old = job.but(FEWER | MODELS["dnn"])
    old.train()
    for name in ["few.csv", "eval.csv"]:
        path = job.cluster.dir / name
        path.write_text(path.read_text().replace(",t", ",i").replace(",iag", ",tag"))
    warm = old.but(MORE | WARM | STILL | {"data.fields": {"tag": {"space": "item"}}})
    warm.train()
    assert_same_scores(warm, scores(old))


def test_a_new_tower_adds_nothing_to_an_old_layer(job):
    user = {"name": "user", "type": "embedding", "inputs": ["user", "item"]}
    old = job.but(FEWER | {"model.hidden": None, "model.layers": [user, OUTPUT]})
    old.train()
    tower = [
        {"name": "tag", "type": "embedding", "inputs": ["tag"]},
        {"name": "tower", "type": "fc", "units": 3},
    ]
    layers = [user, *tower, OUTPUT | {"inputs": ["tower", "user"]}]
    warm = old.but(MORE | WARM | STILL | {"model.layers": layers})
    warm.train()
    assert_same_scores(warm, scores(old))


def test_a_model_may_gain_a_term(job):
    old = job.but(MODELS["fm"])
    old.train()
    warm = job.but(WARM | STILL)
    warm.train()
    got, expected = [Checkpoint(each.checkpoints).dense("linear.bias", 1) for each in (warm, old)]
    assert got == pytest.approx(expected, abs=1e-9) and expected != 0


def test_fields_that_pair_only_with_each_other_start_at_random(job):
    old = job.but({"model.type": "fm", "data.sparse": ["tag"]})
    old.train()
    warm = old.but(WARM | {"data.sparse": ["user", "item"]})
    assert "could not learn from 0" in warm.train()[0].stderr
    table = Checkpoint(warm.checkpoints).tables["embedding"]
    assert numpy.abs(table.weights[table.find([id_of("user", "u1")]), :4]).min() > 0


@pytest.mark.parametrize("servers", [0, 2])
@pytest.mark.parametrize("roles", [{}, {"data.sparse": None, "data.dense": None}])
def test_unset_options_and_the_transform_come_from_the_source(job, servers, roles):
    old = job.but({"data.fields": OPTIONS, "data.dense_transform": "none"})
    old.train()
    expected = scores(old)
    own = {"data.fields": {"tag": {"pooling": "mean"}}}
    warm = job.but(WARM | STILL | roles | own, job.cluster.servers(servers))
    log = warm.train()[0].stderr
    assert "age: {buckets: [30, 50]}" in log and "new fields" not in log
    shutil.rmtree(old.checkpoints)
    assert_same_scores(warm, expected)
    assert warm.but({"train.epochs": 2}).train()[0].done["rows"] == 40


def test_null_or_a_lost_part_leaves_a_field_of_the_source_out(job):
    job.but({"data.fields": OPTIONS}).train()
    warm = job.but(WARM | STILL | {"data.sparse": ["user", "item"], "data.fields": {"age": None}})
    for log in [warm.run("check").stderr, warm.train()[0].stderr]:
        assert "so scores change: tag, age, user_tag\n" in log


def test_a_contradiction_is_refused_by_name(job):
    old = job.but({"data.fields": OPTIONS})
    old.train()
    for settings, cause in [
        ({"age": {"buckets": [10, 30, 50]}}, "buckets ([30, 50], now [10, 30, 50])"),
        ({"age": {"buckets": "log"}}, "buckets ([30, 50], now log)"),
        ({"user": {"pooling": "mean"}}, "'user' has changed: pooling (sum, now mean)"),
        ({"tag": OPTIONS["tag"] | {"split": "|"}}, 'split (t, now "|")'),
        ({"tag": OPTIONS["tag"] | {"valued": True}}, "valued (false, now true)"),
        ({"user_tag": {"cross": ["tag", "user"]}}, "cross ([user, tag], now [tag, user])"),
        ({"item": {"space": "user"}}, "space (things, now user)"),
        ({"row": {"space": "user"}}, "new field 'row'"),
        ({"data.dense_transform": "none"}, "data.dense_transform"),
        ({"model.task": "regression"}, "model.task"),
        ({"model.hidden": [16, 8, 8]}, "output.weight now reads or feeds other layers"),
        ({"model.type": "dnn"}, "weights in a row (5, now 4)"),
    ]:
        if "." not in next(iter(settings)):
            settings = {"data.fields": OPTIONS | settings}
        warm = old.but(WARM | settings)
        assert cause in warm.train(status=2)[0].stderr
        assert cause in warm.run("check", status=2).stderr
        assert (
            cause in old.but(settings | {"train.epochs": 2}).train("--resume", status=2)[0].stderr
        )
    assert steps(job.cluster.dir / "warm") == [] and steps(job.checkpoints) == [63]


def test_another_spelling_of_the_same_options_is_no_contradiction(job):
    old = job.but({"data.fields": OPTIONS})
    old.train()
    fields = {"age": {"buckets": [30.0, 50.0]}, "user": {"pooling": "sum", "space": "user"}}
    warm = job.but(WARM | STILL | {"data.fields": fields})
    warm.train()
    assert_same_scores(warm, scores(old))


def test_a_stored_checkpoint_of_version_1_takes_new_inputs(cluster):
    shutil.copytree(REPOSITORY / "test/checkpoints/v1", cluster.dir, dirs_exist_ok=True)
    settings = [
        "checkpoint={dir: warm, init_from: model}",
        "data.sparse=[tag, price, user]",
        "data.fields.tag_user.cross=[tag, user]",
        "train={dense_optimizer: {lr: 1e-12}, sparse_optimizer: {lr: 1e-12}}",
    ]
    flags = ["--conf", "job.yaml", *(part for each in settings for part in ("--set", each))]
    assert "new fields: price, tag_user" in cluster.run("trainer", *flags).stderr
    got = cluster.run("trainer", "predict", "--input", "eval.csv", *flags).stdout
    expected = numpy.loadtxt(cluster.dir / "scores.txt")
    assert numpy.array(got.split(), float) == pytest.approx(expected, abs=2e-6)
