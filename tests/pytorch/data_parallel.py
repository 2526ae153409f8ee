"""One of two ranks, which checks its training against eager PyTorch on the whole batch.

Usage: python -m tests.pytorch.data_parallel STORE_FILE RANK
"""

import copy
import sys

import torch
from torch import distributed, nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(16, 600), nn.Linear(600, 600), nn.Linear(600, 4)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).tanh()
        return x


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in batches:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def main(store, rank):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    ours = Model()
    theirs, batches = copy.deepcopy(ours), torch.randn(4, 12, 16)
    # Small buckets have Dynamo split the graph, as it does for large models.
    parallel = nn.parallel.DistributedDataParallel(ours, bucket_cap_mb=1)
    train(torch.compile(parallel, backend="uopd"), batches.chunk(2, dim=1)[rank].contiguous())
    train(theirs, batches)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
