"""A DeepFM over any kind of bags. Under torchrun: torch_deepfm.py OUTPUT SERVER..."""

import sys

import torch
from sherd.torch import EmbeddingBag
from torch import nn

IDS, FIELDS, DIM, BATCH, STEPS = 300, 3, 4, 32, 50


class DeepFM(nn.Module):
    """Each table is used twice in a step: for fields of one id, and for a list."""

    def __init__(self, make_bag):
        super().__init__()
        self.linear, self.vectors = make_bag("linear", 1), make_bag("vectors", DIM)
        torch.manual_seed(1)
        self.mlp = nn.Sequential(nn.Linear((FIELDS + 1) * DIM, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, singles, tags, offsets):
        linear = self.linear(singles) + self.linear(tags, offsets)
        vectors = self.vectors(singles.view(-1, 1)).view(len(singles), FIELDS, DIM)
        vectors = torch.cat([vectors, self.vectors(tags, offsets).unsqueeze(1)], 1)
        pairwise = 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)
        return (linear + pairwise + self.mlp(vectors.flatten(1))).squeeze(1)


def batch(step, rank=0, ranks=1):
    """One rank's share of a step's inputs, and its labels."""
    generator = torch.Generator().manual_seed(step)
    singles = torch.randint(IDS, (BATCH, FIELDS), generator=generator)[rank::ranks]
    lists = [torch.randint(IDS, (row % 4,), generator=generator) for row in range(BATCH)]
    lists = lists[rank::ranks]
    offsets = torch.tensor([0, *map(len, lists[:-1])]).cumsum(0)
    return (singles.contiguous(), torch.cat(lists), offsets), (singles[:, 0] % 2).float()


def train(model, optimizers, steps=range(STEPS), rank=0, ranks=1):
    for step in steps:
        inputs, labels = batch(step, rank, ranks)
        nn.functional.binary_cross_entropy_with_logits(model(*inputs), labels).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def main(output, *servers):
    torch.distributed.init_process_group("gloo")
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    optimizer = {"type": "adagrad", "initial_accumulator": 0.01}
    model = DeepFM(
        lambda name, dim: EmbeddingBag(name, dim, servers=servers, mode="sum", optimizer=optimizer)
    )
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1)]
    train(parallel, optimizers, range(STEPS // 2), rank, ranks)

    # The ranks stray, and go back together.
    if rank == 0:
        torch.save(model.state_dict(), f"{output}.half")
    train(parallel, optimizers, range(100, 103), rank, ranks)
    model.load_state_dict(torch.load(f"{output}.half"))
    train(parallel, optimizers, range(STEPS // 2, STEPS), rank, ranks)
    if rank == 0:
        torch.save(model.state_dict(), output)

    # A table that only one rank uses in a step holds up neither.
    rare = EmbeddingBag("rare", 1, servers=servers, optimizer="sgd", lr=1, init_range=0)
    one = torch.tensor([[5]])
    (model.linear(one).sum() + (rare(one).sum() if rank == 1 else 0)).backward()
    assert rare.rows(one).item() == -0.5
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
