"""A file in a watched folder that is no data is left aside, and training goes on."""

import json

import pytest
from checkpoint_reader import Checkpoint
from harness import clicks
from harness.watching import WATCH, WatchedFolder, stop

SCHEMA = {"label": "int", "user": "string", "price": "float"}
STRAYS = {
    "README.md": "# Clicks\n\nOne file an hour, with a header.\n",
    "a/schema.json": json.dumps(SCHEMA, indent=2),
    "counts.csv": "hour,rows\n1,45\n",
    "notes.libsvm": "To do\n",
    "schema.json": json.dumps(SCHEMA),
}
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4


@pytest.fixture
def watched(cluster):
    return WatchedFolder(cluster)


def add_strays(watched):
    for name, text in STRAYS.items():
        watched.write(name, text)
    (watched.cluster.dir / "picture").write_bytes(PICTURE)
    (watched.cluster.dir / "picture").rename(watched.path / "chart.png")
    return {f"{watched.path}/{name}" for name in [*STRAYS, "chart.png"]}


def left_aside(trainer):
    return [event["file"] for event in trainer.events("left_aside")]


@pytest.mark.parametrize("trainers", [1, 2])
def test_strays_are_named_once_and_counted(cluster, watched, trainers):
    job = cluster.job(WATCH, servers=cluster.servers(trainers - 1), trainers=trainers)
    watched.drop("a.csv")
    ranks = job.start_all()
    watched.await_rest(ranks[0])
    strays = add_strays(watched)
    for name in ("b.csv", "z.csv"):
        watched.drop(name)
        watched.await_rest(ranks[0])
    ranks[0].wait_for_log(f"({len(strays)} left aside)")
    stop(*ranks)
    assert sorted(left_aside(ranks[0])) == sorted(strays)
    assert [e["count"] for e in ranks[0].events("left_aside")] == list(range(1, len(strays) + 1))
    assert all(ranks[0].stderr.count(f"{path} is left aside") == 1 for path in strays)
    watched.audit(job)


def test_columns_and_defaults_are_not_taken_from_strays(cluster, watched):
    job = cluster.job(WATCH | {"data.dense": None, "data.sparse": None})
    watched.write("README.md", STRAYS["README.md"])
    watched.write("a/schema.json", STRAYS["schema.json"])
    trainer = job.start()
    trainer.wait_for_log("schema.json is left aside")
    add_strays(watched)
    watched.drop("z.csv")
    watched.await_rest(trainer)
    stop(trainer)
    assert "price" in Checkpoint(job.checkpoints).manifest["settings"].decode()
    check = job.run("check")
    assert "ready to train" in check.stdout
    assert "counts.csv is left aside" in check.stderr


@pytest.mark.parametrize("format", ["libsvm", "jsonl", "headerless"])
def test_strays_are_known_where_files_have_no_header(cluster, watched, format):
    settings, text = {
        "libsvm": (
            {"data.format": "libsvm", "data.dense": None, "data.sparse": None},
            "1 3:1 7:1\n0 4:1 7:1\n",
        ),
        "jsonl": (
            {"data.dense": None},
            '{"label": 1, "row": "a"}\n{"label": 0, "row": "b"}\n',
        ),
        "headerless": (
            {"data.columns": clicks.HEADER.split(",")},
            "\n".join(clicks.lines(20)) + "\n",
        ),
    }[format]
    strays = add_strays(watched)
    watched.write("z.txt", text)
    trainer = cluster.job(WATCH | {"data.eval": None} | settings).start()
    watched.await_rest(trainer, files=1)
    stop(trainer)
    assert set(left_aside(trainer)) == strays


@pytest.mark.parametrize("kind", ["several labels", "no label"])
def test_strays_are_known_whatever_the_labels(cluster, watched, kind):
    (cluster.dir / "items.csv").write_text("item\n" + "".join(f"i{i}\n" for i in range(200)))
    settings = {
        "several labels": {
            "data.label": ["label", "age"],
            "data.dense": ["price"],
            "model.tasks": {"age": {"task": "regression"}},
        },
        "no label": {
            "data.dense": None,
            "data.sparse": None,
            "data.items": "items.csv",
            "model.type": "two_tower",
            "model.query": ["user"],
            "model.item": ["item"],
        },
    }[kind]
    watched.write("0.json", '{"rows": 45}')
    strays = add_strays(watched) | {f"{watched.path}/0.json"}
    watched.drop("z.csv")
    watch = {key: value for key, value in WATCH.items() if key.startswith("data.")}
    trainer = cluster.job(watch | {"data.sparse": ["user", "item"]} | settings).start()
    watched.await_rest(trainer)
    stop(trainer)
    assert set(left_aside(trainer)) == strays


def test_a_file_with_the_label_is_data_only_if_it_has_an_input(cluster, watched):
    watched.drop("a.csv")
    trainer = cluster.job(WATCH).start()
    watched.await_rest(trainer)
    watched.write("b.csv", "label,count\n0,30\n1,15\n")
    watched.write("b.jsonl", '{"label": 0, "count": 30}\n')
    watched.drop("c.csv")
    watched.await_rest(trainer)
    assert left_aside(trainer) == [f"{watched.path}/b.csv", f"{watched.path}/b.jsonl"]
    assert "nor any other of the job's inputs" in trainer.events("left_aside")[0]["reason"]
    watched.write("d.csv", clicks.text(45).replace("price", "cost"))
    assert "no column 'price'" in trainer.wait(2).events("error")[0]["message"]


@pytest.mark.parametrize(
    ("settings", "row"),
    [
        ({"data.dense": ["v"]}, {"v": [1, 2]}),
        ({"data.sparse": ["user.id"]}, {"user": {"id": 1}}),
        ({"data.sparse": ["user_id"]}, {"User-ID": 1}),
    ],
    ids=["vector", "struct", "spelling"],
)
def test_an_input_counts_in_any_of_its_forms(cluster, watched, settings, row):
    roles = {"data.dense": None, "data.sparse": None, "data.eval": None} | settings
    trainer = cluster.job(WATCH | roles).start()
    for files in 1, 2:  # Before the job knows its inputs, and after.
        watched.write(
            f"{files}.jsonl", "".join(f"{json.dumps(row | {'label': n})}\n" for n in (0, 1))
        )
        watched.await_rest(trainer, files=files)
    stop(trainer)
    assert not left_aside(trainer)


def test_a_stray_that_is_mended_is_trained_on(cluster, watched):
    job = cluster.job(WATCH)
    watched.drop("a.csv")
    watched.write("b.csv", clicks.text(45).replace("label", "clicked"))
    trainer = job.start()
    watched.await_rest(trainer)
    assert "label" in trainer.events("left_aside")[0]["reason"]
    watched.drop("b.csv")
    watched.await_rest(trainer)
    stop(trainer)
    watched.audit(job)


@pytest.mark.parametrize("settings", [{}, clicks.FIXED_DEFAULTS], ids=["sampled", "fixed"])
def test_a_job_that_fits_none_of_its_first_files_is_refused(cluster, watched, settings):
    job = cluster.job(WATCH | settings | {"data.label": "lable"})
    watched.drop("a.csv")
    assert "lable" in job.start().wait(2).events("error")[0]["message"]
    assert "lable" in job.run("check", status=2).stderr
