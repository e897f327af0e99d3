"""--set merges into data.fields."""

import pytest
from checkpoint_reader import Checkpoint

FIELDS = {"tag": {"split": "t", "pooling": "mean"}, "age": {"buckets": "log"}}
TAG, AGE = "tag: {split: t, pooling: mean}", "age: {buckets: log}"


def flags(overrides):
    return [part for override in overrides for part in ("--set", override)]


@pytest.mark.parametrize(
    "overrides, expected",
    [
        (["data.fields={price: {buckets: [5]}}"], [TAG, AGE, "price: {buckets: [5]}"]),
        (["data={fields: {tag: {pooling: sum}}}"], ["tag: {split: t, pooling: sum}", AGE]),
        (["data.fields.age.buckets=[30, 50]"], [TAG, "age: {buckets: [30, 50]}"]),
        (["data.fields.tag={space: s}"], ["tag: {split: t, pooling: mean, space: s}", AGE]),
        (["data.fields.tag.split=null"], ["tag: {pooling: mean}", AGE]),
        (["data.fields.tag=null"], [AGE]),
        (["data.fields=null", "data.fields.user.pooling=sum"], ["user: {pooling: sum}"]),
        (
            ["data.fields.a.b.cross=[user, tag]", "data.fields.a.b.space=s"],
            [TAG, AGE, "a.b: {cross: [user, tag], space: s}"],
        ),
        (
            ["data.fields.x1..x2.cross=[user, tag]"],
            [TAG, AGE, "x1: {cross: [user, tag]}", "x2: {cross: [user, tag]}"],
        ),
    ],
)
def test_an_override_changes_what_it_names_and_keeps_the_rest(cluster, overrides, expected):
    job = cluster.job({"data.fields": FIELDS})
    job.train(*flags(overrides))
    settings = Checkpoint(job.checkpoints).manifest["settings"].decode().splitlines()
    assert "data.fields={" + ", ".join(expected) + "}" in settings


@pytest.mark.parametrize(
    "override, cause",
    [
        ("data.fields.tag.poling=sum", "did you mean 'pooling'"),
        (
            "data.fields.tag.pooling=max",
            "and --set: data.fields: tag.pooling: must be sum, mean, sqrt or attention",
        ),
        ("data.fields.tag=mean", "'tag' needs {option: value}"),
        ("data.fields.=1", "--set: data.fields"),
        ("data.fields={tag: {dim: 4, dim: 4}}", "given twice"),
    ],
)
def test_a_wrong_override_is_named(cluster, override, cause):
    job = cluster.job({"data.fields": FIELDS})
    assert cause in job.train("--set", override, status=2)[0].stderr
