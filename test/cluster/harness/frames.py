"""Rows with every kind of column, as dicts and as the frames of each library."""

import datetime
import json
import random
import re

import numpy

from .process import REPOSITORY

FIELDS = {
    "history": {"space": "item", "pooling": "mean"},
    "genres": {"split": "|"},
    "terms": {"split": " ", "valued": True},
    "age": {"buckets": [18, 30.1, 65]},
    "price": {"buckets": "log"},
    "user_age": {"cross": ["user", "age"]},
    "genre_terms": {"cross": ["genres", "terms"], "pooling": "sum"},
}
DATA = {"label": "clicked", "dense": ["price", "age"], "sparse": ["user", "item", "day", "new"]}
SMALL = {"model": {"dim": 4, "hidden": [8]}, "train": {"batch_size": 64, "threads": 1}}


def records(count, seed=1):
    draw = random.Random(seed)

    def sometimes(value):
        return None if draw.random() < 0.1 else value

    def some(make):
        return [make() for _ in range(draw.randrange(5))]

    return [
        {
            "user": sometimes(f"u{(user := draw.randrange(20 * seed))}"),
            "item": sometimes(draw.randrange(30)),
            "day": datetime.date(2024, 1, draw.randint(1, 9)),
            "new": draw.random() < 0.5,
            "price": sometimes(draw.choice([round(draw.uniform(-3, 40), 2), 7.0, -0.0])),
            "age": sometimes(draw.choice([5, 18, 30.1, 44, 65, 80])),
            "history": sometimes(some(lambda: draw.randrange(30))),
            "genres": "|".join(some(lambda: draw.choice(["Action", "Film noir", "Café"]))),
            "terms": " ".join(some(lambda: f"w{draw.randrange(6)}:{draw.randrange(9) / 2}")),
            "clicked": int(draw.random() < 0.2 + 0.3 * (user % 3)),
        }
        for _ in range(count)
    ]


def write_json_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row, default=str)}\n" for row in rows))
    return path


def printed_scores(job, path):
    """What `trainer predict` gives. Its nine digits bring each float back exactly."""
    lines = job.run("predict", "--input", path).stdout.splitlines()
    scores = numpy.float32([line.split("\t") for line in lines]).squeeze()
    assert len(numpy.unique(scores)) > len(scores) / 2
    return scores


def code_in(page):
    """The Python examples of a page of the docs."""
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S)
