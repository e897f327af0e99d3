"""A table's entry in a state dict. It is a zip file, which names a checkpoint or holds one."""

import io
import json
import zipfile
import zlib
from pathlib import Path

from sherd._client import Checkpoint
from sherd._errors import InvalidError

_HEADER = "table.json"
_VERSION = 1


def pack(checkpoint: Checkpoint | None, with_files: bool = False) -> memoryview:
    """None stands for a table that has no rows yet."""
    header: dict[str, object] = {"version": _VERSION}
    state = io.BytesIO()
    with zipfile.ZipFile(state, "w") as archive:
        if checkpoint is not None:
            header |= checkpoint._asdict()
        if checkpoint is not None and with_files:
            header["dir"] = None
            for path in sorted(Path(checkpoint.dir, f"step-{checkpoint.step}").rglob("*")):
                archive.write(path, path.relative_to(checkpoint.dir))
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
    return state.getbuffer()


def unpack(state: memoryview, folder: str) -> Checkpoint | None:
    """If the state holds its checkpoint, that is written into `folder`."""
    try:
        with zipfile.ZipFile(io.BytesIO(state)) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["version"] == _VERSION and "step" in header:
                archive.extractall(folder, set(archive.namelist()) - {_HEADER})
                return Checkpoint(header["dir"] or folder, header["step"], header["id"])
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError) as error:
        raise InvalidError(f"the table's entry in the state dict is damaged: {error}") from error
    if header["version"] != _VERSION:
        raise InvalidError("a later release of sherd saved this table")
    return None
