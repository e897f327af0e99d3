"""sherd.Model: libsherd's model, with frames going in and NumPy's arrays coming out."""

import ctypes
import os
import warnings
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy
import pyarrow
from numpy.typing import NDArray

from sherd._errors import DataWarning, InvalidError
from sherd._frames import Frame, to_table
from sherd._library import checked, function
from sherd._run import Run, warnings_of
from sherd._trainer_process import run_trainer

Floats: TypeAlias = NDArray[numpy.float32]
OnError: TypeAlias = Literal["fail", "skip"] | None

# The rows of one call into libsherd. Threads share the calls, and Ctrl-C waits for no more.
_CALL_ROWS = 16384


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("element", c_int),
        ("rows", c_size_t),
        ("columns", c_size_t),
        ("data", c_void_p),
    ]


_ELEMENTS = [numpy.float32, numpy.int64]  # By enum sherd_element.

_open = checked("sherd_model_open", c_char_p, c_void_p)
_close = function("sherd_model_close", None, c_void_p)
_step = function("sherd_model_step", c_uint64, c_void_p)
_label_count = function("sherd_model_label_count", c_size_t, c_void_p)
_field_count = function("sherd_model_field_count", c_size_t, c_void_p)
_label_name = function("sherd_model_label_name", c_char_p, c_void_p, c_size_t)
_score = checked("sherd_model_score_labels", c_void_p, c_char_p, c_void_p, c_size_t, c_void_p)
_layer_dim = checked("sherd_model_layer_dim", c_void_p, c_char_p, c_void_p)
_run_arrow = checked(
    "sherd_model_run_arrow", c_void_p, c_char_p, c_void_p, c_size_t, c_void_p, c_void_p
)
_onnx_inputs = checked("sherd_model_onnx_inputs", c_void_p, c_char_p, c_void_p, c_void_p, c_void_p)
_free_tensors = function("sherd_tensors_free", None, c_void_p, c_size_t)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Stream:
    """A table as an argument of ctypes: a struct ArrowArrayStream, which lasts as this does."""

    def __init__(self, table: pyarrow.Table) -> None:
        self._capsule = table.__arrow_c_stream__()
        self._as_parameter_ = c_void_p(_capsule_pointer(self._capsule, b"arrow_array_stream"))


class Model:
    """A checkpoint in memory. Any number of threads may use it at once.

    `path` is a job's checkpoint.dir, or one step-N in it. Of a directory it takes the best
    checkpoint after early stopping, and otherwise the latest.
    """

    labels: list[str]
    """The names of the scores. With several, each is a column of what `predict` gives."""
    step: int
    """The updates that the model has had."""
    path: Path
    """The folder of its checkpoint."""
    summary: dict[str, Any]
    """From sherd.train, the fields of the trainer's `done` event. Otherwise it is empty."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._model = c_void_p()
        _open(os.fsencode(path), byref(self._model))
        # At exit, a daemon thread may still be scoring.
        weakref.finalize(self, _close, self._model).atexit = False
        self.labels = [
            _label_name(self._model, index).decode() for index in range(_label_count(self._model))
        ]
        self.step = _step(self._model)
        self.path = Path(path).resolve()
        if self.path.name != f"step-{self.step}":
            self.path /= f"step-{self.step}"
        self.summary = {}
        self._manifest = self._read_manifest()

    def __repr__(self) -> str:
        return f"sherd.Model({str(self.path)!r})"

    def __reduce__(self) -> Any:
        raise TypeError("a sherd.Model is not pickled or copied; open sherd.Model(model.path) anew")

    def predict(
        self, frame: Frame, *, threads: int | None = None, on_error: OnError = None
    ) -> Floats:
        """Each row's score, as `trainer predict` gives it. `threads` defaults to the cores.

        A wrong row raises InvalidError, or gets NaN if `on_error`, or else the job's, is "skip".
        """
        table = to_table(frame)
        return self._fill(self._empty_scores(len(table)), None, table, threads, on_error)

    def embed(
        self, frame: Frame, layer: str, *, threads: int | None = None, on_error: OnError = None
    ) -> Floats:
        """Each row's vector, as `trainer embed` gives it.

        `layer` is "query", "item", or the name of a layer or a field. The frame needs only the
        columns that it depends on.
        """
        dim, table = c_size_t(), to_table(frame)
        _layer_dim(self._model, layer.encode(), byref(dim))
        vectors = numpy.empty((len(table), dim.value), numpy.float32)
        return self._fill(vectors, layer, table, threads, on_error)

    def predict_lines(self, lines: Iterable[str | bytes], header: str | None = None) -> Floats:
        """The same for lines of the training format, such as libsvm. CSV needs its `header`."""
        if isinstance(lines, str | bytes):
            raise TypeError("expected a list of lines, but got one text")
        rows = [line.encode() if isinstance(line, str) else line for line in lines]
        for index, row in enumerate(rows):
            if b"\0" in row:
                raise InvalidError(f"rows[{index}]: it holds a NUL byte")
        scores = self._empty_scores(len(rows))
        texts = (c_char_p * len(rows))(*rows)
        _score(self._model, _encode(header), texts, len(rows), scores.ctypes.data)
        return scores

    def onnx_inputs(self, frame: Frame, layer: str | None = None) -> dict[str, NDArray[Any]]:
        """The inputs that the ONNX export of the model, or of its `layer`, takes for these rows."""
        stream, tensors, count = _Stream(to_table(frame)), POINTER(_Tensor)(), c_size_t()
        try:
            _onnx_inputs(self._model, _encode(layer), stream, byref(tensors), byref(count))
            return {tensors[i].name.decode(): _copy(tensors[i]) for i in range(count.value)}
        finally:
            _free_tensors(tensors, count)

    def export(
        self, path: str | os.PathLike[str], format: str = "onnx", *, layer: str | None = None
    ) -> None:
        """Writes the model as `trainer export` does: onnx, safetensors, text or checkpoint.

        With a `layer`, an ONNX export gives that layer's vectors.
        """
        if self._read_manifest() != self._manifest:
            raise InvalidError(f"{self.path} has been removed or replaced since it was opened")
        source = [str(self.path.parent), "--checkpoint", str(self.step)]
        output = ["--format", format, "--output", os.fspath(path)]
        output += [] if layer is None else ["--layer", layer]
        run_trainer(["export", *source, *output], progress=False)

    def _fill(
        self,
        out: Floats,
        layer: str | None,
        table: pyarrow.Table,
        threads: int | None,
        on_error: OnError,
    ) -> Floats:
        def fill_part(first: int) -> Run:
            rows, address = table.slice(first, _CALL_ROWS), out[first:].ctypes.data
            run, stream = Run(first, on_error, _field_count(self._model)), _Stream(rows)
            try:
                _run_arrow(self._model, _encode(layer), stream, len(rows), address, byref(run))
            except InvalidError as error:
                raise InvalidError(run.in_frame(str(error))) from None
            return run

        parts = range(0, len(table), _CALL_ROWS)
        threads = len(os.sched_getaffinity(0)) if threads is None else threads
        if threads < 1:
            raise InvalidError(f"threads is {threads}, and must be 1 or more")
        if threads == 1 or len(parts) <= 1:
            runs = list(map(fill_part, parts))
        else:
            with ThreadPoolExecutor(threads) as pool:
                runs = list(pool.map(fill_part, parts))
        for message in warnings_of(runs):
            warnings.warn(message, DataWarning, stacklevel=3)
        return out

    def _empty_scores(self, rows: int) -> Floats:
        shape = (rows, len(self.labels)) if len(self.labels) > 1 else (rows,)
        return numpy.empty(shape, numpy.float32)

    def _read_manifest(self) -> bytes | None:
        try:
            return (self.path / "manifest").read_bytes()
        except FileNotFoundError:
            return None


def _encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def _copy(tensor: _Tensor) -> NDArray[Any]:
    shape = (tensor.rows, tensor.columns) if tensor.columns > 0 else (tensor.rows,)
    array: NDArray[Any] = numpy.empty(shape, _ELEMENTS[tensor.element])
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array
