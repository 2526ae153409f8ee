"""The ATen ops that become graph nodes, a module for each family."""

from uopd.torch.lowerings import (
    attention,
    convolution,
    creation,
    elementwise,
    foreach,
    indexing,
    losses,
    matmul,
    normalization,
    pooling,
    randomness,
    reductions,
    sorting,
    transcendental,
    views,
)
from uopd.torch.lowerings.table import LOWERINGS, Call, Result, find_lowering

__all__ = [
    "LOWERINGS",
    "Call",
    "Result",
    "attention",
    "convolution",
    "creation",
    "elementwise",
    "find_lowering",
    "foreach",
    "indexing",
    "losses",
    "matmul",
    "normalization",
    "pooling",
    "randomness",
    "reductions",
    "sorting",
    "transcendental",
    "views",
]
