"""Trains and scores sherd's models from Python. docs/python.md is the manual."""

import importlib
from typing import TYPE_CHECKING

from sherd._errors import (
    DataWarning,
    DivergedError,
    Error,
    InvalidError,
    StaleError,
    UnavailableError,
)

__all__ = [
    "DataWarning",
    "DivergedError",
    "Error",
    "InvalidError",
    "Model",
    "StaleError",
    "UnavailableError",
    "train",
]

if TYPE_CHECKING:
    from sherd._model import Model
    from sherd._train import train
else:
    _HOMES = {"Model": "sherd._model", "train": "sherd._train"}

    # PyTorch is optional, and the commands `trainer` and `pserver` should not wait for pyarrow.
    def __getattr__(name):
        if name == "torch":
            return importlib.import_module("sherd.torch")
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'sherd' has no attribute '{name}'")

    def __dir__():
        return [*globals(), *_HOMES]
