"""With cluster.replicas, a server that dies or freezes costs no step and no bit.

SHERD_REPLICA_RUNS=100 sets the number of seeded runs."""

import os
import random
import shutil
import signal
import urllib.request

import pytest
from harness import tls, wait_until
from harness.endless import EndlessJob, own_servers
from harness.shims import SAVE_CALLS, Fault

TWO = {"cluster.replicas": 2}
RUNS = int(os.environ.get("SHERD_REPLICA_RUNS", 1))


def pick_victim(run, servers, draw):
    victim = draw.choice(servers)
    others = [server for server in servers if server is not victim]
    run.witness = others[0]
    return victim, others


def kill_for_good(run, servers, draw):
    victim, others = pick_victim(run, servers, draw)
    victim.process.kill()
    run.wait_for_members(others)
    replacement = [*others, *own_servers(run.job.cluster, 1)]
    run.resize(replacement)
    return replacement


def wipe(run, servers, draw):
    victim, _ = pick_victim(run, servers, draw)
    victim.process.kill()
    shutil.rmtree(victim.root)
    victim.root.mkdir()
    run.train_on()
    victim.start()
    return servers


def freeze(run, servers, draw):
    victim, _ = pick_victim(run, servers, draw)
    victim.process.freeze()
    run.train_on()
    victim.process.signal(signal.SIGCONT)
    return servers


def resize_2_5_3(run, servers, draw):
    _, two = pick_victim(run, servers, draw)
    run.resize(two)
    five = [*servers, *own_servers(run.job.cluster, 2)]
    run.resize(five)
    three = draw.sample(five, 3)
    run.resize(three)
    run.witness = three[0]
    return three


def kill_trainer(run, servers, draw):
    run.restart_rank(draw.choice(sorted(run.ranks)))
    return servers


def replace_trainer(run, servers, draw):
    run.start_rank(2)
    run.wait_for_ranks([0, 1, 2])
    run.ranks.pop(1).signal(draw.choice([signal.SIGKILL, signal.SIGTERM]))
    run.wait_for_ranks([0, 2])
    return servers


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(RUNS))
def test_seeded_faults_cost_no_step_and_no_bit(cluster, seed):
    draw = random.Random(seed)
    servers = own_servers(cluster, 3)
    settings = {"checkpoint.every": draw.choice([7, 20, "1h"]), "checkpoint.full_every": 3}
    run = EndlessJob(cluster, servers, TWO | settings)
    faults = [kill_for_good, wipe, freeze, resize_2_5_3, kill_trainer, replace_trainer]
    for fault in draw.sample(faults, len(faults)):
        servers = fault(run, servers, draw)
        run.wait_for_members(servers)
        run.train_on()
    run.stop_and_compare()


@pytest.mark.threads
@pytest.mark.parametrize(("calls", "nth"), [("send", 40), (SAVE_CALLS, 9)])
def test_a_job_finishes_and_scores_without_its_first_server(cluster, calls, nth):
    fault = Fault(cluster, signal.SIGKILL, calls, "" if calls == "send" else "step-", nth)
    servers = [*own_servers(cluster, 1, env=fault.env), *own_servers(cluster, 2)]
    settings = {"checkpoint.every": 20, "train.epochs": 2, "cluster.failover_after": "1s"}
    job = cluster.job(TWO | settings, servers, trainers=2)
    ranks = job.train()
    servers[0].process.wait(-signal.SIGKILL)
    assert f"server {servers[0].address} is lost" in ranks[0].stderr
    assert "rolling back" not in ranks[0].stderr
    quiet = job.but({"cluster.replicas": None}, servers=[], trainers=1)
    alone = quiet.train()[0].done
    assert sum(rank.done["rows"] for rank in ranks) == alone["rows"]
    assert ranks[0].done["table_rows"] == alone["table_rows"]
    assert job.predict() == quiet.predict()


def test_status_shows_what_is_lacking_and_a_woken_server_has_no_rows(cluster):
    secret = tls.new_secret(cluster)
    metrics = cluster.reserve_address()
    servers = [
        *own_servers(cluster, 1, "--secret-file", secret, "--metrics", metrics),
        *own_servers(cluster, 1, "--secret-file", secret),
    ]
    run = EndlessJob(cluster, servers, TWO | {"cluster.secret_file": secret})
    assert run.state()["placement"]["partitions"] == 1024
    servers[1].process.freeze()
    placement = run.train_on()["placement"]
    assert placement["lacking_replica"] == 1024
    assert [server["state"] for server in placement["servers"]] == ["member", "absent"]
    text = cluster.run("pserver", "status", servers[0].address, "--secret-file", secret).stdout
    assert "1024 partitions lack a replica" in text
    assert f"server {servers[1].address} is absent" in text
    page = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = page.open(f"http://{metrics}/metrics").read().decode()
    assert 'partitions_lacking_replica{job_name="clicks",dir="out"} 1024' in page

    # Rank 0 cannot tell it that it was dropped, and the other rank must not read from it.
    run.ranks[0].freeze()
    servers[1].process.signal(signal.SIGCONT)
    wait_until(lambda: servers[1].jobs()[0]["phase"] == "new", "it to disown its rows")
    run.ranks[0].signal(signal.SIGCONT)
    run.wait_for_members(servers)
    servers[0].process.kill()
    run.witness = servers[1]
    run.stop_and_compare()


def test_servers_restart_one_by_one_without_a_save(cluster):
    servers = own_servers(cluster, 2)
    run = EndlessJob(cluster, servers, TWO, trainers=1)
    for server, run.witness in zip(servers, servers[::-1], strict=True):
        server.process.signal(signal.SIGTERM)
        assert "loses" not in server.process.wait().stderr
        server.start()
        run.wait_for_members(servers)
    assert not run.ranks[0].events("checkpoint")
    run.stop_and_compare()


def test_the_job_rolls_back_once_all_owners_are_lost(cluster):
    servers = own_servers(cluster, 2)
    run = EndlessJob(cluster, servers, TWO | {"checkpoint.every": 10})
    run.ranks[0].wait_for(lambda: run.ranks[0].events("checkpoint"), "a checkpoint")
    for server in servers:
        server.process.kill()
    for server in servers:
        server.start()
    run.ranks[0].wait_for_log("resuming from")
    run.wait_for_members(servers)
    run.stop_and_compare(may_roll_back=True)


@pytest.mark.parametrize(
    ("settings", "count", "cause"),
    [
        ({"cluster.replicas": 3}, 2, "3 replicas need as many servers, and the job has 2"),
        (TWO, 0, "2 replicas need as many servers, and the job has 0"),
        (TWO | {"train.mode": "async"}, 2, "replicas stay alike only in sync mode"),
    ],
)
def test_replicas_that_cannot_be_kept_are_refused(cluster, settings, count, cause):
    job = cluster.job(settings, cluster.servers(count))
    assert cause in job.train(status=2)[0].stderr
