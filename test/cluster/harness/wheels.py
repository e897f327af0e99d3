"""The Python package, installed by pip into a folder of the test's own."""

import sys

from . import clicks

SCRIPT = """
import sys, pyarrow.csv, sherd
model = sherd.train("job.yaml", {"data.train": pyarrow.csv.read_csv("train.csv")})
print(*(f"{score:.9g}" for score in model.predict(pyarrow.csv.read_csv("eval.csv"))), sep="\\n")
assert sherd.__file__.startswith(sys.argv[1]) and "torch" not in sys.modules
"""


def pip_install(cluster, source, env=None):
    """Uses no network: what builds and runs the package comes from the tests' own Python."""
    folder = cluster.dir / "installed"
    flags = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    command = ["-m", "pip", "install", *flags, "--target", folder, source]
    cluster.run(sys.executable, *command, env={"MAKEFLAGS": "", "SANITIZE": ""} | (env or {}))
    return folder


def assert_works(cluster, folder):
    env = {"PYTHONPATH": str(folder)}
    job = cluster.job()
    job.path = job.path.rename(cluster.dir / "job.yaml")
    printed = cluster.run(sys.executable, "-c", SCRIPT, folder, env=env).stdout
    assert printed == job.predict()

    launch = ["launch", "--conf", job.path, "--pservers", 2, "--set", "checkpoint.dir=served"]
    done = cluster.run(folder / "bin/trainer", *launch, "--json", env=env).done
    assert done["rows"] == clicks.TRAIN_ROWS
    assert "pserver" in cluster.run(folder / "bin/pserver", "--version", env=env).stdout
    assert (folder / "sherd/py.typed").exists()
    assert not [path for path in folder.rglob("*") if path.is_symlink()]
