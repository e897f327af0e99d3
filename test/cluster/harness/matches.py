"""Data for retrieval: each row matches a user and a history with the next movie."""

import csv
import random

import numpy

from . import clicks

MOVIES, GENRES, TRAIN_ROWS, EVAL_ROWS = 600, 20, 3000, 200
QUERY, ITEM = ["history", "user", "hour"], ["genre", "movie", "year"]

JOB = clicks.COMMON | {
    "name": "matches",
    "data.train": "train.csv",
    "data.eval": "eval.csv",
    "data.dense": ["hour", "year"],
    "data.sparse": ["user", "movie", "genre"],
    "data.fields": {"history": {"split": "|", "space": "movie", "max_length": 4}},
    "model.type": "two_tower",
    "model.query": QUERY,
    "model.item": ITEM,
    "model.dim": 8,
    "train.dense_optimizer.lr": 0.01,
    "train.dense_optimizer.warmup_steps": 0,
    "train.sparse_optimizer.lr": 0.2,
    "train.batch_size": 128,
    "train.virtual_workers": 2,
}


def movie(number):
    return {"movie": f"m{number}", "genre": f"g{number % GENRES}", "year": str(1950 + number % 71)}


def rows(count, seed):
    """A user keeps to one genre, and to its first movies most. Some histories are empty."""
    draw = random.Random(seed).random
    for _ in range(count):
        user = int(100 * draw())
        seen = [user % GENRES + GENRES * int(MOVIES // GENRES * draw() ** 2) for _ in range(8)]
        history = "|".join(f"m{number}" for number in seen[1 : 1 + int(8 * draw())])
        query = {"user": f"u{user}", "history": history, "hour": str(int(24 * draw()))}
        yield query | movie(seen[0])


def write(path, table, columns=None):
    table = list(table)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns or table[0], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(table)
    return path


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def job(cluster, settings=None, servers=(), trainers=1):
    """Also writes movies.csv, which has every movie."""
    if not (cluster.dir / "train.csv").exists():
        write(cluster.dir / "train.csv", rows(TRAIN_ROWS, 1))
        write(cluster.dir / "eval.csv", rows(EVAL_ROWS, 2))
        write(cluster.dir / "movies.csv", map(movie, range(MOVIES)))
    return cluster.job(settings, servers, trainers, base=JOB)


def embed(job, layer, path, *flags):
    output = job.cluster.scratch("vectors.npy")
    job.run("embed", "--layer", layer, "--input", path, "--output", output, *flags)
    return numpy.load(output)


def measures(ranks, weights=None):
    """From each row's rank, counted from 1."""
    ranks, found = numpy.float64(ranks), {}
    for k in (10, 50):
        gains = (ranks <= k) / numpy.log2(ranks + 1)
        found[f"recall_at_{k}"] = numpy.average(ranks <= k, weights=weights)
        found[f"ndcg_at_{k}"] = numpy.average(gains, weights=weights)
    return found
