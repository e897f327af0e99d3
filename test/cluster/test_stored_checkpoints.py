"""A checkpoint that an earlier build wrote still opens whole."""

import shutil

import pytest
from checkpoint_reader import Checkpoint
from harness import REPOSITORY, clicks

STEP, ROWS = 8, 64

# A new run with the defaults that the stored ones had.
AS_STORED = {key: value for key, value in clicks.FIXED_DEFAULTS.items() if not key.endswith(".lr")}
STRAIGHT = [f"--set={key}={value}" for key, value in AS_STORED.items()] + [
    "--set=checkpoint.dir=straight"
]


@pytest.fixture
def stored(cluster):
    shutil.copytree(REPOSITORY / "test/checkpoints/v1", cluster.dir, dirs_exist_ok=True)
    return Checkpoint(cluster.dir / "model", STEP)


def trainer(cluster, *arguments):
    return cluster.run("trainer", *arguments, "--conf", "job.yaml")


@pytest.mark.parametrize("servers", [0, 3])
def test_version_1_gives_its_scores(cluster, stored, servers):
    addresses = f"cluster.pservers={[server.address for server in cluster.servers(servers)]}"
    scores = trainer(cluster, "predict", "--input", "eval.csv", "--set", addresses).stdout
    expected = [float(score) for score in (cluster.dir / "scores.txt").read_text().split()]
    # The last bits depend on the CPU's instruction set.
    assert [float(score) for score in scores.split()] == pytest.approx(expected, abs=1e-6)


def test_version_1_passes_inspection(cluster, stored):
    (report,) = cluster.run("trainer", "inspect", "model", "--json").events("checkpoint")
    expected = {"step": STEP, "ok": True, "version": 1, "finished": True, "shards": 2}
    assert report.items() >= expected.items()
    assert report["table_rows"] == len(stored.tables["embedding"].ids) == 15


def test_version_1_trains_on_with_its_optimizer_state_and_its_place_in_the_data(cluster, stored):
    assert trainer(cluster, "--json").done["rows"] == 0
    longer = ["--json", "--set", "train.epochs=3"]
    assert trainer(cluster, *longer).done["rows"] == ROWS
    trainer(cluster, *longer, *STRAIGHT)
    resumed, straight = [Checkpoint(cluster.dir / name) for name in ("model", "straight")]
    assert resumed.step == straight.step == STEP + 4
    for name, table in straight.tables.items():
        assert resumed.tables[name].ids.tolist() == table.ids.tolist()
        assert resumed.tables[name].weights == pytest.approx(table.weights, abs=1e-4)
        assert resumed.tables[name].state == pytest.approx(table.state, abs=1e-4)


@pytest.mark.parametrize("servers", [0, 3])
def test_a_stored_chain_with_deletions_counts_and_16_bit_rows_opens_whole(cluster, servers):
    shutil.copytree(REPOSITORY / "test/checkpoints/v1-incremental", cluster.dir, dirs_exist_ok=True)
    stored = Checkpoint(cluster.dir / "model")
    assert stored.step == 12 and len(stored.bases) == 8 and stored.deleted > 0
    addresses = ["--set", f"cluster.pservers={[s.address for s in cluster.servers(servers)]}"]
    scores = trainer(cluster, "predict", "--input", "eval.csv", *addresses).stdout
    expected = [float(score) for score in (cluster.dir / "scores.txt").read_text().split()]
    assert [float(score) for score in scores.split()] == pytest.approx(expected, abs=1e-6)

    trainer(cluster, "checkpoints", "verify", *addresses)
    trainer(cluster, "export", "--format", "checkpoint", "--output", "folded", *addresses)
    assert Checkpoint(cluster.dir / "folded").fingerprint() == stored.fingerprint()

    longer = ["--set", "train.epochs=2", *addresses]
    trainer(cluster, *longer)
    trainer(cluster, *longer, *STRAIGHT)
    resumed, straight = [Checkpoint(cluster.dir / name) for name in ("model", "straight")]
    for name, table in straight.tables.items():
        assert resumed.tables[name].ids.tolist() == table.ids.tolist()
        assert resumed.tables[name].weights == pytest.approx(table.weights, abs=1e-2)


def test_version_1_resumes_from_the_start_of_its_interrupted_epoch_and_keeps_its_mode(cluster):
    shutil.copytree(REPOSITORY / "test/checkpoints/v1-interrupted", cluster.dir, dirs_exist_ok=True)
    resumed = trainer(cluster, "--json")
    assert (resumed.done["rows"], resumed.done["steps"]) == (2 * ROWS, 6 + 8)
    assert "async mode" in resumed.stderr
    assert "async mode" in trainer(cluster, "--set", "train.epochs=4").stderr
    assert " sync mode" in trainer(cluster, "--fresh").stderr


def assert_stored_scores(cluster, *flags, rel):
    scores = trainer(cluster, "predict", "--input", "eval.csv", *flags).stdout
    expected = [float(score) for score in (cluster.dir / "scores.txt").read_text().split()]
    assert [float(score) for score in scores.split()] == pytest.approx(expected, rel=rel)


@pytest.mark.parametrize("servers", [0, 3])
def test_version_2_gives_its_scores_with_no_training_rows_at_hand(cluster, servers):
    shutil.copytree(REPOSITORY / "test/checkpoints/v2", cluster.dir, dirs_exist_ok=True)
    (cluster.dir / "train.csv").unlink()
    addresses = f"cluster.pservers={[server.address for server in cluster.servers(servers)]}"
    assert_stored_scores(cluster, "--set", addresses, rel=1e-6)
    reports = cluster.run("trainer", "inspect", "model", "--json").events("checkpoint")
    assert {(report["version"], report["ok"]) for report in reports} == {(2, True)}


def test_version_2_resumes_inside_an_epoch_and_starts_another_job(cluster):
    shutil.copytree(REPOSITORY / "test/checkpoints/v2", cluster.dir, dirs_exist_ok=True)
    shutil.rmtree(cluster.dir / "model/step-8")
    resumed = trainer(cluster, "--json")
    assert (resumed.done["rows"], resumed.done["steps"]) == (120 - 32, 8)
    assert "decided" not in resumed.stderr
    assert_stored_scores(cluster, rel=1e-5)

    still = "train={dense_optimizer: {lr: 1e-12}, sparse_optimizer: {lr: 1e-12}}"
    warm = ["--set", "checkpoint={dir: warm, init_from: model}", "--set", still]
    (cluster.dir / "few.csv").write_text("label,user,tags,price,age\n9,u1,t1,500,3\n")
    trainer(cluster, *warm, "--set", "data.train=few.csv")
    assert_stored_scores(cluster, *warm, rel=1e-5)
