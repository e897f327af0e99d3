"""Hatchling's hook, which builds libsherd and the programs, and puts them into the wheel."""

import importlib.util
import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        make = ["make", "--silent", "-C", self.root, f"-j{len(os.sched_getaffinity(0))}"]
        # Where make knows an Arrow, a checkout's build may be linked to it already.
        if "ARROW_ROOT" not in os.environ and not Path(self.root, ".tools/arrow").exists():
            pyarrow = importlib.util.find_spec("pyarrow")
            assert pyarrow is not None and pyarrow.origin is not None, "it is a build requirement"
            make.append(f"ARROW_ROOT={Path(pyarrow.origin).parent}")
        self._staged = tempfile.TemporaryDirectory()
        if subprocess.run([*make, "wheel-files", f"WHEEL_FILES={self._staged.name}"]).returncode:
            raise SystemExit(
                "sherd did not build. It needs make, a C and a C++ compiler, and the libraries "
                "that `scripts/deps build` installs: see docs/python.md"
            )
        # An editable package uses the checkout's build/.
        if version != "editable":
            build_data["force_include"][self._staged.name] = "sherd/bin"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._staged.cleanup()
