"""Generated rows with three labels: a click, a purchase that only follows one, and a time."""

import math
import random

from . import clicks

LABELS = ["click", "buy", "seconds"]
COLUMNS = [*LABELS, "user", "item", "tag", "price", "age"]

SETTINGS = {
    "data.train": "fit.csv",
    "data.eval": "held.csv",
    "data.label": LABELS,
    "model.tasks": {"seconds": {"task": "regression", "weight": 0.5}},
}


def rows(count, seed=1):
    """The user decides the click, the item the purchase, and the tag the time. None is missing."""
    draw = random.Random(seed)
    for _ in range(count):
        user, item, tag = draw.randrange(30), draw.randrange(20), draw.randrange(5)
        click = int(draw.random() < 1 / (1 + math.exp(0.5 - 2.5 * math.sin(user * 1.7))))
        buy = int(draw.random() < 1 / (1 + math.exp(-2.5 * math.cos(item * 2.3))))
        seconds = round(500 + 100 * tag + draw.gauss(0, 30), 1)
        labels = [click, buy if click else None, seconds if draw.random() < 0.9 else None]
        inputs = [
            f"u{user}",
            f"i{item}",
            f"t{tag}",
            round(20 * draw.random(), 2),
            draw.randrange(70),
        ]
        yield dict(zip(COLUMNS, labels + inputs, strict=True))


def write(path, records, missing="", columns=COLUMNS, header=True):
    cells = [[missing if row[name] is None else row[name] for name in columns] for row in records]
    lines = [columns] * header + cells
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


def job(cluster, settings=None, servers=(), trainers=1):
    write(cluster.dir / "fit.csv", rows(4000))
    write(cluster.dir / "held.csv", rows(600, seed=2))
    return cluster.job(settings, servers, trainers, base=clicks.JOB | SETTINGS)


def scores(job, *flags):
    """For each row of the eval file, those of its labels."""
    return [list(map(float, line.split("\t"))) for line in job.predict(*flags).splitlines()]
