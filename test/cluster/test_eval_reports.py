"""`eval --by` and `eval --importance`, against plain evaluations of files made to match."""

import math
import random

import pytest
from harness import clicks


def evaluate(job, *flags):
    return job.run("eval", "--json", *flags).done


def evaluate_lines(job, header, lines):
    (job.cluster.dir / "part.csv").write_text("\n".join([header, *lines]) + "\n")
    measures = evaluate(job, "--input", "part.csv")["eval"]
    del measures["step"]
    return measures


@pytest.mark.parametrize("group", [None, "user"])
def test_each_value_gets_the_measures_of_its_own_rows(cluster, group):
    job = cluster.job({"train.eval_group": group, "train.threads": 2})
    job.train()
    spellings = ["7", "7.0", "7", "", "NA", '"a, b"']
    values = ["7", "7", "7", None, None, "a, b"]
    header = f"{clicks.HEADER},shop"
    lines = [f"{line},{spellings[i % 6]}" for i, line in enumerate(clicks.lines(600, seed=3))]
    (cluster.dir / "shops.csv").write_text("\n".join([header, *lines]) + "\n")

    done = evaluate(job, "--input", "shops.csv", "--by", "shop")
    assert done["eval"] == evaluate(job, "--input", "shops.csv")["eval"]
    assert done["by"]["column"] == "shop"
    assert [segment["value"] for segment in done["by"]["values"]] == ["7", None, "a, b"]
    for segment in done["by"]["values"]:
        value = segment.pop("value")
        own = [line for i, line in enumerate(lines) if values[i % 6] == value]
        assert segment == evaluate_lines(job, header, own)
    text = job.run("eval", "--input", "shops.csv", "--by", "shop").stdout
    assert "\nshop=7: 300 rows, AUC 0." in text
    assert "\nshop missing: 200 rows" in text


def test_what_cannot_be_reported_is_refused(cluster):
    job = cluster.job()
    job.train()
    stderr = job.run("eval", "--by", "tags", status=2).stderr
    assert "eval.csv:1: the header has no column 'tags' (--by); the nearest is 'tag'" in stderr
    clicks.write(cluster.dir / "many.csv", 50001)
    stderr = job.run("eval", "--input", "many.csv", "--by", "row", status=2).stderr
    assert "column 'row' has more than 50000 values" in stderr
    with (cluster.dir / "eval.csv").open() as rows:
        stderr = job.run("eval", "--input", "-", "--importance", status=2, stdin=rows).stderr
    assert "standard input can be read only once" in stderr


HEADER = "label,left,right,day,tags,price,noise,point"


def planted(count, seed):
    """`left` and `right` matter only together. The rows are sorted by `day`."""
    draw = random.Random(seed)
    for index in range(count):
        left, right, day = draw.randrange(2), draw.randrange(2), 2 * index // count
        tags, price, y = draw.sample("abcd", 2), draw.random(), draw.random()
        logit = 3 * (left ^ right) + 2 * day + 1.5 * ("a" in tags) + 3 * price + 3 * y - 6.25
        label = int(draw.random() < 1 / (1 + math.exp(-logit)))
        point = f"[{draw.random():.2f} {y:.2f}]"
        yield [label, left, right, day, "|".join(tags), f"{price:.3f}", draw.randrange(5), point]


def as_lines(rows):
    return [",".join(map(str, row)) for row in rows]


def planted_job(cluster, fields, eval_rows):
    for name, rows in (("fit.csv", planted(8000, 1)), ("held.csv", eval_rows)):
        (cluster.dir / name).write_text("\n".join([HEADER, *as_lines(rows)]) + "\n")
    settings = {
        "data.train": "fit.csv",
        "data.eval": "held.csv",
        "data.dense": ["price", "day", "point.1..point.2"],
        "data.sparse": ["left", "right", "day", "tags", "noise"],
        "data.fields": fields,
        "model.type": "lr",
        "train.epochs": 2,
    }
    job = cluster.job(settings, base=clicks.COMMON)
    job.train()
    return job


@pytest.mark.parametrize(
    "fields", [None, {"tags": {"split": "|"}, "pair": {"cross": ["left", "right"]}}]
)
def test_importance_is_what_shuffling_a_column_of_the_file_costs(cluster, fields):
    rows = list(planted(12000, 2))
    job = planted_job(cluster, fields, rows)
    done = evaluate(job, "--importance")
    assert done["importance"]["rows"] == 12000
    inputs = done["importance"]["inputs"]
    rises = [found["logloss_rise"] for found in inputs]
    assert rises == sorted(rises, reverse=True)
    names = HEADER.split(",")
    assert sorted(found["name"] for found in inputs) == sorted(names[1:])
    for found in inputs:
        at = names.index(found["name"])
        column = random.Random(at).sample([row[at] for row in rows], len(rows))
        mixed = [[*row[:at], cell, *row[at + 1 :]] for row, cell in zip(rows, column, strict=True)]
        after = evaluate_lines(job, HEADER, as_lines(mixed))
        rise, fall = after["logloss"] - done["eval"]["logloss"], done["eval"]["auc"] - after["auc"]
        assert found["logloss_rise"] == pytest.approx(rise, rel=0.15, abs=0.002), found
        assert found["auc_fall"] == pytest.approx(fall, rel=0.15, abs=0.002), found
    assert ({inputs[0]["name"], inputs[1]["name"]} == {"left", "right"}) == (fields is not None)

    elsewhere = job.but({"train.threads": 3}, cluster.servers(2))
    assert evaluate(elsewhere, "--importance")["importance"] == done["importance"]
    assert f"\n  {inputs[0]['name']}: AUC -0." in job.run("eval", "--importance").stdout


def test_importance_samples_all_of_a_large_file(cluster):
    rows = list(planted(2000, 2))
    job = planted_job(cluster, None, [row for row in rows for _ in range(110)])
    large = evaluate(job, "--importance")["importance"]
    assert 85000 < large["rows"] <= 100000
    # The first 100,000 rows are all of one day.
    assert large["inputs"][0]["name"] == "day"


def test_importance_leaves_out_training_rows_and_skipped_ones(cluster):
    settings = {"data.eval": None, "data.eval_fraction": 0.2, "data.on_error": "skip"}
    job = cluster.job(settings | {"data.max_error_rate": 0.2})
    lines = [line if i % 20 else "?" + line for i, line in enumerate(clicks.lines(2000))]
    (cluster.dir / "train.csv").write_text("\n".join([clicks.HEADER, *lines]) + "\n")
    job.train()
    done = evaluate(job, "--importance")
    assert 300 < done["importance"]["rows"] == done["eval"]["rows"] < 450
