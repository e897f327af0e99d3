"""Whole jobs on GPUs, beside the same jobs on the CPU.

The GPUs are emulated, unless SHERD_TEST_GPUS gives the number of real ones, as in the GPU kit.
"""

import os
import re
import shutil
import signal
import time

import pytest
from harness import clicks
from harness.gpus import (
    EMULATED,
    GPUS,
    NCCL,
    assert_same_predictions,
    emulated_only,
    fingerprint,
    finish,
    library,  # noqa: F401
    on_gpus,
    saved_steps,
    scores,
    start,
    start_all,
    sync,
    uneven_job,
)
from harness.shims import Fault

STRATEGY = "train.build_strategy."
OWNERS = {STRATEGY + "reduce": "reduce", STRATEGY + "fuse_all_reduce": False}
# Under Adam, batch norm would magnify the rounding in a bias whose true gradient is zero.
REGULARIZED = {
    "model.batch_norm": True,
    "model.dropout": 0.1,
    "train.clip_norm": 1,
    "train.sparse_optimizer.initial_accumulator": 0.1,
    "train.dense_optimizer.type": "sgd",
    "train.dense_optimizer.lr": 0.02,
}
SCHEDULE = {
    "train.dense_optimizer.warmup_steps": 10,
    "train.dense_optimizer.decay": "cosine",
    "train.dense_optimizer.decay_steps": 300,
}
SHORT_DEADLINE_S = 2 if EMULATED else 20
IMPATIENT = {"cluster.rpc_deadline": f"{SHORT_DEADLINE_S}s"}


@pytest.mark.parametrize(
    ("gpus", "trainers", "servers", "settings"),
    [
        pytest.param(1, 1, 0, REGULARIZED, marks=pytest.mark.threads),
        pytest.param(
            2, 1, 0, {"train.eval_every": 5, "checkpoint.every": 7}, marks=pytest.mark.threads
        ),
        (1, 1, 0, {"train.dense_optimizer.type": "ftrl", "table.ttl": 9}),
        (1, 1, 1, REGULARIZED | {STRATEGY + "gradient_scale": "sum"}),
        (2, 1, 1, {"train.eval_every": 5}),
        (4, 1, 0, OWNERS),
        (2, 2, 2, {}),
        (1, 1, 1, NCCL | {"train.dense_optimizer.type": "sgd"}),
        (4, 1, 0, NCCL | {"train.dense_optimizer.type": "adagrad"}),
        (1, 2, 1, NCCL),
        pytest.param(2, 2, 2, NCCL | OWNERS, marks=pytest.mark.threads),
        (2, 2, 1, NCCL | OWNERS | REGULARIZED | {STRATEGY + "gradient_scale": "sum"}),
    ],
)
def test_fifty_sync_steps_match_the_cpu(cluster, gpus, trainers, servers, settings):
    cpu = uneven_job(cluster, gpus + 2, trainers, servers, settings | {"train.dense_sync": None})
    gpu = on_gpus(cpu, gpus, settings | {"train.threads": 2})
    expected, ranks = cpu.train(), finish(start_all(gpu))
    assert ranks[0].done["steps"] == 50
    assert [rank.done["rows"] for rank in ranks] == [rank.done["rows"] for rank in expected]
    assert ranks[0].done["eval"] == pytest.approx(expected[0].done["eval"], abs=1e-3)
    assert_same_predictions(gpu, cpu)
    if settings.get("train.dense_sync"):
        assert re.search(rf"{gpus * trainers} GPUs? passed NCCL's self-test", ranks[-1].stderr)


@pytest.mark.parametrize("settings", [{}, NCCL], ids=["servers", "nccl"])
def test_gpus_and_trainers_beyond_the_slices_change_nothing(cluster, settings):
    cpu = uneven_job(cluster, 1, servers=1)
    gpu = on_gpus(cpu.but(trainers=2), 2, settings)
    cpu.train()
    assert "only 1 of the 4 GPUs will have rows" in finish(start_all(gpu))[0].stderr
    assert_same_predictions(gpu, cpu)


def test_the_bits_depend_on_neither_the_threads_nor_the_servers(cluster):
    one = on_gpus(uneven_job(cluster, 5, settings=REGULARIZED), min(GPUS, 2), {"train.threads": 1})
    many = one.but({"train.threads": 7, "checkpoint.dir": "many"})
    spread = one.but({"train.threads": 3, "checkpoint.dir": "spread"}, cluster.servers(2))
    finish([job.start() for job in (one, many, spread)])
    assert one.predict() == many.predict() == spread.predict()


@pytest.mark.parametrize(("trainers", "settings"), [(1, {}), (2, {}), (2, NCCL)])
def test_row_weights_of_any_size_match_the_cpu(cluster, trainers, settings):
    """The size changes at each step, and within a step the slices' weights differ."""
    factors = [2.0**-140, 1, 2.0**120, 2.0**-34, 0]
    lines = [
        f"{line},{4 ** (n // 8 % 4) * factors[n // 32 % 5]!r}\n"
        for n, line in enumerate(clicks.lines(500))
    ]
    (cluster.dir / "weighted.csv").write_text(f"{clicks.HEADER},w\n{''.join(lines)}")
    data = {"data.train": "weighted.csv", "data.weight": "w", "data.shuffle": False}
    cpu = cluster.job(sync(4) | REGULARIZED | data, cluster.servers(trainers - 1), trainers)
    gpu = on_gpus(cpu, min(GPUS, 2), settings)
    cpu.train()
    finish(start_all(gpu))
    assert_same_predictions(gpu, cpu)


def test_bf16_changes_the_model_a_little(cluster):
    exact = on_gpus(uneven_job(cluster, 2), 1)
    rough = exact.but({"train.precision": "bf16", "checkpoint.dir": "rough"})
    _, run = finish([exact.start(), rough.start()])
    if "needs compute capability 8.0" in run.stderr and not EMULATED:
        pytest.skip("this GPU has no bf16")
    assert "matrix products train in bf16" in run.stderr
    assert scores(rough) != scores(exact)
    assert scores(rough) == pytest.approx(scores(exact), rel=0, abs=2e-2)


@emulated_only
def test_a_gpu_without_bf16_says_so_and_keeps_to_fp32(cluster):
    exact = on_gpus(uneven_job(cluster, 1), 1)
    rough = exact.but({"train.precision": "bf16", "checkpoint.dir": "rough"})
    _, run = finish([exact.start(), rough.start(env={"SHERD_EMULATED_CAPABILITY": "75"})])
    assert "bf16 needs compute capability 8.0" in run.stderr
    assert scores(rough) == scores(exact)


@pytest.mark.parametrize("servers", [0, 1])
@pytest.mark.parametrize("mode", ["async", "geo"])
def test_the_other_modes_learn(cluster, mode, servers):
    job = cluster.job({"train.mode": mode, "train.epochs": 2}, cluster.servers(servers))
    job = on_gpus(job, min(GPUS, 2), {"train.threads": 3})
    (rank,) = job.train()
    done = rank.done
    assert "1 x 3 threads" in rank.stderr
    assert done["rows"] == 2 * clicks.TRAIN_ROWS
    assert done["eval"]["auc"] > 0.7
    assert job.run("eval", "--json").done["eval"] == pytest.approx(done["eval"], abs=1e-4)


def test_an_async_job_keeps_its_workers_on_fewer_gpus(cluster):
    settings = {"train.mode": "async", "train.threads": None, "checkpoint.every": 20}
    job = on_gpus(cluster.job(settings), 2)
    assert "1 x 8 threads" in job.train()[0].stderr
    shutil.rmtree(job.checkpoints / f"step-{saved_steps(job)[-1]}")
    (rank,) = on_gpus(job, 1).train()
    assert "1 x 8 threads" in rank.stderr and 0 < rank.done["rows"] < clicks.TRAIN_ROWS


def test_an_embedded_gpu_fetches_ahead_unless_told_not_to(cluster):
    """Rows that are read while the batch before them computes lack its update."""
    cpu = uneven_job(cluster, 1, settings={"train.mode": "async", "train.epochs": 2})
    ahead = on_gpus(cpu, 1)
    in_turn = ahead.but({"train.prefetch": False, "checkpoint.dir": "in-turn"})
    expected, done, _ = (rank.done for rank in finish([j.start() for j in (cpu, ahead, in_turn)]))
    assert_same_predictions(in_turn, cpu)
    assert scores(ahead) != pytest.approx(scores(cpu), rel=0, abs=1e-4)
    assert done["rows"] == expected["rows"]
    assert done["eval"]["auc"] == pytest.approx(expected["eval"]["auc"], abs=0.02)


@pytest.mark.threads
def test_an_evaluation_shares_the_gpus_with_async_workers(cluster):
    settings = {"train.mode": "async", "train.eval_every": 40, "train.epochs": 2}
    settings |= {"train.batch_size": 8}
    run = on_gpus(uneven_job(cluster, 2, settings=settings), min(GPUS, 2)).train()[0]
    assert len(run.events("eval")) > 3
    assert run.done["rows"] == 2 * (49 * 8 * 2 + 3)


def launch(job, trainers):
    flags = ["--conf", job.path, "--pservers", 1, "--trainers", trainers, "--json"]
    return job.cluster.start("trainer", "launch", *flags)


def test_launch_deals_the_gpus_out(cluster):
    cpu = uneven_job(cluster, 1, settings=sync(2))
    gpu = on_gpus(cpu, 2, NCCL)
    _, log = (run.stderr for run in finish([launch(cpu, 2), launch(gpu, 2)]))
    assert "on 2 GPUs" in log and "2 GPUs passed NCCL's self-test" in log
    assert_same_predictions(gpu, cpu)
    wrong = gpu.but({"train.devices": [0, 999], "checkpoint.dir": "wrong"})
    assert "no GPU 999" in launch(wrong, 2).wait(2).stderr
    assert "lists 2 for 3 trainers" in launch(gpu, 3).wait(2).stderr


def test_launched_trainers_share_a_gpu_unless_they_need_nccl(cluster):
    job = on_gpus(uneven_job(cluster, 1), 1)
    assert "lists 1 for 2 trainers" in launch(job.but(NCCL), 2).wait(2).stderr
    assert launch(job, 2).wait().done["rows"] == 49 * 8 + 3


@emulated_only
def test_nccl_listens_on_loopback_for_a_job_on_one_machine(cluster, monkeypatch):
    monkeypatch.setenv("SHERD_EMULATED_FAULT", "loopback_only")
    monkeypatch.delenv("NCCL_SOCKET_IFNAME")
    job = on_gpus(uneven_job(cluster, 1), 2, NCCL | {"checkpoint.dir": None})
    assert all("self-test" in run.stderr for run in finish([job.start(), launch(job, 2)]))
    assert "beyond loopback" in job.start(env={"NCCL_SOCKET_IFNAME": "chosen"}).wait(1).stderr


def test_every_checkpoint_holds_the_dense_state_of_its_step(cluster):
    """With two terms a sum has one order, so the GPUs' optimizer must give the shards' bits."""
    saves = SCHEDULE | {"checkpoint.every": 7, "checkpoint.keep": 100}
    ordinary = on_gpus(uneven_job(cluster, 1, 2, 2, saves), 1)
    resident = ordinary.but(NCCL | OWNERS | {"checkpoint.dir": "nccl"})
    finish(start_all(ordinary) + start_all(resident))
    assert saved_steps(resident) == [*range(7, 50, 7), 50]
    for step in (7, 35, 49, 50):
        assert fingerprint(resident, step) == fingerprint(ordinary, step)


@pytest.mark.parametrize("every", ["epoch", 3])
def test_evaluations_on_the_way_see_the_current_model(cluster, every):
    settings = {"train.eval_every": every, "train.early_stopping": 1, "train.epochs": 9}
    settings |= clicks.FIXED_DEFAULTS
    ordinary = on_gpus(
        uneven_job(cluster, 1, 2, 2, settings | {"checkpoint.every": 2 if every == 3 else None}), 1
    )
    resident = ordinary.but(NCCL | {"checkpoint.dir": "nccl"})
    expected, got = (finish(start_all(job))[0] for job in (ordinary, resident))
    assert len(got.events("eval")) > 1 and "stopping early" in got.stderr
    assert got.events("eval") == expected.events("eval")
    assert fingerprint(resident) == fingerprint(ordinary)


def stalled_job(cluster, settings):
    """Starts two trainers on NCCL, and stops rank 1 from reading on, some way into its data.
    Returns the job, its ranks, that fault, and the checkpoint that the job must end with."""
    ordinary = on_gpus(uneven_job(cluster, 1, 2, 2, SCHEDULE | {"train.epochs": 4}), 1)
    reads = Fault(cluster, "watch", "read", path="part-", times=0)
    finish([start(ordinary, 0), start(ordinary, 1, env=reads.env)])

    job = ordinary.but(NCCL | {"checkpoint.dir": "nccl", "checkpoint.every": 40} | settings)
    stall = Fault(cluster, "hold", "read", path="part-", nth=len(reads.hits) - 2)
    ranks = [start(job, 0), start(job, 1, env=stall.env)]
    stall.wait(ranks[1])
    ranks[0].wait_for_log("epoch 1/4")
    if "checkpoint.every" not in settings:  # The clock may ask too late: a save needs a next step.
        ranks[0].wait_for(lambda: ranks[0].events("checkpoint"), "a checkpoint")
    return job, ranks, stall, fingerprint(ordinary)


@pytest.mark.parametrize(("victim", "fault"), [(0, ""), (1, ""), (1, "remote_error")])
def test_a_restarted_trainer_rolls_the_job_back(cluster, monkeypatch, victim, fault):
    monkeypatch.setenv("SHERD_EMULATED_FAULT", fault)
    job, ranks, stall, expected = stalled_job(cluster, {})
    ranks[victim].kill()
    ranks[victim] = start(job, victim)
    stall.disarm()
    finish(ranks)
    assert ("rolling back" if victim else "what rank 0 loads") in ranks[1 - victim].stderr
    assert fingerprint(job) == expected


@pytest.mark.parametrize("victim", ["trainer", "server"])
def test_with_the_dense_parameters_on_servers_a_death_loses_no_step(cluster, victim):
    """A trainer comes back, and a server's replica takes over."""
    settings = {"train.epochs": 4, "cluster.replicas": 2, "cluster.failover_after": "1s"}
    calm = on_gpus(uneven_job(cluster, 2, 2, 3, settings), 1)
    reads = Fault(cluster, "watch", "read", path="part-", times=0)
    finish([start(calm, 0), start(calm, 1, env=reads.env)])
    job = calm.but({"checkpoint.dir": "hit"})
    stall = Fault(cluster, "hold", "read", path="part-", nth=len(reads.hits) - 2)
    ranks = [start(job, 0), start(job, 1, env=stall.env)]
    stall.wait(ranks[1])
    ranks[0].wait_for_log("epoch 1/4")
    if victim == "server":
        job.servers[1].process.kill()
    else:
        ranks[1].kill()
        ranks[1] = start(job, 1)
    stall.disarm()
    assert "rolling back" not in finish(ranks)[0].stderr
    assert fingerprint(job) == fingerprint(calm)


def test_a_restarted_server_rolls_the_job_back(cluster):
    job, ranks, stall, expected = stalled_job(cluster, {})
    job.servers[0].restart()
    stall.disarm()
    assert "rolling back" in finish(ranks)[0].stderr
    assert fingerprint(job) == expected


def test_a_server_that_is_told_to_stop_gets_a_whole_model_saved(cluster):
    job, ranks, stall, expected = stalled_job(cluster, {})
    server = job.servers[1].process
    server.signal(signal.SIGTERM)
    server.wait_for(lambda: server.status == 0 or "to save" in server.stderr, "the signal")
    stall.disarm()
    assert "loses" not in server.wait().stderr
    job.servers[1].start()
    assert not any("rolling back" in rank.stderr for rank in finish(ranks))
    assert fingerprint(job) == expected


@pytest.mark.threads
@pytest.mark.parametrize("opening", [1, 2], ids=["connecting", "first_step"])
def test_a_watching_job_on_nccl_saves_when_it_is_stopped_between_rounds(cluster, opening):
    """Rank 1 stalls at its first look at b.csv, or when it opens it again to train."""
    watching = pytest.importorskip("harness.watching", exc_type=ImportError)
    watched, gate = watching.WatchedFolder(cluster), cluster.dir / "gate"
    stall = f"""if [[ $GATE && $SHERD_FILE = *b.csv ]]; then
        echo >>$GATE.count
        (($(wc -l <$GATE.count) != {opening})) || touch $GATE
        while [[ -e $GATE ]]; do sleep 0.01; done
    fi; cat"""
    settings = watching.WATCH | sync(2) | {"train.threads": 1, "data.pipe_command": stall}
    job = on_gpus(cluster.job(settings, cluster.servers(1), 2), 1, NCCL)
    cluster.defer(lambda: gate.unlink(missing_ok=True))
    ranks = [start(job, 0), start(job, 1, env={"GATE": str(gate)})]
    watched.drop("a.csv")
    watched.await_rest(ranks[0])
    watched.drop("b.csv")
    ranks[1].wait_for(gate.exists, "the stall")
    ranks[0].wait_for_log("training on b.csv")
    watching.stop(ranks[0])
    assert len(ranks[0].events("checkpoint")) == 1
    gate.unlink()
    ranks[0] = start(job, 0)
    watched.await_rest(ranks[0])
    watching.stop(*ranks)
    watched.audit(job)


@pytest.mark.parametrize("every", ["1ms", "1h"])
@pytest.mark.parametrize("interrupted", [[1], [0, 1]])
def test_an_interrupt_saves_a_whole_model(cluster, interrupted, every):
    job, ranks, stall, expected = stalled_job(cluster, {"checkpoint.every": every})
    time.sleep(0.5)  # So that a save by the clock is likely to be waiting for the stalled step.
    for rank in interrupted:
        ranks[rank].signal(signal.SIGINT)
        ranks[rank].wait_for_log("interrupted")
    stall.disarm()
    for rank in interrupted:
        assert "run the same command to go on" in ranks[rank].wait(1).stderr
    for rank in interrupted:
        ranks[rank] = start(job, rank)
    finish(ranks)
    assert fingerprint(job) == expected


@pytest.mark.slow
def test_a_slow_trainer_outlasts_the_deadline_but_a_dead_one_does_not(cluster):
    _, ranks, _, _ = stalled_job(cluster, IMPATIENT)
    time.sleep(1.5 * SHORT_DEADLINE_S)
    assert [rank.status for rank in ranks] == [None, None]
    ranks[1].kill()
    assert re.search("rank 1 on .* has been away", ranks[0].wait(1).stderr)


@pytest.mark.slow
def test_a_save_may_outlast_the_deadline(cluster):
    disk = Fault(cluster, "hold", "fsync", path="step-")
    job = uneven_job(cluster, 1, 2, settings={"checkpoint.every": 10})
    ranks = start_all(on_gpus(job.but(servers=[cluster.server(env=disk.env)]), 1, NCCL | IMPATIENT))
    disk.wait(ranks[0])
    time.sleep(1.5 * SHORT_DEADLINE_S)
    disk.disarm()
    assert finish(ranks)[0].done["steps"] == 50


@pytest.mark.slow
@emulated_only
def test_a_collective_that_hangs_between_live_trainers_ends_too(cluster, monkeypatch):
    monkeypatch.setenv("SHERD_EMULATED_FAULT", "late_hang")
    ranks = finish(start_all(on_gpus(uneven_job(cluster, 1, 2, 1), 1, NCCL | IMPATIENT)), status=1)
    assert all("passed NCCL's self-test" in rank.stderr for rank in ranks)
    assert any("took part in a collective within" in rank.stderr for rank in ranks)


def test_divergence_stops_every_trainer(cluster):
    wild = {"train.dense_optimizer": {"type": "sgd", "lr": 1e9}}
    job = on_gpus(uneven_job(cluster, 1, 2, 1, wild), 1, NCCL)
    assert all("diverged" in rank.stderr for rank in finish(start_all(job), status=3))


def test_a_job_moves_between_the_cpu_and_gpus(cluster):
    cpu = uneven_job(cluster, 1, settings={"train.epochs": 3})
    cpu.train()
    moving = cpu.but({"checkpoint.dir": "gpu"})
    moving.but({"train.epochs": 1}).train()
    assert on_gpus(moving, 1, NCCL | {"train.epochs": 2}).train()[0].done["steps"] == 100
    moving.train()
    assert_same_predictions(moving, cpu)


def test_a_job_moves_in_the_middle_of_an_epoch(cluster):
    """From two CPU trainers to a GPU, and back to one."""
    saves = {"checkpoint.every": 10, "checkpoint.keep": 9}
    cpu = uneven_job(cluster, 3, 2, 1, REGULARIZED | saves)
    moving = cpu.but({"checkpoint.dir": "gpu"})
    alone = moving.but(servers=[], trainers=1)
    cpu.train()
    for job, kept, rows in (moving, 10, None), (on_gpus(alone, 1), 30, 39), (alone, 50, 19):
        done = job.train()[0].done
        assert rows is None or done["rows"] == rows * 48 + 3
        for step in range(kept + 10, 51, 10):
            shutil.rmtree(job.checkpoints / f"step-{step}")
    assert_same_predictions(alone, cpu)


def test_each_strategy_shows_in_the_collectives_and_keeps_the_bits(cluster):
    """With two terms a sum has one order."""
    plain = on_gpus(uneven_job(cluster, 2, settings={"train.debug": True}), 2)
    counts = []
    for number, strategy in enumerate([{}, {STRATEGY + "reduce": "reduce"}, OWNERS]):
        job = plain.but(strategy | {"checkpoint.dir": f"out-{number}"})
        counts.append(int(re.search(r"collectives a step: (\d+)", job.train()[0].stderr)[1]))
        assert fingerprint(job) == fingerprint(plain.but({"checkpoint.dir": "out-0"}))
    assert counts == sorted(set(counts))


def test_a_summed_gradient_is_the_mean_times_the_workers(cluster):
    def job(name, lr, scale):
        sgd = {f"train.{kind}_optimizer": {"type": "sgd", "lr": lr} for kind in ("dense", "sparse")}
        settings = sgd | {
            "model.batch_norm": True,
            STRATEGY + "gradient_scale": scale,
            "checkpoint.dir": name,
        }
        result = uneven_job(cluster, 2, 2, 1, settings)
        result.train()
        return result

    assert_same_predictions(job("sum", 0.02, "sum"), job("mean", 0.08, "mean"))


def test_check_draws_the_graph_with_no_device(cluster):
    job = on_gpus(cluster.job(), 1, {"train.devices": [999]})
    dot = job.run("check", "--graph").stdout
    assert dot.startswith("digraph model {") and dot.endswith("}\n")
    assert (
        "pairs" in dot
        and "pairs" not in job.run("check", "--graph", "--set", "model.type=dnn").stdout
    )
    assert job.run("check", "--graph", "--json").done["graph"] == dot


@pytest.mark.parametrize("mode", ["async", "sync", "geo"])
def test_debug_gives_the_time_per_op_and_per_stage(cluster, mode):
    job = on_gpus(uneven_job(cluster, 1), 1, {"train.mode": mode, "train.debug": True})
    log = job.train()[0].stderr
    times = {name: float(ms) for name, ms in re.findall(r"(\w+) +(\d+\.\d+) +[\d.]+%", log)}
    for name in ("affine", "embed_backward", "read", "fetch", "compute", "update"):
        assert times[name] > 0
    assert "devices busy in ops" in log


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({"train.devices": [0, 0]}, {}, "GPU 0 is listed twice"),
        ({"train.devices": [999]}, {}, "there is no GPU 999"),
        (NCCL | {"train.mode": "async"}, {}, "nccl needs train.mode: sync"),
        (NCCL | {"train.dense_optimizer.type": "ftrl"}, {}, "they have sgd, adagrad and adam"),
        (NCCL | {"train.device": "cpu"}, {}, "train.device: cuda"),
        ({STRATEGY + "gradient_scale": "sum", "train.mode": "geo"}, {}, "sum needs train.mode"),
        ({}, {"SHERD_CUDA_LIBRARY": "./absent.so"}, "the CUDA library does not load"),
        ({}, {"SHERD_EMULATED_GPUS": "0", "CUDA_VISIBLE_DEVICES": ""}, "no GPU can be used"),
        pytest.param({}, {"SHERD_EMULATED_BYTES": "4096"}, "memory", marks=emulated_only),
    ],
)
def test_an_unusable_gpu_is_an_error(cluster, settings, env, message):
    job = on_gpus(cluster.job(sync(1)), 1, settings)
    assert message in job.start(env=env).wait(2).stderr
    assert saved_steps(job) == []


@emulated_only
@pytest.mark.parametrize(
    ("fault", "message"), [("hang", "within"), ("shared_memory", "shared memory segment")]
)
def test_the_self_test_fails_before_any_row_is_read(cluster, fault, message):
    job = on_gpus(cluster.job(sync(2) | {"cluster.rpc_deadline": "1s"}), 2)
    (cluster.dir / "train.csv").write_text(clicks.text(3) + "a bad row\n")
    log = job.start(env={"SHERD_EMULATED_FAULT": fault}).wait(1).stderr
    assert re.search(rf"rank \d of 2, on GPU \d, failed .*{message}.*NCCL_DEBUG", log)


@emulated_only
@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"SHERD_EMULATED_FAULT": "no_nccl"}, "need NCCL, which does not load"),
        ({"SHERD_EMULATED_NCCL": "21805"}, "NCCL 2.18.5 cannot safely"),
    ],
)
def test_only_a_job_that_needs_nccl_asks_for_a_safe_one(cluster, env, message):
    job = on_gpus(uneven_job(cluster, 2), 1, {"checkpoint.dir": None})
    runs = [
        each.start(env=env) for each in (job, job.but(NCCL), job.but({"train.devices": [0, 1]}))
    ]
    assert runs[0].wait().done["steps"] == 50
    assert all(message in run.wait(2).stderr for run in runs[1:])


def test_nccls_log_stays_out_of_the_json_and_spares_a_log_file(cluster):
    job = on_gpus(uneven_job(cluster, 1), 1, NCCL | {"checkpoint.dir": None})
    run = job.start(env={"NCCL_DEBUG": "WARN"}).wait()
    assert run.done["steps"] == 50 and "CUDA kernels" in run.stderr
    assert "NCCL version" in next(cluster.dir.glob("nccl-*.log")).read_text()
    reader, writer = os.pipe()
    run = job.start(env={"NCCL_DEBUG": "WARN"}, stderr=writer)
    os.close(writer)
    with open(reader) as pipe:
        assert "NCCL version" in pipe.read()
    assert run.wait().done["steps"] == 50


@pytest.mark.parametrize("preset", ["two_tower", "sasrec"])
def test_retrieval_trains_ranks_and_embeds_as_on_the_cpu(cluster, preset):
    pytest.importorskip("numpy.linalg", exc_type=ImportError)
    from harness import matches

    settings = {f"train.{kind}_optimizer.type": "sgd" for kind in ("dense", "sparse")}
    job = matches.job(cluster, settings | sync(2) | {"model.type": preset, "model.dropout": 0})
    matches.write(cluster.dir / "train.csv", matches.rows(160, seed=1))
    gpu = on_gpus(job, min(GPUS, 2))
    expected = job.train()[0].done["eval"]
    assert gpu.train()[0].done["eval"] == pytest.approx(expected, abs=0.011)
    for tower in ("query", "item"):
        vectors = matches.embed(job, tower, "eval.csv")
        assert matches.embed(gpu, tower, "eval.csv") == pytest.approx(vectors, abs=1e-3)
