"""Tuned PyTorch: a Hogwild process a core, oneDNN, and `unique` and Adagrad written by hand."""

import torch

from . import peer
from .stock_pytorch import Network, batches_of, held_out_logits, initialize, logloss


class TunedNetwork(Network):
    def deep(self, inputs):
        """In oneDNN, which on AMD's CPUs can be twice as fast as the default, MKL."""
        *hidden, last = self.mlp
        values = inputs.to_mkldnn()
        for layer in hidden:
            values = layer(values)
        return last(values.to_dense())


def hogwild(data, network, table, step):
    """Each process calls step(ids, dense, labels) on its batches, and then a fused Adam."""
    batches = batches_of(data, batch_size=peer.BATCH_SIZE)
    network.share_memory()

    def work(i, start):
        adam = network.optimizer()
        start()
        for batch in batches[i :: peer.CORES]:
            step(*batch)
            adam.step()
            adam.zero_grad()

    seconds, peak = peer.in_processes(peer.CORES, work)
    return peer.result(data, seconds, peak, held_out_logits(data, table, network))


def train(data, hidden):
    torch.manual_seed(1)
    network = TunedNetwork(hidden)
    # A row's weights lie beside their sums of squared gradients, so that it is fetched once.
    table = torch.zeros(data.id_count, 2, network.width).share_memory_()
    initialize(table[:, 0])

    def step(ids, dense, labels):
        distinct, places = ids.flatten().unique(return_inverse=True)
        rows = table.index_select(0, distinct)
        weights, sums = rows.unbind(1)
        inputs = weights.contiguous().index_select(0, places).requires_grad_()
        logloss(network(inputs.view(*ids.shape, -1), dense), labels).backward()
        gradient = torch.zeros(weights.shape).index_add_(0, places, inputs.grad)
        sums.addcmul_(gradient, gradient)
        weights.addcdiv_(gradient, sums.sqrt().add_(1e-8), value=-peer.SPARSE_LR)
        table.index_copy_(0, distinct.long(), rows)

    return hogwild(data, network, table[:, 0], step)


if __name__ == "__main__":
    torch.set_num_threads(1)
    Network([]).optimizer()  # The first optimizer imports for seconds.
    peer.serve(train, torch.__version__)
