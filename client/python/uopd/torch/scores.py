"""Which tensors the compiler may compute in blocks, as it does attention's scores.

These are the conditions of engine/kernel/families/attention.h. They add no guard on a symbolic size:
either answer gives the right results.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

_LEAST_BYTES = 16 << 20
_DEEPEST_SUM = 256
_SHALLOWEST_SUM = 32  # Of those that models use.


def length(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else size.node.hint or 0


def are_scores(x: Tensor, terms: int | torch.SymInt) -> bool:
    """`x` is a batch of matrix products, each element of which sums this many `terms`.

    If both its sides are symbolic, the trace may serve far longer ones than its example's.
    """
    depth, sides = length(terms), x.shape[-2:]
    growing = [side for side in sides if isinstance(side, torch.SymInt) and length(side)]
    if x.ndim > 2 and len(growing) == 2 and str(terms) not in map(str, growing):
        return depth <= _DEEPEST_SUM
    shortest = 4 * depth if x.is_cpu else 2 * max(depth, 2)
    if x.ndim == 2:
        shortest = depth * max(4, depth // 16)
    is_long = min(map(length, sides)) >= shortest
    return depth <= _DEEPEST_SUM and is_long and 4 * math.prod(map(length, x.shape)) >= _LEAST_BYTES


def may_be_scores(x: Tensor) -> bool:
    """By its shape alone."""
    return x.ndim >= 2 and are_scores(x, _SHALLOWEST_SUM)
