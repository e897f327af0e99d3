"""The Python package from a git URL, and as a wheel for other machines."""

import re
import subprocess

from harness import REPOSITORY, process, wheels

# What auditwheel leaves to the machine.
SYSTEM = r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|z)\.so.*)"


def test_a_git_url_builds_and_installs(cluster, monkeypatch):
    monkeypatch.setattr(process, "PATIENCE_S", 1200)
    (arrow,) = REPOSITORY.glob(".tools/arrow/lib/python3*/site-packages/pyarrow")
    env = {"ARROW_ROOT": str(arrow)}
    wheels.assert_works(cluster, wheels.pip_install(cluster, f"git+{REPOSITORY.as_uri()}", env))


def test_the_wheel_carries_its_libraries(cluster):
    subprocess.run([REPOSITORY / "packaging/wheel.sh", cluster.dir], check=True)
    (wheel,) = cluster.dir.glob("sherd-*-py3-none-manylinux*.whl")
    folder = wheels.pip_install(cluster, wheel)
    wheels.assert_works(cluster, folder)
    (licenses,) = folder.glob("sherd-*.dist-info/licenses/sherd.libs")
    assert "LGPL" in next(licenses.glob("libmicrohttpd*.copyright")).read_text()
    assert "GNU LESSER" in (licenses / "common-licenses/LGPL-2.1").read_text()
    for name in "trainer", "pserver", "libsherd.so.0", "libsherd_arrow.so":
        listing = subprocess.check_output(["ldd", folder / "sherd/bin" / name], text=True)
        for library, path in re.findall(r"(\S+) => (\S+)", listing):
            assert path.startswith(str(folder)) or re.fullmatch(SYSTEM, library), listing
