#!/usr/bin/env python3
"""Checks sherd on this machine's GPUs, then measures it, and writes one report.

It needs NVIDIA's driver, and cuBLAS and NCCL either installed or among the wheels of this Python's
PyTorch. It builds and downloads nothing, and uses no network but loopback. Each part ends within
8 minutes, and replaces its own section of the report, so the parts may be run one at a time.
"""

import argparse
import ctypes
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

PART_LIMIT_S = 450
GPUS_MAX = 4
PYTEST = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-n4", "-q", "-rs", "--tb=short"]
BENCH = [sys.executable, "test/bench/gpu.py"]
PARTS = {
    "start": [*BENCH, "start"],
    "ops": ["build/test/test_gpu"],
    "replicas": ["build/test/test_replicas"],
    "models": [*PYTEST, "test/cluster/test_gpu_presets.py", "test/cluster/test_gpu_saves.py"],
    "jobs": [*PYTEST, "test/cluster/test_gpu.py"],
    "bench": [*BENCH, "compare", "--models", "deepfm-large"],
    "small": [*BENCH, "compare", "--models", "deepfm-small"],
    "profile": [*BENCH, "profile"],
}
HEADING = re.compile(r"^==== (\w+): .* ====$", re.MULTILINE)
# A unit test that has passed, before another that has. The last shows how far a part has come.
PASSED = re.compile(r"^ok \d+ .*\n(?=ok )", re.MULTILINE)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    add("--report", type=Path, default="gpu-report.txt", help="(default: gpu-report.txt)")
    add("--emulated", action="store_true", help="use the emulation, and no GPU")
    add(
        "--bench", default="", metavar="OPTIONS", help="for the benchmark, as in --bench='--rows 9'"
    )
    add("-k", metavar="WORDS", help="pytest's choice among the tests of models and jobs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    return options


def wheel_libraries():
    """Their folders differ between the wheels for CUDA 12 and 13."""
    patterns = "nvidia/*/lib/libcublas.so.*", "nvidia/*/lib/libnccl.so.*"
    return sorted(
        {path for root in sys.path for name in patterns for path in Path(root).glob(name)}
    )


def open_gpus():
    """Describes those that CUDA may use. The driver stays open, or else each of the hundreds of
    processes that follow could take seconds to start the cards anew."""
    advice = "To try the kit itself, pass --emulated."
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as cause:
        sys.exit(f"NVIDIA's driver does not load: {cause}. {advice}")
    count, version, device = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    error = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if error or count.value == 0:
        sys.exit(f"The driver finds no GPU (CUDA error {error}); see nvidia-smi. {advice}")
    driver.cuDriverGetVersion(ctypes.byref(version))
    cuda = f"{version.value // 1000}.{version.value % 1000 // 10}"
    gpus = []
    for ordinal in range(count.value):
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        gpus.append(f"{name.value.decode()}, with a driver for CUDA {cuda}")
    return gpus


def environment(tree, gpus, libraries):
    folders = [*(str(path.parent) for path in libraries), os.environ.get("LD_LIBRARY_PATH")]
    library = tree / "build" / ("" if gpus else "emulation") / "libsherd_cuda.so"
    if not library.exists():
        sys.exit("This kit was made where there was no nvcc, so it can run only --emulated.")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SHERD_", "PYTEST_"))}
    return inherited | {
        "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
        "PYTHONPATH": ":".join(filter(None, [str(tree / "python"), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "CK_TAP_LOG_FILE_NAME": "-",
        "NCCL_SOCKET_IFNAME": "lo",
        "TMPDIR": str(tree),
        "SHERD_CUDA_LIBRARY": str(library),
        **({"SHERD_TEST_GPUS": str(min(len(gpus), GPUS_MAX))} if gpus else {}),
    }


def run_part(command, tree, env):
    """Returns its verdict and its output."""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen(command, cwd=tree, env=env, start_new_session=True, **streams)
        try:
            verdict = "passed" if process.wait(PART_LIMIT_S) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            verdict = "FAILED, out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(0)
        return f"{verdict} after {time.monotonic() - start:.0f} s", PASSED.sub("", log.read())


def write_section(report, name, summary, text):
    """Keeps the report's other sections, in the order of the parts."""
    old = report.read_text() if report.exists() else ""
    starts = [match.start() for match in HEADING.finditer(old)]
    texts = (old[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False))
    sections = {HEADING.match(each)[1]: each for each in texts}
    if old and starts[:1] != [0]:
        sys.exit(f"{report} is no report of this kit; name another with --report.")
    sections[name] = f"==== {name}: {summary} ====\n{text.strip()}\n\n"
    report.write_text("".join(sections.get(each, "") for each in ["machine", *PARTS]))
    print(sections[name], end="", flush=True)


def describe_machine(gpus, libraries):
    lines = [
        *(f"GPU {number}: {gpu}" for number, gpu in enumerate(gpus)),
        f"{len(os.sched_getaffinity(0))} cores; {platform.platform()}",
        f"Python {platform.python_version()}",
        *(f"From a wheel: {path}" for path in libraries),
    ]
    return "\n".join(lines)


def main():
    options = parse_options()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("The kit needs Python 3.11 or later.")
    # A part has a session of its own, so only this process's clean-up ends it.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: sys.exit("Stopped. The report has the parts that ended."))
    gpus = [] if options.emulated else open_gpus()
    libraries = wheel_libraries()
    summary = f"GPUs: {len(gpus)}" if gpus else "emulated, which says nothing about a real GPU"
    write_section(options.report, "machine", summary, describe_machine(gpus, libraries))
    verdicts = {}
    with tempfile.TemporaryDirectory(prefix="sherd-") as folder:
        tree = Path(folder)
        with tarfile.open(Path(__file__).resolve().with_name("kit.tar.gz")) as archive:
            archive.extraction_filter = lambda member, _: member
            archive.extractall(tree)
        env = environment(tree, gpus, libraries)
        for name in (name for name in PARTS if name in (options.parts or PARTS)):
            command = list(PARTS[name])
            if command[: len(BENCH)] == BENCH:
                command += shlex.split(options.bench)
            elif command[: len(PYTEST)] == PYTEST and options.k:
                command += ["-k", options.k]
            verdicts[name], text = run_part(command, tree, env)
            write_section(options.report, name, verdicts[name], text)
    print(*(f"{name}: {verdict}" for name, verdict in verdicts.items()), sep="\n")
    print(f"The report is {options.report}")
    return any(verdict.startswith("FAILED") for verdict in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
