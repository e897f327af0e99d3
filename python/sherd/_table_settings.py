"""Turns a table's arguments, which are named as in the job file, into fields of sherd.h."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from sherd._errors import InvalidError

# In the order of sherd.h's enums.
OPTIMIZERS = ("sgd", "adagrad", "adam", "ftrl", "rowwise_adagrad")
DECAYS = ("none", "linear", "cosine")
PRECISIONS = ("fp32", "fp16", "bf16")

_RATES = {"sgd": 0.1, "adam": 0.001}
_OTHER_RATE = 0.05
_STEP_KEYS = ("warmup_steps", "decay_steps")
_FLOAT_KEYS = ("lr", "epsilon", "beta1", "beta2", "initial_accumulator", "l1", "l2", "final_lr")


def choice(key: str, value: str, words: Sequence[str]) -> int:
    if value not in words:
        raise InvalidError(f"{key} is {value!r}, and must be one of {', '.join(words)}")
    return words.index(value)


def counts(**values: Any) -> dict[str, int]:
    """Each is a whole number, or None for the default. ctypes would let a negative one wrap."""
    for key, value in values.items():
        if value is not None and not (hasattr(value, "__index__") and 0 <= value < 2**63):
            raise InvalidError(f"{key} is {value!r}, and must be a whole number of 0 or more")
    return {key: operator.index(value or 0) for key, value in values.items()}


def milliseconds(key: str, seconds: float) -> int:
    if not 0.001 <= seconds <= 1e9:
        raise InvalidError(f"{key} is {seconds!r}, and must be from 0.001 to 1e9 seconds")
    return round(1000 * seconds)


def optimizer_fields(optimizer: str | Mapping[str, Any], lr: float | None) -> dict[str, Any]:
    given: dict[str, Any] = (
        dict(optimizer) if isinstance(optimizer, Mapping) else {"type": optimizer}
    )
    if lr is not None and given.setdefault("lr", lr) != lr:
        raise InvalidError("lr is given twice: by itself, and in the optimizer")
    for key in given:
        choice("a key of the optimizer", key, ("type", *_FLOAT_KEYS, *_STEP_KEYS, "decay"))
    kind = given.get("type", "adagrad")
    fields: dict[str, Any] = {
        "optimizer": choice("the optimizer", kind, OPTIMIZERS),
        "lr": _RATES.get(kind, _OTHER_RATE),
        "decay": choice("decay", given.get("decay", "none"), DECAYS),
        **counts(**{key: given.get(key) for key in _STEP_KEYS}),
    }
    for key in given.keys() & _FLOAT_KEYS:
        value = float(given[key])
        needs_more = key in ("lr", "epsilon")
        if not (value > 0 if needs_more else value >= 0):
            least = "above 0" if needs_more else "0 or more"
            raise InvalidError(f"{key} is {value!r}, and must be {least}")
        # To libsherd, 0 is the default beta.
        fields[key] = -1 if key.startswith("beta") and value == 0 else value
    return fields
