"""Calls into libsherd through ctypes, which releases the GIL for the length of each call."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sherd._errors import DivergedError, Error, InvalidError, StaleError, UnavailableError

# An installed package has the library and the programs in bin/, and a checkout in its build/.
BINARIES = Path(__file__).with_name("bin")
if not BINARIES.is_dir():
    BINARIES = Path(__file__).resolve().parents[2] / "build"

ERROR_BYTES = 1024  # The size of struct sherd_error.
_Error = ctypes.c_char * ERROR_BYTES
# By enum sherd_status.
_ERRORS = {
    1: InvalidError,
    2: DivergedError,
    3: UnavailableError,
    4: UnavailableError,
    5: StaleError,
}

_library = ctypes.CDLL(str(BINARIES / "libsherd.so.0"))


def function(name: str, result: type | None, *arguments: type) -> Callable[..., Any]:
    """A function of sherd.h, with the ctypes of its result and its arguments."""
    found = _library[name]
    found.restype, found.argtypes = result, arguments
    return found


def checked(name: str, *arguments: type) -> Callable[..., None]:
    """A function that returns a status, less its last argument, `err`. A failure is raised."""
    return functools.partial(_call, function(name, ctypes.c_int, *arguments, ctypes.c_char_p))


def _call(found: Callable[..., int], *arguments: object) -> None:
    error = _Error()
    if status := found(*arguments, error):
        raise _ERRORS.get(status, Error)(error.value.decode(errors="replace"))
