"""Trains one model on a device and data-parallel on several, and exits with 1 if they differ.

Usage: UOPD_DEVICE=cuda:0..1 python -m uopd -m tests.e2e.sharded_training 2
"""

import sys

import numpy as np
import pytest
from tinygrad import Context, Tensor, TinyJit, nn

from tests.e2e.graphs import doubling
from uopd.errors import GraphError
from uopd.tinygrad.device import Executable

STEPS = 4


class Model:
    def __init__(self):
        Tensor.manual_seed(0)
        self.hidden, self.norm, self.out = nn.Linear(12, 16), nn.BatchNorm(16), nn.Linear(16, 5)

    def __call__(self, x):
        return self.out(self.norm(self.hidden(x)).tanh())


def train(devices):
    """The losses, and a weight afterwards."""
    model, random = Model(), np.random.default_rng(0)
    if devices:
        for tensor in nn.state.get_parameters(model):
            tensor.shard_(devices)
    optimizer = nn.optim.SGD(nn.state.get_parameters(model), lr=0.2, momentum=0.9)

    @TinyJit
    @Context(TRAINING=1)
    def step(x, labels):
        optimizer.zero_grad()
        loss = model(x).sparse_categorical_crossentropy(labels).backward()
        return loss.realize(*optimizer.schedule_step())

    losses = []
    for _ in range(STEPS):
        x = random.standard_normal((24, 12), dtype=np.float32)
        batch = Tensor(x), Tensor(x[:, :5].argmax(1).astype(np.int32))
        batch = [t.shard(devices, axis=0).realize() for t in batch] if devices else batch
        losses.append(step(*batch).item())
    return losses, model.out.weight


def check_copies_are_apart(weight):
    """A program for one device cannot take two of them."""
    first, second, *_ = (buffer._buf for buffer in weight.uop.base.buffer.bufs)
    with pytest.raises(GraphError, match="are on devices 0 and 1"):
        Executable(doubling(weight.numel()))(first, second)


def main(count):
    expected, whole = train(None)
    losses, weight = train(tuple(f"CPU:{i}" for i in range(count)))
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    np.testing.assert_allclose(weight.numpy(), whole.numpy(), rtol=1e-4, atol=1e-6)
    check_copies_are_apart(weight)
    print(losses)


if __name__ == "__main__":
    main(int(sys.argv[1]))
