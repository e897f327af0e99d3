"""Turns data frames into Arrow tables and files. What a value means is left to the C code."""

import datetime
import decimal
import itertools
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy
import pyarrow
import pyarrow.parquet

# The trainer mixes whole row groups, so small ones suit a frame that is sorted by label or user.
_ROW_GROUP_ROWS = 8192
_PLAIN_NUMBERS = {int, float, numpy.int64, numpy.float64}


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class _PandasFrame(Protocol):
    def items(self) -> Iterable[tuple[Any, Any]]: ...

    @property
    def columns(self) -> Any: ...


Frame: TypeAlias = _ArrowStream | _PandasFrame | Sequence[Mapping[str, Any]]


def _is_pandas(value: object) -> bool:
    # Whoever has such a frame has imported pandas.
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _is_records(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(row, Mapping) for row in value)


def _is_stream(value: object) -> bool:
    # A Series of pandas or Polars has a stream too, but it has no columns.
    return hasattr(value, "__arrow_c_stream__") and not hasattr(value, "to_list")


def is_frame(value: Any) -> bool:
    return _is_pandas(value) or _is_stream(value) or (_is_records(value) and len(value) > 0)


def to_table(frame: Any) -> pyarrow.Table:
    if _is_pandas(frame):
        columns = list(frame.items())
    elif _is_records(frame):
        names = dict.fromkeys(name for row in frame for name in row)
        columns = [(name, [row.get(name) for row in frame]) for name in names]
    elif _is_stream(frame):
        return pyarrow.RecordBatchReader.from_stream(frame).read_all()
    else:
        raise TypeError(
            "expected a frame of pandas, Polars or Arrow, or a list of dicts, "
            f"but got a {type(frame).__name__}"
        )
    arrays = [_to_array(values) for _, values in columns]
    return pyarrow.Table.from_arrays(arrays, names=[str(name) for name, _ in columns])


def _to_array(values: Any) -> pyarrow.Array:
    """Values that fit no one type of Arrow's become text, which means the same to sherd."""
    try:
        array = pyarrow.array(values, from_pandas=True)
    except (pyarrow.ArrowException, OverflowError, TypeError):
        return _to_text(values)
    kind = array.type.value_type if pyarrow.types.is_dictionary(array.type) else array.type
    # pandas stores its periods and intervals as bare numbers, and Parquet has no empty struct.
    is_odd = isinstance(kind, pyarrow.ExtensionType) or kind == pyarrow.struct([])
    return _to_text(values) if is_odd or _was_coerced(values, array) else array


def _was_coerced(values: Any, array: pyarrow.Array) -> bool:
    """Arrow gives mixed objects one type: after a date, a time is cut and 1 is a day in 1970."""
    has_objects = isinstance(values, list) or values.dtype == object
    if not has_objects or not pyarrow.types.is_primitive(array.type):
        return False
    present = itertools.compress(values, array.is_valid().to_numpy(zero_copy_only=False))
    kinds = set(map(type, present))
    return len(kinds) > 1 and not kinds <= _PLAIN_NUMBERS


def _to_text(values: Iterable[Any]) -> pyarrow.Array:
    return pyarrow.array([_text_of(value) for value in values], pyarrow.large_string())


def _text_of(value: object) -> str | None:
    if isinstance(value, list | tuple | set | numpy.ndarray):
        return json.dumps([_text_of(item) for item in value], ensure_ascii=False)
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    elif isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    elif isinstance(value, decimal.Decimal):
        value = f"{value.normalize(decimal.Context(prec=decimal.MAX_PREC)):f}"
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    is_missing = value is None or (not isinstance(value, str) and text in ("nan", "NaT", "<NA>"))
    return None if is_missing else text


def write_parquet(table: pyarrow.Table, path: Path) -> None:
    """The bytes do not depend on the table's chunks, so a resumed job knows its data again."""

    def plain_schema(*, decodes: bool) -> pyarrow.Schema:
        return pyarrow.schema([(f.name, _plain(f.type, decodes)) for f in table.schema])

    # Arrow cannot decode a dictionary of views in one cast.
    table, schema = table.cast(plain_schema(decodes=False)), plain_schema(decodes=True)
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for first in range(0, len(table), _ROW_GROUP_ROWS):
            writer.write_table(table.slice(first, _ROW_GROUP_ROWS).cast(schema).combine_chunks())


def _plain(kind: pyarrow.DataType, decodes: bool) -> pyarrow.DataType:
    """A dictionary that is not decoded would be written whole into each row group."""
    if pyarrow.types.is_dictionary(kind):
        values = kind.value_type
        values = pyarrow.large_string() if pyarrow.types.is_string_view(values) else values
        return values if decodes else pyarrow.dictionary(kind.index_type, values, kind.ordered)
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([(field.name, _plain(field.type, decodes)) for field in kind])
    if pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        return pyarrow.large_list(_plain(kind.value_type, decodes))
    return kind
