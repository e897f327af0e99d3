"""libsherd when servers freeze, die or restart, and connections drop."""

import signal

import numpy
import pytest
from checkpoint_reader import shard_of, steps
from harness.library import Client, Failure, dense, table
from harness.proxy import Proxy
from harness.shims import Fault

IDS = range(20)
STEP = [[-1, 0]] * len(IDS)


def test_a_call_times_out_naming_the_frozen_server_and_the_client_goes_on(cluster):
    live, frozen = cluster.servers(2)
    client = Client(cluster, [live, frozen])
    frozen.process.freeze()
    with pytest.raises(Failure, match=f"TIMEOUT: .*{frozen.address}: no answer within 300ms"):
        client.prefetch([i for i in IDS if shard_of(i, 2) == 1], timeout_ms=300).wait()
    assert client.read([next(i for i in IDS if shard_of(i, 2) == 0)]) == [[0, 0]]

    with pytest.raises(Failure, match="TIMEOUT"):
        client.send(0, IDS, STEP, timeout_ms=50).wait()
    frozen.process.signal(signal.SIGCONT)
    client.send(0, IDS, STEP).wait()
    assert client.read(IDS) == [[1, 0]] * len(IDS)


def test_opening_fails_at_the_deadline_naming_the_server(cluster):
    address = cluster.reserve_address()
    with pytest.raises(Failure, match=f"UNAVAILABLE: server {address}: silent for 300ms"):
        Client(cluster, [address], deadline_ms=300)


def test_a_server_that_restarted_empty_is_never_used(cluster):
    servers = cluster.servers(2)
    client = Client(cluster, servers, dir="out")
    client.send(0, IDS, STEP).wait()
    client.checkpoint().wait()
    client.send(1, IDS, STEP).wait()
    servers[1].restart()
    for handle in (client.prefetch(IDS), client.send(2, IDS, STEP)):
        with pytest.raises(Failure, match=f"STALE: server {servers[1].address}: .*restarted"):
            handle.wait()
    client.close()

    client = Client(cluster, servers, dir="out", resume=1)
    assert client.first_sequence() == 1
    assert client.read(IDS) == [[1, 0]] * len(IDS)


def test_resuming_takes_up_what_the_servers_still_hold(cluster):
    servers = cluster.servers(2)
    client = Client(cluster, servers, workers=2)
    client.send(6, IDS, STEP, worker=1).wait()
    client.close()
    client = Client(cluster, servers, workers=2, resume=1)
    assert [client.first_sequence(worker) for worker in range(2)] == [0, 7]
    assert client.read(IDS) == [[1, 0]] * len(IDS)
    client.close()
    assert Client(cluster, servers, workers=2).read(IDS) == [[0, 0]] * len(IDS)


def test_a_checkpoint_is_neither_overwritten_nor_opened_with_another_shape(cluster):
    servers = cluster.servers(1)
    client = Client(cluster, servers, [table(), dense("layer", 3)], dir="out", keep=2)
    for sequence in range(3):
        client.send(sequence, IDS, STEP).wait()
        client.checkpoint().wait()
    client.complete()
    client.close()
    for variables, resume, cause in [
        ([table(), dense("layer", 3)], 0, "out holds a checkpoint; set `resume`"),
        ([table(dim=3), dense("layer", 3)], 1, "'rows' has rows of 2 weights in the checkpoint"),
        ([table(), dense("layer", 4)], 1, "differs in layer.dense_size"),
    ]:
        with pytest.raises(Failure, match=f"INVALID: .*{cause}"):
            Client(cluster, servers, variables, dir="out", resume=resume)
    assert steps(cluster.dir / "out") == [2, 3]


@pytest.mark.parametrize("seed", range(3))
def test_no_send_is_lost_or_applied_twice_when_connections_drop(cluster, seed):
    proxies = [Proxy(cluster, server, (200, 8000), seed) for server in cluster.servers(2)]
    client = Client(cluster, proxies)
    for sequence in range(300):
        client.send(sequence, IDS, STEP)
        if sequence % 10 == 9:
            client.wait_all()
            assert client.read(IDS) == [[sequence + 1, 0]] * len(IDS)
    assert min(proxy.cuts for proxy in proxies) >= 8


def test_a_server_restarts_at_once_on_its_port_with_clients_attached(cluster):
    server = cluster.server()
    for round in range(20):
        client = Client(cluster, [server])
        client.send(0, [1], [[-round, 0]]).wait()
        assert client.read([1]) == [[round, 0]]
        server.restart()
        client.close()


def test_a_save_holds_one_instant_while_sends_go_on(cluster):
    disk = Fault(cluster, "hold", "write", path="rows-", nth=2)
    server = cluster.server(env=disk.env)
    client = Client(cluster, [server], [table(dim=16)], dir="out")
    ids = numpy.arange(60_000)
    client.send(0, ids, -numpy.ones((len(ids), 16))).wait()
    save = client.checkpoint()
    disk.wait(server.process)
    client.send(1, ids[::20], -numpy.ones((len(ids) // 20, 16))).wait()
    client.send(2, [10**9], numpy.ones((1, 16))).wait()
    assert client.read([0, 1]) == [[2] * 16, [1] * 16]
    assert server.jobs()[0]["saving"]
    disk.disarm()
    save.wait()
    client.close()

    client = Client(cluster, [server.restart()], [table(dim=16)], dir="out", resume=1)
    assert (client.prefetch(ids).wait() == 1).all()
    assert server.jobs()[0]["rows"] == len(ids)


def test_resuming_takes_the_newest_checkpoint_whatever_the_job_is_called(cluster):
    servers = cluster.servers(2)
    client = Client(cluster, servers, job="monday", dir="out", resume=1)
    client.send(0, IDS, STEP).wait()
    client.checkpoint().wait()
    client.close()
    for server in servers:
        server.restart()
    client = Client(cluster, servers, job="tuesday", dir="out", resume=1)
    assert client.first_sequence() == 1 and client.read(IDS) == [[1, 0]] * len(IDS)
