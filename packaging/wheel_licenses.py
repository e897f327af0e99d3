"""Copies a wheel into a folder, with the licences of the libraries that auditwheel has added.

    python wheel_licenses.py WHEEL FOLDER

The texts are those of the Debian packages that own the libraries. The wheel's bill of materials
cannot name them all: it misses a library that dpkg knows under /lib, and not under /usr/lib.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from auditwheel.wheeltools import InWheel

COMMON = Path("/usr/share/common-licenses")
PREFACE = """\
sherd.libs has libraries from these packages, changed only in the names by which they are loaded.
Each one's notices are in NAME.copyright, and the licences that they cite are in common-licenses.
On the system that built this wheel, `apt-get source NAME` gives a package's source.

"""


def package_of(library: Path) -> tuple[str, str]:
    """The name and the version of the package from which auditwheel took a library."""
    original = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
    found = subprocess.run(["dpkg-query", "-S", f"*/{original}"], capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"{original} comes from no package, so its licence is not known")
    owner = re.split("[:,] ", found.stdout)[0]
    version = subprocess.check_output(["dpkg-query", "-Wf", "${Version}", owner], text=True)
    return owner.partition(":")[0], version


def add_licenses(root: Path) -> None:
    (info,) = root.glob("*.dist-info")
    packages = dict(map(package_of, root.glob("sherd.libs/*")))
    folder = info / "licenses/sherd.libs"
    (folder / COMMON.name).mkdir(parents=True)
    for name in packages:
        notice = Path("/usr/share/doc", name, "copyright")
        if not notice.exists():
            sys.exit(f"{notice} is missing, and the wheel may not be passed on without it")
        shutil.copyfile(notice, folder / f"{name}.copyright")
        named = re.findall(rf"{COMMON}/([\w.-]*\w)", notice.read_text(errors="replace"))
        for text in filter(Path.exists, (COMMON / license for license in named)):
            shutil.copyfile(text, folder / COMMON.name / text.name)
    listing = "".join(f"{name} {version}\n" for name, version in sorted(packages.items()))
    (folder / "README").write_text(PREFACE + listing)


if __name__ == "__main__":
    wheel, output = map(Path, sys.argv[1:])
    output.mkdir(parents=True, exist_ok=True)
    with InWheel(wheel, output / wheel.name) as unpacked:
        add_licenses(unpacked)
