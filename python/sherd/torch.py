"""A PyTorch module whose table lies on pservers, or embedded. docs/pytorch.md is the manual."""

import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sherd import _bags
from sherd._errors import InvalidError
from sherd._table import Rows, Table
from sherd._table_settings import PRECISIONS, choice, counts, milliseconds, optimizer_fields

__all__ = ["EmbeddingBag", "step", "zero_grad"]

_DIR_ON_SERVERS = "torch"

_on_servers: "weakref.WeakSet[EmbeddingBag]" = weakref.WeakSet()
_thread = threading.local()
_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)  # Since 2.3.


class EmbeddingBag(nn.Module):
    """As nn.EmbeddingBag, but any int64 is an id, and the table has an optimizer of its own.

    The table takes a step at the end of each backward pass, unless `auto_step` is false. In eval()
    it does not change, and an id that it has no row for reads as zeros. With no `servers` it is
    embedded in this process. `optimizer` is a type, or the keys of a job's train.sparse_optimizer.
    `deadline` and `timeout` are in seconds, and `memory` is in bytes.
    """

    def __init__(
        self,
        name: str,
        dim: int,
        *,
        servers: str | Sequence[str] | None = None,
        mode: str = "mean",
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        optimizer: str | Mapping[str, Any] = "adagrad",
        lr: float | None = None,
        auto_step: bool = True,
        init_range: float = 0.01,
        seed: int = 1,
        admit_after: int | None = None,
        admit_ids: int | None = None,
        ttl: int | None = None,
        max_rows: int | None = None,
        precision: str = "fp32",
        memory: int | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        keep: int | None = None,
        full_every: int | None = None,
        secret_file: str | os.PathLike[str] | None = None,
        shared: bool = True,
        deadline: float = 180,
        timeout: float = 1800,
    ) -> None:
        super().__init__()
        choice("mode", mode, _bags.MODES)
        self.name, self.embedding_dim, self.mode = name, dim, mode
        self.padding_idx, self.include_last_offset = padding_idx, include_last_offset
        self.auto_step = auto_step
        if isinstance(servers, str):
            servers = servers.replace(",", " ").split()
        self.servers = tuple(servers or ())
        if self.servers:
            checkpoint_dir = os.path.normpath(os.path.join(checkpoint_dir or _DIR_ON_SERVERS, name))
        elif checkpoint_dir is not None:
            checkpoint_dir = os.path.abspath(os.path.join(checkpoint_dir, name))
        var = {
            "name": name,
            "init_range": float(init_range),
            "precision": choice("precision", precision, PRECISIONS),
            **counts(dim=dim, admit_after=admit_after, admit_ids=admit_ids),
            **counts(ttl=ttl, max_rows=max_rows),
            **optimizer_fields(optimizer, lr),
        }
        options = {
            "job": name,
            "servers": self.servers,
            "checkpoint_dir": checkpoint_dir,
            "secret_file": None if secret_file is None else os.path.abspath(secret_file),
            "deadline_ms": milliseconds("deadline", deadline),
            "memory_bytes": counts(memory=memory)["memory"],
            **counts(seed=seed, keep=keep, full_every=full_every),
        }
        self._table = Table(var, options, shared, milliseconds("timeout", timeout))
        self._gradients: list[Rows] = []
        # Its value is never used. It stands for the table in autograd, requires_grad_() and to().
        self.anchor = nn.Parameter(torch.zeros(1))
        self._enlist()

    def _enlist(self) -> None:
        if self.servers:
            _on_servers.add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._enlist()

    @classmethod
    def from_pretrained(
        cls,
        name: str,
        embeddings: Tensor,
        ids: Tensor | None = None,
        *,
        freeze: bool = True,
        **arguments: Any,
    ) -> "EmbeddingBag":
        """A table that starts with these rows. By default their ids count from 0."""
        ids = _bags.host_ids(torch.arange(len(embeddings)) if ids is None else ids)
        if embeddings.dim() != 2 or ids.shape != embeddings.shape[:1]:
            raise InvalidError("embeddings must have 2 dimensions, and a row for each id")
        if len(ids.unique()) != len(ids):
            raise InvalidError("an id has more than one row in embeddings")
        bag = cls(name, embeddings.shape[1], **arguments)
        values = embeddings.detach().to("cpu", torch.float32, copy=True).contiguous()
        bag._table.first_rows = ids, values
        bag.anchor.requires_grad_(not freeze)
        return bag

    def extra_repr(self) -> str:
        place = f", servers={list(self.servers)}" if self.servers else ""
        return f"{self.name!r}, dim={self.embedding_dim}, mode={self.mode!r}{place}"

    @property
    def _learns(self) -> bool:
        return bool(self.training and self.anchor.requires_grad)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if _is_compiling():
            # It cannot follow ctypes, and must not move or free a tensor whose address is in use.
            return torch.compiler.disable(self._forward)(input, offsets, per_sample_weights)
        return self._forward(input, offsets, per_sample_weights)

    def _forward(
        self, input: Tensor, offsets: Tensor | None, per_sample_weights: Tensor | None
    ) -> Tensor:
        if torch.jit.is_tracing():
            raise InvalidError(
                f"'{self.name}' cannot be traced or exported: its rows are no tensor"
            )
        bags = _bags.parse(input, offsets, per_sample_weights, self.mode, self.include_last_offset)
        if self.padding_idx is not None:
            bags = _bags.without(bags, self.padding_idx)
        bags = _bags.numbered(bags)
        anchor = self.anchor
        if _bags.is_plain(bags, self.mode):
            return self._look_up(anchor, bags).to(anchor)
        rows = self._look_up(anchor, _bags.Bags(bags.ids, None, None))
        return _bags.pool(bags, rows.to(anchor.device), self.mode).to(anchor)

    def _look_up(self, anchor: Tensor, bags: _bags.Bags) -> Tensor:
        learns = self.training and anchor.requires_grad
        if learns and torch.is_grad_enabled():
            return _Lookup.apply(anchor, self, bags)
        return _bags.pool(bags, self._table.read(bags.ids, learns), self.mode)

    def rows(self, ids: Tensor) -> Tensor:
        """The rows of these ids as forward() would read them now, on the CPU, with no gradient."""
        rows = self._table.read(_bags.host_ids(ids), self._learns)
        return rows.view(*ids.shape, self.embedding_dim)

    @property
    def steps(self) -> int:
        """How many the table has taken."""
        return self._table.counts()[0]

    @property
    def row_count(self) -> int:
        return self._table.counts()[1]

    def save(self) -> int:
        """Saves a checkpoint in checkpoint_dir, and returns its step. Only rank 0 writes."""
        return self._table.save()

    def load(self, step: int | None = None) -> None:
        """Goes on from a checkpoint in checkpoint_dir, by default the newest."""
        self._table.load(None if step is None else counts(step=step)["step"])
        self._gradients.clear()

    def close(self) -> None:
        """Frees the table and its directory now, without saving. Other ranks go on alone."""
        _on_servers.discard(self)
        self._table.close()

    def get_extra_state(self) -> Tensor:
        return torch.frombuffer(self._table.state(), dtype=torch.uint8).clone()

    def set_extra_state(self, state: Tensor) -> None:
        if not isinstance(state, Tensor) or state.dtype != torch.uint8:
            raise InvalidError(f"the state dict's entry for '{self.name}' must stay a uint8 tensor")
        self._table.load_state(state.cpu().contiguous().numpy().data)
        self._gradients.clear()
        self._enlist()


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, anchor: Tensor, bag: EmbeddingBag, bags: _bags.Bags) -> Tensor:
        # A loss that is kept must not keep the table open.
        context.bag, context.bags = weakref.ref(bag), bags
        return _bags.pool(bags, bag._table.read(bags.ids, True), bag.mode)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:
        if (bag := context.bag()) is None:
            return None, None, None
        ids = context.bags.ids
        gradient = _bags.row_gradients(context.bags, gradient.detach(), bag.mode)
        if bag.auto_step:
            _BackwardPass.current().gradients.setdefault(bag, []).append((ids, gradient))
        else:
            bag._gradients.append((ids, gradient.clone()))
        return torch.zeros_like(bag.anchor), None, None


class _BackwardPass:
    """Gathers gradients for one step. Only autograd holds it, so a pass that fails leaves none."""

    def __init__(self) -> None:
        self.gradients: dict[EmbeddingBag, list[Rows]] = {}
        self.has_ended = False

    @staticmethod
    def current() -> "_BackwardPass":
        current = _thread.backward_pass() if hasattr(_thread, "backward_pass") else None
        if current is None or current.has_ended:
            current = _BackwardPass()
            _thread.backward_pass = weakref.ref(current)
        torch.autograd.Variable._execution_engine.queue_callback(current.end)
        return current

    def end(self) -> None:
        gradients, self.gradients, self.has_ended = self.gradients, {}, True
        if _on_servers and any(bag._table.place()[1] > 1 for bag in gradients):
            # Another rank may have used a table that this one has not, and would wait for it.
            for bag in _on_servers:
                if bag.auto_step and bag._learns and bag._table.place()[1] > 1:
                    gradients.setdefault(bag, [])
        _step(gradients, 1)


def _joined(gradients: list[Rows], scale: float) -> Rows:
    if not gradients:
        return torch.empty(0), torch.empty(0)
    ids, values = gradients[0]
    if len(gradients) > 1:
        ids, values = (torch.cat(parts) for parts in zip(*gradients, strict=True))
    return ids, (values if scale == 1 else values * scale).contiguous()


def _step(gradients: Mapping[EmbeddingBag, list[Rows]], scale: float) -> None:
    # All such tables have one place.
    bag = next((bag for bag in gradients if not bag.servers and bag._table.shared), None)
    if bag is not None and bag._table.place()[1] > 1:
        raise InvalidError(
            f"each process would train a copy of its own of '{bag.name}'. Give it servers, or "
            "shared=False if that is what you want"
        )
    if gradients:
        Table.step({bag._table: _joined(rows, scale) for bag, rows in gradients.items()})


def _stepped_by_hand(model: nn.Module) -> Iterable[EmbeddingBag]:
    bags = [module for module in model.modules() if isinstance(module, EmbeddingBag)]
    if bags and all(bag.auto_step for bag in bags):
        raise InvalidError("these tables step in backward(); give them auto_step=False")
    return [bag for bag in bags if not bag.auto_step]


def step(model: nn.Module, scale: float = 1) -> None:
    """Applies, times `scale`, the gradients that the tables with auto_step=False have gathered."""
    gradients = {}
    for bag in _stepped_by_hand(model):
        if bag._gradients or (bag._learns and bag._table.place()[1] > 1):
            gradients[bag], bag._gradients = bag._gradients, []
    _step(gradients, scale)


def zero_grad(model: nn.Module) -> None:
    """Drops the gradients that the tables with auto_step=False have gathered."""
    for bag in _stepped_by_hand(model):
        bag._gradients.clear()
