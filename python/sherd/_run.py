"""One call of sherd_model_run_arrow, and the warnings that a frame's calls add up to."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_char, c_char_p, c_int, c_size_t, c_uint64

from sherd._errors import InvalidError
from sherd._library import ERROR_BYTES

_ON_ERROR = (None, "fail", "skip")  # By enum sherd_on_error.
_UNSEEN_SHARE_MAX = 0.9  # As for `trainer predict`.
_VALUES_MIN = 10  # Fewer may all be of one new user.


class _FieldCounts(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("values", c_uint64), ("unseen", c_uint64)]


class Run(ctypes.Structure):
    """A struct sherd_run, for the part of a frame that starts at `first_row`."""

    _fields_ = [
        ("on_error", c_int),
        ("fields", POINTER(_FieldCounts)),
        ("skipped_rows", c_size_t),
        ("first_skipped", c_char * ERROR_BYTES),
    ]

    def __init__(self, first_row: int, on_error: str | None, field_count: int) -> None:
        if on_error not in _ON_ERROR:
            raise InvalidError(f"on_error is {on_error!r}, and must be 'fail' or 'skip'")
        self.first_row, self.counts = first_row, (_FieldCounts * field_count)()
        super().__init__(_ON_ERROR.index(on_error), self.counts)

    def in_frame(self, message: str) -> str:
        """libsherd's message, with its row counted from the frame's start."""
        return re.sub(r"^rows\[(\d+)", lambda m: f"rows[{self.first_row + int(m[1])}", message)


def warnings_of(runs: Sequence[Run]) -> Iterator[str]:
    if skipping := [run for run in runs if run.skipped_rows]:
        count = sum(run.skipped_rows for run in skipping)
        first = skipping[0].in_frame(skipping[0].first_skipped.decode(errors="replace"))
        yield f"{count} of the rows gave NaN, for being wrong. The first is {first}"
    for parts in zip(*(run.counts for run in runs), strict=True):
        values, unseen = sum(part.values for part in parts), sum(part.unseen for part in parts)
        if values >= _VALUES_MIN and unseen >= _UNSEEN_SHARE_MAX * values:
            yield (
                f"field '{parts[0].name.decode()}': {unseen / values:.0%} of its values are "
                "unseen. They add nothing to a score: check that they are spelled as in training"
            )
