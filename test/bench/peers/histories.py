"""DIN, MMoE and SASRec in PyTorch, as docs/ describes sherd's, with padded histories.

    python -m peers.histories FOLDER write ROWS              makes the data, for both sides
    python -m peers.histories FOLDER MODEL threads|processes trains one epoch

`processes` is a Hogwild process a core. SASRec computes only the last position, as sherd does.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from . import peer

SIZES = {"user": 20_000, "item": 10_000, "author": 3000, "tab": 10, "tag": 50}
LENGTH, SLICE_ROWS, TOPICS = 50, 256, 20
ITEM = list(SIZES).index("item")


def write(folder, rows):
    """A user has a topic, which most of their items share, and which raises the labels' odds."""
    random = np.random.default_rng(1)

    def popular(count, shape):
        return (count * random.random(shape) ** 3).astype(np.int64)

    ids = np.stack([popular(size, rows) for size in SIZES.values()], 1)
    topics = np.where(
        random.random((rows, LENGTH + 1)) < 0.6,
        ids[:, :1],
        random.integers(TOPICS, size=(rows, LENGTH + 1)),
    )
    items = popular(SIZES["item"] // TOPICS, topics.shape) * TOPICS + topics % TOPICS
    ids[:, ITEM] = items[:, -1]
    counts = np.minimum(random.integers(1, 2 * LENGTH, rows), LENGTH)
    dense = popular(1000, (rows, 2))
    odds = np.where(items[:, -1] % TOPICS == ids[:, 0] % TOPICS, 0.6, 0.2)[:, None]
    labels = (random.random((rows, 3)) < odds * [1, 0.6, 0.1]).astype(np.int64)
    with open(folder / "train.csv", "w") as file:
        print("click,view,like,age,length", *SIZES, "history", sep=",", file=file)
        cells = np.hstack([labels, dense, ids]).tolist()
        for row, history, count in zip(cells, items[:, :-1].tolist(), counts, strict=True):
            print(*row, " ".join(map(str, history[-count:])), sep=",", file=file)
    starts = 1 + np.cumsum([0, *SIZES.values()])[:-1]
    history = np.where(
        np.arange(LENGTH) >= LENGTH - counts[:, None], items[:, :-1] + starts[ITEM], 0
    )
    shares = np.bincount(ids[:, ITEM])[ids[:, ITEM]] / rows
    floats = [column.astype(np.float32) for column in (np.log1p(dense), labels, np.log(shares))]
    np.savez(folder / "arrays.npz", ids + starts, history, *floats)


def mlp(*widths):
    pairs = zip(widths, widths[1:], strict=False)
    return nn.Sequential(*(m for a, b in pairs for m in (nn.Linear(a, b), nn.ReLU(inplace=True))))


class Ranking(nn.Module):
    dim = 16
    width = (len(SIZES) + 1) * dim + 2


class Din(Ranking):
    def __init__(self):
        super().__init__()
        self.relevance = nn.Sequential(mlp(3 * self.dim, 32), nn.Linear(32, 1, bias=False))
        self.deep = nn.Sequential(mlp(self.width, 64, 32), nn.Linear(32, 1))

    def forward(self, table, ids, history, dense, labels, _):
        fields, keys = table[ids], table[history]
        normal = functional.layer_norm(keys, [self.dim], eps=0.1)
        query = functional.layer_norm(fields[:, ITEM, None], [self.dim], eps=0.1)
        scores = self.relevance(torch.cat([normal, query.expand_as(keys), normal * query], 2))
        weights = scores.squeeze(2).masked_fill(history == 0, -1e30).softmax(1)
        pooled = torch.bmm(weights[:, None], keys).squeeze(1)
        logits = self.deep(torch.cat([fields.flatten(1), pooled, dense], 1))
        return functional.binary_cross_entropy_with_logits(logits, labels[:, :1])


class Mmoe(Ranking):
    def __init__(self):
        super().__init__()
        self.experts, self.gates = mlp(self.width, 4 * 64), nn.Linear(self.width, 3 * 4)
        self.towers = nn.ModuleList(nn.Sequential(mlp(64, 32), nn.Linear(32, 1)) for _ in range(3))

    def forward(self, table, ids, history, dense, labels, _):
        pooled = functional.embedding_bag(history, table.rows, mode="mean", padding_idx=0)
        inputs = torch.cat([table[ids].flatten(1), pooled, dense], 1)
        gates = self.gates(inputs).view(-1, 3, 4).softmax(2)
        mixed = torch.bmm(gates, self.experts(inputs).view(-1, 4, 64))
        logits = torch.cat([tower(mixed[:, i]) for i, tower in enumerate(self.towers)], 1)
        return 3 * functional.binary_cross_entropy_with_logits(logits, labels)


class Sasrec(nn.Module):
    dim = 32

    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.empty(LENGTH, self.dim).uniform_(-0.01, 0.01))
        self.query, self.out = nn.Linear(self.dim, self.dim), nn.Linear(self.dim, self.dim)
        self.keys = nn.Linear(self.dim, 2 * self.dim, bias=False)
        self.feed = nn.Sequential(mlp(self.dim, self.dim), nn.Linear(self.dim, self.dim))
        self.norm, self.drop = nn.LayerNorm(self.dim, elementwise_affine=False), nn.Dropout(0.2)

    def forward(self, table, ids, history, _dense, _labels, log_shares):
        entries = self.drop(table[history] + self.positions)
        normal = self.norm(entries)
        keys, values = self.keys(normal)[:, None].chunk(2, 3)
        query, mask = self.query(normal[:, None, -1:]), (history != 0)[:, None, None]
        read = functional.scaled_dot_product_attention(query, keys, values, mask)
        value = entries[:, -1] + self.drop(self.out(read[:, 0, 0]))
        value = self.norm(value + self.drop(self.feed(self.norm(value))))
        items = ids[:, ITEM].view(-1, SLICE_ROWS)
        logits = value.view(-1, SLICE_ROWS, self.dim) @ table[items].transpose(1, 2)
        is_copy = (items[:, None] == items[:, :, None]) & ~torch.eye(SLICE_ROWS, dtype=torch.bool)
        logits = (logits - log_shares.view(-1, 1, SLICE_ROWS)).masked_fill(is_copy, -1e30)
        own = torch.arange(SLICE_ROWS).repeat(len(items))
        return functional.cross_entropy(logits.flatten(0, 1), own)


class Table(nn.Module):
    """With so few ids, a dense gradient is faster than a sparse one."""

    def __init__(self, dim):
        super().__init__()
        self.rows = nn.Parameter(torch.empty(1 + sum(SIZES.values()), dim).uniform_(-0.01, 0.01))

    def __getitem__(self, ids):
        return functional.embedding(ids, self.rows)


def train(folder, name, set_up):
    processes = peer.CORES if set_up == "processes" else 1
    torch.set_num_threads(peer.CORES // processes)
    torch.manual_seed(1)
    columns = [torch.from_numpy(column) for column in np.load(folder / "arrays.npz").values()]
    batches = list(zip(*(column.split(peer.BATCH_SIZE) for column in columns), strict=True))
    batches = [batch for batch in batches if len(batch[0]) == peer.BATCH_SIZE]
    network = {"din": Din, "mmoe": Mmoe, "sasrec": Sasrec}[name]().share_memory()
    table = Table(network.dim).share_memory()
    losses = torch.zeros(len(batches)).share_memory_()

    def work(i, start):
        optimizers = [
            torch.optim.Adagrad(table.parameters(), lr=peer.SPARSE_LR, eps=1e-8, fused=True),
            torch.optim.Adam(network.parameters(), lr=peer.DENSE_LR, fused=True),
        ]
        network(table, *batches[0]).backward()
        start()
        for number in range(i, len(batches), processes):
            for optimizer in optimizers:
                optimizer.zero_grad()
            loss = network(table, *batches[number])
            loss.backward()
            losses[number] = loss.detach()
            for optimizer in optimizers:
                optimizer.step()

    if processes > 1:
        seconds, _ = peer.in_processes(processes, work)
    else:
        times = []
        work(0, lambda: times.append(time.perf_counter()))
        seconds = time.perf_counter() - times[0]
    return {"rows_per_s": len(batches) * peer.BATCH_SIZE / seconds, "loss": losses.mean().item()}


if __name__ == "__main__":
    folder, order, argument = sys.argv[1:]
    if order == "write":
        write(Path(folder), int(argument))
    print(
        json.dumps(torch.__version__ if order == "write" else train(Path(folder), order, argument))
    )
