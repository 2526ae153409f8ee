"""Tensors made from numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from uopd.torch.expr import Expr, Operand, compute_type
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.v1.graph_pb2 import Node


@lowers(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero, aten._efficientzerotensor)
@lowers(aten.empty, aten.empty_like, aten.new_empty)
@lowers(aten.empty_strided, aten.new_empty_strided, aten.empty_permuted)
def zeros(op: Call, *args: Any, **options: Any) -> Expr:
    return op.graph.full(op.shape, 0, op.dtype)


@lowers(aten.ones, aten.ones_like, aten.new_ones)
def ones(op: Call, *args: Any, **options: Any) -> Expr:
    return op.graph.full(op.shape, 1, op.dtype)


@lowers(
    aten.full,
    aten.full_like,
    aten.new_full,
    aten.fill,
    aten.scalar_tensor,
    torch.ops.prims.scalar_tensor,
)
def full(op: Call, *args: Operand, **options: Any) -> Expr:
    return op.graph.full(op.shape, args[-1], op.dtype)


@lowers(aten.arange)
def arange(op: Call, *args: Operand, **options: Any) -> Expr:
    start = args[0] if len(args) > 1 else 0
    step = args[2] if len(args) > 2 else 1
    dtype = torch.float64 if op.dtype.is_floating_point else torch.int64
    return op.graph.iota(op.shape[0], dtype) * step + start


@lowers(aten.linspace)
def linspace(op: Call, start: Operand, end: Operand, steps: Operand, **options: Any) -> Expr:
    """Each half counts from its own end. For integers the ends are truncated first."""
    dtype = compute_type(op.dtype) if op.dtype.is_floating_point else torch.float64
    start, end = (op.graph.scalar(x, op.dtype).to(dtype) for x in (start, end))
    if steps == 1:
        return start
    position, last = op.graph.iota(steps), op.graph.scalar(steps - 1, torch.int64)
    step = (end - start) / last.maximum(1).to(dtype)
    rising, falling = start + step * position.to(dtype), end - step * (last - position).to(dtype)
    return (position < ((last + 1) // 2).maximum(1)).where(rising, falling)


def _register_window(name: Any, shape: Callable[..., Expr]) -> None:
    @lowers(name)
    def window(
        op: Call, length: int, periodic: bool = True, *weights: float, **options: Any
    ) -> Expr:
        if length == 1:
            return ones(op)
        return shape(op.graph.iota(length, torch.float64) / (length - (not periodic)), *weights)


def _cosine(turns: Expr) -> Expr:
    return (turns * (2 * math.pi)).apply(Node.COS)


_register_window(aten.bartlett_window, lambda t: 1 - abs(2 * t - 1))
_register_window(aten.blackman_window, lambda t: 0.42 - 0.5 * _cosine(t) + 0.08 * _cosine(2 * t))
_register_window(aten.hamming_window, lambda t, alpha=0.54, beta=0.46: alpha - beta * _cosine(t))
