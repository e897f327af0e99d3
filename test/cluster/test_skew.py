"""Each field's share of unseen values, and the warnings that show both sides."""

import csv
import subprocess

import pytest
from harness import clicks

FIELDS = ["user", "item", "tag", "row"]


def shares(folder):
    trained, given = (
        list(csv.DictReader((folder / name).read_text().splitlines()))
        for name in ("train.csv", "eval.csv")
    )
    known = {field: {row[field] for row in trained} for field in FIELDS}
    return {f: sum(row[f] not in known[f] for row in given) / len(given) for f in FIELDS}


def trained_job(cluster, rows, settings=None):
    (cluster.dir / "rows.csv").write_bytes(rows if isinstance(rows, bytes) else rows.encode())
    job = cluster.job({"data.train": "rows.csv"} | (settings or {}), base=clicks.COMMON)
    job.train()
    return job


def predict(job, rows, *flags):
    (job.cluster.dir / "new.csv").write_bytes(rows if isinstance(rows, bytes) else rows.encode())
    return job.run("predict", "--input", "new.csv", "--json", *flags)


@pytest.mark.parametrize("servers", [0, 2])
def test_every_command_reports_the_same_shares(cluster, servers):
    settings = {"data.sparse": FIELDS, "train.threads": 2, "train.eval_every": "epoch"}
    job = cluster.job(settings | {"train.epochs": 2}, cluster.servers(servers))
    clicks.write(cluster.dir / "eval.csv", 500, seed=2, users=100)
    expected = shares(cluster.dir)
    assert expected["tag"] == 0 < expected["user"] < expected["row"] == 1
    runs = [job.run("check", "--json"), job.train()[0], job.run("eval", "--json")]
    runs.append(job.run("predict", "--input", "eval.csv", "--json"))
    if not servers:
        runs.append(job.run("launch", "--trainers", 2, "--json", "--fresh"))
    for run in runs:
        for event in [*run.events("eval"), run.done]:
            assert event["unseen"] == pytest.approx(expected)
        assert "unseen values: row 100%, user " in run.stderr
        [warning] = [line for line in run.stderr.splitlines() if "warning: field" in line]
        assert "'row': 100% of its values are unseen, such as 'r2-0'" in warning
        assert "training had 'r1-0'" in warning


def test_evaluations_in_the_first_epoch_warn_of_nothing(cluster):
    rank = cluster.job({"train.eval_every": 1, "train.batch_size": 2, "train.mode": "sync"})
    clicks.write(cluster.dir / "train.csv", 100)
    rank = rank.train()[0]
    assert rank.events("eval")[0]["unseen"]["user"] > 0.9 > rank.done["unseen"]["user"]
    assert "warning: field" not in rank.stderr


def test_a_row_of_zeros_has_been_seen(cluster):
    settings = {"model.type": "lr", "train.sparse_optimizer": {"type": "ftrl", "l1": 1000}}
    run = predict(trained_job(cluster, "label,f\n1,a\n0,b\n", settings), "f\na\nb\nb\nc\n")
    assert len({event["score"] for event in run.events("score")}) == 1
    assert run.done["unseen"] == {"f": 0.25}


def test_lists_count_by_value_and_a_space_is_shared(cluster):
    settings = {"data.sparse": ["item"], "data.eval": "new.csv", "data.on_error": "skip"}
    settings |= {"data.fields": {"past": {"split": "|", "space": "item"}}, "data.max_error_rate": 1}
    rows = "label,item,past\n1,a,b|x|y\n0,bad\n0,c,\n1,,a\n"
    (cluster.dir / "new.csv").write_text(rows)
    job = trained_job(cluster, "label,item,past\n1,a,c\n0,b,c\n", settings)
    for run in predict(job, rows), job.run("check", "--json"):
        assert run.done["unseen"] == pytest.approx({"item": 1 / 3, "past": 0.5})


def test_check_estimates_the_share_among_many_ids(cluster):
    for name, first in ("a.csv", 0), ("b.csv", 90_000):
        rows = "".join(f"{n % 2},u{n}\n" for n in range(first, first + 300_000))
        (cluster.dir / name).write_text(f"label,f\n{rows}")
    job = cluster.job({"data.train": "a.csv", "data.eval": "b.csv"}, base=clicks.COMMON)
    assert job.run("check", "--json").done["unseen"]["f"] == pytest.approx(0.3, abs=0.01)


def test_another_spelling_is_shown_beside_a_trained_value_which_is_not_stored(cluster):
    job = trained_job(cluster, "label,day\n1,2024-03-04\n0,2024-03-05\n")
    new = "day\n04/03/2024\n05/03/2024\n"
    log = predict(job, new).stderr
    assert "field 'day': 100%" in log and "'04/03/2024'" in log and "had '2024-03-04'" in log
    assert "data.encoding" not in log
    assert not any(b"2024-03" in p.read_bytes() for p in job.checkpoints.rglob("*") if p.is_file())

    with open(cluster.dir / "new.csv") as stream:
        assert "'04/03/2024'" in job.run("predict", "--input", "-", stdin=stream).stderr
    (cluster.dir / "rows.csv").write_text("label,day\n1,never\n0,trained\n")
    assert "'never'" not in predict(job, new).stderr
    (cluster.dir / "rows.csv").unlink()
    assert "'05/03/2024'; data.train has no trained value at hand" in predict(job, new).stderr
    assert "had '2024-03-05'" in predict(job, new + "06/03/2024\n" * 20 + "2024-03-05\n").stderr


def test_training_rows_from_standard_input_are_not_waited_for(cluster):
    job = trained_job(cluster, "label,f\n1,a\n0,b\n", {"data.sparse": ["f"]})
    (cluster.dir / "new.csv").write_text("f\nc\n")
    run = job.but({"data.train": "-"}).run("predict", "--input", "new.csv", stdin=subprocess.PIPE)
    assert "such as 'c'" in run.stderr


def twice(text):
    return text.encode().decode("cp1252").encode()


@pytest.mark.parametrize("plain_rows", [0, 50])
@pytest.mark.parametrize(
    "write_trained, write_new, shown",
    [
        (str.encode, lambda text: text.encode("cp1252"), ["'Z\\xfcrich'", "'Zürich'"]),
        (lambda text: text.encode("cp1252"), str.encode, ["'Zürich'", "'Z\\xfcrich'"]),
        (str.encode, twice, ["'ZÃ¼rich'", "'Zürich'"]),
    ],
)
def test_another_encoding_names_the_key(cluster, plain_rows, write_trained, write_new, shown):
    rows = "label,town\n" + "1,Bern\n" * plain_rows + "1,Zürich\n0,Málaga\n"
    # Only a model that hashes its values as they are spelled takes bytes that are not UTF-8.
    job = trained_job(cluster, write_trained(rows), {"data.ids": "literal"})
    log = predict(job, write_new(rows)).stderr
    assert f"such as {shown[0]}" in log and f"had {shown[1]}" in log and "data.encoding" in log
    assert "warning" not in predict(job, write_trained(rows + "0,Århus\n")).stderr


def test_an_absent_input_is_named_unless_it_was_rare(cluster):
    rows = "".join(f"{n % 2},{'t' * (n > 0)},{'r' * (n == 0)},{n + 1},u\n" for n in range(200))
    settings = {"data.sparse": ["town", "rare", "user"], "data.dense": ["n"]}
    job = trained_job(cluster, "label,town,rare,n,user\n" + rows, settings)
    log = predict(job, "town,rare,n,user\n" + ",,,u\n" * 5).stderr
    assert "field 'town' is absent or empty in every row; training had 't'" in log
    assert "dense column 'n' is absent" in log and "'rare'" not in log


def test_a_slot_that_no_row_has_is_named(cluster):
    settings = {"data.format": "vw", "data.sparse": ["user", "itme"], "data.eval": "rows.csv"}
    settings |= {"data.dense": ["prise"]}
    job = trained_job(cluster, "1 |user a |item b\n-1 |user c |item d\n" * 50, settings)
    run = job.run("eval", "--json")
    assert run.done["unseen"] == {"user": 0, "itme": None}
    assert "field 'itme' is absent or empty in every row. Check its name" in run.stderr
    assert "dense column 'prise' is absent, empty or 0 in every row. Check its name" in run.stderr
