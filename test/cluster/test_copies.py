"""Each share of a checkpoint is on two disks, so that the loss of one loses nothing."""

import collections
import os
import random
import shutil
import signal

import pytest
from checkpoint_reader import Checkpoint, steps
from harness import REPOSITORY, tls
from harness.library import Client
from harness.proxy import Proxy
from harness.shims import Fault

EVERY_20 = {"checkpoint.every": 20}
CHAINS = EVERY_20 | {"checkpoint.full_every": 9}
TWO_EPOCHS = {"train.epochs": 2}


def own_disks(cluster, count, *flags, **options):
    return [cluster.server(*flags, root=f"disk-{i}", **options) for i in range(count)]


def wipe(server):
    """It comes back empty."""
    server.process.kill()
    shutil.rmtree(server.root)
    server.root.mkdir()
    server.start()


def holders(servers, folder):
    """For each file under `folder` of a root, the servers that have it. Copies must be alike."""
    found, contents = collections.defaultdict(list), {}
    for index, server in enumerate(servers):
        for path in (server.root / folder).rglob("*"):
            if path.is_file():
                name = str(path.relative_to(server.root / folder))
                found[name].append(index)
                assert contents.setdefault(name, path.read_bytes()) == path.read_bytes()
    return found


def assert_copies(servers, folder, copies=2):
    found = holders(servers, folder)
    assert found.pop("manifest") == list(range(len(servers)))
    assert {len(indexes) for indexes in found.values()} == {copies}, found


def gathered(cluster, servers, folder="out"):
    """The newest checkpoint, as the independent reader finds it on all the disks together."""
    target = cluster.scratch("gathered")
    for server in servers:
        shutil.copytree(server.root / folder, target, dirs_exist_ok=True)
    return Checkpoint(target).fingerprint()


def undisturbed(job, settings=None):
    """The same model, trained with no servers."""
    alone = job.but((settings or {}) | {"checkpoint.dir": job.cluster.scratch("alone")}, [], 1)
    alone.train()
    return Checkpoint(alone.checkpoints).fingerprint()


def copies_of(job, action="list", *flags, status=0):
    """For each step, the copies of its rarest share, and how many are missing in all."""
    events = job.run("checkpoints", action, "--json", *flags, status=status).events()
    return {event["step"]: (event["copies"], event["missing_copies"]) for event in events}


def flip(path, at):
    with path.open("r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ 1]))


def rows_file(server, step, share):
    (path,) = (server.root / f"out/step-{step}/embedding_{share}").iterdir()
    return path


@pytest.mark.parametrize("count, lost, settings", [(2, 0, {}), (3, 0, CHAINS), (3, 2, EVERY_20)])
def test_a_wiped_disk_loses_no_row(cluster, count, lost, settings):
    servers = own_disks(cluster, count)
    job = cluster.job(settings, servers)
    job.train()
    model, scores = gathered(cluster, servers), job.predict()
    heir = job.but({"checkpoint.dir": "heir", "checkpoint.init_from": "out"})
    heir.but({"checkpoint.dir": "early-heir"}).train()
    early_heir = gathered(cluster, servers, "early-heir")
    wipe(servers[lost])

    assert job.predict() == scores
    job.run("export", "--format", "checkpoint", "--output", "copy")
    assert Checkpoint(cluster.dir / "copy").fingerprint() == model
    heir.train()
    assert gathered(cluster, servers, "heir") == early_heir
    assert not (servers[lost].root / "out").exists(), "readers change nothing"

    longer = job.but(TWO_EPOCHS | {"checkpoint.keep": 99})
    assert longer.train()[0].done["rows"] == 2000
    assert gathered(cluster, servers) == undisturbed(longer)
    for step in steps(servers[1].root / "out"):
        assert_copies(servers, f"out/step-{step}")


def test_a_running_job_rides_out_the_loss_of_each_disk_in_turn(cluster):
    """Only the checkpoint of step 40 is there to go back to, so it must be repaired at once."""
    fault = Fault(cluster, "hold", "write", path="/step-80/")
    servers = [cluster.server(root="disk-0"), cluster.server(root="disk-1")]
    servers.append(cluster.server(root="disk-2", env=fault.env))
    job = cluster.job(TWO_EPOCHS | {"checkpoint.every": 40}, servers, trainers=2)
    ranks = job.start_all()
    for turn, server in enumerate(servers[:2]):
        ranks[0].wait_for(lambda turn=turn: len(fault.hits) > turn, "the save of step 80")
        wipe(server)
        servers[2].restart(fault.env)
    fault.disarm()
    assert "falling back" not in [rank.wait() for rank in ranks][0].stderr
    assert ranks[0].stderr.count("resuming from out/step-40") >= 2
    assert gathered(cluster, servers) == undisturbed(job)


@pytest.mark.parametrize("step", [20, 63])
def test_a_save_that_loses_a_share_before_it_is_copied_is_not_committed(cluster, step):
    death = Fault(cluster, signal.SIGKILL, "read", path=f"/step-{step}/embedding_0/rows-")
    servers = [cluster.server(root="disk-0", env=death.env), cluster.server(root="disk-1")]
    job = cluster.job(EVERY_20, servers)
    trainer = job.start()
    servers[0].process.wait(-signal.SIGKILL)
    wipe(servers[0])
    assert "rolling back" in trainer.wait().stderr and "falling back" not in trainer.stderr
    assert gathered(cluster, servers) == undisturbed(job)
    assert copies_of(job, "verify") == {40: (2, 0), 60: (2, 0), 63: (2, 0)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHERD_WIPE_SEEDS", 2))))
def test_a_disk_may_be_lost_at_any_call_of_a_save(cluster, seed):
    draw = random.Random(seed)
    calls = "open,read,write,fsync,rename,mkdir,hardlink,unlink"
    death = Fault(cluster, signal.SIGKILL, calls, path="/step-", nth=draw.randint(1, 400))
    count = draw.randint(2, 3)
    lost = draw.randrange(count)
    servers = [
        cluster.server(root=f"disk-{i}", env=death.env if i == lost else None) for i in range(count)
    ]
    settings = {"checkpoint.keep": draw.randint(1, 2), "checkpoint.full_every": draw.choice([1, 3])}
    job = cluster.job(settings | {"checkpoint.every": 10}, servers)
    trainer = job.start()
    servers[lost].process.wait(-signal.SIGKILL)
    wipe(servers[lost])
    assert "falling back" not in trainer.wait().stderr
    assert gathered(cluster, servers) == undisturbed(job)
    assert set(copies_of(job, "verify").values()) == {(2, 0)}


def test_the_next_save_restores_a_disk_that_is_wiped_under_its_server(cluster):
    servers = own_disks(cluster, 2)
    client = Client(cluster, servers, dir="out", keep=3, full_every=9)
    ids = list(range(1, 50))
    for save in range(3):
        if save == 2:
            shutil.rmtree(servers[0].root / "out")
        client.send(save, ids[save:], [[-1, 0]] * len(ids[save:])).wait()
        client.checkpoint().wait()
    rows = client.read(ids)
    client.close()
    assert len(steps(servers[0].root / "out")) == 3
    for step in steps(servers[0].root / "out"):
        assert_copies(servers, f"out/step-{step}")
    wipe(servers[1])
    assert Client(cluster, servers, dir="out", resume=1).read(ids) == rows


def test_list_and_verify_show_what_is_missing_and_a_finished_job_restores_it(cluster):
    servers = own_disks(cluster, 3)
    job = cluster.job(CHAINS, servers)
    job.but({"seed": 5}).train()
    replaced = job.but({"seed": 5}).predict()
    job.train("--fresh")
    assert copies_of(job) == {40: (2, 0), 60: (2, 0), 63: (2, 0)}
    assert job.run("checkpoints", "verify").stdout.endswith("finished, 2 copies, whole\n")
    wipe(servers[1])
    assert copies_of(job, "verify") == {40: (1, 2), 60: (1, 2), 63: (1, 2)}
    listing = job.run("checkpoints", "list", "--checkpoint", "previous")
    assert "2 COPIES MISSING" in listing.stdout and "lack copies" in listing.stderr
    assert f"share 0 has 1 of 2 copies; it is on {servers[0].address}\n" in listing.stdout
    assert f"share 1 has 1 of 2 copies; it is on {servers[2].address}\n" in listing.stdout

    job.train()
    for folder in ["step-40", "step-60", "step-63", "previous/step-63"]:
        assert_copies(servers, f"out/{folder}")
    wipe(servers[0])
    assert job.but({"seed": 5}).predict("--checkpoint", "previous") == replaced
    wipe(servers[1])
    listing = job.run("checkpoints", "list", "--checkpoint", 63).stdout
    assert "DAMAGED\nshare 0 has no whole copy\n" in listing


def test_an_increment_is_copied_without_its_bases_and_pruned_with_its_copies(cluster):
    servers = own_disks(cluster, 3)
    job = cluster.job(CHAINS | {"checkpoint.keep": 9}, servers)
    job.train()
    copy = servers[1].root / "out"
    links = sorted(path.stat().st_nlink for path in (copy / "step-63/embedding_0").iterdir())
    assert links == [1, 2, 3, 4]
    job.run("checkpoints", "prune", "--set", "checkpoint.keep=1")
    for server in servers:
        assert [path.name for path in (server.root / "out").glob("step-*")] == ["step-63"]
    assert_copies(servers, "out/step-63")


def test_a_damaged_copy_gives_way_and_is_replaced(cluster):
    servers = own_disks(cluster, 2)
    job = cluster.job(
        {"model.dim": 768, "model.hidden": [2], "train.sparse_optimizer.type": "adam"}, servers
    )
    job.train()
    model = gathered(cluster, servers)
    own, spare = rows_file(servers[0], 63, 0), rows_file(servers[0], 63, 1)
    assert own.stat().st_size > 1 << 20, "the damage must lie past the first block"
    flip(own, own.stat().st_size - 1)
    flip(spare, 100)

    export = job.run("export", "--format", "checkpoint", "--output", "copy")
    assert "a block's checksum is wrong; reading another copy" in export.stderr
    assert Checkpoint(cluster.dir / "copy").fingerprint() == model
    report = job.run("checkpoints", "verify", status=2).stdout
    assert all(f"{path} is damaged" in report for path in (own, spare))
    assert report.count("another copy is whole") == 2
    assert copies_of(job) == {63: (1, 2)}
    job.train()
    assert_copies(servers, "out/step-63")
    assert gathered(cluster, servers) == model

    flip(own, own.stat().st_size - 1)
    assert "falling back" not in job.but(TWO_EPOCHS).train()[0].stderr
    assert f"{own} is damaged" in servers[0].process.stderr
    assert_copies(servers, "out/step-63")
    assert gathered(cluster, servers) == undisturbed(job, TWO_EPOCHS)


def test_a_file_that_is_damaged_on_both_disks_is_a_fall_back(cluster):
    servers = own_disks(cluster, 2)
    job = cluster.job(EVERY_20, servers)
    job.train()
    for server in servers:
        flip(rows_file(server, 63, 1), 100)
    assert "another copy" not in job.run("checkpoints", "verify", status=2).stdout
    assert "falling back from step-63 to step-60" in job.but(TWO_EPOCHS).train()[0].stderr
    assert gathered(cluster, servers) == undisturbed(job, TWO_EPOCHS)


def test_a_save_that_cannot_copy_commits_warns_and_keeps_the_last_that_could(cluster):
    full = Fault(cluster, "fail", "mkdir", path="/embedding_0", nth=2, times=0)
    servers = [cluster.server(root="disk-0"), cluster.server(root="disk-1", env=full.env)]
    job = cluster.job(EVERY_20 | {"checkpoint.keep": 1}, servers)
    log = job.train()[0].stderr
    assert (
        f"out/step-40 lacks 1 copy, so a lost disk may lose it: server {servers[1].address}" in log
    )
    assert "No space left" in log and "training goes on" not in log
    assert copies_of(job) == {20: (2, 0), 63: (1, 1)}
    assert job.run("checkpoints", "prune", "--json").done["kept"] == [20, 63]
    job.train()
    assert copies_of(job) == {20: (2, 0), 63: (1, 1)}
    full.disarm()
    job.train()
    assert copies_of(job) == {63: (2, 0)}
    assert_copies(servers, "out/step-63")


def test_another_server_takes_the_copy_that_a_full_disk_refuses(cluster):
    full = Fault(cluster, "fail", "mkdir", path="/embedding_0", times=0)
    servers = [cluster.server(root=f"disk-{i}", env=full.env if i == 1 else None) for i in range(3)]
    job = cluster.job(servers=servers)
    assert "lacks" not in job.train()[0].stderr
    assert_copies(servers, "out/step-63")


def test_a_peer_whose_disk_hangs_holds_up_no_save_and_no_event_loop(cluster):
    hung = Fault(cluster, "hold", "read", path="/embedding_0/rows-", times=0)
    servers = [cluster.server(root="disk-0", env=hung.env), cluster.server(root="disk-1")]
    job = cluster.job({"cluster.rpc_deadline": "3s"}, servers)
    trainer = job.start()
    hung.wait(trainer)
    assert [server.jobs()[0]["step"] for server in servers] == [63, 63]
    assert f"server {servers[0].address}: no answer within" in trainer.wait().stderr
    assert copies_of(job) == {63: (1, 1)}


def test_a_last_save_has_its_copies_before_its_server_stops(cluster):
    servers = own_disks(cluster, 2)
    trainer = cluster.job({"train.epochs": 1_000_000}, servers).start()
    trainer.wait_for(lambda: any(job["step"] > 0 for job in servers[0].jobs()), "a step")
    servers[0].process.signal(signal.SIGTERM)
    servers[0].process.wait()
    (step,) = steps(servers[1].root / "out")
    assert_copies(servers, f"out/step-{step}")


def test_servers_fetch_through_tls_and_over_connections_that_break(cluster):
    secret = tls.new_secret(cluster)
    servers = own_disks(cluster, 2, "--secret-file", secret)
    proxy = Proxy(cluster, servers[0], cut_after=(60_000, 120_000))
    kept = shutil.move(secret, cluster.dir / "moved.key")  # A server reads it only once.
    job = cluster.job(EVERY_20 | {"cluster.secret_file": kept}, [proxy, servers[1]])
    assert "lacks" not in job.train()[0].stderr and proxy.cuts > 0
    assert_copies(servers, "out/step-63")


@pytest.mark.parametrize("chosen", [[3], [4, 2], [3, 0, 4, 1, 2]])
def test_a_job_on_other_servers_fetches_what_it_needs(cluster, chosen):
    servers = own_disks(cluster, 5)
    job = cluster.job(CHAINS, servers[:4])
    job.train()
    model, scores = gathered(cluster, servers[:4]), job.predict()
    moved = job.but(servers=[servers[i] for i in chosen])
    moved.run("export", "--format", "checkpoint", "--output", "copy")
    assert Checkpoint(cluster.dir / "copy").fingerprint() == model
    moved.run("checkpoints", "verify")
    assert moved.predict() == scores

    longer = moved.but(TWO_EPOCHS | {"checkpoint.keep": 99})
    longer.train()
    assert gathered(cluster, moved.servers) == undisturbed(longer)
    for server in set(servers) - set(moved.servers):
        server.process.kill()
    assert set(copies_of(longer, "verify").values()) == {(min(len(chosen), 2), 0)}


def test_copies_go_to_other_hosts_and_other_disks(cluster):
    places = [("a", 1), ("a", 1), ("b", 1), ("c", 2), ("d", 2)]
    servers = [cluster.server(root=disk, host=f"127.0.0.{host}") for disk, host in places]
    job = cluster.job(servers=servers)
    job.train()
    for name, indexes in holders(servers[1:], "out/step-63").items():
        assert name == "manifest" or [places[1 + i][1] for i in indexes] == [1, 2]
    job.but({"checkpoint.copies": 3}).train()
    assert_copies(servers[1:], "out/step-63", 3)
    assert "only 4 disks" in job.but({"checkpoint.copies": 5}).train()[0].stderr


def test_servers_that_share_a_disk_copy_nothing(cluster):
    reads = Fault(cluster, "watch", "read", path="/rows-", times=0)
    job = cluster.job(EVERY_20, cluster.servers(3, env=reads.env))
    assert "warning" not in job.train()[0].stderr and reads.hits == []
    assert set(copies_of(job).values()) == {(1, 0)}
    assert "servers" not in Checkpoint(job.checkpoints).manifest
    assert "cop" not in job.run("checkpoints", "verify").stdout


@pytest.mark.parametrize("sample", ["v1", "v1-incremental"])
def test_a_version_1_checkpoint_gets_its_copies(cluster, sample):
    shutil.copytree(REPOSITORY / "test/checkpoints" / sample, cluster.dir, dirs_exist_ok=True)
    stored = Checkpoint(cluster.dir / "model")
    servers = own_disks(cluster, 2)
    for index, server in enumerate(servers):
        others = shutil.ignore_patterns(f"*_{1 - index}")
        shutil.copytree(cluster.dir / "model", server.root / "model", ignore=others)
    flags = ["--conf", "job.yaml", "--set", f"cluster.pservers={[s.address for s in servers]}"]
    assert "MISSING" in cluster.run("trainer", "checkpoints", "list", *flags).stdout
    cluster.run("trainer", *flags)
    for server in servers:
        assert Checkpoint(server.root / "model").fingerprint() == stored.fingerprint()
