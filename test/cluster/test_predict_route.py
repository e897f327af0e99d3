"""POST /predict of `trainer serve`: its scores, its bad rows, and its metrics."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from harness import REPOSITORY, matches, serving
from harness.serving import printed, rows_of
from test_monitoring import promtool

PRESETS = ["lr", "fm", "dnn", "deepfm", "wide_deep", "dcn_v2", "dlrm", "mmoe"]
LABELS = {"model.type": "mmoe", "data.label": ["label", "age"], "data.dense": ["price"]}
LABELS |= {"model.tasks": {"age": {"task": "regression"}}}
ROW = {"user": "u1", "item": "i1", "tag": "t1", "price": 2.5, "age": 30}


def trained(cluster, *flags, settings=None):
    job = cluster.job(settings)
    job.train()
    return job, serving.start(job, *flags)


def rich_rows(count):
    """With lists, a vector, a nested object, nulls, absent keys and ids of every type."""
    for n in range(count):
        row = {
            "label": n % 3 % 2,
            "user": [n % 17, f"{n % 17}", float(n % 17), 2**64 + n % 2][n % 4],
            "city": ["Zürich", 'a"b\\c', "東京", None, "NA", True][n % 6],
            "tags": [f"t{k}," for k in range(n % 4)],
            "seen": [n % 5, n % 7, None][: n % 4],
            "shop": {"rating": n % 10 / 3, "kind": f"k{n % 3}"},
            "point": [n % 3 / 7, n % 5, -1e-3 * n],
            "price": None if n % 11 == 0 else n * 0.37,
        }
        yield {key: value for key, value in row.items() if key != "city" or n % 13 > 0}


def rich_job(cluster):
    lines = "".join(json.dumps(row) + "\n" for row in rich_rows(600))
    (cluster.dir / "rows.jsonl").write_text(lines)
    settings = {
        "data.train": "rows.jsonl",
        "data.eval": "rows.jsonl",
        "data.dense": ["point", "price", "shop.rating"],
        "data.sparse": ["user", "city", "tags", "seen", "shop.kind"],
        "data.fields": {"price": {"buckets": [1, 50]}, "both": {"cross": ["tags", "city"]}},
    }
    job = cluster.job(settings)
    job.train()
    return job


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_served_with_the_bits_of_predict(cluster, preset):
    job = cluster.job({"model.type": preset, "model.hidden": None})
    step = job.train()[0].done["steps"]
    expected, rows = job.predict(), rows_of(cluster.dir / "eval.csv")
    for data in cluster.dir.glob("*.csv"):
        data.unlink()
    served = serving.start(job)
    reply = served.predict(rows)
    assert reply == {"scores": [float(score) for score in expected.split()], "step": step}
    assert [served.predict([row])["scores"][0] for row in rows[:9]] == reply["scores"][:9]


def test_each_label_has_its_score(cluster):
    job, served = trained(cluster, settings=LABELS)
    scores = served.predict([*rows_of(cluster.dir / "eval.csv"), ROW | {"price": "x"}])["scores"]
    assert scores.pop() is None and list(scores[0]) == ["label", "age"]
    assert printed(scores) == job.predict()


@pytest.mark.parametrize("preset", ["two_tower", "sasrec"])
def test_towers_give_the_vectors_of_embed_from_their_own_columns(cluster, preset):
    job = matches.job(cluster, {"model.type": preset})
    job.train()
    served, rows = serving.start(job), rows_of(cluster.dir / "eval.csv")
    assert printed(served.predict(rows)["scores"]) == job.predict()
    for layer, columns in ("query", matches.QUERY), ("item", matches.ITEM), ("genre", ["genre"]):
        reply = served.predict([{c: row[c] for c in columns} for row in rows], f"/embed/{layer}")
        assert (numpy.float32(reply["vectors"]) == matches.embed(job, layer, "eval.csv")).all()
    reply = served.predict([rows[0] | {"year": "x"}, rows[0] | {"hour": "x"}], "/embed/item")
    assert reply["vectors"][0] is None and len(reply["errors"]) == 1
    status, reply = served.request("/embed/items", {"rows": rows})
    assert status == 404 and "query" in reply["error"]
    metrics = served.metrics()
    assert metrics['sherd_serve_field_values_total{field="user"}'] == 2 * len(rows)
    assert metrics['sherd_serve_column_absent_rows_total{column="user"}'] == 0


def test_rows_mean_what_they_do_in_json_lines(cluster):
    job = rich_job(cluster)
    served, rows, expected = serving.start(job), list(rich_rows(600)), job.predict()
    assert printed(served.predict(rows)["scores"]) == expected

    def respelled(row):
        parts = {f"point.{n + 1}": value for n, value in enumerate(row.pop("point"))}
        return {key.upper(): value for key, value in reversed(row.items())} | parts

    body = {"id": [1], "rows": [respelled(row) for row in rows], "more": {"rows": 1}}
    as_saved = "\ufeff" + json.dumps(body, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert printed(served.request("/predict", as_saved.encode())[1]["scores"]) == expected


def test_rows_of_a_line_format_are_strings(cluster):
    lines = [f"{n % 2} |a x{n % 6} |b y{n % 11}:2" for n in range(100)]
    (cluster.dir / "rows.vw").write_text("\n".join(lines))
    data = {"data.train": "rows.vw", "data.eval": "rows.vw", "data.dense": None}
    job, served = trained(cluster, settings=data | {"data.sparse": None})
    assert printed(served.predict([line + "\r\n" for line in lines])["scores"]) == job.predict()
    reply = served.predict([{"a": "x1"}, lines[0]])
    assert reply["scores"][0] is None and "is a line" in reply["errors"][0]["message"]


def test_a_bad_row_fails_only_itself(cluster):
    _, served = trained(cluster)
    bad = {
        "'price'.*'dear'": ROW | {"price": "dear"},
        "'age'.*(finite|large)": ROW | {"age": float("inf")},
        "'user' holds lists": ROW | {"user": ["u1", "u2"]},
        "'item' is an object": ROW | {"item": {"id": 1}},
        "'tag' is a list of lists": ROW | {"tag": [[1]]},
        "'tag': a string is not valid": ROW | {"tag": "\ud800"},
        "has 'usr', but none of the columns": {"usr": "u1"},
        "must be an object": "u1,i1,t1,2.5,30",
        "must be an obj": None,
    }
    (score,) = served.predict([ROW])["scores"]
    # They lie on both sides of the end of a batch.
    reply = served.predict([ROW] * 250 + [row for each in bad.values() for row in (each, ROW)])
    assert reply["scores"] == [score] * 250 + [None, score] * len(bad)
    assert [error["row"] for error in reply["errors"]] == list(range(250, 250 + 2 * len(bad), 2))
    for cause, error in zip(bad, reply["errors"], strict=True):
        assert re.search(cause, error["message"])
    status, reply = served.request("/predict", b'{"rows": [{"user": "\xff"}, {}]}')
    assert status == 200 and "UTF-8" in reply["errors"][0]["message"] and reply["scores"][1] > 0
    assert served.predict([])["scores"] == []


def test_rows_with_huge_lists_keep_their_places(cluster):
    served = serving.start(rich_job(cluster))
    rows = [{"user": n, "tags": ["t1,"] * 20_000} for n in range(10)]
    rows[6]["tags"] *= 4
    reply = served.predict(rows)
    assert reply["scores"] == [served.predict([row])["scores"][0] for row in rows]
    assert len(set(reply["scores"])) == len(rows)
    (error,) = reply["errors"]
    assert error["row"] == 6 and "limit of 65536 values" in error["message"]


def test_a_wrong_request_names_its_cause_and_spoils_no_other(cluster):
    _, served = trained(cluster)
    connection, expected = served.connection(), served.predict([ROW])
    for body, cause in [
        ("", "not a JSON object"),
        ([ROW], "not a JSON object"),
        (ROW, 'no "rows"'),
        ({"rows": ROW}, "one array"),
        ('{"rows": [], "rows": []}', "one array"),
        ('{"rows": [{"user": "u1"}', "ends where it needs ',' or ']'"),
        ('{"rows": [{"user": u1}]}', "at byte 20"),
        ('{"rows": [{},]}', "needs a value"),
        ('{"rows": []} {}', "needs to end"),
    ]:
        status, reply = served.request("/predict", body, connection=connection)
        assert status == 400 and cause in reply["error"]
        assert served.predict([ROW], connection=connection) == expected
    assert served.request("/predict")[0] == served.request("/metrics", "")[0] == 405
    status, reply = served.request("/score", "{}")
    assert status == 404 and "/predict" in reply["error"]
    assert served.request("/predict", "{}", {"Content-Encoding": "gzip"})[0] == 415


def test_no_damage_to_a_body_harms_the_server(cluster):
    served = serving.start(rich_job(cluster))
    body, connection = json.dumps({"rows": list(rich_rows(4))[2:]}).encode(), served.connection()
    for at in range(len(body)):
        assert served.request("/predict", body[:at], connection=connection)[0] == 400
        damaged = body[:at] + b'\\"[{\0\xff,'[at % 7 :][:1] + body[at + 1 :]
        assert served.request("/predict", damaged, connection=connection)[0] in (200, 400)


@pytest.mark.threads
def test_clients_at_once_each_get_their_own_scores(cluster):
    job, served = trained(cluster, "--threads", 3)
    rows, expected = rows_of(cluster.dir / "eval.csv"), job.predict().splitlines(keepends=True)

    def ask(first):
        connection = served.connection()
        for at in range(first, len(rows), 8):
            scores = served.predict(rows[at : at + 5], connection=connection)["scores"]
            assert printed(scores) == "".join(expected[at : at + 5])
        connection.close()
        return served.metrics()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(8)))
    assert served.metrics()["sherd_serve_rows_total"] == 5 * len(rows) - 10


def test_the_metrics_count_exactly_and_are_clean_under_promtool(cluster):
    started = time.time()
    job, served = trained(cluster, "--max-rows", 300)
    done = job.run("predict", "--input", "eval.csv", "--output", "scores", "--json").done
    served.predict(rows_of(cluster.dir / "eval.csv"))
    served.request("/predict", {"rows": [ROW | {"item": "new"}] * 301})
    metrics = served.metrics()
    for field, share in done["unseen"].items():
        ratio = metrics[f'sherd_serve_field_unseen_ratio{{field="{field}"}}']
        assert ratio == pytest.approx(share)

    served.predict([ROW | {"user": "new"}, {"user": "u1", "prize": 2}, ROW | {"price": "x"}])
    served.request("/predict", "{")
    metrics = {name.removeprefix("sherd_serve_"): n for name, n in served.metrics().items()}
    assert metrics.items() >= {
        ("rows_total", 303),
        ("bad_rows_total", 1),
        ('field_values_total{field="user"}', 302),
        ('field_unseen_values_total{field="user"}', 1),
        ('column_absent_rows_total{column="price"}', 1),
        ('column_absent_rows_total{column="user"}', 0),
        ('request_duration_seconds_count{route="predict"}', 4),
        ('request_failures_total{route="predict",code="400"}', 1),
        ('request_failures_total{route="predict",code="413"}', 1),
        ("model_step", done["checkpoint"]),
    }
    assert 0 < metrics["model_age_seconds"] < time.time() - started
    assert "a row has no key 'price', 'age', 'item', 'tag';" in served.process.stderr

    page = served.request("/metrics")[1]
    promtool("check", "metrics", text=page)
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    assert all(
        f"`{name}`" in manual for name in re.findall(r"TYPE sherd_serve_(\w+)", page.decode())
    )
