"""Jobs with no label: what they decide, count and measure, and what they refuse."""

import collections
import json

import numpy
import pyarrow
import pyarrow.parquet
import pytest
from checkpoint_reader import Checkpoint, id_of
from harness import exports, matches
from harness.watching import WatchedFolder, stop
from numpy.testing import assert_allclose

PRESETS = ["two_tower", "sasrec"]
FADE_STEPS = 4096


def measured(process):
    found = process.done["eval"]
    return {name: value for name, value in found.items() if "_at_" in name}


def left_out(row):
    return set(row["history"].split("|")) - {row["movie"]}


def ranks_by_numpy(job, candidates):
    path = matches.write(job.cluster.scratch("items.csv"), candidates, matches.ITEM)
    scores = matches.embed(job, "query", "eval.csv") @ matches.embed(job, "item", path).T
    names = [item["movie"] for item in candidates]
    for row, own in zip(matches.read(job.cluster.dir / "eval.csv"), scores, strict=True):
        rivals = own[~numpy.isin(names, list(left_out(row)))]
        yield (rivals >= own[names.index(row["movie"])]).sum()


@pytest.mark.parametrize("preset", PRESETS)
def test_faiss_finds_what_eval_measures(cluster, preset):
    import faiss  # Slow to import.

    job = matches.job(cluster, {"model.type": preset, "data.items": "movies.csv"})
    (trained,) = job.train()
    assert "decided model.item_id: movie" in trained.stderr
    job.run("embed", "--layer", "item", "--input", "movies.csv", "--output", "items.parquet")
    items = pyarrow.parquet.read_table(cluster.dir / "items.parquet").to_pydict()
    index = faiss.IndexFlatIP(len(items["vector"][0]))
    index.add(numpy.float32(items["vector"]))
    _, nearest = index.search(matches.embed(job, "query", "eval.csv"), 60)
    ranks = []
    for row, places in zip(matches.read(cluster.dir / "eval.csv"), nearest, strict=True):
        found = [items["movie"][at] for at in places if items["movie"][at] not in left_out(row)]
        ranks.append([*found, row["movie"]].index(row["movie"]) + 1)
    expected = matches.measures(ranks)
    assert expected["recall_at_50"] > 0.5 > expected["recall_at_10"] / 2
    evaluated = job.run("eval", "--json", "--set", "train.threads=3")
    assert measured(trained) == measured(evaluated) == pytest.approx(expected, abs=1e-9)


def test_the_default_candidates_are_the_items_of_the_rows_and_weights_count(cluster):
    job = matches.job(cluster, {"data.weight": "hour", "data.dense": ["year"]})
    job = job.but({"model.query": ["history", "user"]})
    rows = matches.read(cluster.dir / "train.csv") + matches.read(cluster.dir / "eval.csv")
    candidates = list({row["movie"]: row for row in rows}.values())
    assert len(candidates) < matches.MOVIES
    (trained,) = job.train()
    assert f"among {len(candidates)} candidates" in trained.stderr
    weights = [float(row["hour"]) for row in rows[matches.TRAIN_ROWS :]]
    expected = matches.measures(list(ranks_by_numpy(job, candidates)), weights)
    assert measured(trained) == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_candidates_whose_vectors_are_not_all_held_rank_the_same(cluster):
    """Only the first 32,768 of these vectors are held, and the movies come first or last."""
    layers = towers("history", "movie") | {"model.item": ["movie"], "model.dim": 1024}
    job = matches.job(cluster, layers | {"data.items": "movies.csv", "train.threads": 2})
    matches.write(cluster.dir / "train.csv", matches.rows(500, seed=1))
    movies = matches.read(cluster.dir / "movies.csv")
    others = [{"movie": f"other{number}"} for number in range(32_768 - len(movies) // 2)]
    matches.write(cluster.dir / "movies.csv", movies + others, ["movie"])
    first = measured(job.train()[0])
    matches.write(cluster.dir / "movies.csv", others + movies, ["movie"])
    assert measured(job.run("eval", "--json")) == first and first["recall_at_50"] > 0.1


def test_items_that_the_model_cannot_tell_apart_are_not_found(cluster):
    job = matches.job(cluster, {"model.item": ["genre"], "model.item_id": "movie"})
    found = measured(job.but({"data.items": "movies.csv"}).train()[0])
    assert found["recall_at_10"] == 0 and found["recall_at_50"] > 0.5


def test_predict_gives_the_product_of_the_towers(cluster):
    job = matches.job(cluster)
    job.train()
    query, item = (matches.embed(job, tower, "eval.csv") for tower in ("query", "item"))
    assert_allclose(numpy.float32(job.predict().split()), (query * item).sum(1), atol=1e-5)


@pytest.mark.parametrize("preset", PRESETS)
def test_servers_threads_and_a_stop_change_no_bit(cluster, preset):
    job = matches.job(cluster, {"model.type": preset, "train.epochs": 2, "model.dropout": 0.1})
    expected = measured(job.train()[0])
    spread = job.but({"checkpoint.dir": "spread", "train.threads": 2}, cluster.servers(2), 2)
    spread.but({"train.epochs": 1}).train()
    assert measured(spread.train()[0]) == expected
    assert Checkpoint(spread.checkpoints).fingerprint() == Checkpoint(job.checkpoints).fingerprint()


def frequencies(job, movies):
    table = Checkpoint(job.checkpoints).tables["item_frequency"]
    assert len(table.ids) == len(movies)
    return table.weights[table.find([id_of("movie", name) for name in movies]), 0]


@pytest.mark.parametrize("mode", ["sync", "async", "geo"])
def test_each_mode_counts_every_item_whatever_the_other_tables_do(cluster, mode):
    settings = {"train.mode": mode, "train.batch_size": 100, "train.virtual_workers": None}
    settings |= {"table.admit_after": 3, "table.precision": "bf16", "train.clip_norm": 0.01}
    settings |= {"model.sparse_l2": 0.01, "train.sparse_optimizer.type": "adam"}
    job = matches.job(cluster, settings, cluster.servers(1))
    job.train()
    counts = collections.Counter(row["movie"] for row in matches.read(cluster.dir / "train.csv"))
    shares = numpy.float64(list(counts.values())) / 100
    assert_allclose(frequencies(job, counts), shares, rtol=30 / FADE_STEPS)


def test_a_warm_start_goes_on_counting_and_may_add_an_input(cluster):
    job = matches.job(cluster, {"train.batch_size": 100, "model.item": ["movie", "year"]})
    before = measured(job.train()[0])
    later = {"checkpoint.dir": "later", "checkpoint.init_from": "out", "model.item": matches.ITEM}
    assert measured(job.but(later).train()[0])["ndcg_at_50"] > before["ndcg_at_50"]
    movies = {row["movie"] for row in matches.read(cluster.dir / "train.csv")}
    assert_allclose(frequencies(job.but(later), movies), 2 * frequencies(job, movies), rtol=0.01)


def test_early_stopping_goes_by_the_chosen_measure(cluster):
    settings = {"train.epochs": 40, "train.early_stopping": 1, "train.eval_metric": "ndcg_at_10"}
    (trained,) = matches.job(cluster, settings).train()
    history = [event["ndcg_at_10"] for event in trained.events("eval")]
    assert 2 <= len(history) < 40 and history[-1] <= history[-2] == max(history)
    assert trained.done["eval"]["ndcg_at_10"] == history[-2]


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_the_shortest_job_finds_its_roles_and_the_history(cluster, form):
    matches.job(cluster)
    for part in ("train", "eval"):
        rows = [
            {
                "movieId": int(row["movie"][1:]),
                "Seen": [int(name[1:]) for name in row["history"].split("|") if name],
                "unused": row["hour"],
            }
            for row in matches.read(cluster.dir / f"{part}.csv")
        ]
        (cluster.dir / f"{part}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(rows), cluster.dir / f"{part}.parquet"
        )
    base = {"data.train": f"train.{form}", "data.eval": f"eval.{form}", "checkpoint.dir": "out"}
    base |= {"model.type": "sasrec", "model.query": ["Seen"], "model.item": ["movieId"]}
    job = cluster.job({"model.dim": 8}, base=base)
    assert "label" not in job.run("check").stdout
    (trained,) = job.train()
    assert set(trained.done["unseen"]) == {"Seen", "movieId"}
    about, tensors = exports.read_safetensors(exports.export(job, "safetensors"))
    assert about["task"] == "retrieval" and about["dense"] == []
    assert {field["space"] for field in about["fields"]} == {"movieId"}
    assert [table["name"] for table in about["tables"]] == ["embedding"]
    assert exports.read_text(exports.export(job, "text"))[1].keys() == tensors.keys()
    assert measured(job.run("eval", "--json")) == measured(trained)


def test_an_item_outside_the_candidates_is_named_with_its_line(cluster):
    job = matches.job(cluster, {"data.items": "movies.csv"})
    job.train()
    rows = matches.read(cluster.dir / "eval.csv")
    rows[40]["movie"] = "m-new"
    matches.write(cluster.dir / "new.csv", rows)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), cluster.dir / "new.parquet")
    cause = "the item 'm-new' (movie) is not in data.items"
    assert f"new.csv:42: {cause}" in job.run("eval", "--input", "new.csv", status=2).stderr
    assert f"new.csv:42: {cause}" in job.but({"data.eval": "new.csv"}).run("check", status=2).stderr
    assert f"row 41: {cause}" in job.run("eval", "--input", "new.parquet", status=2).stderr
    skipping = job.run("eval", "--input", "new.csv", "--json", "--set", "data.on_error=skip")
    assert skipping.done["eval"]["rows"] == matches.EVAL_ROWS - 1


def test_a_training_row_with_no_item_is_wrong(cluster):
    job = matches.job(cluster)
    rows = matches.read(cluster.dir / "train.csv")
    rows[5]["movie"] = ""
    matches.write(cluster.dir / "train.csv", rows)
    assert "train.csv:7: the row has no item" in job.train(status=2)[0].stderr


CROSSED = {"data.fields": {"pair": {"cross": ["user", "movie"]}}}
ATTENDED = {"split": "|", "pooling": "attention", "query": "movie"}


def towers(query, item):
    layers = [
        {"name": "query", "type": "embedding", "inputs": query},
        {"name": "item", "type": "embedding", "inputs": item},
    ]
    return {"model.type": None, "model.query": None, "model.layers": layers}


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"data.label": "hour"}, "data.label: retrieval has no label"),
        ({"model.query": None}, "needs the inputs of both towers"),
        ({"model.item": None}, "needs the inputs of both towers"),
        ({"model.type": "dnn"}, "model.item: needs model.type two_tower or sasrec"),
        ({"model.item": ["film"]}, "model.item: 'film' is no input"),
        ({"model.item": ["year"]}, "no sparse column tells one item from another"),
        ({"model.query": ["user", "movie"]}, "'movie' is in model.item too"),
        (CROSSED | {"model.query": ["pair"]}, "'pair' shares a column with the item"),
        (CROSSED | {"model.query": ["user"], "model.item": ["movie", "pair"]}, "'user' shares a"),
        (towers("movie", "movie"), "layer 'query': it depends on 'movie', which tells of the item"),
        (towers("genre", "movie"), "layer 'query': it depends on 'genre'"),
        (towers("pair", "movie") | CROSSED, "layer 'query': it depends on 'pair'"),
        (towers("user", "history"), "layer 'item': it depends on 'history', which is not in"),
        ({"model.type": "sasrec", "data.fields": {"history": ATTENDED}}, "which is for ranking"),
        ({"model.item_id": "user"}, "model.item_id: 'user' must be"),
        ({"train.eval_metric": "auc"}, "retrieval has recall_at_10"),
        ({"train.batch_size": 2}, "negatives"),
        ({"data.items": "nowhere.csv"}, "nowhere.csv"),
        ({"data.items": "ids.csv"}, "has no column 'year'"),
        ({"data.eval": "-"}, "data.items: name a file of the candidates"),
    ],
)
def test_a_wrong_job_is_refused_before_it_trains(cluster, settings, cause):
    job = matches.job(cluster, settings)
    (cluster.dir / "ids.csv").write_text("movie,genre\nm1,g1\n")
    with (cluster.dir / "eval.csv").open() as rows:
        assert cause in job.start(stdin=rows).wait(2).stderr
    assert not list(job.checkpoints.glob("step-*"))


def test_a_job_with_a_label_refuses_the_keys_of_retrieval(cluster):
    for settings in ({"data.items": "eval.csv"}, {"train.eval_metric": "recall_at_10"}):
        assert "belongs to retrieval" in cluster.job(settings).train(status=2)[0].stderr


def test_eval_by_a_column_equals_an_eval_of_each_part(cluster):
    job = matches.job(cluster, {"data.items": "movies.csv"})
    job.train()
    rows = matches.read(cluster.dir / "eval.csv")
    matches.write(cluster.dir / "part.csv", [row for row in rows if row["genre"] == "g3"])
    part = job.run("eval", "--input", "part.csv", "--json").done["eval"]
    segments = job.run("eval", "--by", "genre", "--json").done["by"]["values"]
    del part["step"]
    assert part | {"value": "g3"} in segments
    assert "needs a model with labels" in job.run("eval", "--importance", status=2).stderr


def test_layers_may_be_the_towers_and_an_item_may_bring_a_list_of_numbers(cluster):
    def widened(row):
        angle = int(row["genre"][1:])
        return row | {"look": f"[{numpy.sin(angle):.3f}, {numpy.cos(angle):.3f}]"}

    preset = {"data.dense": ["look"], "model.query": ["history"], "model.item": ["movie", "look"]}
    job = matches.job(cluster, preset | {"data.items": "movies.csv", "model.temperature": 0.5})
    for name in ("train.csv", "eval.csv", "movies.csv"):
        matches.write(cluster.dir / name, map(widened, matches.read(cluster.dir / name)))
    layers = [
        {"name": "seen", "type": "embedding", "inputs": "history"},
        {"name": "query", "type": "fc", "units": 4},
        {"name": "look", "type": "dense"},
        {"name": "item", "type": "fc", "units": 4},
    ]
    spelled = {"model.layers": layers, "checkpoint.dir": "layers"}
    spelled |= dict.fromkeys(["model.type", "model.query", "model.temperature"])
    for each in (job, job.but(spelled)):
        assert measured(each.train()[0])["recall_at_50"] > 0.3


def test_a_watched_job_ranks_among_the_candidates_of_the_day(cluster):
    folder = WatchedFolder(cluster)
    settings = {"data.train": "in", "data.watch": True, "data.watch_settle": "10ms"}
    job = matches.job(cluster, settings | {"train.eval_every": "epoch"})
    rows = (cluster.dir / "train.csv").read_text()
    folder.write("1.csv", rows)
    assert "data.items: name a file" in job.train(status=2)[0].stderr
    trainer = job.but({"data.items": "movies.csv"}).start()
    folder.await_rest(trainer, files=1)
    matches.write(cluster.dir / "movies.csv", map(matches.movie, range(matches.MOVIES + 7)))
    folder.write("2.csv", rows)
    folder.await_rest(trainer, files=2)
    stop(trainer)
    assert f"among {matches.MOVIES + 7} candidates" in trainer.stderr
    first, second = trainer.events("eval")
    assert first["ndcg_at_50"] < second["ndcg_at_50"]


def test_a_ranking_model_and_a_retrieval_model_can_start_from_each_other(cluster):
    towers = matches.job(cluster, {"data.eval": None})
    (first,) = towers.train()
    ranking = {"model.type": "dnn", "model.query": None, "model.item": None, "data.label": "hour"}
    ranking |= {"data.positive_from": 12, "data.dense": ["year"], "checkpoint.dir": "ranking"}
    ranking = towers.but(ranking | {"checkpoint.init_from": "out"})
    ranking.train()
    again = towers.but({"checkpoint.dir": "again", "checkpoint.init_from": "ranking"})
    assert again.train()[0].done["loss"] < first.done["loss"]
    assert "item_frequency" not in Checkpoint(ranking.checkpoints).tables
