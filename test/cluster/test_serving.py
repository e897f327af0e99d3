"""sherd_model_*, through the example and through ctypes."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import clicks
from harness.exports import export
from harness.library import Failure, Model
from test_export import LAYERS

OPTIONS = {"age": {"buckets": "log"}, "item": {"split": "1"}, "both": {"cross": ["item", "tag"]}}
JOBS = {
    "plain": {},
    "inferred roles": {"data.dense": None, "data.sparse": None},
    "field options": {"data.fields": OPTIONS, "train.sparse_optimizer.type": "adam"},
    "layers": {"model.layers": LAYERS, "model.hidden": None},
}


@pytest.fixture
def open_model(cluster):
    def opened(path):
        model = Model(path)
        cluster.defer(model.close)
        return model

    return opened


def printed(scores):
    return "".join(f"{score:.9g}\n" for score in scores)


@pytest.mark.threads
@pytest.mark.parametrize("name", JOBS)
def test_the_c_example_prints_what_predict_does(cluster, name):
    job = cluster.job(JOBS[name], cluster.servers(2))
    rows = clicks.write(cluster.dir / "eval.csv", 3000, seed=2, users=120)
    job.train()
    expected, copy = job.predict(), export(job, "checkpoint")
    job.path.unlink()
    (cluster.dir / "train.csv").unlink()
    with rows.open() as stdin:
        assert cluster.run("examples/score", copy, stdin=stdin).stdout == expected


def test_an_incremental_checkpoint_scores_as_in_predict(cluster):
    job = cluster.job({"checkpoint.every": 5, "checkpoint.full_every": 99, "table.ttl": 12})
    job.train()
    with (cluster.dir / "eval.csv").open() as stdin:
        assert cluster.run("examples/score", job.checkpoints, stdin=stdin).stdout == job.predict()


def test_multislot_rows_score_alike_with_and_without_their_label(cluster, open_model):
    (cluster.dir / "rows.multislot").write_text("1 1 1 7\n1 0 1 8\n")
    job = "{data: {train: rows.multislot, columns: [label, s]}, checkpoint: {dir: out}}"
    (cluster.dir / "job.yaml").write_text(job)
    cluster.run("trainer", "--conf", "job.yaml")
    expected = cluster.run("trainer", "predict", "--conf", "job.yaml", "--input", "rows.multislot")
    model = open_model(cluster.dir / "out")
    for rows in [b"1 7", b"1 8"], [b"1 1 1 7", b"1 0 1 8"]:
        assert printed(model.score(None, rows)) == expected.stdout


def test_a_directory_or_one_of_its_steps_scores_as_in_predict(cluster, open_model):
    job = cluster.job({"checkpoint.every": 30, "train.mode": "sync"})
    job.train()
    header, *rows = (cluster.dir / "eval.csv").read_bytes().splitlines()
    for path, flags in ("", []), ("step-30", ["--checkpoint", 30]):
        scores = open_model(job.checkpoints / path).score(header, rows)
        assert printed(scores) == job.predict(*flags)


def test_threads_share_a_model_whatever_their_headers(cluster, open_model):
    job = cluster.job()
    job.train()
    model = open_model(job.checkpoints)
    table = [line.split(b",") for line in (cluster.dir / "eval.csv").read_bytes().splitlines()]

    def score(n):
        header, *rows = [[b",", b"\t", b";"][n % 3].join(r[n % 7 :] + r[: n % 7]) for r in table]
        return printed(model.score(header, rows))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(score, range(64))) == {job.predict()}


@pytest.mark.parametrize(
    "name, settings, form",
    [
        (
            "rows.tsv",
            {"data.columns": ["label", "a", "b"], "data.sparse": ["a", "b"]},
            "{}\t{}\t{}",
        ),
        ("rows.svm", {}, "{} {}:1 {}:0.5"),
        ("rows.vw", {}, "{} |a x{} |b y{}:2"),
        ("rows.slot", {"data.dense": ["b"], "data.sparse": ["a"]}, "label:{} a:{} b:{} b:1"),
    ],
)
def test_rows_with_no_header_are_read_in_the_training_format(
    cluster, open_model, name, settings, form
):
    lines = [form.format(n % 2, n % 6, n % 11 + 6) for n in range(100)]
    (cluster.dir / name).write_text("\n".join(lines))
    data = {"data.train": name, "data.eval": name, "data.dense": None, "data.sparse": None}
    job = cluster.job(data | settings)
    job.train()
    scores = open_model(job.checkpoints).score(None, [line.encode() for line in lines])
    assert printed(scores) == job.predict()


def test_a_wrong_call_names_its_cause_and_spoils_no_other(cluster, open_model):
    job = cluster.job()
    job.train()
    model, header, row = open_model(job.checkpoints), b"user,item,tag,price,age", b"u1,i1,t1,2,3"
    expected = model.score(header, [row])
    for arguments, cause in [
        ((None, [row]), "needs a header"),
        ((b"user,item,tag,price", [row]), "no column 'age'"),
        ((b"", [row]), "no column"),
        ((header, [row] * 300 + [b"u1,i1,t1,dear,3"]), r"rows\[300\]: column 4 \(price\)"),
        ((header, [b""]), r"rows\[0\]"),
        ((header, [row, None]), r"rows\[1\]: it is NULL"),
        ((header, [row + b" " * (4 << 20)]), "longer than the limit"),
    ]:
        with pytest.raises(Failure, match=cause):
            model.score(*arguments)
        assert model.score(header, [row + b"\r\n"]) == expected
    assert model.score(header, []) == []

    (share,) = job.checkpoints.glob("step-*/embedding_0")
    shutil.rmtree(share)
    for path, cause in (job.checkpoints, "is missing"), (cluster.dir / "absent", "no checkpoint"):
        with pytest.raises(Failure, match=cause):
            open_model(path)
