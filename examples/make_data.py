#!/usr/bin/env python3
"""Writes made-up rows to standard output as CSV, for the tutorial and the guides.

The rule behind each kind of data is fixed, and the seed only chooses the rows.
"""

import argparse
import csv
import math
import random
import sys
from collections.abc import Iterator, Sequence

Rows = Iterator[Sequence[object]]


def clicks(count: int, draw: random.Random) -> Rows:
    """Each user and item has its own click rate, and a user clicks more in a favourite category."""
    rule = random.Random(0)
    users = [(rule.gauss(0, 0.7), rule.randrange(18, 80)) for _ in range(2000)]
    items = [(rule.gauss(0, 0.7), round(rule.lognormvariate(3, 0.8), 2)) for _ in range(500)]
    devices = [("phone", 0.3), ("tablet", 0.0), ("laptop", -0.3)]
    yield "user", "item", "device", "price", "age", "clicked"
    for _ in range(count):
        user, item = int(len(users) * draw.random() ** 2), int(len(items) * draw.random() ** 2)
        (eagerness, age), (appeal, price) = users[user], items[item]
        device, ease = draw.choice(devices)
        logit = eagerness + appeal + ease - 0.5 * math.log(price) + 2 * (user % 5 == item % 5)
        clicked = int(draw.random() < 1 / (1 + math.exp(-logit)))
        yield f"u{user}", f"i{item}", device, price, age if user % 10 else "", clicked


def histories(count: int, draw: random.Random) -> Rows:
    """A user has liked or skipped several channels, and is shown one of them again."""
    yield "history", "channel", "clicked"
    for _ in range(count):
        likes = {f"c{n}": draw.random() < 0.5 for n in draw.sample(range(24), draw.randint(5, 15))}
        history = [f"{name}-{'liked' if like else 'skipped'}" for name, like in likes.items()]
        channel = draw.choice(list(likes))
        yield history, channel, int(draw.random() < (0.9 if likes[channel] else 0.1))


def viewings(count: int, draw: random.Random) -> Rows:
    """Of 1,000 movies, a user mostly goes on to one of the five that follow their last."""
    yield "user", "history", "movie"
    for user in range(count):
        seen = [draw.randrange(1000)]
        for _ in range(draw.randrange(1, 8)):
            jump = draw.randrange(1, 6) if draw.random() < 0.8 else draw.randrange(1000)
            seen.append((seen[-1] + jump) % 1000)
        yield f"u{user}", seen[:-1], seen[-1]


def main() -> None:
    kinds = {kind.__name__: kind for kind in (clicks, histories, viewings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("rows", type=int)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rows = kinds[options.kind](options.rows, random.Random(options.seed))
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
