"""pip installs the package from this checkout's build. test/soak/test_pip.py builds it anew."""

import pytest
from harness import REPOSITORY, wheels


@pytest.mark.slow
def test_the_installed_package_trains_scores_and_brings_the_programs(cluster):
    wheels.assert_works(cluster, wheels.pip_install(cluster, REPOSITORY))
