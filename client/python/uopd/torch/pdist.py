"""`pdist`, as the upper triangle of `cdist`."""

from __future__ import annotations

import torch
from torch import Tensor

aten = torch.ops.aten


def _pairs(x: Tensor) -> list[Tensor]:
    return list(torch.triu_indices(len(x), len(x), 1, device=x.device))


def _distances(x: Tensor, order: float = 2) -> Tensor:
    first, second = _pairs(x)
    return aten._cdist_forward(x, x, order, None)[first, second]


def _distances_backward(grad: Tensor, x: Tensor, order: float, distances: Tensor) -> Tensor:
    def symmetric(values: Tensor) -> Tensor:
        upper = values.new_zeros(len(x), len(x)).index_put(_pairs(x), values, accumulate=True)
        return upper + upper.mT

    return aten._cdist_backward(symmetric(grad), x, x, order, symmetric(distances))


DECOMPOSITIONS = {
    aten._pdist_forward.default: _distances,
    aten._pdist_backward.default: _distances_backward,
}
