"""libsherd's reads and sends: their values, their refusals and their sizes."""

import numpy
import pytest
from checkpoint_reader import shard_of
from harness.library import ADAGRAD, ADAM, Client, Failure, dense, table


def test_rows_come_back_in_the_callers_order(cluster):
    servers = cluster.servers(3)
    client = Client(cluster, servers)
    ids = [0, 2**64 - 1, 2**63, 2**32, *range(1, 97)]
    client.send(0, ids, [[-index, index] for index in range(100)]).wait()
    order = [*range(99, -1, -1), 5, 5]
    assert client.read([ids[index] for index in order]) == [[index, -index] for index in order]
    owners = [shard_of(row_id, 3) for row_id in ids]
    assert [server.jobs()[0]["rows"] for server in servers] == [owners.count(i) for i in range(3)]


def test_a_first_value_depends_on_the_seed_and_not_on_the_servers(cluster):
    servers = cluster.servers(2)

    def first_values(job, seed, servers):
        client = Client(cluster, servers, [table(dim=8, init_range=0.5)], job, seed=seed)
        return client.prefetch(range(200)).wait()

    values = first_values("a", 1, servers)
    assert -0.5 <= values.min() < -0.49 and 0.49 < values.max() <= 0.5
    assert (values == first_values("b", 1, servers[:1])).all()
    assert (values != first_values("c", 2, servers)).mean() > 0.99
    assert [job["rows"] for job in servers[0].jobs()] == [0, 0, 0]


@pytest.mark.parametrize("size", [1, 128, 129, 5000])
def test_a_dense_variable_of_any_size_spans_the_servers(cluster, size):
    client = Client(cluster, cluster.servers(2), [dense("layer", size)])
    client.send(0, [], -numpy.arange(size)).wait()
    assert client.get(0).wait().tolist() == list(range(size))


def test_each_table_has_its_own_optimizer(cluster):
    tables = [table("a", 1, lr=0.5), table("b", 1, ADAGRAD, 0.5), table("c", 1, ADAM, 0.5)]
    client = Client(cluster, cluster.servers(1), tables)
    for sequence in range(6):
        client.send(sequence, [7], [3 + sequence // 3], var=sequence % 3)
    client.wait_all()
    adam_second = (0.67 / 0.19) / ((0.008991 + 0.016) / 0.001999) ** 0.5
    expected = [-0.5 * (3 + 4), -0.5 * (1 + 4 / 5), -0.5 * (1 + adam_second)]
    assert [client.read([7], var)[0][0] for var in range(3)] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("sync", [0, 1])
@pytest.mark.parametrize("optimizer", [ADAGRAD, ADAM])
def test_the_rows_of_a_repeated_id_are_summed_into_one_update(cluster, optimizer, sync):
    tables = [table(name, 2, optimizer, 0.5) for name in ("repeated", "summed")]
    client = Client(cluster, cluster.servers(2), tables, sync=sync)
    for step in range(2):
        client.send(2 * step, [7, 8, 7, 7], [[1, 4], [5, 6], [2, -8], [step, 1]], var=0).wait()
        client.send(2 * step + 1, [7, 8], [[3 + step, -3], [5, 6]], var=1).wait()
        if sync:
            client.batch_barrier().wait()
        if step == 0:  # Either optimizer's first step is the whole rate.
            assert client.read([7], 0)[0] == pytest.approx([-0.5, 0.5], rel=1e-5)
    assert client.read([7, 8], 0) == client.read([7, 8], 1)


def test_a_repeated_sequence_number_is_applied_once_for_each_worker(cluster):
    client = Client(cluster, cluster.servers(2), workers=2)
    for worker, sequence in [(0, 0), (0, 0), (1, 0), (0, 5), (0, 3), (1, 1), (1, 1)]:
        client.send(sequence, [1], [[-1, 0]], worker=worker).wait()
    assert client.read([1]) == [[4, 0]]


def test_thousands_of_calls_may_be_in_flight(cluster):
    client = Client(cluster, cluster.servers(2))
    for sequence in range(5000):
        client.send(sequence, [sequence % 10], [[-1, 0]])
    client.wait_all()
    assert client.read(range(10)) == [[500, 0]] * 10


@pytest.mark.parametrize("value", [numpy.nan, numpy.inf, -numpy.inf, 1e30])
def test_no_part_of_an_unsound_gradient_is_applied(cluster, value):
    client = Client(cluster, cluster.servers(2))
    gradient = numpy.ones((20, 2))
    gradient[13, 1] = value
    with pytest.raises(Failure, match="NOT_FINITE: .*'rows'"):
        client.send(0, range(20), gradient).wait()
    client.send(0, [0], [[-1, -1]]).wait()
    assert client.read(range(20)) == [[1, 1]] + [[0, 0]] * 19


def test_a_wrong_call_is_refused_and_the_client_goes_on(cluster):
    client = Client(cluster, cluster.servers(1), [table(), dense("layer", 3)])
    for handle, cause in [
        (client.prefetch([1], var=2), "there is no variable 2"),
        (client.prefetch([1], var=1), "'layer' is dense; use sherd_async_get_var"),
        (client.get(0), "'rows' is a table; use sherd_async_prefetch_var"),
        (client.send(0, [1], [[1, 1]], worker=1), "worker or sequence number is out of range"),
        (client.batch_barrier(), "barriers are for jobs in sync mode"),
        (client.checkpoint(), "needs checkpoint_dir"),
    ]:
        with pytest.raises(Failure, match=f"INVALID: .*{cause}"):
            handle.wait()
    assert client.read([]) == []
    client.complete()
    with pytest.raises(Failure, match="INVALID: .*cannot send after it has completed"):
        client.send(1, [1], [[1, 1]]).wait()
    assert client.read([1]) == [[0, 0]]


def test_waiting_for_all_gives_the_first_failure_and_ends_the_rest(cluster):
    client = Client(cluster, cluster.servers(1))
    client.prefetch([1], var=5)
    client.prefetch([1], var=6)
    last = client.prefetch([1])
    with pytest.raises(Failure, match="there is no variable 5"):
        client.wait_all()
    assert last.result.tolist() == [[0, 0]]
    client.wait_all()


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"variables": [table("../x")]}, "letters, digits and '_'"),
        ({"variables": [table(), table()]}, "two tables are named 'rows'"),
        ({"variables": [table(dim=0)]}, "either dim or dense_size"),
        ({"variables": [table(lr=0)]}, "lr must be above 0"),
        ({"variables": [table(optimizer=9)]}, "unknown optimizer"),
        ({"job": ""}, "need a job"),
        ({"rank": 2, "trainers": 2}, "rank 2 is not among 2 trainers"),
    ],
)
def test_wrong_options_are_refused(cluster, options, cause):
    with pytest.raises(Failure, match=f"INVALID: .*{cause}"):
        Client(cluster, cluster.servers(1), **options)


@pytest.mark.parametrize("megabytes", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_a_transfer_may_be_larger_than_a_frame(cluster, megabytes):
    client = Client(cluster, cluster.servers(1), [table(dim=250)])
    ids = numpy.arange(megabytes * 1000)
    gradient = numpy.random.default_rng(1).random((len(ids), 250), numpy.float32)
    client.send(0, ids, gradient).wait()
    assert numpy.array_equal(client.prefetch(ids).wait(), -gradient)


def test_a_transfer_over_the_servers_limit_says_which_setting_to_raise(cluster):
    client = Client(cluster, [cluster.server(conf="max_message: 1MiB")], [table(dim=256)])
    with pytest.raises(Failure, match="INVALID: .*a request of .*raise max_message"):
        client.send(0, range(1025), numpy.ones((1025, 256))).wait()
    with pytest.raises(Failure, match="INVALID: .*a reply of .*raise max_message"):
        client.prefetch(range(1025)).wait()
    assert not client.prefetch(range(1024)).wait().any()
