"""sherd.train: a job and its frames become the trainer's command line and Parquet files."""

import ctypes
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from sherd._errors import Error, InvalidError
from sherd._frames import is_frame, to_table, write_parquet
from sherd._library import checked
from sherd._model import Model
from sherd._trainer_process import run_trainer


class _Place(ctypes.Structure):
    _fields_ = [("checkpoint_dir", ctypes.c_char * 4096), ("server_count", c_size_t)]


_job_locate = checked("sherd_job_locate", c_char_p, c_void_p, c_size_t, c_void_p)


def train(
    job: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    fresh: bool = False,
    resume: bool = False,
    progress: bool = True,
) -> Model:
    """Trains a job, or goes on with it, and returns its model.

    `job` is a job file, or a dict of the same keys. `overrides` changes keys as `--set` does, as in
    {"train.epochs": 3}. In both, a data frame may stand wherever `data` takes a file. `fresh` and
    `resume` are the trainer's flags. With no `progress`, only warnings are shown.

    Ctrl-C saves a checkpoint, and then raises KeyboardInterrupt.
    """
    flags = ["--fresh"] * fresh + ["--resume"] * resume
    with tempfile.TemporaryDirectory(prefix="sherd-") as folder:
        inputs = Path(folder)
        settings = list(_settings(overrides or {}, inputs))
        if isinstance(job, Mapping):
            # Paths in overrides start from the working directory, as a dict's should.
            settings[:0] = _settings(job, inputs)
            job = inputs / "job.yaml"
            job.touch()
        try:
            return _train(os.fspath(job), settings, flags, progress)
        except Error as error:
            # The caller knows neither the flags nor the folder.
            message = re.sub(r"--(fresh|resume)\b", r"\1=True", str(error).removeprefix("--set: "))
            message = re.sub(rf"{re.escape(folder)}/(job\.yaml[:\d]*: )?", "", message)
            raise type(error)(message) from None


def _train(job: str, settings: list[str], flags: list[str], progress: bool) -> Model:
    place = _Place()
    texts = (c_char_p * len(settings))(*map(os.fsencode, settings))
    _job_locate(os.fsencode(job), texts, len(texts), ctypes.byref(place))
    if place.server_count > 0 and not place.checkpoint_dir:
        raise InvalidError("a job with servers needs a checkpoint.dir, to bring its model back")
    arguments = ["--conf", job, *(word for setting in settings for word in ("--set", setting))]
    if place.server_count == 0 and place.checkpoint_dir:
        summary = run_trainer([*arguments, *flags], progress=progress)
        model = Model(os.fsdecode(place.checkpoint_dir))
        model.summary = summary
        return model

    # The checkpoint lies in a folder that lasts as long as the Model.
    folder = tempfile.mkdtemp(prefix="sherd-")
    copy = os.path.join(folder, "model")
    try:
        if place.server_count == 0:
            arguments += ["--set", f"checkpoint.dir={json.dumps(copy, ensure_ascii=False)}"]
        summary = run_trainer([*arguments, *flags], progress=progress)
        if place.server_count > 0:
            export = ["export", *arguments, "--format", "checkpoint", "--output", copy]
            run_trainer(export, progress=False)
        model = Model(copy)
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(model, _remove, folder, os.getpid())
    model.summary = summary
    return model


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child ends with a copy of the Model.
        shutil.rmtree(folder, ignore_errors=True)


def _settings(keys: Mapping[str, Any], folder: Path) -> Iterator[str]:
    """Each as KEY=VALUE, for --set. JSON is YAML too."""
    for name, value in keys.items():
        if "." not in name and isinstance(value, Mapping):
            yield from _settings({f"{name}.{key}": value[key] for key in value}, folder)
            continue
        if name.startswith("data."):
            value = _store_frames(name, value, folder)
        try:
            yield f"{name}={json.dumps(value, ensure_ascii=False, default=_to_json)}"
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None


def _to_json(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    for method in "tolist", "to_list":  # Of NumPy and pandas, and of Polars.
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a job cannot hold a {type(value).__name__}")


def _store_frames(name: str, value: Any, folder: Path) -> object:
    """Returns `value` with a path in place of each frame."""
    if is_frame(value):
        path = folder / f"{name}.parquet"
        write_parquet(to_table(value), path)
        return path
    if isinstance(value, list | tuple):
        return [_store_frames(f"{name}.{i}", item, folder) for i, item in enumerate(value)]
    return value
