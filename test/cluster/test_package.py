"""The .deb and a fresh clone, installed and used outside the checkout; and the files of conf/."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from checkpoint_reader import Checkpoint
from harness import BUILD, REPOSITORY, clicks
from pyarrow import csv, parquet

# In a mount namespace of its own, the system's folders get a layer that takes all changes.
THROWAWAY_SYSTEM = """
mount -t tmpfs none /run
for folder in /etc /usr /var/cache /var/lib /var/log; do
    layer=/run/layers$folder
    mkdir -p $layer/upper $layer/work
    mount -t overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work none $folder
done
rm -f /var/lib/man-db/auto-update
echo ready
exec sleep infinity
"""

pytestmark = pytest.mark.slow


def output(*command, **variables):
    env = os.environ | {"MAKEFLAGS": ""} | {key: str(value) for key, value in variables.items()}
    return subprocess.check_output(command, env=env, text=True)


def assert_trains_and_links(cluster, prefix, enter=()):
    """`enter` is a command that runs another where the installation is."""
    job = cluster.job({"train.mode": "sync"})
    launch = ["launch", "--pservers", 2, "--trainers", 1, "--set", "checkpoint.dir=served"]
    for command in ([], launch):
        flags = [*command, "--conf", job.path, "--json"]
        done = cluster.run(prefix / "bin/trainer", *flags, wrapper=enter).done
        assert done["rows"] == clicks.TRAIN_ROWS
    embedded, served = Checkpoint(job.checkpoints), Checkpoint(cluster.dir / "served")
    assert embedded.fingerprint() == served.fingerprint() and served.manifest["shards"] == 2

    query = [*enter, "pkg-config", "--cflags", "--libs", "sherd"]
    flags = output(*query, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()
    score = cluster.dir / "score"
    output(*enter, "cc", REPOSITORY / "examples/score.c", *flags, "-pthread", "-o", score)
    libraries = output(*enter, "ldd", score, LD_LIBRARY_PATH=prefix / "lib")
    assert f"libsherd.so.0 => {prefix}/lib/" in libraries


def assert_reads_parquet(cluster, enter):
    parquet.write_table(csv.read_csv(cluster.dir / "eval.csv"), cluster.dir / "eval.parquet")
    predict = [Path("/usr/bin/trainer"), "predict", "--conf", cluster.job({}).path, "--input"]
    from_text, from_parquet = (
        cluster.run(*predict, cluster.dir / name, wrapper=enter).stdout
        for name in ("eval.csv", "eval.parquet")
    )
    assert from_text and from_text == from_parquet


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="it needs Debian's dpkg-dev")
def test_the_package_installs_trains_and_is_removed(cluster):
    system = cluster.start(shutil.which("unshare"), "--mount", "sh", "-ec", THROWAWAY_SYSTEM)
    system.wait_for(lambda: system.stdout or system.status is not None, "the namespace")
    if not system.stdout:
        pytest.skip(f"it needs root, a mount namespace and overlayfs: {system.stderr}")
    enter = ["nsenter", f"--target={system.pid}", "--mount", "--wd"]

    folders = [f"BUILD={BUILD}", f"DEB_DIR={cluster.dir}"]
    output("make", "-C", REPOSITORY, "--assume-old=all", "deb-as-built", *folders)
    (package,) = cluster.dir.glob("sherd_*.deb")
    assert "libuv1" in output("dpkg-deb", "--field", package, "Depends")
    output(*enter, "dpkg", "--install", package)
    assert_trains_and_links(cluster, Path("/usr"), enter)
    if (BUILD / "libsherd_arrow.so").exists():
        assert_reads_parquet(cluster, enter)
    cuda = "libsherd_cuda.so"
    assert (cuda in output(*enter, "ls", "/usr/lib/sherd")) == (BUILD / cuda).exists()

    if shutil.which("systemd-analyze"):
        assert output(*enter, "getent", "passwd", "sherd").split(":")[5] == "/var/lib/sherd"
        examples, units = REPOSITORY / "conf/systemd", "/etc/systemd/system"
        drop_ins = f"{units}/trainer@daily.service.d"
        output(*enter, "install", "-Dm644", "-t", drop_ins, examples / "daily.conf")
        output(*enter, "install", "-m644", examples / "trainer@daily.timer", units)
        names = ["pserver.service", "trainer@x.service", "trainer@daily.timer"]
        verify = ["verify", "--man=no", *names, "trainer@daily.service", "trainer-serve@x.service"]
        verdict = cluster.run(shutil.which("systemd-analyze"), *verify, wrapper=enter).stderr
        assert not re.search("pserver|trainer", verdict)

    wants = "/etc/systemd/system/multi-user.target.wants"
    output(*enter, "mkdir", "-p", wants)
    for unit in ("pserver.service", "trainer@x.service", "trainer-serve@x.service"):
        output(*enter, "ln", "-s", f"/usr/lib/systemd/system/{unit}", wants)
    output(*enter, "dpkg", "--purge", "sherd")
    assert not re.search("pserver|trainer", output(*enter, "ls", wants))
    left = ["find", "/run/layers/usr/upper", "-type", "f,l"]
    assert not re.search("sherd|pserver|trainer", output(*enter, *left))


@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="this is not a git checkout")
def test_a_fresh_clone_builds_installs_trains_and_uninstalls(cluster):
    clone, prefix = cluster.dir / "clone", cluster.dir / "prefix"
    output("git", "clone", "--quiet", REPOSITORY, clone)
    make = ["make", "--silent", "-j2", "NVCC=", "SANITIZE=", "CFLAGS=-O0", f"PREFIX={prefix}"]
    output(*make, "-C", clone, "install")
    assert output("git", "-C", clone, "status", "--porcelain") == ""
    moved = clone.rename(cluster.dir / "moved")
    assert_trains_and_links(cluster, prefix)
    assert f"ExecStart={prefix}/bin/" in (prefix / "lib/systemd/system/pserver.service").read_text()
    output(*make, "-C", moved, "uninstall")
    assert output("find", prefix, "-type", "f,l") == ""


def test_warnings_are_fatal_only_on_request(tmp_path):
    header = tmp_path / "new.h"
    header.write_text('#warning "of a newer compiler"\n')
    make = ["make", "-sB", "-C", REPOSITORY, f"BUILD={tmp_path}", f"CPPFLAGS=-include {header}"]
    output(*make, tmp_path / "obj/common/base/clock.o", WERROR="")
    with pytest.raises(subprocess.CalledProcessError):
        output(*make, tmp_path / "obj/common/base/clock.o", WERROR=1)
    assert "WERROR=1" in (REPOSITORY / "scripts/test").read_text()
