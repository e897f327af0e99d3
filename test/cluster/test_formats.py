"""Formats, sources and field options, from the files to a trained model."""

import csv
import gzip
import os
import re
import signal

import pytest
from harness import clicks, wait_until

SYNC = {"train.mode": "sync", "train.threads": 1}
NO_ROLES = {"data.dense": None, "data.sparse": None}
FIELDS = ["user", "movie", "genres", "released", "weekday"]

# Each gets a label, and an id for each field.
WRITERS = {
    "tsv": lambda y, ids: "\t".join([y, *ids]),
    "libsvm": lambda y, ids: " ".join([y, *(f"{i}:1" for i in ids)]),
    "libffm": lambda y, ids: " ".join([y, *(f"{f}:{i}:1" for f, i in enumerate(ids))]),
    "multislot": lambda y, ids: " ".join(f"1 {value}" for value in [y, *ids]),
    "slot": lambda y, ids: " ".join([f"label:{y}", *(f"{f}:{i}" for f, i in enumerate(ids))]),
    "slot_reversed": lambda y, ids: " ".join(
        [f"{y}:label", *(f"{i}:{f}" for f, i in enumerate(ids))]
    ),
    "vw": lambda y, ids: " ".join([y, *(f"|{f} {i}" for f, i in zip(FIELDS, ids, strict=True))]),
}


def result(job):
    done = job.train("--fresh")[0].done
    return done["rows"], done["loss"], done["eval"]


def read_movielens(pattern, numbers):
    for path in sorted(clicks.shared("data/movielens").glob(pattern)):
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                ids = [numbers.setdefault((f, row[f]), str(len(numbers))) for f in FIELDS]
                yield row["liked"], ids


@pytest.mark.slow
def test_movielens_gives_the_same_auc_in_every_format(cluster):
    base = clicks.movielens() | SYNC | {"data.dense": None, "checkpoint.dir": None}
    aucs = {"csv": result(cluster.job(base=base))[2]["auc"]}
    numbers = {}
    sets = {name: list(read_movielens(f"{name}*", numbers)) for name in ("train", "eval")}
    for kind, write in WRITERS.items():
        settings = NO_ROLES | {"data.format": kind, "data.label": "label"}
        for name, rows in sets.items():
            settings[f"data.{name}"] = path = cluster.dir / f"{name}-{kind}"
            path.write_text("".join(write(*row) + "\n" for row in rows))
        if kind in ("tsv", "multislot"):
            settings |= {"data.columns": ["label", *FIELDS], "data.sparse": FIELDS}
        aucs[kind] = result(cluster.job(settings, base=base))[2]["auc"]
    print(aucs)
    assert min(aucs.values()) > 0.775 and max(aucs.values()) - min(aucs.values()) < 0.003


ADULT = """\
  train: {0}/adult/adult.data.gz
  eval: {0}/adult/adult.test.gz
  columns: [age, workclass, fnlwgt, education, education_num, marital, occupation, relationship,
            race, sex, gain, loss, hours, country, income]
  label: income
  positive: ">50K"
  sparse: [workclass, education, marital, occupation, relationship, race, sex, country]
  fields: {{age: &log {{buckets: log}}, hours: *log, gain: *log, loss: *log}}
train: {{epochs: 3, mode: sync, threads: 1}}
"""

# The job after "data:", its rows, and the least AUC.
SHARED_JOBS = {
    "adult": (ADULT, 3 * 32561, 0.918),
    "movielens": (
        "  train: {0}/movielens/train-*\n  eval: {0}/movielens/eval.csv.gz\n  label: liked\n"
        "  fields: {{genres: {{split: '|', pooling: mean}}}}",
        80836,
        0.775,
    ),
    "ratings": (
        "  train: {0}/movielens/ratings.csv.gz\n  label: rating\n  positive: [4, 4.5, 5]\n"
        "  sparse: [userId, movieId]\n  eval_fraction: 0.2",
        None,
        0.75,
    ),
    "criteo": ("  train: {0}/criteo/train.tsv\n  columns: [label, I1..I13, C1..C26]", 1999, None),
    "libsvm": ("  train: {0}/formats/a9a.libsvm.gz\n  eval_fraction: 0.2", None, 0.895),
    "libffm": ("  train: {0}/formats/criteo.libffm", 200, None),
    "slot": ("  train: {0}/formats/criteo.slot\n  label: click", 80, None),
    "multislot": (
        "  train: {0}/formats/criteo.multislot\n  columns: [dense_feature, 1..26, label]",
        80,
        None,
    ),
    "vw": (
        "  train: {0}/formats/rcv1.vw.gz\n  eval_fraction: 0.2\ntrain: {{batch_size: 32}}",
        None,
        0.9,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED_JOBS)
def test_each_shared_data_set_trains_from_ten_lines(cluster, name):
    text, rows, auc = SHARED_JOBS[name]
    text = "data:\n" + text.format(clicks.shared("data"))
    assert len(text.splitlines()) <= 10
    (cluster.dir / "job.yaml").write_text(text)
    done = cluster.run("trainer", "--conf", "job.yaml", "--json").done
    assert rows in (None, done["rows"])
    assert auc is None or done["eval"]["auc"] >= auc


@pytest.mark.parametrize("roles", [{}, NO_ROLES], ids=["listed", "inferred"])
def test_a_spreadsheets_file_gives_the_same_model(cluster, roles):
    job = cluster.job(SYNC | roles)
    rows = [line.split(",")[::-1] for line in (cluster.dir / "train.csv").read_text().splitlines()]
    rows[0] = [name.upper() for name in rows[0]]
    lines = [";".join(f' "{cell.replace(".", ",")}"' for cell in row) for row in rows]
    text = "\r\n".join(["Clicks, by day", "", *lines[:9], ";;;;;;", *lines[9:]])
    (cluster.dir / "saved.csv").write_bytes(text.encode("utf-16"))
    assert result(job.but({"data.train": "saved.csv"})) == result(job)


def test_field_options_give_the_same_bits_on_servers(cluster):
    fields = {
        "row": {"split": "-", "pooling": "mean", "dim": 2},
        "item": {"space": "user"},
        "price": {"buckets": [5, 10]},
        "user_tag": {"cross": ["user", "tag"], "dim": 3},
    }
    settings = {"data.fields": fields, "data.weight": "age", "model.type": "dnn"}
    job = cluster.job(SYNC | clicks.FIXED_DEFAULTS | settings)
    embedded = result(job)
    assert embedded[2]["auc"] > 0.6
    assert result(job.but(servers=cluster.servers(2))) == embedded


@pytest.mark.parametrize("servers", [0, 1])
def test_inferred_roles_are_printed_and_outlive_the_training_files(cluster, servers):
    job = cluster.job(NO_ROLES, servers=cluster.servers(servers))
    log = job.train()[0].stderr
    assert "data.dense: [age, price]" in log and "data.sparse: [age, item, row, tag, user]" in log
    scores = job.predict()
    (cluster.dir / "train.csv").unlink()
    assert job.predict() == scores


def test_the_same_rows_are_held_out_whatever_the_seed_and_workers(cluster):
    job = cluster.job({"data.eval": None, "data.eval_fraction": 0.25})
    rows, _, evaluation = result(job)
    assert rows + evaluation["rows"] == clicks.TRAIN_ROWS and 400 < evaluation["rows"] < 600
    assert job.run("eval", "--json", "--set", "seed=5").done["eval"] == evaluation
    other = job.but({"seed": 7, "train.threads": 2}, servers=cluster.servers(1), trainers=2)
    assert sum(rank.done["rows"] for rank in other.train("--fresh")) == rows


def test_predict_writes_nan_for_a_skipped_row(cluster):
    job = cluster.job({"data.on_error": "skip"})
    job.train()
    scores = job.predict().split()
    lines = (cluster.dir / "eval.csv").read_text().splitlines()
    lines[3] += ",extra"
    (cluster.dir / "eval.csv").write_text("\n".join(lines))
    assert job.predict().split() == [*scores[:2], "nan", *scores[3:]]


def small_job(cluster, data, rows, model="{}"):
    """Writes a job that trains on `rows`, and returns a function that runs its commands."""
    (cluster.dir / "rows").write_text(rows)
    text = f"data: {{train: rows, {data}}}\nmodel: {model}\ncheckpoint: {{dir: out}}\n"
    (cluster.dir / "job.yaml").write_text(text)

    def run(command=None, rows=None, status=0):
        (cluster.dir / "input").write_text(rows or "")
        words = [command, "--input", "input"] if command else []
        return cluster.run("trainer", *words, "--conf", "job.yaml", status=status)

    return run


def test_multislot_rows_to_predict_may_all_lack_the_label(cluster):
    rows = "1 1 1 7 2 1 2\n1 0 1 8 0\n"
    run = small_job(cluster, "format: multislot, columns: [label, s, t]", rows)
    run()
    scores = run("predict", rows).stdout
    assert len(set(scores.split())) == 2
    assert run("predict", "1 7 2 1 2\n1 8 0\n").stdout == scores
    assert "input:2: the line ends" in run("predict", "1 1 1 7 0\n1 0 1 8\n", status=2).stderr


def test_libsvm_rows_are_grouped_by_qid(cluster):
    small_job(cluster, "format: libsvm", "1 3:1\n0 4:1\n", "{type: lr}")()
    rows = "1 qid:1 3:1\n0 qid:1 4:1\n1 qid:2 4:1\n1 qid:2 4:1\n"
    (cluster.dir / "groups").write_text(rows)

    def evaluate(group):
        flags = ["--input", "groups", "--json", "--set", f"train.eval_group={group}"]
        return cluster.run("trainer", "eval", "--conf", "job.yaml", *flags)

    grouped = evaluate("qid")
    assert grouped.done["eval"]["group_auc"] == 1 and "has no" not in grouped.stderr
    assert grouped.done["eval"]["auc"] == pytest.approx(2 / 3)
    assert "groups:1: the row has no 'user'; check train.eval_group" in evaluate("user").stderr


def test_a_libsvm_model_does_not_score_csv_as_empty_rows(cluster):
    run = small_job(cluster, "format: libsvm", "1 3:1\n0 4:1\n")
    run()
    assert len(run("predict", "1\n3:1\n").stdout.split()) == 2
    assert "input:1: '1,3' is neither" in run("predict", "1,3\n", status=2).stderr


@pytest.mark.parametrize(
    ("kind", "weighted", "plain"),
    [
        ("csv", "label,s,w\n1,a,2\n0,b,3\n", "label,s\n1,a\n0,b\n"),
        ("slot", "label:1 s:1 w:2\nlabel:0 s:2 w:3\n", "label:1 s:1\nlabel:0 s:2\n"),
    ],
)
def test_rows_to_evaluate_need_no_weight(cluster, kind, weighted, plain):
    run = small_job(cluster, f"format: {kind}, weight: w", weighted)
    run()
    ones = weighted.replace("2\n", "1\n").replace("3\n", "1\n")
    assert run("eval", plain).stdout == run("eval", ones).stdout != run("eval", weighted).stdout


def test_a_real_label_keeps_to_the_files_decimal_mark(cluster):
    run = small_job(cluster, "sparse: s", "label;s\n7,5;a\n1.200;b\n", "{task: regression}")
    assert "rows:3: column 1 (label): the label is '1.200'" in run(status=2).stderr


@pytest.mark.parametrize(
    ("data", "rows", "warning"),
    [
        ("label: y", "y\tn\n1\t4,5\n0\t2,25\n", "'n' is read as categories, since '4,5'"),
        ("label: y", "y,n\n1,4.5\n0,2.5\n0,#DIV/0!\n", "since '#DIV/0!'"),
        ("label: y", "y,n,late,ad_id\n1,4.5,,\n0,2.5,NA,\n", "no value was found in 'late', so"),
        ("label: y, exclude: late, lists: tags", "y,n,late,tags\n1,4.5,,\n0,2.5,,\n", None),
        ("label: y", "y,n,ip\n1,4.5,10.0.0.1\n0,2.5,10.0.0.2\n", None),
    ],
)
def test_training_warns_of_a_likely_misreading(cluster, data, rows, warning):
    log = small_job(cluster, data, rows)().stderr
    assert warning in log if warning else "warning" not in log


def test_inference_warns_of_columns_that_the_last_file_adds(cluster):
    run = small_job(cluster, "label: y", "")
    (cluster.dir / "rows").unlink()
    (cluster.dir / "rows").mkdir()
    (cluster.dir / "rows/1.csv").write_text("y,unit_price\n1,4.5\n0,2.5\n")
    (cluster.dir / "rows/2.csv").write_text("age,Unit Price,y,town\n30,1.5,0,Oslo\n")
    assert re.search(r"leaves out 'age', 'town', which \S*rows/2.csv has", run().stderr)


@pytest.mark.parametrize(("spread", "warns"), [(1_000, True), (10_000, False)])
def test_training_warns_of_a_label_that_floats_round_away(cluster, spread, warns):
    rows = f"label,s\n1700000000,a\n{1700000000 + spread},b\n"
    log = small_job(cluster, "sparse: s", rows, "{task: regression}")().stderr
    assert ("to multiples of 128," in log) == warns


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("inputs", ["", ", dense: [n, late], sparse: [tags]"])
def test_a_column_that_is_empty_at_first_gets_the_role_of_its_later_values(cluster, parts, inputs):
    run = small_job(cluster, "label: y" + inputs, "")
    (cluster.dir / "rows").unlink()
    (cluster.dir / "rows").mkdir()
    rows = [f"{i % 2},{i % 7}.5,," for i in range(12000)]
    rows += [f'{i % 2},{i % 7}.5,{i % 2}.25,"[a, b{i % 3}]"' for i in range(600)]
    size = len(rows) // parts
    for part in range(parts):
        lines = ["y,n,late,tags", *rows[part * size : (part + 1) * size]]
        (cluster.dir / f"rows/{part}.csv").write_text("\n".join(lines) + "\n")
    log = run().stderr
    assert "inferred data.lists: [tags]" in log
    assert "no value was found" not in log
    assert inputs or "inferred data.dense: [late, n]\ntrainer: inferred data.sparse: [tags]" in log


def test_standard_input_trains_once_and_scores(cluster):
    job = cluster.job(SYNC | NO_ROLES)
    clicks.write(cluster.dir / "train.csv", 12000)  # More than is read to infer the roles.
    expected = result(job)
    scores = job.predict()
    piped = job.but({"data.train": "-"})

    def run(command, *flags, name="train.csv", status=0):
        with (cluster.dir / name).open() as rows:
            return piped.run(command, *flags, stdin=rows, status=status)

    assert run("train", "--json", "--fresh").done["eval"] == expected[2]
    assert run("predict", "--input", "-", name="eval.csv").stdout == scores
    assert "--resume" in run("train", status=2).stderr
    assert run("train", "--json", "--resume").done["rows"] == 12000
    assert "only once" in run("train", "--set", "train.epochs=2", status=2).stderr


def test_a_pipe_command_reads_files_and_names_that_only_it_can_open(cluster):
    job = cluster.job(SYNC | {"train.epochs": 2})
    expected = result(job)
    assert result(job.but({"data.pipe_command": "gzip -1"})) == expected
    named = {"data.train": "mock://train.csv", "data.eval": "mock://eval.csv"}
    assert result(job.but(named | {"data.pipe_command": 'cat "${SHERD_FILE#*//}"'})) == expected


@pytest.mark.parametrize("command", ["cat; exit 3", "(cat; exit 3) | cat", "exit 3"])
def test_a_failing_pipe_command_fails_the_job(cluster, command):
    job = cluster.job({"data.pipe_command": command})
    clicks.write(cluster.dir / "train.csv", 12000)  # So that it fails in training, not before.
    assert "failed with exit status 3" in job.train(status=1)[0].stderr


@pytest.mark.parametrize("rows", [0, 12000], ids=["at_the_start", "in_training"])
def test_a_signal_ends_a_wait_for_standard_input(cluster, rows):
    job = cluster.job(clicks.FIXED_DEFAULTS | {"data.train": "-"})
    reader, writer = os.pipe()
    trainer = job.start(stdin=reader)
    os.close(reader)
    with open(writer, "w") as pipe:
        pipe.write(clicks.text(rows))
        pipe.flush()
        if rows:
            trainer.wait_for_log("job clicks")
        else:
            trainer.wait_for(lambda: catches(trainer, signal.SIGTERM), "its signal handler")
        wait_until(lambda: trainer.signal(signal.SIGTERM) or trainer.status is not None, "its end")
    assert trainer.status == 1


def catches(process, number):
    with open(f"/proc/{process.pid}/status") as status:
        return int(status.read().split("SigCgt:")[1].split()[0], 16) >> (number - 1) & 1


def test_a_signal_ends_a_silent_pipe_command(cluster):
    job = cluster.job(
        clicks.FIXED_DEFAULTS
        | {"data.pipe_command": "cat; echo $$ >pid; exec sleep 1000", "data.eval": None}
    )
    clicks.write(cluster.dir / "train.csv", 12000)
    trainer = job.start()
    trainer.wait_for_log("job clicks")
    path = cluster.dir / "pid"
    pid = wait_until(lambda: path.exists() and path.read_text().strip(), "the command's pause")
    trainer.signal(signal.SIGTERM)
    trainer.wait(1)
    assert not os.path.exists(f"/proc/{pid}")
