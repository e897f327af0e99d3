"""One PyTorch DeepFM on nn.EmbeddingBag and on sherd.torch.EmbeddingBag, which take turns.

    python -m peers.embedding_bag FOLDER REPEATS

It prints a line of JSON for each case, with each side's rows a second in every repeat.
"""

import json
import sys
import time
from pathlib import Path

import sherd.torch
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as logloss

from . import peer
from .peer import SPARSE_FIELDS
from .stock_pytorch import Network, batches_of, initialize

HIDDEN = [64, 32]
LIST_LENGTH = 4
TURN_BATCHES = 20
OPTIMIZERS = {"adagrad": torch.optim.Adagrad, "sgd": torch.optim.SGD}


def one_table(ids):
    """Each layout turns ids[row, field] into ids[row, bag, entry] for each table."""
    return [ids.unsqueeze(2)]


def table_for_each_field(ids):
    return [(field - field.min()).view(-1, 1, 1) for field in ids.t().contiguous()]


def lists(ids):
    """A field's list also has the ids of rows in other batches."""
    return [torch.stack([ids.roll(i * len(ids) // LIST_LENGTH, 0) for i in range(LIST_LENGTH)], 2)]


class Side:
    def __init__(self, tables, optimizers, network):
        self.tables, self.network = tables, network
        self.optimizers = [*optimizers, network.optimizer()]
        self.seconds = 0

    def train(self, batches):
        start = time.perf_counter()
        for inputs, dense, labels in batches:
            rows = [table(ids) for table, ids in zip(self.tables, inputs, strict=True)]
            rows = torch.stack(rows, 1) if len(rows) > 1 else rows[0]
            logloss(
                self.network(rows.view(len(labels), SPARSE_FIELDS, -1), dense), labels
            ).backward()
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()
        self.seconds += time.perf_counter() - start


def stock(sizes, optimizer):
    network = Network(HIDDEN)
    tables = [nn.EmbeddingBag(size, network.width, mode="sum", sparse=True) for size in sizes]
    weights = [initialize(table.weight) for table in tables]
    return Side(tables, [OPTIMIZERS[optimizer](weights, lr=peer.SPARSE_LR)], network)


def ours(sizes, optimizer):
    network = Network(HIDDEN)
    settings = {"mode": "sum", "optimizer": optimizer, "lr": peer.SPARSE_LR}
    tables = [
        sherd.torch.EmbeddingBag(f"t{i}", network.width, **settings) for i in range(len(sizes))
    ]
    return Side(tables, [], network)


def laid_out(data, layout):
    """The rows that each of PyTorch's tables needs, and the batches."""
    tables = layout(torch.from_numpy(data.train[0]).long())
    splits = [[part.flatten(0, 1) for part in ids.split(peer.BATCH_SIZE)] for ids in tables]
    batches = zip(zip(*splits, strict=True), batches_of(data), strict=True)
    return [int(ids.max()) + 1 for ids in tables], [(inputs, *rest[1:]) for inputs, rest in batches]


def measure(sizes, batches, optimizer):
    """One epoch from empty tables, so sherd's time includes making every row."""
    sides = {"PyTorch": stock(sizes, optimizer), "sherd": ours(sizes, optimizer)}
    for at in range(0, len(batches), TURN_BATCHES):
        for side in sides.values():
            side.train(batches[at : at + TURN_BATCHES])
    return {name: side.seconds for name, side in sides.items()}


def main(folder, repeats):
    torch.set_num_threads(peer.CORES)
    data = peer.Data(Path(folder))
    for layout in one_table, table_for_each_field, lists:
        sizes, batches = laid_out(data, layout)
        for optimizer in OPTIMIZERS:
            measure(sizes, batches[:3], optimizer)
            runs = [measure(sizes, batches, optimizer) for _ in range(int(repeats))]
            rates = {name: [data.rows / run[name] for run in runs] for name in runs[0]}
            case = f"{layout.__name__.replace('_', ' ')}, {optimizer}"
            print(json.dumps({"case": case, "version": torch.__version__} | rates), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
