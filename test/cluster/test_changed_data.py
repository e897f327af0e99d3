"""A data file that changes is noticed, at the same size too; one that is only touched is not."""

import gzip
import lzma
import os
import shutil
import signal
import struct

import msgpack
import pytest
from checkpoint_reader import Checkpoint
from harness import REPOSITORY, clicks
from harness.shims import Fault

ROWS = 40_000
JOB = {"data.train": "data", "data.eval": None, "data.shuffle": False}
JOB |= {"model.type": "lr", "model.dim": None, "model.hidden": None, "train.batch_size": 500}
# Some tests count reads, and the sample for the defaults reads as far ahead as time allows.
JOB |= clicks.FIXED_DEFAULTS
# A listing samples each file in eight places. These shares of its size lie between them.
EARLY, LATE = 0.07, 0.93
TEXT = clicks.text(ROWS).encode()


def flipped(share):
    """The rows with one other label."""
    at = TEXT.index(b"\n", int(share * len(TEXT))) + 1
    return TEXT[:at] + bytes([TEXT[at] ^ 1]) + TEXT[at + 1 :]


def write(path, data):
    """Gives it a new time, however coarse the file system's clock."""
    later = (path.stat().st_mtime_ns if path.exists() else 0) + 10**10
    path.write_bytes(data)
    os.utime(path, ns=(later, later))


def lay_out(cluster, count=1, pack=bytes):
    (cluster.dir / "data").mkdir()
    paths = [cluster.dir / f"data/part-{i}" for i in range(count)]
    for path in paths:
        write(path, pack(TEXT))
    return paths


def stored_gzip(data):
    return gzip.compress(data, compresslevel=0, mtime=0)


def gzip_with_fixed_end(data):
    """The last member, with its CRC, is the same whatever is edited in the first."""
    return stored_gzip(data[: len(data) // 2 + 50_000]) + stored_gzip(
        data[len(data) // 2 + 50_000 :]
    )


def assert_finished(job, **options):
    for rank in range(job.trainers):
        assert "already finished" in job.start(rank=rank, **options).wait().stderr


def assert_refused(job, path):
    for rank in job.train(status=2):
        assert f"{path.name} has changed" in rank.events("error")[0]["message"]


@pytest.mark.parametrize(
    "pack, command",
    [(bytes, None), (gzip_with_fixed_end, None), (bytes, 'cat "$SHERD_FILE"')],
    ids=["plain", "gzip", "command"],
)
def test_a_finished_job_notices_an_edit_and_no_copy(cluster, pack, command):
    first, second = lay_out(cluster, 2, pack)
    job = cluster.job(JOB | {"data.pipe_command": command})
    steps = job.train()[0].done["steps"]
    shutil.copytree(cluster.dir / "data", cluster.dir / "copy", copy_function=shutil.copy)
    assert_finished(job.but({"data.train": "copy"}))

    write(first, pack(TEXT))
    write(second, pack(flipped(EARLY)))
    assert_refused(job, second)
    assert "edit 1" in job.train(status=2)[0].stderr, "the samples alone must not show this edit"
    assert job.train("--resume")[0].done["steps"] == 2 * steps
    assert_finished(job)
    write(second, pack(TEXT))
    assert_refused(job, second)


def test_a_file_of_another_size_is_named(cluster):
    paths = lay_out(cluster, 3)
    job = cluster.job(JOB)
    job.train()
    write(paths[1], TEXT + b"1,r,u,i,t,1,1\n")
    assert_refused(job, paths[1])


def test_only_a_file_with_a_new_time_is_read_again(cluster):
    first, second = lay_out(cluster, 2)
    job = cluster.job(JOB)
    job.train()

    def count_reads(job):
        reads = Fault(cluster, "watch", "read", path="part-", times=0)
        assert_finished(job, env=reads.env)
        return [sum(path == str(part) for _, path in reads.hits) for part in (first, second)]

    before = count_reads(job)
    write(second, TEXT)
    after = count_reads(job)
    assert after[0] == before[0] and after[1] > before[1]
    # The next checkpoint has the new time.
    longer = job.but({"train.epochs": 2})
    longer.train()
    assert count_reads(longer) == before


def test_the_stored_checksum_is_that_of_xz(cluster):
    (path,) = lay_out(cluster)
    job = cluster.job(JOB)
    job.train()
    record = msgpack.unpackb(Checkpoint(job.checkpoints).manifest["checksums"])
    file, size, crc, time_ns = struct.unpack("<4Q", record["checksums"])
    assert (file, size, time_ns) == (0, len(TEXT), path.stat().st_mtime_ns)
    assert struct.pack("<Q", crc) in lzma.compress(TEXT, check=lzma.CHECK_CRC64, preset=0)[-48:]


def interrupt_part_of_the_way(cluster, job, name, victim=0, flags=()):
    """Holds the victim's reading well before the end of that file, and stops all ranks."""
    reads = Fault(cluster, "watch", "read", path=name, times=0)
    trial = job.but({"checkpoint.dir": "trial"})
    envs = [reads.env if rank == victim else None for rank in range(job.trainers)]
    for rank in [trial.start(rank=i, env=env) for i, env in enumerate(envs)]:
        rank.wait()
    hold = Fault(cluster, "hold", "read", path=name, nth=len(reads.hits) - 5)
    envs[victim] = hold.env
    ranks = [job.start(*flags, rank=i, env=env) for i, env in enumerate(envs)]
    hold.wait(ranks[victim])
    ranks[0].wait_for(lambda: ranks[0].events("checkpoint"), "a checkpoint")
    for rank in reversed(ranks):
        rank.signal(signal.SIGTERM)
        rank.wait(1)


def test_an_interrupted_run_notices_an_edit_of_what_it_has_read(cluster):
    (path,) = lay_out(cluster)
    job = cluster.job(JOB | {"checkpoint.every": 16})
    interrupt_part_of_the_way(cluster, job, path.name)
    write(path, flipped(EARLY))
    assert_refused(job, path)

    # An edit further on gives the model of a run that had it from the start.
    write(path, flipped(LATE))
    assert "resuming from" in job.train()[0].stderr
    whole = job.but({"checkpoint.dir": "whole"})
    whole.train()
    scores = [each.run("predict", "--input", "eval.csv").stdout for each in (job, whole)]
    assert scores[0] == scores[1]
    write(path, TEXT)
    assert_refused(job, path)


@pytest.mark.parametrize("files", [1, 2], ids=["blocks", "whole_files"])
def test_every_rank_notices_an_edit_of_what_any_has_read(cluster, files):
    paths = lay_out(cluster, files)
    job = cluster.job(JOB, cluster.servers(2), trainers=2)
    steps = job.train()[0].done["steps"]
    for path in paths:
        write(path, flipped(LATE))
        assert_refused(job, path)
        write(path, TEXT)
    assert_finished(job)
    write(paths[-1], flipped(LATE))
    assert job.train("--resume")[0].done["steps"] == 2 * steps
    assert_finished(job)


def test_a_save_covers_what_another_rank_has_read_so_far(cluster):
    _, path = lay_out(cluster, 2)
    settings = {"checkpoint.every": 16, "train.batch_size": 1000}
    job = cluster.job(JOB | settings, cluster.servers(1), trainers=2)
    interrupt_part_of_the_way(cluster, job, path.name, victim=1)
    write(path, flipped(EARLY))
    assert_refused(job, path)
    # The server still holds the job, which must not go on from its place.
    saved = Checkpoint(job.checkpoints).step
    assert job.train("--resume")[0].done["steps"] == saved + ROWS // 500


def test_a_running_job_notices_an_edit_in_its_next_epoch(cluster):
    (path,) = lay_out(cluster)
    rank = cluster.job(JOB | {"train.epochs": 1_000_000}).start()
    rank.wait_for_log("epoch 1/")
    write(cluster.dir / "new", flipped(LATE))
    os.utime(cluster.dir / "new")
    (cluster.dir / "new").rename(path)
    assert f"{path.name} has changed" in rank.wait(2).stderr


@pytest.mark.parametrize("is_edited", [False, True])
def test_early_stopping_forgets_the_scores_of_an_edited_eval_file(cluster, is_edited):
    (path,) = lay_out(cluster)
    settings = {"data.eval": "data", "train.early_stopping": 5, "train.eval_metric": "logloss"}
    job = cluster.job(settings | {"train.eval_every": "epoch"})
    job.train()
    best = Checkpoint(job.checkpoints).manifest["standing.best_step"]
    write(path, flipped(EARLY) if is_edited else TEXT)
    log = job.but({"train.epochs": 2}).train()[0].stderr
    assert (f"{path.name} has changed" in log) == is_edited
    settings = Checkpoint(job.checkpoints).manifest["settings"].decode()
    assert best > 0 and ("edit 1" in settings) == is_edited


@pytest.mark.parametrize("is_edited", [False, True])
def test_fresh_takes_up_its_own_run_only_on_the_same_data(cluster, is_edited):
    (path,) = lay_out(cluster)
    job = cluster.job(JOB | {"checkpoint.every": 16})
    interrupt_part_of_the_way(cluster, job, path.name, flags=["--fresh"])
    write(path, flipped(EARLY) if is_edited else TEXT)
    done = job.train("--fresh")[0].done
    assert done["steps"] == ROWS // 500
    assert (done["rows"] == ROWS) == is_edited
    assert_finished(job)


def test_a_checkpoint_without_checksums_goes_on_and_gains_them(cluster):
    shutil.copytree(REPOSITORY / "test/checkpoints/v1", cluster.dir, dirs_exist_ok=True)
    assert not Checkpoint(cluster.dir / "model").manifest.get("checksums")
    log = cluster.run("trainer", "--conf", "job.yaml", "--set", "train.epochs=3").stderr
    assert "resuming from" in log
    record = msgpack.unpackb(Checkpoint(cluster.dir / "model").manifest["checksums"])
    assert (
        struct.unpack("<4Q", record["checksums"])[1] == (cluster.dir / "train.csv").stat().st_size
    )
