"""Long and large runs, on the harness of test/cluster. Each file is a part of scripts/soak."""

import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def isolated():
    if "SHERD_ISOLATED" not in os.environ:
        pytest.skip("it changes mounts and the network, so only scripts/soak may run it")


@pytest.fixture
def report(request, capsys):
    """Prints a line of figures."""

    def show(text):
        with capsys.disabled():
            print(f"\n{request.path.stem.removeprefix('test_')}: {text}", flush=True)

    return show
