"""Trains and scores sherd's models from Python. docs/python.md is the manual."""

import importlib
from typing import TYPE_CHECKING

from sherd._errors import DivergedError, Error, InvalidError, StaleError, UnavailableError

__all__ = ["DivergedError", "Error", "InvalidError", "StaleError", "UnavailableError"]

if not TYPE_CHECKING:

    def __getattr__(name):
        # PyTorch is optional, and slow to import.
        if name == "torch":
            return importlib.import_module("sherd.torch")
        raise AttributeError(f"module 'sherd' has no attribute '{name}'")
