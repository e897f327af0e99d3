"""The commands that pip installs. Each becomes the program of its name, in the same process."""

import os
import sys
from typing import NoReturn

from sherd._library import BINARIES


def trainer() -> NoReturn:
    os.execv(BINARIES / "trainer", sys.argv)


def pserver() -> NoReturn:
    os.execv(BINARIES / "pserver", sys.argv)
