"""A checkpoint opens on any number of servers, wherever their disks are."""

import shutil

import pytest
from checkpoint_reader import Checkpoint, steps

SYNC = {"train.mode": "sync"}


def test_three_servers_checkpoint_predicts_and_trains_on_anywhere(cluster):
    servers = cluster.servers(5)
    job = cluster.job(SYNC, servers[:3])
    job.train()
    scores = job.predict()
    straight = job.but({"train.epochs": 2, "checkpoint.dir": "straight"})
    straight.train()
    for index, others in enumerate([[], servers[:1], servers[:2], servers, servers[2::-1]]):
        shutil.copytree(job.checkpoints, cluster.dir / f"copy-{index}")
        moved = job.but({"checkpoint.dir": f"copy-{index}"}, others)
        assert moved.predict() == scores
        moved.but({"train.epochs": 2}).train()
        saved = Checkpoint(moved.checkpoints)
        assert saved.manifest["shards"] == max(len(others), 1)
        assert saved.fingerprint() == Checkpoint(straight.checkpoints).fingerprint()


def test_an_embedded_checkpoint_opens_on_servers(cluster):
    job = cluster.job()
    job.train()
    assert job.but(servers=cluster.servers(3)).predict() == job.predict()


def test_servers_need_no_shared_disk(cluster):
    servers = [cluster.server(root=f"disk-{index}") for index in range(2)]
    job = cluster.job(SYNC | {"train.epochs": 2, "checkpoint.copies": 1}, servers)
    job.but({"train.epochs": 1}).train()
    for index, server in enumerate(servers):
        names = {path.name for path in (server.root / "out/step-63").iterdir()}
        assert names == {"manifest", f"dense_{index}", f"embedding_{index}"}
        server.restart()
    assert not job.checkpoints.exists()
    assert job.train()[0].done["rows"] == 2000
    embedded = job.but(servers=[])
    embedded.train()
    assert job.predict() == embedded.predict()


def test_a_share_that_only_a_stopped_server_has_is_named(cluster):
    first, second = [cluster.server(root=f"disk-{index}") for index in range(2)]
    job = cluster.job(SYNC | {"checkpoint.copies": 1}, [first, second])
    job.train()
    scores = job.predict()
    second.process.kill()
    alone = job.but({"cluster.rpc_deadline": "3s"}, [first])
    log = alone.but({"train.epochs": 2}).train(status=2)[0].stderr
    assert f"{first.root}/out/step-63/dense_1/rows-" in log and "is missing" in log
    assert (
        f"cannot ask a server that saved out/step-63 for its shares: server {second.address}" in log
    )
    assert steps(first.root / "out") == [63]

    for share in (second.root / "out/step-63").glob("*_1"):
        shutil.copytree(share, first.root / "out/step-63" / share.name)
    assert alone.predict() == scores


@pytest.mark.parametrize("key", ["checkpoint.dir", "checkpoint.init_from"])
def test_a_path_outside_the_servers_root_is_refused(cluster, key):
    server = cluster.server(root="root")
    outside = cluster.dir / "root-2"
    outside.mkdir()
    (server.root / "link").symlink_to(outside)
    for path in ["../root-2", "new/../../root-2", "link", "link/deeper", outside]:
        log = cluster.job({key: path}, [server]).train(status=2)[0].stderr
        assert f"leads outside the server's root, {server.root}" in log, path
    assert list(outside.iterdir()) == []


def test_an_absolute_path_inside_the_root_is_fine(cluster):
    server = cluster.server(root="root")
    cluster.job({"checkpoint.dir": server.root / "a/b"}, [server]).train()
    assert steps(server.root / "a/b") == [63]


def test_a_link_inside_the_directory_does_not_lead_a_save_outside(cluster):
    server = cluster.server(root="root")
    for folder in (cluster.dir / "outside", server.root / "out"):
        folder.mkdir()
    (server.root / "out/step-63").symlink_to(cluster.dir / "outside")
    assert "out/step-63" in cluster.job(servers=[server]).train(status=1)[0].stderr
    assert list((cluster.dir / "outside").iterdir()) == []
