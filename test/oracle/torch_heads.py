"""The models with several labels in PyTorch, in doubles, from sherd's first values."""

import itertools

import torch
from checkpoint_reader import xxh3
from torch_model import Model, draw, parameter, uniform


class ModelWithHeads(Model):
    def __init__(self, settings, rows):
        self.seed, self.preset = settings["seed"], settings["model.type"]
        self.fields, self.columns = settings["data.sparse"], settings["data.dense"]
        self.dim = 0 if self.preset == "lr" else settings["model.dim"]
        self.hidden, self.experts = settings["model.hidden"], settings.get("model.experts")
        self.tasks = {name: settings["model.tasks"][name] for name in settings["data.label"]}
        self.linear_weights = {"lr": len(self.tasks), "deepfm": 1}.get(self.preset, 0)
        self.variables = {}
        self.rows = {row_id: self._first_row(row_id) for row_id in set(self._ids(rows))}
        self.logits(rows[:1])  # Makes the variables.
        self._make_optimizers(settings)

    def _first_row(self, row_id):
        key = draw(draw(self.seed, xxh3(b"embedding")), row_id)
        return parameter(uniform(key, self.dim, 0.01) + [0] * self.linear_weights).requires_grad_()

    def _layer(self, name, parts, width, bound=None, shift=0):
        """`parts` maps the name of each weight matrix to its input."""
        if f"{name}.bias" not in self.variables:
            bound = sum(x.shape[1] for x in parts.values()) ** -0.5 if bound is None else bound
            for part, x in parts.items():
                self._add(f"{name}.{part}", x.shape[1], width, bound)
            self._add(f"{name}.bias", 1, width, bound).data.add_(parameter(shift))
        products = [x @ self.variables[f"{name}.{part}"] for part, x in parts.items()]
        return sum(products) + self.variables[f"{name}.bias"]

    def _network(self, stem, parts, widths):
        for number, width in enumerate(widths, 1):
            parts = {"weight": self._layer(f"{stem}{number}", parts, width).relu()}
        return parts

    def _towers(self, inputs):
        *shared, tower = self.hidden
        stems = [f"expert{number + 1}-" for number in range(self.experts)]
        experts = torch.stack([self._network(s, inputs, shared)["weight"] for s in stems], 1)
        for name in self.tasks:
            gate = self._layer(f"gate-{name}", inputs, self.experts).softmax(1)
            mixed = (gate[:, :, None] * experts).sum(1)
            yield self._network(f"tower-{name}-", {"weight": mixed}, [tower])

    def logits(self, rows):
        zeros = parameter([0] * (self.dim + self.linear_weights))
        looked_up = torch.stack([self.rows.get(row_id, zeros) for row_id in self._ids(rows)])
        looked_up = looked_up.reshape(len(rows), len(self.fields), -1)
        v = looked_up[:, :, : self.dim]
        x = parameter([[float(row[column]) for column in self.columns] for row in rows]).log1p()
        dense = {f"dense.{column}": x[:, i : i + 1] for i, column in enumerate(self.columns)}
        inputs = {f"sparse.{field}": v[:, i] for i, field in enumerate(self.fields)} | dense
        biases = [task.get("output_bias", 0) for task in self.tasks.values()]
        z = 0
        if self.linear_weights:
            z = self._layer(
                "linear", dense, self.linear_weights, 0, biases if self.preset == "lr" else 0
            )
            z = z + looked_up[:, :, self.dim :].sum(1)
        if self.preset == "lr":
            return z
        if self.preset == "mmoe":
            tops = self._towers(inputs)
        else:
            top = self._network("hidden", inputs, self.hidden)
            if self.preset == "deepfm":
                pairs = itertools.combinations(v.unbind(1), 2)
                z = z + sum((a * b).sum(1, keepdim=True) for a, b in pairs)
                top |= {"weight.2": z}
            tops = [top] * len(biases)
        heads = zip(self.tasks, tops, biases, strict=True)
        return z + torch.cat(
            [self._layer(f"output-{n}", top, 1, shift=b) for n, top, b in heads], 1
        )

    def scores(self, rows):
        columns = [
            task["label_center"] + task["label_scale"] * z if "task" in task else z.sigmoid()
            for task, z in zip(self.tasks.values(), self.logits(rows).T, strict=True)
        ]
        return torch.stack(columns, 1)

    def loss(self, rows):
        total = 0
        for (name, task), z in zip(self.tasks.items(), self.logits(rows).T, strict=True):
            y = parameter([float(row[name] or "nan") for row in rows])
            z, y = z[~y.isnan()], y[~y.isnan()]
            if "task" in task:
                losses = (z - (y - task["label_center"]) / task["label_scale"]) ** 2
            else:
                losses = torch.nn.functional.binary_cross_entropy_with_logits(
                    z, y, reduction="none"
                )
            total = total + task.get("weight", 1) * losses.sum()
        return total / len(rows)
