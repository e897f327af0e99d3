"""libsherd's calls for Arrow streams, from C, where the sanitizers see them."""

import pytest
from harness import clicks, frames

ROWS = [
    {
        "label": n % 3 % 2,
        "user": n % 60,
        "price": n / 8,
        "tags": [(n + i) % 9 for i in range(n % 4)],
        "other": n % 5,
    }
    for n in range(300)
]


@pytest.fixture
def job(cluster):
    frames.write_json_lines(cluster.dir / "rows.jsonl", ROWS)
    data = {"data.train": "rows.jsonl", "data.eval": "rows.jsonl", "data.dense": ["price"]}
    data |= {"data.sparse": ["user"], "data.fields": {"tags": {"pooling": "mean"}}}
    return cluster.job(data | {"model.dim": 4}, base=clicks.COMMON)


def test_a_stream_is_scored_as_a_file_and_always_released(cluster, job):
    job.train()
    printed = cluster.run("test/library_arrow_shared", job.path).stdout
    scores, fewer, more, line, shapes, layer_shapes, run = printed.splitlines()
    assert scores.split() == job.predict().split()
    assert line == f"1 label {scores.split()[1]} 4"
    assert fewer.startswith("count is 299, but") and more.startswith("count is 301, but")
    assert shapes == "dense:300x1 ids:300x1 tags.ids:300x3 tags.values:300x3 tags.count:300x0 "
    assert layer_shapes == "ids:300x1 "
    assert run.startswith(f"user:1/299 tags:0/450 nan {scores.split()[281]} 1 rows[280]: column")


def test_a_stream_that_lacks_a_column_is_refused_and_released(cluster, job):
    job = job.but({"data.sparse": ["user", "other"]})
    job.train()
    *lines, layer_shapes, _ = cluster.run("test/library_arrow_shared", job.path).stdout.splitlines()
    assert len(lines) == 5 and all("no column 'other'" in line for line in lines)
    assert layer_shapes == "ids:300x1 "
