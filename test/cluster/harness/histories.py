"""Rows with a history, whose labels only a certain mechanism can learn."""

import csv
import random

from . import clicks

TOPICS = 24
ATTENTION = {"split": " ", "pooling": "attention", "query": "topic"}
SELF_ATTENTION = [
    {"name": "seen", "type": "entries", "inputs": "history"},
    {"name": "placed", "type": "positions"},
    {"name": "normal", "type": "layer_norm"},
    {"name": "context", "type": "attention", "heads": 2},
    {"name": "both", "type": "add", "inputs": ["placed", "context"]},
    {"name": "hidden", "type": "fc", "units": 16, "activation": "relu"},
    {"name": "pooled", "type": "sum"},
    {"name": "output", "type": "fc", "units": 1},
]


def opinion(draw):
    """The history says what the user thinks of several topics. The row's topic decides."""
    topics = draw.sample(range(TOPICS), draw.randint(8, 12))
    likes = [draw.randint(0, 1) for _ in topics]
    asked = draw.randrange(len(topics))
    history = [f"t{topic}{'+' if like else '-'}" for topic, like in zip(topics, likes, strict=True)]
    return likes[asked], topics[asked], history


def order(draw):
    """Whether `a` comes before `b`. Every history has both."""
    history = ["a", "b", *(f"x{draw.randrange(9)}" for _ in range(draw.randint(0, 6)))]
    draw.shuffle(history)
    return int(history.index("a") < history.index("b")), draw.randrange(TOPICS), history


def ragged(draw):
    """Histories from empty to longer than any max_length of the tests."""
    label, topic, history = opinion(draw)
    return label, topic, history[: draw.randrange(10)]


def write(path, rule, count, seed):
    draw = random.Random(seed)
    lines = ["label,topic,history,price"]
    for _ in range(count):
        label, topic, history = rule(draw)
        lines.append(f"{label},t{topic},{' '.join(history)},{draw.randrange(50)}")
    path.write_text("\n".join(lines) + "\n")


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def job(cluster, rule, rows, history, settings=None):
    """`history` has that field's options."""
    write(cluster.dir / "train.csv", rule, rows, seed=1)
    write(cluster.dir / "eval.csv", rule, min(rows, 1000), seed=2)
    base = clicks.COMMON | {
        "data.train": "train.csv",
        "data.eval": "eval.csv",
        "data.sparse": ["topic", "history"],
        "data.dense": ["price"],
        "data.fields": {"history": history},
    }
    return cluster.job(settings, base=base)
