"""Damage is found and named, and a resume falls back to the checkpoint before."""

import shutil

import pytest
from checkpoint_reader import Checkpoint, xxh3


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 0x10
    path.write_bytes(data)


def truncate(path, size):
    path.write_bytes(path.read_bytes()[:size])


def swap_in_an_older_share(path):
    (older,) = (path.parents[2] / "step-60" / path.parent.name).iterdir()
    shutil.copy(older, path)


DAMAGE = {
    "rows deleted": ("embedding_0/rows-*", lambda path: path.unlink()),
    "rows cut short": ("embedding_0/rows-*", lambda path: truncate(path, -1)),
    "rows emptied": ("dense_0/rows-*", lambda path: truncate(path, 0)),
    "a bit of a row": ("embedding_0/rows-*", lambda path: flip(path, -20)),
    "a bit of a header": ("dense_0/rows-*", lambda path: flip(path, 17)),
    "a bit of a length": ("dense_0/rows-*", lambda path: flip(path, 45)),
    "older rows": ("dense_0/rows-*", swap_in_an_older_share),
    "manifest cut short": ("manifest", lambda path: truncate(path, 100)),
    "manifest emptied": ("manifest", lambda path: truncate(path, 0)),
    "a bit of the manifest": ("manifest", lambda path: flip(path, 60)),
}
SETTINGS = {"train.mode": "sync", "checkpoint.every": 20}


@pytest.mark.parametrize(
    "damage, servers",
    [(name, 0) for name in DAMAGE] + [("a bit of a row", 2), ("a bit of the manifest", 2)],
)
def test_damage_is_named_and_a_resume_falls_back(cluster, damage, servers):
    job = cluster.job(SETTINGS, cluster.servers(servers))
    job.train()
    scores = job.predict()
    pattern, spoil = DAMAGE[damage]
    (path,) = (job.checkpoints / "step-63").glob(pattern)
    spoil(path)
    name = str(path.relative_to(job.checkpoints))

    inspect = cluster.run("trainer", "inspect", job.checkpoints, status=2)
    assert name in inspect.stdout + inspect.stderr
    assert name in job.run("eval", "--checkpoint", 63, status=2).stderr
    for server in job.servers:
        server.restart()
    resumed = job.train()[0]
    assert name in resumed.stderr and "falling back from step-63 to step-60" in resumed.stderr
    assert resumed.done["rows"] == 2000 - 60 * 32
    assert job.predict() == scores
    cluster.run("trainer", "inspect", job.checkpoints)


def test_a_job_whose_checkpoints_are_all_damaged_does_not_start_again_by_itself(cluster):
    job = cluster.job(SETTINGS)
    job.train()
    files = list(job.checkpoints.glob("*/dense_0/rows-*"))
    for path in files:
        flip(path, -1)
    assert "no usable checkpoint" in job.train(status=2)[0].stderr
    assert all(path.exists() for path in files)
    assert job.train("--fresh")[0].done["rows"] == 2000


def seal(manifest):
    manifest[8:16] = xxh3(bytes(manifest[16:])).to_bytes(8, "little")
    return manifest


def test_a_later_format_is_refused_and_not_taken_for_damage(cluster):
    job = cluster.job(SETTINGS)
    job.train()
    path = job.checkpoints / "step-63/manifest"
    manifest = bytearray(path.read_bytes())
    manifest[16] = 3
    path.write_bytes(seal(manifest))
    log = job.train(status=2)[0].stderr
    assert "format version 3" in log and "upgrade sherd" in log and "falling back" not in log


def test_a_row_that_is_not_finite_is_refused_though_its_checksums_hold(cluster):
    job = cluster.job()
    job.train()
    checkpoint = Checkpoint(job.checkpoints)
    path, manifest = checkpoint.files[0], checkpoint.folder / "manifest"
    data = bytearray(path.read_bytes())
    assert int.from_bytes(data[40:48], "little") == len(data) - 56, "the file has one block"
    data[-4:] = b"\x00\x00\xc0\x7f"
    old, new = (
        data[48:56],
        xxh3(bytes(data[56:]), seed=xxh3(bytes(data[:40]))).to_bytes(8, "little"),
    )
    path.write_bytes(data.replace(old, new))
    manifest.write_bytes(seal(bytearray(manifest.read_bytes().replace(old, new))))
    assert "a row holds a value that is not finite" in job.run("eval", status=2).stderr
