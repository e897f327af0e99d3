"""C programs that include only sherd.h."""

import re
import subprocess

import pytest
from checkpoint_reader import Checkpoint, steps
from harness import BUILD, REPOSITORY

HEADER = (REPOSITORY / "common/client/sherd.h").read_text()
EXPORTS = set(re.findall(r"^SHERD_API [^(]*?(sherd_\w+)\(", HEADER, re.MULTILINE))


def symbols(*arguments):
    listing = subprocess.check_output(["nm", *arguments], text=True)
    return {line.split()[-1] for line in listing.splitlines() if " " in line}


@pytest.mark.threads
@pytest.mark.parametrize("program", ["examples/train_static", "examples/train"])
def test_the_example_learns_saves_and_resumes(cluster, program):
    first = cluster.run(program, *[server.address for server in cluster.servers(2)])
    start, *users = first.stdout.splitlines()
    assert start == "from step 0"
    likes = [[float(score) > 0.5 for score in line.split()[2:]] for line in users]
    assert likes == [[True, True, True], [True, False, False]] * 2
    tables = Checkpoint(cluster.dir / "example", 120).tables
    assert {name: len(table.ids) for name, table in tables.items()} == {
        "users": 4,
        "items": 3,
        "bias": 1,
    }

    second = cluster.run(program, cluster.server().address)
    assert second.stdout.splitlines() == ["from step 120", *users]


def test_the_example_uses_every_call():
    assert len(EXPORTS) >= 13
    programs = [BUILD / "examples" / name for name in ("score", "train", "embedding_layer")]
    assert symbols("--undefined-only", BUILD / "test/library_arrow_shared", *programs) >= EXPORTS


@pytest.mark.slow
def test_the_libraries_export_what_the_header_declares_and_no_more():
    assert symbols("--dynamic", "--defined-only", BUILD / "libsherd.so") == EXPORTS
    assert symbols("--extern-only", "--defined-only", BUILD / "libsherd.a") == EXPORTS


@pytest.mark.threads
def test_threads_share_a_client_and_each_save_is_one_cut(cluster):
    addresses = [server.address for server in cluster.servers(3)]
    assert cluster.run("test/library_threads_static", *addresses).stdout == "800\n" * 8
    saved = [Checkpoint(cluster.dir / "out", step) for step in steps(cluster.dir / "out")]
    assert saved
    for checkpoint in saved:
        assert (checkpoint.tables["rows"].weights == sum(checkpoint.marks)).all()
