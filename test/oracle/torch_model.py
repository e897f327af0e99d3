"""The presets of docs/internals/formulas.md in PyTorch, in doubles, from sherd's first values."""

import itertools

import torch
from checkpoint_reader import MASK, id_of, mix, xxh3

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": lambda parameters, lr: torch.optim.Adagrad(parameters, lr, eps=1e-8),
    "adam": torch.optim.Adam,
}


def draw(key, index):
    return mix((key + (index + 1) * 0x9E3779B97F4A7C15) & MASK)


def uniform(key, count, bound):
    return [bound * ((draw(key, index) >> 40) / 2**23 - 1) for index in range(count)]


def parameter(values):
    return torch.tensor(values, dtype=torch.float64)


class Model:
    """Each row of the table is a parameter of its own. PyTorch's optimizers skip a parameter with
    no gradient and count steps for each, which is the lazy update that sherd promises."""

    def __init__(self, settings, rows):
        self.seed, self.preset = settings["seed"], settings["model.type"]
        self.fields, self.columns = settings["data.sparse"], settings["data.dense"]
        self.dim = 0 if self.preset == "lr" else settings["model.dim"]
        self.has_linear = self.preset != "dnn"
        self.variables, self.layers = {}, []
        if self.has_linear:
            weights = [self._add(f"linear.dense.{column}", 1, 1, 0) for column in self.columns]
            self.linear = weights, self._add("linear.bias", 1, 1, 0)
        if self.preset in ("dnn", "deepfm"):
            self._add_layers(settings["model.hidden"])
        self.rows = {row_id: self._first_row(row_id) for row_id in set(self._ids(rows))}
        self._make_optimizers(settings)

    def _make_optimizers(self, settings):
        self.optimizers = [
            OPTIMIZERS[settings[f"train.{kind}_optimizer.type"]](
                list(parameters.values()), settings[f"train.{kind}_optimizer.lr"]
            )
            for kind, parameters in (("dense", self.variables), ("sparse", self.rows))
        ]

    def _add(self, name, inputs, outputs, bound):
        values = uniform(draw(self.seed, xxh3(name.encode())), inputs * outputs, bound)
        self.variables[name] = parameter(values).reshape(inputs, outputs).requires_grad_()
        return self.variables[name]

    def _add_layers(self, hidden):
        parts = [(f"sparse.{field}", self.dim) for field in self.fields]
        parts += [(f"dense.{column}", 1) for column in self.columns]
        names = [f"hidden{number + 1}" for number in range(len(hidden))] + ["output"]
        for name, width in zip(names, [*hidden, 1], strict=True):
            bound = sum(inputs for _, inputs in parts) ** -0.5
            weights = [self._add(f"{name}.{part}", inputs, width, bound) for part, inputs in parts]
            self.layers.append((weights, self._add(f"{name}.bias", 1, width, bound)))
            parts = [("weight", width)]

    def _first_row(self, row_id):
        key = draw(draw(self.seed, xxh3(b"embedding")), row_id)
        return parameter(uniform(key, self.dim, 0.01) + [0] * self.has_linear).requires_grad_()

    def _ids(self, rows):
        return [id_of(field, row[field]) for row in rows for field in self.fields]

    def logits(self, rows):
        """An id that the model has no row for reads as zeros."""
        zeros = parameter([0] * (self.dim + self.has_linear))
        looked_up = torch.stack([self.rows.get(row_id, zeros) for row_id in self._ids(rows)])
        looked_up = looked_up.reshape(len(rows), len(self.fields), -1)
        v = looked_up[:, :, : self.dim]
        x = parameter([[float(row[column]) for column in self.columns] for row in rows]).log1p()
        z = 0
        if self.has_linear:
            weights, bias = self.linear
            z = z + (x @ torch.cat(weights) + bias)[:, 0] + looked_up[:, :, -1].sum(1)
        if self.preset in ("fm", "deepfm"):
            for f, g in itertools.combinations(range(len(self.fields)), 2):
                z = z + (v[:, f] * v[:, g]).sum(1)
        if self.layers:
            value = torch.cat([v.flatten(1), x], 1)
            for index, (weights, bias) in enumerate(self.layers):
                value = (value.relu() if index else value) @ torch.cat(weights) + bias
            z = z + value[:, 0]
        return z

    def loss(self, rows):
        labels = parameter([float(row["label"]) for row in rows])
        return torch.nn.functional.binary_cross_entropy_with_logits(self.logits(rows), labels)

    def step(self, rows):
        self.loss(rows).backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
