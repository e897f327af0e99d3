"""The table behind an EmbeddingBag: when it opens, and how it steps, saves and loads."""

import contextlib
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed

from sherd import _table_state
from sherd._client import NEWEST, Checkpoint, Client
from sherd._errors import Error, InvalidError, StaleError, UnavailableError

Rows = tuple[torch.Tensor, torch.Tensor]  # int64 ids[count] and float32 values[count][dim]


def _has_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def _remove(path: str, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(path, ignore_errors=True)


class _Scratch:
    """A temporary folder. Unlike tempfile's own, it outlives a forked child."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="sherd-")
        weakref.finalize(self, _remove, self.path, os.getpid())


class Table:
    """It opens at its first use, so that a load comes first. Any thread."""

    def __init__(
        self, var: dict[str, Any], options: dict[str, Any], shared: bool, timeout_ms: int
    ) -> None:
        self._arguments = var, options, shared, timeout_ms
        self._var, self._options, self.shared, self._timeout_ms = self._arguments
        self._lock = threading.RLock()
        self._client: Client | None = None
        self._is_closed = False
        # What it starts from when it opens.
        self._source: Checkpoint | None = None
        self.first_rows: Rows | None = None
        # Holds a source that came in a state dict. With no checkpoint_dir, saves go there too.
        self._scratch: _Scratch | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, self._arguments, bytes(self.state())

    def __setstate__(self, state: bytes) -> None:
        self._source, self._scratch = self._unpack(memoryview(state))

    def place(self) -> tuple[int, int]:
        """This process's rank, and the count of those that train the table."""
        if self._client is not None and self._options["servers"]:
            return self._client.rank, self._client.trainers
        if not self.shared:
            return 0, 1
        if _has_group():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return 0, 1

    def _open(self) -> Client:
        if self._is_closed:
            raise InvalidError(f"the table '{self._var['name']}' is closed")
        if self._client is None:
            rank, trainers = self.place() if self._options["servers"] else (0, 1)
            options = self._options | {"rank": rank, "trainers": trainers, "sync": trainers > 1}
            if options["checkpoint_dir"] is None:
                self._scratch = self._scratch or _Scratch()
                options |= {"checkpoint_dir": self._scratch.path, "keep": 1, "full_every": 1}
            try:
                self._client = Client(self._var, options, self._source, self.first_rows)
            except InvalidError as error:
                advice = "call load_state_dict() or load() first, or use another checkpoint_dir"
                message = str(error).replace(
                    "set `resume` or `load`, or use another directory", advice
                )
                raise InvalidError(message) from None
            self.first_rows = None
        return self._client

    def close(self) -> None:
        with self._lock:
            if self._client is not None:
                self._client.close()
            self._client = self._scratch = None
            self._is_closed = True

    def read(self, ids: torch.Tensor, is_training: bool) -> torch.Tensor:
        count = ids.numel()
        rows = ids.new_empty((count, self._var["dim"]), dtype=torch.float32)
        with self._lock:
            self._open().read(ids.data_ptr(), count, rows.data_ptr(), is_training)
        return rows

    def counts(self) -> tuple[int, int]:
        with self._lock:
            return self._open().counts()

    @staticmethod
    def step(gradients: Mapping["Table", Rows]) -> None:
        """One step of each table. They wait for the network and the other ranks side by side."""
        errors: list[Error] = []
        with contextlib.ExitStack() as locks:
            for table in sorted(gradients, key=id):
                locks.enter_context(table._lock)
            clients = {table: table._open() for table in gradients}

            def for_each(start: Callable[[Table, Client], None]) -> None:
                for table, client in clients.items():
                    start(table, client)
                for table, client in list(clients.items()):
                    try:
                        client.wait()
                    except (InvalidError, StaleError, UnavailableError) as error:
                        errors.append(error)
                        del clients[table]
                    except Error as error:
                        # A gradient was refused, but this rank must stay in step with the others.
                        errors.append(error)

            def send(table: Table, client: Client) -> None:
                ids, values = gradients[table]
                client.start_send(ids.data_ptr(), ids.numel(), values.data_ptr(), table._timeout_ms)

            for_each(send)
            clients = {table: client for table, client in clients.items() if client.trainers > 1}
            for_each(lambda table, client: client.start_barrier(table._timeout_ms))
        if errors:
            raise errors[0]

    def _save(self) -> Checkpoint:
        client = self._open()
        steps, _ = client.counts()
        if client.rank != 0:
            return Checkpoint(self._options["checkpoint_dir"], steps, 0)
        # A second save of a step would have another id than the first one's state dict names.
        if (last := client.last_checkpoint()).id == 0 or last.step != steps:
            client.save()
        return client.last_checkpoint()

    def _check_has_dir(self) -> None:
        if self._options["checkpoint_dir"] is None:
            raise InvalidError(
                f"the table '{self._var['name']}' has no checkpoint_dir, so its rows are saved in "
                "the model's state_dict(), and come back by load_state_dict()"
            )

    def save(self) -> int:
        self._check_has_dir()
        with self._lock:
            return self._save().step

    def state(self) -> memoryview:
        with self._lock:
            is_new = not (self._client or self._is_closed or self._source or self.first_rows)
            if is_new or self.counts() == (0, 0):
                return _table_state.pack(None)
            return _table_state.pack(self._save(), self._options["checkpoint_dir"] is None)

    def _unpack(self, state: memoryview) -> tuple[Checkpoint | None, _Scratch]:
        scratch = _Scratch()
        source = _table_state.unpack(state, scratch.path)
        if source is not None and source.dir == scratch.path and self._options["servers"]:
            raise InvalidError(
                f"the state dict holds the rows of '{self._var['name']}' itself, where servers "
                "cannot read them. Load it into an embedded table whose checkpoint_dir the "
                "servers will have, and take that table's state dict"
            )
        return source, scratch

    def load_state(self, state: memoryview) -> None:
        self._load(*self._unpack(state))

    def load(self, step: int | None) -> None:
        self._check_has_dir()
        source = Checkpoint(self._options["checkpoint_dir"], NEWEST if step is None else step, 0)
        self._load(source, None)

    def _make_way_for(self, source: Checkpoint | None, client: Client) -> None:
        """Closes the client, unless the checkpoint is missing or damaged."""
        if source is not None:
            # Then the rows are out of reach anyway.
            with contextlib.suppress(StaleError, UnavailableError):
                client.verify(source)
        if client.trainers > 1 and not _has_group():
            raise InvalidError("to load a shared table that is in use, call init_process_group()")
        self._client = None
        client.close()

    def _load(self, source: Checkpoint | None, scratch: _Scratch | None) -> None:
        with self._lock:
            before = self._source, self._scratch, self.first_rows, self._is_closed
            if (client := self._client) is not None:
                self._make_way_for(source, client)
                before = None, None, None, True
            self._source, self._scratch = source, scratch
            self.first_rows, self._is_closed = None, False
            try:
                if client is not None and client.trainers > 1:
                    torch.distributed.barrier()  # Or a quick rank would join the old job again.
                if source is not None:
                    self._open()
            except BaseException:
                self._source, self._scratch, self.first_rows, self._is_closed = before
                raise
