"""A warm start says that the scores change if, and only if, another model changes them."""

import numpy
import pytest
from harness import histories, matches
from harness.histories import SELF_ATTENTION

STILL = {f"train.{kind}_optimizer.lr": 1e-30 for kind in ("dense", "sparse")}
NEXT = STILL | {"checkpoint.init_from": "out", "data.eval": None}


def check(old, changes):
    """`changes` has pairs of settings, and whether they move the scores."""
    old.train()
    before = numpy.float64(old.predict().split())
    for number, (settings, moves) in enumerate(changes):
        new = old.but(NEXT | settings | {"checkpoint.dir": f"next{number}"})
        stderr = new.train()[0].stderr
        after = numpy.float64(new.run("predict", "--input", "eval.csv").stdout.split())
        assert (abs(after - before).max() > 1e-5) == moves, settings
        assert ("scores change" in stderr) == moves, settings


def towers(cluster, preset, settings):
    job = matches.job(cluster, {"model.type": preset} | settings)
    matches.write(cluster.dir / "train.csv", matches.rows(500, seed=1))
    return job


def test_sasrec(cluster):
    old = {"model.query": ["history"], "model.item": ["movie"], "data.sparse": ["movie", "genre"]}
    changes = [
        ({"model.heads": 2}, True),
        ({"model.item": ["movie", "genre"]}, True),
        ({"model.type": "two_tower"}, True),
        ({"model.query": ["history", "user"], "data.sparse": ["movie", "genre", "user"]}, False),
        ({"model.dropout": 0}, False),
    ]
    check(towers(cluster, "sasrec", old), changes)


def test_two_tower(cluster):
    changes = [
        ({"model.temperature": 1}, True),
        ({"model.query": ["history", "hour"]}, True),
        ({"model.query": matches.QUERY[::-1]}, False),
    ]
    check(towers(cluster, "two_tower", {}), changes)


def test_layers(cluster):
    def changed(name, **options):
        layers = [each | options if each["name"] == name else each for each in SELF_ATTENTION]
        return {"model.layers": layers}

    history = {"split": " ", "max_length": 8}
    old = histories.job(cluster, histories.order, 3000, history, changed(None))
    changes = [
        (changed("context", heads=1), True),
        (changed("hidden", activation="none"), True),
        (changed("placed", type="concat"), True),
        (changed("hidden", dropout=0.5), False),
    ]
    check(old, changes)


@pytest.mark.parametrize(("old", "new"), [("deepfm", "fm"), ("wide_deep", "deepfm")])
def test_a_preset_with_other_terms(cluster, old, new):
    job = histories.job(cluster, histories.ragged, 400, {"split": " "}, {"model.type": old})
    check(job, [({"model.type": new}, True), ({"data.sparse": ["history", "topic"]}, False)])
