"""two_tower and sasrec in PyTorch, from docs/internals/formulas.md, with padding and masks."""

import torch
from checkpoint_reader import id_of
from torch.nn import functional
from torch_layers import Network
from torch_model import parameter

LENGTH, FADE_STEPS = 4, 4096


class Towers(Network):
    """On the rows of harness/matches.py."""

    def __init__(self, settings, rows):
        self.frequencies = {}  # For each movie, its sum and the step that last changed it.
        super().__init__(settings, rows)

    def _history(self, row):
        return [id_of("movie", name) for name in row["history"].split("|")[-LENGTH:] if name]

    def _ids(self, rows):
        return super()._ids(rows) + [i for row in rows for i in self._history(row)]

    def _embed(self, ids):
        zeros = parameter([0] * self.dim)
        return torch.stack([self.rows.get(i, zeros) for i in ids])

    def _entries(self, rows):
        """Padded on the left, so that the last entry is always in the last place."""
        lists = [self._history(row) for row in rows]
        entries = torch.stack([self._embed([None] * (LENGTH - len(ids)) + ids) for ids in lists])
        return entries, torch.arange(LENGTH) >= LENGTH - torch.tensor([[len(i)] for i in lists])

    def _inputs(self, rows, names):
        for name in names:
            if name in self.columns:
                yield f"dense.{name}", parameter([[float(row[name])] for row in rows]).log1p()
            elif name in self.fields:
                yield f"sparse.{name}", self._embed([id_of(name, row[name]) for row in rows])
            else:
                entries, mask = self._entries(rows)
                yield f"sparse.{name}", entries.sum(1) / mask.sum(1, keepdim=True).clamp(min=1)

    def _tower(self, rows, name):
        parts = list(self._inputs(rows, self.settings[f"model.{name}"]))
        parts = self._hidden(f"{name}-hidden", parts, self.settings["model.hidden"])
        return functional.normalize(self._fc(name, parts, self.dim))

    def _each(self, name, value, units, **options):
        flat = self._fc(name, [("weight", value.flatten(0, 1))], units, **options)
        return flat.view(*value.shape[:2], units)

    def _block(self, name, value, mask):
        def by_head(part):
            return part.unflatten(2, (self.settings["model.heads"], -1)).transpose(1, 2)

        normed = functional.layer_norm(value, [self.dim])
        queries = by_head(self._each(f"{name}-attention-query", normed, self.dim))
        both = self._each(f"{name}-attention-keys", normed, 2 * self.dim, bias=False)
        keys, values = map(by_head, both.chunk(2, 2))
        visible = mask[:, None, None] & torch.ones(LENGTH, LENGTH).tril().bool()
        scores = (queries @ keys.mT / queries.shape[-1] ** 0.5).masked_fill(~visible, -1e30)
        attended = ((scores.softmax(3) * visible) @ values).transpose(1, 2).flatten(2)
        value = value + self._each(f"{name}-attention", attended, self.dim)
        hidden = self._each(f"{name}-hidden", functional.layer_norm(value, [self.dim]), self.dim)
        return value + self._each(f"{name}-output", hidden.relu(), self.dim)

    def _sasrec(self, rows):
        entries, mask = self._entries(rows)
        positions = self._variable("history.positions", LENGTH, self.dim, 0.01).flip(0)
        value = (entries + positions) * mask[..., None]
        for number in range(self.settings["model.blocks"]):
            # An empty history comes to the last block as zeros.
            value = self._block(f"block{number + 1}", value * mask[..., None], mask)
        context = list(self._inputs(rows, self.settings["model.query"][1:]))
        query = value[:, -1] + self._fc("context", context, self.dim, bias=False)
        item = self._fc("item", list(self._inputs(rows, self.settings["model.item"])), self.dim)
        return functional.layer_norm(query, [self.dim]), item

    def towers(self, rows):
        if self.preset == "sasrec":
            return self._sasrec(rows)
        query, item = self._tower(rows, "query"), self._tower(rows, "item")
        return query / self.settings["model.temperature"], item

    def logits(self, rows):
        query, item = self.towers(rows)
        return (query * item).sum(1)

    def _slice_loss(self, rows):
        query, item = self.towers(rows)
        movies = [row["movie"] for row in rows]
        sums = parameter([self.frequencies.get(movie, (0, 0))[0] for movie in movies])
        logits = query @ item.T - (sums + 1 / self.settings["train.batch_size"]).log()
        is_copy = torch.tensor([[a == b for a in movies] for b in movies]).fill_diagonal_(False)
        logits = logits.masked_fill(is_copy, -torch.inf)
        return functional.cross_entropy(logits, torch.arange(len(rows)), reduction="sum")

    def step(self, slices):
        rows = [row for part in slices for row in part]
        loss = sum(map(self._slice_loss, slices)) / len(rows)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
        self.steps += 1
        for row in rows:
            total, step = self.frequencies.get(row["movie"], (0, 0))
            faded = total / (1 + (self.steps - step) / FADE_STEPS)
            self.frequencies[row["movie"]] = faded + 1 / len(rows), self.steps
        return loss.item()
