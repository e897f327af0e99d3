"""sherd.torch.EmbeddingBag, with nn.EmbeddingBag and PyTorch's optimizers as the oracle."""

import copy
import io
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest
import sherd
from harness import REPOSITORY
from harness.library import SGD, Client, table

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pytorch")]

PROGRAMS = REPOSITORY / "test/cluster/programs"
OWN_NETWORK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "-"]


@pytest.fixture(autouse=True)
def pytorch(monkeypatch):
    """It is imported here, so that only the process that runs these tests spends the seconds."""
    global torch, deepfm
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    monkeypatch.syspath_prepend(PROGRAMS)
    monkeypatch.delenv("RANK", raising=False)
    import torch_deepfm as deepfm


@pytest.fixture
def make(cluster):
    """Makes tables, and closes them before the servers stop."""

    def make(name="items", dim=2, servers=(), **arguments):
        addresses = [getattr(server, "address", server) for server in servers]
        bag = sherd.torch.EmbeddingBag(name, dim, servers=addresses, **arguments)
        cluster.defer(bag.close)
        return bag

    return make


@pytest.fixture(params=[0, 2], ids=["embedded", "servers"])
def place(request, cluster):
    servers = cluster.servers(request.param)
    return {"servers": servers, "checkpoint_dir": "out" if servers else cluster.dir / "out"}


COUNTER = {"optimizer": "sgd", "lr": 1, "init_range": 0, "mode": "sum"}


def column(*ids):
    return torch.tensor(ids).view(-1, 1)


def learn(bag, *ids):
    """With COUNTER, a row counts the times that its id was given."""
    (-bag(column(*ids))).sum().backward()


def first_weights(bag, *ids):
    return bag.rows(torch.tensor(ids))[:, 0].tolist()


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def twin_of(bag, ids, **arguments):
    rows = bag.rows(torch.arange(ids))
    return torch.nn.EmbeddingBag.from_pretrained(rows, freeze=False, **arguments)


def trained_twin(model, make_optimizer):
    twin = deepfm.DeepFM(lambda name, _: twin_of(getattr(model, name), deepfm.IDS, mode="sum"))
    tables = make_optimizer([twin.linear.weight, twin.vectors.weight])
    deepfm.train(twin, [tables, torch.optim.SGD(twin.mlp.parameters(), lr=0.1)])
    return twin


def assert_same_model(model, twin):
    for name in ("linear", "vectors"):
        assert_close(
            getattr(model, name).rows(torch.arange(deepfm.IDS)), getattr(twin, name).weight
        )
    inputs, _ = deepfm.batch(999)
    assert_close(model(*inputs), twin(*inputs))


def adagrad(tables):
    return torch.optim.Adagrad(tables, 0.05, initial_accumulator_value=0.01, eps=1e-8)


@pytest.mark.parametrize("kind", ["sgd", "adagrad"])
def test_a_deepfm_matches_one_on_nn_embedding_bag(make, place, kind):
    optimizer = {"type": kind, "initial_accumulator": 0.01}
    model = deepfm.DeepFM(lambda *table: make(*table, mode="sum", optimizer=optimizer, **place))
    twin = trained_twin(model, adagrad if kind == "adagrad" else lambda t: torch.optim.SGD(t, 0.1))
    assert (model.linear.rows(torch.arange(deepfm.IDS)) - twin.linear.weight).abs().max() > 0.01
    deepfm.train(model, [torch.optim.SGD(model.parameters(), lr=0.1)])
    assert_same_model(model, twin)
    assert model.vectors.steps == deepfm.STEPS


def test_two_processes_under_torchrun_train_the_model_that_one_would(cluster, make):
    # PyTorch's store listens on every interface, so all of it gets a network of its own.
    if subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    network = cluster.start("/bin/sh", "-c", "echo up; exec sleep 600", wrapper=OWN_NETWORK)
    network.wait_for(lambda: "up" in network.stdout, "the network")
    inside = ["nsenter", "--target", network.pid, "--user", "--net", "--preserve-credentials"]
    servers = ["127.0.0.1:7001", "127.0.0.1:7002"]
    for address in servers:
        cluster.start("pserver", "--listen", address, "--root", ".", wrapper=inside)
    cluster.run(
        sys.executable,
        *("-m", "torch.distributed.run", "--nproc_per_node=2", "--monitor_interval=0.1"),
        *("--redirects=1", "--tee=1"),  # Without them, PyTorch 1.13's fails on Python 3.11.
        *(PROGRAMS / "torch_deepfm.py", "model.pt", *servers),
        wrapper=inside,
        env={"PYTHONPATH": str(REPOSITORY / "python"), "GLOO_SOCKET_IFNAME": "lo"},
    )

    model = deepfm.DeepFM(lambda *t: make(*t, mode="sum", checkpoint_dir=cluster.dir / "torch"))
    twin = trained_twin(deepfm.DeepFM(make), adagrad)
    model.load_state_dict(torch.load(cluster.dir / "model.pt"))
    assert_same_model(model, twin)


CALLS = {
    "square": ([[1, 2, 2], [0, 0, 0], [3, 0, 1]], None, False),
    "one each": ([[4], [0], [4]], None, False),
    "many of one each": ([[1], [0], [4]] * 700, None, False),
    "offsets": ([1, 2, 0, 2, 4, 3], [0, 0, 3, 4, 6], False),
    "offsets, one each": ([3, 0, 3], [0, 1, 2], False),
    "as many bags as ids": ([3, 0, 1], [0, 0, 2], False),
    "last offset": ([1, 2, 0, 2], [0, 3, 4], True),
    "no ids": ([], [0, 0], False),
}


@pytest.mark.parametrize("padding_idx", [None, 0])
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
def test_every_way_of_calling_gives_pytorchs_values_and_gradients(make, mode, padding_idx):
    for ids, offsets, has_last in CALLS.values():
        shape = {"padding_idx": padding_idx, "include_last_offset": has_last}
        shape["mode"] = mode.replace("weighted", "sum")
        bag = make(dim=5, optimizer="sgd", lr=1, init_range=1, **shape)
        twin = twin_of(bag, 5, **shape)
        results = []
        for module in bag, twin:
            torch.manual_seed(1)
            input = torch.tensor(ids, dtype=torch.int32)
            weights = torch.rand(input.shape, requires_grad=True) if mode == "weighted" else None
            output = module(input, offsets and torch.tensor(offsets).int(), weights)
            output.backward(torch.randn(output.shape) / len(output))
            results.append([output] if weights is None else [output, weights.grad])
        assert_close(*results)
        assert_close(bag.rows(torch.arange(5)), twin.weight - twin.weight.grad)
        assert bag.row_count == len(set(input.flatten().tolist()) - {padding_idx})


@pytest.mark.parametrize(
    "call, cause",
    [
        (([1, 2], [1]), "offsets must start at 0"),
        (([1, 2], [0, 2, 1]), "never fall"),
        (([1, 2], [0, 3]), "within the 2 ids"),
        (([1, 2],), "1 and offsets"),
        (([[1.5]],), "integers"),
        (([1], [0], [1.0]), "mode='sum'"),
    ],
)
def test_a_wrong_call_is_refused(make, call, cause):
    with pytest.raises(sherd.InvalidError, match=cause):
        make()(*map(torch.tensor, call))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_trace_is_refused_since_it_would_have_no_rows(make):
    with pytest.raises(sherd.InvalidError, match="cannot be traced"):
        torch.jit.trace(make().eval(), column(1))


def test_the_compiler_leaves_the_module_out_of_its_graphs(make):
    if not hasattr(torch, "compiler"):
        pytest.skip("this PyTorch has no compiler")
    graphs = []
    bag = make(**COUNTER)
    learn(torch.compile(bag, backend=lambda graph, _: graphs.append(graph) or graph), 1, 1, 2)
    assert first_weights(bag, 1, 2) == [2, 1] and not graphs


def test_no_flipped_bit_in_a_state_dict_gives_other_rows_or_an_odd_error(make):
    learn(bag := make(**COUNTER), 1)
    state, refused = bag.state_dict(), 0
    for at in range(0, len(state["_extra_state"]), 3):
        damaged, other = state["_extra_state"].clone(), make(**COUNTER)
        damaged[at] ^= 1 << at % 8
        try:
            other.load_state_dict(state | {"_extra_state": damaged})
            assert first_weights(other, 1) == [1]
        except sherd.InvalidError:
            refused += 1
        other.close()
    assert refused > 100


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"optimizer": "adamw"}, "must be one of sgd"),
        ({"optimizer": {"momentum": 0.9}}, "'momentum'"),
        ({"optimizer": {"l1": 1}}, "belong to ftrl"),
        ({"optimizer": {"decay": "cosine"}}, "go together"),
        ({"ttl": -1}, "ttl is -1"),
        ({"max_rows": 5}, "at least 1024"),
        ({"name": "../x"}, "letters, digits"),
    ],
)
def test_a_wrong_setting_is_refused(make, arguments, cause):
    with pytest.raises(sherd.InvalidError, match=cause):
        make(**arguments)(column(1))


def test_any_int64_is_an_id_and_eval_reads_unseen_ones_as_zeros(make, place):
    bag = make(optimizer="sgd", lr=1, **place)
    ids = -(2**63), -1, 0, 2**63 - 1
    before = bag(column(*ids, 77)).detach().clone()
    learn(bag, *ids)
    assert before[4].abs().min() > 0
    scores = bag.eval()(column(*ids, 77))
    assert_close(scores, torch.cat([before[:4] + 1, torch.zeros(1, 2)]))
    assert not scores.requires_grad and (bag.steps, bag.row_count) == (1, 4)


@pytest.mark.parametrize("beta1", [0, 0.5])
def test_adam_and_a_schedule_are_pytorchs(make, beta1):
    keys = {"type": "adam", "beta1": beta1, "beta2": 0.9, "epsilon": 1e-3, "warmup_steps": 4}
    keys |= {"decay": "linear", "decay_steps": 4, "final_lr": 0.02}
    bag = make(optimizer=keys, lr=0.1)
    twin = twin_of(bag, 1)
    adam = torch.optim.Adam(twin.parameters(), betas=(float(beta1), 0.9), eps=1e-3)
    for rate in 0.025, 0.05, 0.075, 0.1, 0.08, 0.06, 0.04, 0.02, 0.02:
        for module in bag, twin:
            (module(column(0)) - 1).square().sum().backward()
        adam.param_groups[0]["lr"] = rate
        adam.step()
        adam.zero_grad()
    assert_close(bag.rows(torch.arange(1)), twin.weight)


def test_the_other_optimizers_follow_their_rules(make):
    ftrl = make(optimizer={"type": "ftrl", "l1": 2, "l2": 1}, lr=1, init_range=0)
    ftrl(column(1)).backward(torch.tensor([[-1.0, -3.0]]))
    assert ftrl.rows(torch.tensor(1)).tolist() == [0, (3 - 2) / (3 + 1)]
    rowwise = make(optimizer="rowwise_adagrad", lr=1, init_range=0)
    rowwise(column(1)).backward(torch.tensor([[-1.0, -7.0]]))
    assert_close(rowwise.rows(torch.tensor(1)), torch.tensor([1 / 5, 7 / 5]))


def test_the_limits_of_a_table_hold(make, place):
    bag = make(admit_after=2, ttl=3, **COUNTER, **place)
    for ids in (1, 1, 2), (1,):
        learn(bag, *ids)
    assert first_weights(bag, 1, 2) == [1, 0]
    for _ in range(4):
        learn(bag, 3)
    assert first_weights(bag, 1, 3) == [0, 3]

    small = make("small", max_rows=1024, precision="bf16", **place)
    learn(small, *range(20_000))
    rows = small.eval().rows(torch.arange(20_000))
    assert small.row_count == rows.any(1).sum() == 1024
    assert torch.equal(rows, rows.bfloat16().float())


def test_an_embedded_table_keeps_to_its_memory(make):
    with pytest.raises(sherd.Error, match="memory limit of 16"):
        learn(make(memory=16 << 20), *range(100_000))


def test_gradients_can_be_gathered_and_scaled_by_hand(make):
    bag = make(auto_step=False, **COUNTER)
    model = torch.nn.Sequential(bag)
    learn(bag, 1)
    sherd.torch.zero_grad(model)
    ids = column(2)
    for _ in range(2):
        (-bag(ids)).sum().backward()
        ids += 1
    assert first_weights(bag, 1, 2, 3) == [0, 0, 0]
    sherd.torch.step(model, scale=0.5)
    assert (first_weights(bag, 1, 2, 3), bag.steps) == ([0, 0.5, 0.5], 1)
    with pytest.raises(sherd.InvalidError, match="auto_step=False"):
        sherd.torch.step(make())


def test_a_pass_that_fails_leaves_nothing_behind(make, place):
    bags = [make(name, **COUNTER, **place) for name in "ab"]
    with pytest.raises(sherd.DivergedError, match="not finite"):
        sum(bag(column(1)).sum() * float("nan") for bag in bags).backward()
    last = torch.ones(1, requires_grad=True).clone()
    last.register_hook(lambda _: 1 / 0)
    with pytest.raises((ZeroDivisionError, RuntimeError)):
        (last + bags[0](column(1)).sum()).backward()
    for bag in bags:
        learn(bag, 1)
        assert first_weights(bag, 1) == [1]


def test_pretrained_rows_are_frozen_unless_asked(cluster, place):
    rows, ids = torch.rand(3, 2), torch.tensor([-5, 9, 2**40])
    place["servers"] = [server.address for server in place["servers"]]
    bag = sherd.torch.EmbeddingBag.from_pretrained("words", rows, ids, **COUNTER, **place)
    cluster.defer(bag.close)
    assert torch.equal(bag(ids.view(3, 1)), rows) and not bag(column(9)).requires_grad
    learn(bag.requires_grad_(), 9)
    assert_close(bag.double()(column(9)), rows[1:2].double() + 1)


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("where", ["state dict", "same", "another"])
def test_a_run_that_is_loaded_goes_on_with_the_same_bits(make, place, where):
    settings = {"optimizer": {"type": "adam", "warmup_steps": 9}, "admit_after": 2, "ttl": 3}
    if where != "state dict":
        settings |= place
    bag = make(**settings)
    for step in range(4):
        learn(bag, step, step + 1, 9)
    state = stored(bag.state_dict())
    assert torch.equal(bag.state_dict()["_extra_state"], state["_extra_state"])
    learn(bag, 4, 9)
    expected = bag.rows(torch.arange(10))
    bag.close()

    if where == "another":
        settings["checkpoint_dir"] = f"{place['checkpoint_dir']}2"
    for _ in range(2):
        bag = make(**settings)
        bag.load_state_dict(state)
        state = stored(bag.state_dict())
        learn(bag, 4, 9)
        assert torch.equal(bag.rows(torch.arange(10)), expected) and bag.steps == 5
        bag.close()


def test_copies_of_a_module_are_their_own(make):
    bag = make(**COUNTER)
    untrained = bag.state_dict()
    learn(bag, 1)
    twin = copy.deepcopy(bag)
    learn(twin, 1)
    assert first_weights(bag, 1) + first_weights(twin, 1) == [1, 2]
    bag.load_state_dict(untrained)
    assert first_weights(bag, 1) == [0]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.glob("*/step-*/**/*") if path.is_file()}


def test_no_saved_model_is_replaced(cluster, make, place):
    bag = make(**COUNTER, **place)
    states = []
    for _ in range(2):
        learn(bag, 1)
        states.append(bag.state_dict())
    files = files_of(cluster.dir / "out")
    with pytest.raises(sherd.InvalidError):
        learn(make(**COUNTER, **place), 1)

    bag.load_state_dict(states[0])
    assert first_weights(bag, 1) == [1] and bag.save() == 1
    with pytest.raises(sherd.InvalidError, match="up to step-2, which training on from step-1"):
        learn(bag, 1)
    bag.close()

    other = make(**COUNTER, **place | {"checkpoint_dir": f"{place['checkpoint_dir']}2"})
    learn(other, 5)
    bag = make(**COUNTER, **place)
    with pytest.raises(sherd.InvalidError, match=r"holds a checkpoint; call load_state_dict\(\)"):
        learn(bag, 1)
    bag.load_state_dict(other.state_dict())
    assert first_weights(bag, 1, 5) == [0, 1]
    with pytest.raises(sherd.InvalidError, match="holds another model"):
        bag.save()

    bag.load()
    assert first_weights(bag, 1) == [2] and bag.save() == 2
    assert files_of(cluster.dir / "out") == files and len(files) >= 4


def test_a_load_that_fails_leaves_the_table_as_it_was(cluster, make, place):
    bag = make(**COUNTER, **place)
    with pytest.raises(sherd.InvalidError, match="no checkpoint in"):
        bag.load()
    states = []
    for _ in range(3):
        learn(bag, 1)
        states.append(bag.state_dict())
    learn(bag, 1)
    shutil.rmtree(cluster.dir / "out/items/step-1")
    rows = next((cluster.dir / "out/items/step-2").glob("items_*/*"))
    rows.write_bytes(rows.read_bytes()[:-1])
    states[2]["_extra_state"] = states[2]["_extra_state"][:-30]
    for state, cause in zip(states, ["step-1 does not exist", "step-2", "damaged"], strict=True):
        with pytest.raises(sherd.Error, match=cause):
            bag.load_state_dict(state)
    assert first_weights(bag, 1) == [4]

    elsewhere = place | {"checkpoint_dir": f"{place['checkpoint_dir']}2"}
    for arguments, cause in (("other", 2), "no table 'other'"), (("items", 3), "a dim of 2"):
        with pytest.raises(sherd.InvalidError, match=cause):
            make(*arguments, **elsewhere).load_state_dict(bag.state_dict())


def test_a_state_dict_takes_no_other_save_of_its_step(cluster, make):
    states = []
    for id in 1, 2:
        shutil.rmtree(cluster.dir / "out", ignore_errors=True)
        bag = make(checkpoint_dir=cluster.dir / "out")
        learn(bag, id)
        states.append(bag.state_dict())
        bag.close()
    with pytest.raises(sherd.InvalidError, match="another save"):
        bag.load_state_dict(states[0])


def test_a_table_is_loaded_again_after_its_server_restarts(cluster, make):
    server = cluster.server()
    bag = make(servers=[server], **COUNTER)
    learn(bag, 1)
    state = bag.state_dict()
    server.restart()
    with pytest.raises(sherd.StaleError):
        learn(bag, 1)
    bag.load_state_dict(state)
    learn(bag, 1)
    assert first_weights(bag, 1) == [2]


@pytest.fixture
def rank_0_of_2(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")


def test_several_processes_do_not_train_embedded_copies_unasked(make, rank_0_of_2):
    with pytest.raises(sherd.InvalidError, match="Give it servers"):
        learn(make(), 1)
    own = make(shared=False, **COUNTER)
    learn(own, 1)
    assert first_weights(own, 1) == [1]


@pytest.mark.parametrize("fate", ["dies", "stalls", "is interrupted"])
def test_a_step_does_not_wait_for_ever_for_a_peer(cluster, make, rank_0_of_2, fate):
    servers = cluster.servers(1)
    limits = {"dies": {"deadline": 2}, "stalls": {"timeout": 1}}.get(fate, {"timeout": 60})
    bag = make(servers=servers, **COUNTER, **limits)
    first_weights(bag, 1)
    shape = {"rank": 1, "trainers": 2, "sync": 1, "seed": 1}
    peer = Client(cluster, servers, [table("items", 2, SGD)], "items", "torch/items", **shape)
    if fate == "is interrupted":
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            learn(bag, 1)
        return
    if fate == "dies":
        peer.close()
    cause = {"dies": "rank 1 on .* has been away", "stalls": "every trainer come"}[fate]
    with pytest.raises(sherd.UnavailableError, match=cause):
        learn(bag, 1)


def test_a_server_that_is_not_there_is_named(cluster, make):
    address = cluster.reserve_address()
    with pytest.raises(sherd.UnavailableError, match=address):
        make(servers=[address], deadline=0.3)(column(1))


def test_a_loader_process_leaves_the_table_alone(make):
    bag = make(**COUNTER)
    learn(bag, 1)
    if (pid := os.fork()) == 0:
        try:
            first_weights(bag, 1)
        except sherd.InvalidError:
            bag.close()
            os._exit(7)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    learn(bag, 1)
    assert first_weights(copy.deepcopy(bag), 1) == [2]
