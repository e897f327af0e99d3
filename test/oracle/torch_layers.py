"""wide_deep, dcn_v2, dlrm and a two-tower model in PyTorch, with every option."""

import torch
from checkpoint_reader import MASK, id_of, mix
from torch.nn import functional
from torch_model import OPTIMIZERS, Model, draw, parameter

TOWERS = [
    {"name": "user", "type": "embedding", "inputs": ["tag", "user"]},
    {"name": "age", "type": "dense", "inputs": "age", "batch_norm": True},
    {"name": "left", "type": "fc", "inputs": ["user", "age"], "units": 6, "activation": "relu"},
    {"name": "item", "type": "embedding", "inputs": "item"},
    {"name": "right", "type": "fc", "units": 6},
    {"name": "match", "type": "dot", "inputs": ["left", "right"]},
]


def draw32(key, index):
    value = (key + index * 0x9E3779B9) & 0xFFFFFFFF
    value = ((value ^ (value >> 16)) * 0x85EBCA6B) & 0xFFFFFFFF
    value = ((value ^ (value >> 13)) * 0xC2B2AE35) & 0xFFFFFFFF
    return value ^ (value >> 16)


class Network(Model):
    """A value is a list of (the name of the weights that read it, matrix). Variables are made on
    their first use."""

    def __init__(self, settings, rows):
        self.settings, self.seed = settings, settings["seed"]
        self.preset = settings.get("model.type") or "towers"
        self.fields, self.columns = settings["data.sparse"], settings["data.dense"]
        self.dim, self.has_linear = settings["model.dim"], self.preset == "wide_deep"
        self.variables, self.statistics, self.training, self.steps = {}, {}, False, 0
        self.rows = {row_id: self._first_row(row_id) for row_id in set(self._ids(rows))}
        self.logits(rows[:1])
        self.optimizers = [
            OPTIMIZERS[settings[f"train.{kind}_optimizer.type"]](
                list(parameters.values()), settings[f"train.{kind}_optimizer.lr"]
            )
            for kind, parameters in (("dense", self.variables), ("sparse", self.rows))
        ]

    def _variable(self, name, *shape_and_bound):
        return self.variables[name] if name in self.variables else self._add(name, *shape_and_bound)

    def _fc(self, name, parts, units, bias=True, zeros=False):
        bound = 0 if zeros else sum(part.shape[1] for _, part in parts) ** -0.5
        value = self._variable(f"{name}.bias", 1, units, bound) if bias else 0
        for role, part in parts:
            value = value + part @ self._variable(f"{name}.{role}", part.shape[1], units, bound)
        return value

    def _norm(self, name, value):
        names = [f"{name}.norm.{part}" for part in ("mean", "variance", "scale", "shift")]
        if names[0] not in self.statistics:
            first = [parameter([start] * value.shape[1]) for start in (0, 1, 1, 0)]
            self.statistics |= {names[0]: first[0], names[1]: first[1]}
            self.variables |= {names[i]: first[i].requires_grad_() for i in (2, 3)}
        tensors = [(self.statistics | self.variables)[name] for name in names]
        return functional.batch_norm(value, *tensors, training=self.training)

    def _dropout(self, value, op):
        """With sherd's mask, for worker 0 in the first epoch."""
        rate = self.settings["model.dropout"]
        key = draw(draw(draw(mix(self.seed & MASK), self.steps), 0), op)
        keys = [draw32(key & 0xFFFFFFFF, row) ^ (key >> 32) for row in range(len(value))]
        kept = [
            [draw32(k, column) >= rate * 2**32 for column in range(value.shape[1])] for k in keys
        ]
        return value * parameter(kept) / (1 - rate)

    def _hidden(self, stem, parts, widths):
        has_norm = self.settings.get("model.batch_norm", False)
        for index, units in enumerate(widths):
            name = f"{stem}{index + 1}"
            value = self._fc(name, parts, units, bias=not has_norm)
            value = (self._norm(name, value) if has_norm else value).relu()
            if self.training and "model.dropout" in self.settings:
                # In dnn, the ops before the first layer's are dense, embed and concat.
                assert self.preset == "dnn" and not has_norm
                value = self._dropout(value, op=4 + 2 * index)
            parts = [("weight", value)]
        return parts

    def _deep(self, parts):
        return self._fc("output", self._hidden("hidden", parts, self.settings["model.hidden"]), 1)

    def _dcn_v2(self, parts):
        first = crossed = torch.cat([part for _, part in parts], 1)
        for index in range(self.settings["model.cross_layers"]):
            inputs = [("weight", crossed)] if index else parts
            crossed = first * self._fc(f"cross{index + 1}", inputs, first.shape[1]) + crossed
        [(_, deep)] = self._hidden("hidden", parts, self.settings["model.hidden"])
        return self._fc("output", [("weight", crossed), ("weight.2", deep)], 1)

    def _dlrm(self, v, x):
        hidden = self._hidden("bottom", x, self.settings["model.bottom_hidden"])
        bottom = self._fc("bottom", hidden, self.dim).relu()
        vectors = torch.stack([bottom, *(part for _, part in v)], 1)
        below, beside = torch.tril_indices(len(v) + 1, len(v) + 1, -1)
        dots = torch.bmm(vectors, vectors.transpose(1, 2))[:, below, beside]
        return self._deep([("weight", bottom), ("weight.2", dots)])

    def _towers(self, v, x):
        user, item, tag = v
        age = ("weight", self._norm("age", x[1][1]))
        left = self._fc("left", [tag, user, age], 6).relu()
        return (left * self._fc("right", [item], 6)).sum(1, keepdim=True)

    def logits(self, rows):
        zeros = parameter([0] * (self.dim + self.has_linear))
        ids = [[id_of(field, row[field]) for row in rows] for field in self.fields]
        self.used = torch.stack([torch.stack([self.rows.get(i, zeros) for i in f]) for f in ids])
        v = [(f"sparse.{f}", self.used[i, :, : self.dim]) for i, f in enumerate(self.fields)]
        x = [
            (f"dense.{column}", parameter([[float(row[column])] for row in rows]).log1p())
            for column in self.columns
        ]
        formulas = {
            "dnn": lambda: self._deep(v + x),
            "wide_deep": lambda: (
                self._fc("linear", x, 1, zeros=True)
                + self.used[:, :, -1:].sum(0)
                + self._deep(v + x)
            ),
            "dcn_v2": lambda: self._dcn_v2(v + x),
            "dlrm": lambda: self._dlrm(v, x),
            "towers": lambda: self._towers(v, x),
        }
        return formulas[self.preset]()[:, 0]

    def scores(self, rows):
        logits = self.logits(rows)
        return logits if self.settings.get("model.task") == "regression" else logits.sigmoid()

    def _penalty(self, rows):
        names = [name for name in self.variables if ".bias" not in name and ".norm." not in name]
        dense = sum(self.variables[name].square().sum() for name in names)
        sparse = self.used.square().sum() / len(rows)
        get = self.settings.get
        return (get("model.dense_l2", 0) * dense + get("model.sparse_l2", 0) * sparse) / 2

    def step(self, rows):
        """Returns whether the gradient was clipped."""
        self.training = True
        labels = parameter([float(row[self.settings.get("data.label", "label")]) for row in rows])
        loss = functional.binary_cross_entropy_with_logits
        if self.settings.get("model.task") == "regression":
            loss = functional.mse_loss
        (loss(self.logits(rows), labels) + self._penalty(rows)).backward()
        limit = self.settings.get("train.clip_norm", 1e30)
        everything = [*self.variables.values(), *self.rows.values()]
        norm = torch.nn.utils.clip_grad_norm_(everything, limit)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
        self.training, self.steps = False, self.steps + 1
        return bool(norm > limit)
