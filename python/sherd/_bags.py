"""nn.EmbeddingBag's ways of passing bags of ids, and the pooling of their rows."""

from ctypes import byref, c_size_t, c_void_p
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from sherd._errors import InvalidError
from sherd._library import checked, function

MODES = ("sum", "mean", "max")
_FEW_IDS = 2048
_CPU = torch.device("cpu")

_distinct = checked("sherd_distinct_ids", c_void_p, c_size_t, c_void_p, c_void_p, c_void_p)
_add_gradients = function(
    "sherd_add_bag_gradients", None, c_void_p, c_size_t, c_size_t, c_void_p, c_void_p, c_void_p
)


class Bags(NamedTuple):
    ids: Tensor  # Flat, and on the CPU.
    bounds: Tensor | None  # int32: where each bag starts, and the end. None if each has one id.
    weights: Tensor | None  # One for each entry of a bag.
    numbers: Tensor | None = None  # int32: each entry's place in `ids`, if they are distinct.


def host_ids(ids: Tensor, what: str = "ids") -> Tensor:
    """A copy, since the caller may use its tensor again before the table has stepped."""
    if not isinstance(ids, Tensor) or ids.is_floating_point() or ids.dtype == torch.bool:
        found = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
        raise InvalidError(f"{what} must be a tensor of integers, and not {found}")
    return ids.to(_CPU, torch.int64, copy=True, memory_format=torch.contiguous_format)


def _bounds(offsets: Tensor, count: int, include_last_offset: bool) -> Tensor:
    starts = host_ids(offsets, "offsets").numpy()
    if starts.ndim != 1:
        raise InvalidError("offsets must have 1 dimension")
    bounds = starts if include_last_offset else numpy.append(starts, count)
    if len(bounds) == 0 or bounds[0] != 0 or bounds[-1] > count or (bounds[1:] < bounds[:-1]).any():
        raise InvalidError(f"offsets must start at 0, never fall, and end within the {count} ids")
    return torch.from_numpy(bounds.astype(numpy.int32))


def parse(
    input: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    include_last_offset: bool,
) -> Bags:
    ids = host_ids(input)
    if ids.numel() >= 2**31:
        raise InvalidError("one call takes under 2**31 ids")
    if weights is not None:
        if mode != "sum" or weights.shape != ids.shape:
            raise InvalidError("per_sample_weights need mode='sum', and the shape of the input")
        weights = weights.reshape(-1)
    if ids.dim() == 2 and offsets is None:
        count, length = ids.shape
        bounds = (
            None
            if length == 1
            else torch.arange(count + 1, dtype=torch.int32, device="cpu") * length
        )
        return Bags(ids.view(-1), bounds, weights)
    if ids.dim() != 1 or offsets is None:
        raise InvalidError("the input must have 2 dimensions and no offsets, or 1 and offsets")
    bounds = _bounds(offsets, len(ids), include_last_offset)
    ends = bounds.numpy()
    end = int(ends[-1])
    has_one_each = end == len(ends) - 1 and (ends[1:] > ends[:-1]).all()
    return Bags(
        ids[:end], None if has_one_each else bounds, None if weights is None else weights[:end]
    )


def without(bags: Bags, padding: int) -> Bags:
    is_kept = bags.ids != padding
    kept_before = torch.nn.functional.pad(is_kept.cumsum(0, dtype=torch.int32), (1, 0))
    bounds = kept_before if bags.bounds is None else kept_before[bags.bounds.long()]
    return Bags(bags.ids[is_kept], bounds, None if bags.weights is None else bags.weights[is_kept])


def is_plain(bags: Bags, mode: str) -> bool:
    """Whether each id's gradient is that of its bag, or a share of it."""
    return bags.weights is None and (bags.bounds is None or mode != "max")


def numbered(bags: Bags) -> Bags:
    """The same bags, with each id listed once, unless they are quicker as they are."""
    bounds = bags.bounds
    if bounds is None:
        if bags.ids.numel() < _FEW_IDS:
            return bags
        bounds = torch.arange(bags.ids.numel() + 1, dtype=torch.int32, device="cpu")
    ids, numbers = torch.empty_like(bags.ids), torch.empty_like(bags.ids, dtype=torch.int32)
    count = c_size_t()
    _distinct(bags.ids.data_ptr(), ids.numel(), ids.data_ptr(), byref(count), numbers.data_ptr())
    return Bags(ids[: count.value], bounds, bags.weights, numbers)


def pool(bags: Bags, rows: Tensor, mode: str) -> Tensor:
    """`rows` has one for each of `bags.ids`."""
    weights = None if bags.weights is None else bags.weights.to(rows)
    if bags.bounds is None or bags.numbers is None:
        return rows if weights is None else rows * weights.unsqueeze(1)
    numbers, bounds = bags.numbers.to(rows.device), bags.bounds.to(rows.device)
    return torch.nn.functional.embedding_bag(
        numbers, rows, bounds, mode=mode, per_sample_weights=weights, include_last_offset=True
    )


def row_gradients(bags: Bags, gradient: Tensor, mode: str) -> Tensor:
    """What autograd would make of pool() for plain bags, but with no sort of the ids."""
    if bags.bounds is None or bags.numbers is None:
        return gradient
    if mode == "mean":
        gradient = gradient / bags.bounds.diff().clamp(min=1).unsqueeze(1)
    gradient = gradient.contiguous()
    sums = gradient.new_zeros(bags.ids.numel(), gradient.shape[1])
    places = bags.bounds.data_ptr(), bags.numbers.data_ptr()
    _add_gradients(gradient.data_ptr(), *gradient.shape, *places, sums.data_ptr())
    return sums
