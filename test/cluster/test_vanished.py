"""A job whose checkpoints have vanished never starts again from nothing, until it is told to."""

import shutil

import pytest
from checkpoint_reader import steps, stray_files
from harness.library import Client, Failure

ENDLESS = {"train.epochs": 1_000_000, "checkpoint.every": 50}


def first_save(job, *flags):
    """Starts the job, and returns its ranks and the step of their first checkpoint."""
    ranks = job.start_all(*flags)
    return ranks, ranks[0].wait_for(lambda: ranks[0].events("checkpoint"), "a save")[0]["step"]


def lose_the_disk(cluster, *flags):
    server = cluster.server(root="disk")
    job = cluster.job(ENDLESS, [server])
    (rank,), _ = first_save(job, *flags)
    server.process.kill()
    shutil.move(server.root / "out", cluster.dir / "lost")
    server.start()
    assert "vanished" in rank.wait(2).stderr
    return job, server


@pytest.mark.parametrize("remedy", ["restore", "fresh", "delete"])
def test_it_keeps_stopping_until_the_user_acts(cluster, remedy):
    job, server = lose_the_disk(cluster)
    out = server.root / "out"
    assert "vanished" in job.train(status=2)[0].stderr
    server.restart()
    assert "vanished" in job.train("--resume", status=2)[0].stderr
    expected = 50
    if remedy == "restore":
        shutil.copytree(cluster.dir / "lost", out, dirs_exist_ok=True)
        expected += steps(out)[-1]
    elif remedy == "delete":
        shutil.rmtree(out)
    assert first_save(job, *["--fresh"] * (remedy == "fresh"))[1] == expected
    assert not (out / ".vanished").exists()


def test_the_fresh_that_began_the_lost_run_is_no_consent(cluster):
    job, server = lose_the_disk(cluster, "--fresh")
    assert "delete that directory" in job.train("--fresh", status=2)[0].stderr
    job.but({"train.epochs": 1}).train("--fresh")
    assert stray_files(server.root / "out") == []


def test_nor_is_it_when_one_of_two_disks_is_lost(cluster):
    servers = [cluster.server(root=f"disk-{i}") for i in range(2)]
    job = cluster.job(ENDLESS | {"checkpoint.copies": 1}, servers)
    (rank,), _ = first_save(job, "--fresh")
    servers[1].process.kill()
    shutil.rmtree(servers[1].root / "out")
    servers[1].start()
    rank.wait(2)
    assert "vanished" in job.train("--fresh", status=2)[0].stderr


def test_a_rank_that_alone_remembers_leaves_the_mark(cluster):
    server = cluster.server(root="disk")
    job = cluster.job(ENDLESS | {"train.mode": "sync"}, [server], trainers=2)
    job.but({"train.epochs": 1}).train()  # So each rank knows of a checkpoint from its start.
    ranks, _ = first_save(job)
    server.process.kill()
    ranks[0].kill()
    shutil.rmtree(server.root / "out")
    server.start()
    successor = job.start()
    assert "Rank 0 has started from nothing" in ranks[1].wait(2).stderr
    successor.wait(2)
    assert all("vanished" in rank.stderr for rank in job.train(status=2))


def test_a_library_client_starts_empty_only_without_resume(cluster):
    servers = cluster.servers(2)
    client = Client(cluster, servers, dir="out", resume=1)
    client.send(0, [1], [[-1, 0]]).wait()
    client.checkpoint().wait()
    client.close()
    shutil.rmtree(cluster.dir / "out")
    for server in servers:
        server.restart()
        with pytest.raises(Failure, match="INVALID: .*vanished.*without `resume`"):
            Client(cluster, servers, dir="out", resume=1)
    assert Client(cluster, servers, dir="out").read([1]) == [[0, 0]]
