"""Data for the tests: generated clicks, and MovieLens where it is at hand."""

import math
import random

import pytest

from .process import REPOSITORY

TRAIN_ROWS, EVAL_ROWS = 2000, 300
HEADER = "label,row,user,item,tag,price,age"

COMMON = {
    "name": "clicks",
    "train.threads": 1,
    "cluster.rpc_deadline": "60s",
    "checkpoint.dir": "out",
}

# For tests whose expected values rest on these, and not on what is decided from the data.
FIXED_DEFAULTS = {
    "data.dense_transform": "log1p",
    "data.value_transform": "none",
    "data.pooling": "sum",
    "model.output_bias": 0,
    "model.label_center": 0,
    "model.label_scale": 1,
    "train.dense_optimizer.lr": 0.001,
    "train.sparse_optimizer.lr": 0.05,
    "train.sparse_optimizer.initial_accumulator": 0,
}

# 63 steps an epoch, the last of them short. Its 4 virtual workers give each trainer some rows.
JOB = COMMON | {
    "data.train": "train.csv",
    "data.eval": "eval.csv",
    "data.dense": ["price", "age"],
    "data.sparse": ["user", "item", "tag"],
    "model.dim": 4,
    "model.hidden": [16, 8],
    "train.batch_size": 32,
    "train.virtual_workers": 4,
}


def lines(count, seed=1, users=60):
    """Rows in which the user and the item decide the odds. `row` never repeats, across seeds."""
    draw = random.Random(seed).random
    for index in range(count):
        user, item, tag = int(users * draw()), int(200 * draw() ** 2), int(5 * draw())
        price, age = 20 * draw(), int(70 * draw())
        logit = 2 * math.sin(user * 1.7) + 1.5 * math.cos(item * 2.3) + 0.05 * (10 - price)
        label = int(draw() < 1 / (1 + math.exp(-logit)))
        yield f"{label},r{seed}-{index},u{user},i{item},t{tag},{price:.2f},{age}"


def text(count, **options):
    return "\n".join([HEADER, *lines(count, **options)]) + "\n"


def write(path, count, **options):
    path.write_text(text(count, **options))
    return path


def shared(name):
    """A path under ../shared. Skips the test if it is not there."""
    path = REPOSITORY.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is absent")
    return path


def movielens():
    """The settings of ../shared/jobs/movielens.yaml, as a `base` for Cluster.job."""
    folder = shared("data/movielens")
    return COMMON | {
        "data.train": folder / "train-*.csv.gz",
        "data.eval": folder / "eval.csv.gz",
        "data.label": "liked",
        "data.dense": ["movie_age", "hour"],
        "data.sparse": ["user", "movie", "genres", "released", "weekday"],
        "model.dim": 10,
        "model.hidden": [64, 32],
        "train.epochs": 2,
        "train.batch_size": 512,
    }
