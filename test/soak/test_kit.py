"""The GPU kit, on a system that has Python and a C library, no network, and nothing of ours."""

import _ctypes
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest
from harness import BUILD, process

KIT = BUILD / "gpu-kit"
SMALL = "--bench='--rows 999 --batch-size 64 --repeats 1 --models deepfm-small'"
WHEELS = "/wheels/nvidia/cu13/lib"
INSIDE = """
ip link set lo up
mount -t proc proc {root}/proc
mount --rbind /dev {root}/dev
for path in {mounts}; do mount --bind -o ro ${{path%:*}} {root}${{path#*:}}; done
PYTHONPATH=/wheels PATH=/usr/bin:/bin TMPDIR=/tmp exec {chroot} {root} /kit/run {options}
"""
# All that the kit's script asks of the driver.
DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "a mock"); return 0; }
"""


def linked_by(path):
    return re.findall(r"/\S+", subprocess.run(["ldd", path], capture_output=True, text=True).stdout)


class BareSystem:
    def __init__(self, cluster):
        self.cluster, self.root, self.mounts = cluster, cluster.dir / "root", []
        python = Path(sys.executable).resolve()
        for path in python, *linked_by(getattr(_ctypes, "__file__", python)):
            self.install(path)
        for tool in "env", "setpriv", "bash", "cat", "sleep":
            self.install(shutil.which(tool), f"/usr/bin/{tool}")
        if not (self.root / "usr/bin/python3").exists():
            (self.root / "usr/bin/python3").symlink_to(python)
        (self.root / "bin").symlink_to("usr/bin")
        (self.root / "usr/bin/sh").symlink_to("bash")
        library = sysconfig.get_path("stdlib")
        for folder in "/proc", "/dev", "/tmp", library, WHEELS:
            (self.root / folder[1:]).mkdir(parents=True)
        self.mounts.append(f"{library}:{library}")
        shutil.copytree(KIT, self.root / "kit")
        assert not list(self.root.rglob("libuv*"))

    def install(self, path, name=None):
        """With the libraries that it links."""
        for source, target in [(path, name or path), *((p, p) for p in linked_by(path))]:
            copy = self.root / str(target).lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)

    def install_driver(self):
        built = self.cluster.dir / "libcuda.so.1"
        compile_it = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", built]
        subprocess.run(compile_it, input=DRIVER, text=True, check=True)
        self.install(built, "/usr/lib/libcuda.so.1")

    def run(self, options, status):
        """Returns the report, or without one what the kit has said."""
        script = INSIDE.format(
            root=self.root,
            mounts=" ".join(self.mounts),
            chroot=shutil.which("chroot"),
            options=options,
        )
        run = self.cluster.start(shutil.which("unshare"), "--mount", "--net", "sh", "-ec", script)
        assert run.wait(None).status == status, run.stdout + run.stderr
        report = self.root / "gpu-report.txt"
        return report.read_text() if report.exists() else run.stderr


@pytest.fixture
def system(cluster, monkeypatch):
    monkeypatch.setattr(process, "PATIENCE_S", 1200)
    return BareSystem(cluster)


def verdicts(text):
    return dict(re.findall(r"^==== (\w+): (passed|FAILED)", text, re.MULTILINE))


def test_every_part_passes_against_the_emulation(system, report):
    size = sum(path.stat().st_size for path in KIT.iterdir())
    assert size < 25e6
    text = system.run(f"--emulated {SMALL}", 0)
    assert list(verdicts(text).values()) == 8 * ["passed"]
    assert "1 GPU passed NCCL's self-test" in text
    assert re.search(r"\n  bf16 +\d", text) and "What the host can feed" in text
    counts = re.findall(r"\d+ passed(?:, \d+ skipped)?|Checks: \d+", text)
    report(f"{size / 1e6:.1f} MB; {'; '.join(counts)}")


def test_a_machine_with_no_driver_is_told_so(system):
    assert "pass --emulated" in system.run("", 1)


def test_the_cuda_library_finds_cublas_among_wheels(system):
    """It loads, and gets as far as the driver, which is a mock."""
    with tarfile.open(KIT / "kit.tar.gz") as archive:
        if "./build/libsherd_cuda.so" not in archive.getnames():
            pytest.skip("the kit was made without nvcc")
    system.install_driver()
    assert "the CUDA library does not load" in system.run("start", 1)
    for path in map(Path, linked_by(BUILD / "libsherd_cuda.so")):
        if path.name.startswith("libcublas"):
            (system.root / WHEELS[1:] / path.name).touch()
            system.mounts.append(f"{path}:{WHEELS}/{path.name}")
        else:
            system.install(path)
    text = system.run("start", 1)
    assert "GPU 0: a mock" in text and f"From a wheel: {WHEELS}/libcublas.so" in text
    assert verdicts(text) == {"start": "FAILED"} and "no GPU can be used" in text
