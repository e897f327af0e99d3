"""An async job's first batches are trained one at a time, from fresh parameters."""

import pytest
from harness import clicks


@pytest.mark.threads
@pytest.mark.parametrize("servers, trainers", [(0, 1), (2, 1), (1, 3)])
def test_many_workers_begin_as_one_would(cluster, servers, trainers):
    """Each trainer has 16 batches, too few to let in a second worker, or the next trainer before
    it ends. All are alike, so their order does not show; staleness would."""
    one = cluster.job({"train.mode": "async", "data.shuffle": False, "data.train": "alike-*.csv"})
    batch = list(clicks.lines(one.settings["train.batch_size"]))
    for rank in range(trainers):
        (cluster.dir / f"alike-{rank}.csv").write_text("\n".join([clicks.HEADER, *batch * 16, ""]))
    many = one.but(
        {"train.threads": 8, "checkpoint.dir": "many"}, cluster.servers(servers), trainers
    )
    one.train()
    many.train()
    assert many.predict() == one.predict()
