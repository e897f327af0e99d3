"""libsherd with no servers, and the calls that a framework's layer needs."""

import pytest
from harness.library import ADAGRAD, Client, Failure, dense, table

VARIABLES = [table(optimizer=ADAGRAD, lr=0.1, init_range=0.5), dense("layer", 3, init_range=0.5)]


def train(client):
    for step in range(3):
        client.send(2 * step, [7, step, 7], [[1, 2], [3, step], [5, 6]]).wait()
        client.send(2 * step + 1, [], [1, 2, step], var=1).wait()


def state(client):
    return client.read([7, 0, 7, 2, 99]), client.get(1).wait().tolist()


def test_embedded_variables_have_the_bits_of_those_on_servers(cluster):
    servers = cluster.servers(2)
    embedded = Client(cluster, [], VARIABLES, dir=str(cluster.dir / "out"))
    remote = Client(cluster, servers, VARIABLES)
    untrained = state(embedded)
    train(embedded)
    train(remote)
    assert state(embedded) == state(remote) != untrained

    embedded.checkpoint().wait()
    embedded.close()
    for place, dir in ([], str(cluster.dir / "out")), (servers, "out"):
        resumed = Client(cluster, place, VARIABLES, dir=dir, resume=1)
        assert (state(resumed), resumed.first_sequence()) == (state(remote), 6)
        resumed.close()


def test_an_embedded_step_waits_for_its_barrier(cluster):
    client = Client(cluster, [], sync=1)
    client.send(0, [1], [[-2, 0]]).wait()
    assert client.read([1]) == [[0, 0]]
    client.batch_barrier().wait()
    assert client.read([1]) == [[2, 0]]


def test_several_trainers_cannot_be_embedded(cluster):
    with pytest.raises(Failure, match="INVALID: several trainers need servers"):
        Client(cluster, [], trainers=2)


@pytest.mark.parametrize("servers", [0, 2])
def test_a_lookup_reads_ids_with_no_row_as_zeros(cluster, servers):
    client = Client(cluster, cluster.servers(servers), VARIABLES)
    train(client)
    seen, unseen = client.read([7, 99])
    assert unseen != [0, 0]
    assert client.look_up([7, 99, 99, 7]) == [seen, [0, 0], [0, 0], seen]


def test_a_poll_leaves_the_call_to_be_waited_for(cluster):
    servers = cluster.servers(1)
    pair = [Client(cluster, servers, rank=rank, trainers=2, sync=1) for rank in range(2)]
    barrier = pair[0].batch_barrier()
    assert not barrier.poll(20)
    pair[1].batch_barrier().wait()
    assert barrier.poll(60_000)
    barrier.wait()

    late = pair[0].batch_barrier(timeout_ms=20)
    assert late.poll(60_000)
    with pytest.raises(Failure, match="TIMEOUT: .*has every trainer come to this step"):
        late.wait()


@pytest.mark.threads
@pytest.mark.parametrize("servers", [0, 2])
def test_an_earlier_checkpoint_is_trained_on_only_in_another_directory(cluster, servers):
    addresses = [server.address for server in cluster.servers(servers)]
    assert cluster.run("examples/embedding_layer", *addresses).stdout.splitlines() == [
        "step 2, 2 rows: 124 202 0 124",
        "refused",
        "step 1, 2 rows: 112 201 0 112",
        "trained",
        "step 2, 2 rows: 124 202 0 124",
    ]
