"""Starts the scripts in peers/, each in its own environment, and gives them orders."""

import contextlib
import functools
import json
import os
import subprocess
from typing import NamedTuple

import harness
from harness import CannotRun

# TensorFlow and PaddlePaddle listen on every interface, so they get a network of their own.
OWN_NETWORK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "-"]
VARIABLES = {
    "PYTHONPATH": str(harness.ROOT / "test/bench"),
    "NO_GCE_CHECK": "true",  # Or TensorFlow may look for a cloud's metadata server.
    "FLAGS_enable_pir_api": "0",  # PaddlePaddle's servers need its older kind of program.
    "THP_MEM_ALLOC_ENABLE": "1",  # Huge pages for PyTorch's large tensors.
    # glibc would otherwise return each batch's tensors to the kernel, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class Script(NamedTuple):
    environment: str
    arguments: list[str]
    launcher: list[str] = []


SCRIPTS = {
    "PyTorch, stock": Script("pytorch", ["peers.stock_pytorch"]),
    "PyTorch, tuned": Script("pytorch", ["peers.tuned_pytorch"]),
    "TorchRec": Script("pytorch", ["peers.torchrec_fused"]),
    "Vowpal Wabbit": Script("vw", ["peers.vowpal_wabbit"]),
    "Vowpal Wabbit, sharded": Script("vw", ["peers.vowpal_wabbit", "sharded"]),
    "TensorFlow, one server": Script("tensorflow", ["peers.tensorflow_ps"], OWN_NETWORK),
    "PaddlePaddle, one server": Script("paddle", ["peers.paddle_ps"], OWN_NETWORK),
}


def installed(environment, path):
    """The path of a file that scripts/deps installs."""
    if not (harness.PEERS / environment / path).exists():
        raise CannotRun(f"scripts/deps could not install {harness.PEERS.name}/{environment}")
    return harness.PEERS / environment / path


@functools.cache
class Peer:
    """One for each name. Its script starts at the first order, and ends when we close its input."""

    def __init__(self, name):
        self.script = SCRIPTS[name]
        self.log = harness.BUILD / f"bench-data/{'-'.join(self.script.arguments)}.log"
        self.process = None

    def train(self, folder, hidden, rows, batch_size=None):
        if not self.process:
            python = installed(self.script.environment, "bin/python")
            with open(self.log, "w") as log:
                self.process = subprocess.Popen(
                    [*self.script.launcher, python, "-m", *self.script.arguments],
                    cwd=self.log.parent,  # PaddlePaddle leaves files there.
                    env=os.environ | VARIABLES,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                )
        order = {"folder": str(folder), "hidden": hidden, "timeout_s": 120 + rows // 5000}
        order["batch_size"] = batch_size
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(order), file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        self.process.communicate()
        self.process = None
        cause = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise CannotRun(f"{cause} (see {self.log.name})")
