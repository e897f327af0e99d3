"""A `dnn` with attention pooling in PyTorch, with padding and a mask."""

import torch
from checkpoint_reader import id_of
from torch.nn import functional
from torch_layers import Network
from torch_model import parameter


class InterestNetwork(Network):
    LENGTH = 6

    def _history(self, row):
        return [id_of("history", text) for text in row["history"].split()[-self.LENGTH :]]

    def _ids(self, rows):
        return [i for row in rows for i in [id_of("topic", row["topic"]), *self._history(row)]]

    def logits(self, rows):
        zeros = parameter([0] * self.dim)

        def embed(ids):
            return torch.stack([self.rows.get(i, zeros) for i in ids])

        lists = [self._history(row) for row in rows]
        keys = torch.stack([embed(ids + [None] * (self.LENGTH - len(ids))) for ids in lists])
        mask = torch.arange(self.LENGTH) < torch.tensor([[len(ids)] for ids in lists])
        self.used = query = embed([id_of("topic", row["topic"]) for row in rows])
        normal = functional.layer_norm(keys, [self.dim], eps=0.1)
        queries = functional.layer_norm(query, [self.dim], eps=0.1)[:, None].expand_as(keys)
        parts = [("weight", normal), ("weight.2", queries), ("weight.3", normal * queries)]
        parts = [(role, part.flatten(0, 1)) for role, part in parts]
        hidden = self._fc("attention-history", parts, 32).relu()
        scores = self._fc("relevance-history", [("weight", hidden)], 1, bias=False)
        weights = scores.view(mask.shape).masked_fill(~mask, -1e30).softmax(1) * mask
        pooled = (weights[..., None] * keys).sum(1)
        price = parameter([[float(row["price"])] for row in rows]).log1p()
        inputs = [("sparse.topic", query), ("sparse.history", pooled), ("dense.price", price)]
        return self._deep(inputs)[:, 0]
