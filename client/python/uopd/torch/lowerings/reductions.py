"""Reductions and scans."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr, compute_type
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.lowerings.transcendental import log1p
from uopd.torch.sizes import constants
from uopd.v1.graph_pb2 import Node

Dims = Sequence[int] | int | None

_XORED_AT_ONCE = 32


def _axes(x: Expr, dims: Dims) -> list[int]:
    """None and the empty list both mean every axis."""
    if isinstance(dims, int):
        return [dims]
    return list(dims or range(x.rank))


def _accumulated(op: Call, x: Expr) -> Expr:
    return x.to(op.dtype).widen()


@lowers(aten.sum)
def sum_(op: Call, x: Expr, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Expr:
    return _accumulated(op, x).sum(_axes(x, dims))


@lowers(aten.prod)
def prod(op: Call, x: Expr, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Expr:
    return _accumulated(op, x).reduce(Node.MUL, _axes(x, dims))


@lowers(aten.mean)
def mean(op: Call, x: Expr, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Expr:
    return x.to(compute_type(op.dtype)).mean(_axes(x, dims))


@lowers(aten.amax, aten.max.default)
def amax(op: Call, x: Expr, dims: Dims = None, keepdim: bool = False) -> Expr:
    return x.max(_axes(x, dims))


@lowers(aten.amin, aten.min.default)
def amin(op: Call, x: Expr, dims: Dims = None, keepdim: bool = False) -> Expr:
    return amax(op, x.reversed_order(), dims).reversed_order()


@lowers(aten.any, aten._is_any_true)
def any_(op: Call, x: Expr, dims: Dims = None, keepdim: bool = False) -> Expr:
    return x.to(torch.bool).max([] if dims == [] else _axes(x, dims))


@lowers(aten.all, aten._is_all_true)
def all_(op: Call, x: Expr, dims: Dims = None, keepdim: bool = False) -> Expr:
    return ~any_(op, ~x.to(torch.bool), dims)


@lowers(aten.hash_tensor.default)
def hash_tensor(op: Call, x: Expr, dims: Dims, keepdim: bool = False, mode: int = 0) -> Expr:
    """The exclusive or of the elements' 64-bit forms. Graphs lack that reduction, so it is a tree."""
    if mode != 0:
        raise UnsupportedError(f"in mode {mode}")
    axes = [x.axis(dim) for dim in _axes(x, dims) if x.shape]
    x = x.to(torch.float64 if x.dtype.is_floating_point else torch.int64).bitcast(torch.uint64)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    x = x.permute([*kept, *axes]).reshape([*[x.shape[axis] for axis in kept], x.count(axes)])
    x = x.pad_axis(-1, 0, max(op.graph.sizes.largest(x.shape[-1]), 1))
    while x.shape[-1] > 1:
        count = min(x.shape[-1], _XORED_AT_ONCE)
        length = movement.ceil_div(x.shape[-1], count)
        x = x.pad_axis(-1, 0, count * length)
        parts = [x.narrow(-1, i * length, length) for i in range(count)]
        x = functools.reduce(operator.xor, parts).stored()
    return x


def first_where(mask: Expr, positions: Expr, dims: Sequence[int]) -> Expr:
    """The least of `positions` at which `mask` is true."""
    return ~mask.where(~positions, torch.iinfo(positions.dtype).min).max(dims)


@lowers(aten.max.dim)
def max_with_index(op: Call, x: Expr, dim: int, keepdim: bool = False) -> tuple[Expr, Expr]:
    x = x if x.shape else x.reshape([1])
    best = x.max([dim])
    return best, first_where(x.eq(best) | x.isnan(), op.graph.positions(x.shape, dim), [dim])


@lowers(aten.min.dim)
def min_with_index(op: Call, x: Expr, dim: int, keepdim: bool = False) -> tuple[Expr, Expr]:
    best, index = max_with_index(op, x.reversed_order(), dim)
    return best.reversed_order(), index


@lowers(aten.argmax)
def argmax(op: Call, x: Expr, dim: int | None, keepdim: bool = False) -> Expr:
    return max_with_index(op, x.reshape([x.numel]) if dim is None else x, dim or 0)[1]


@lowers(aten.argmin)
def argmin(op: Call, x: Expr, dim: int | None, keepdim: bool = False) -> Expr:
    return argmax(op, x.reversed_order(), dim)


@lowers(aten.var_mean.correction)
def var_mean(
    op: Call, x: Expr, dims: Dims, correction: float | None = None, keepdim: bool = False
) -> tuple[Expr, Expr]:
    x, axes = x.widen(), _axes(x, dims)
    center = x.mean(axes)
    deviation = x - center
    freedom = (x.like(x.count(axes)) - (1 if correction is None else correction)).maximum(0)
    return (deviation * deviation).sum(axes) / freedom, center


@lowers(aten.var.correction)
def var(op: Call, x: Expr, dims: Dims, **options: Any) -> Expr:
    return var_mean(op, x, dims, **options)[0]


@lowers(aten.linalg_vector_norm)
def vector_norm(
    op: Call, x: Expr, order: Any, dims: Dims, keepdim: bool, dtype: Any = None
) -> Expr:
    (order,) = constants([order])
    size, axes = abs(_accumulated(op, x)), _axes(x, dims)
    if math.isinf(order):
        return amax(op, size, dims) if order > 0 else amin(op, size, dims)
    if order in (0, 1):
        return (size if order else size.ne(0).to(size.dtype)).sum(axes)
    if order == 2:
        return (size * size).sum(axes).sqrt()
    return size.apply(Node.POW, order).sum(axes).apply(Node.POW, 1 / order)


@lowers(aten._cdist_forward)
def distances(op: Call, a: Expr, b: Expr, order: float, mode: Any) -> Expr:
    return vector_norm(op, a.widen().unsqueeze(-2) - b.widen().unsqueeze(-3), order, -1, False)


@lowers(aten._cdist_backward)
def distances_backward(op: Call, grad: Expr, a: Expr, b: Expr, order: float, norms: Expr) -> Expr:
    gap, norms = a.widen().unsqueeze(-2) - b.widen().unsqueeze(-3), norms.widen().unsqueeze(-1)
    if order in (0, 1) or math.isinf(order):
        share = abs(gap).eq(norms).to(gap.dtype) if order > 1 else gap.like(order)
    else:
        share = abs(gap) / norms if order == 2 else (abs(gap) / norms).apply(Node.POW, order - 1)
    slope = gap.eq(0).where(0, (gap < 0).where(-share, share))
    return (slope * grad.widen().unsqueeze(-1)).sum([-2])


def scan(x: Expr, how: Node.Op, dim: int) -> Expr:
    """Each element's window reaches back to the start; the compiler makes that a running total."""
    if not x.shape:
        return x
    x = x.move_axis(dim, -1)
    length = x.shape[-1]
    most = x.graph.sizes.largest(length)
    starts, shape = [0] * (x.rank - 1) + [most - 1], (*x.shape[:-1], 2 * most - 1)
    padded = movement.fill_around(x, starts, shape, 1 if how == Node.MUL else 0)
    totals = movement.windows(padded, -1, most, most).reduce(how, [-1])
    return totals.merge_axes(-2, 2).narrow(-1, 0, length).move_axis(-1, dim)


@lowers(aten.cumsum)
def cumsum(op: Call, x: Expr, dim: int, dtype: Any = None) -> Expr:
    return scan(_accumulated(op, x), Node.ADD, dim)


@lowers(aten.cumprod)
def cumprod(op: Call, x: Expr, dim: int, dtype: Any = None) -> Expr:
    return scan(_accumulated(op, x), Node.MUL, dim)


def scan_by_doubling(parts: list[Expr], dim: int, combine: Callable[..., list[Expr]]) -> list[Expr]:
    """For any associative `combine(earlier, later)`: each pass doubles what an element has seen."""
    x, distance = parts[0], 1
    while x.shape and distance < x.graph.sizes.largest(x.shape[dim]):
        earlier = [movement.place(part, dim, distance, x.shape[dim]) for part in parts]
        has_earlier = x.graph.positions(x.shape, dim) >= distance
        pairs = zip(combine(earlier, parts), parts, strict=True)
        parts, distance = [has_earlier.where(new, old).stored() for new, old in pairs], 2 * distance
    return parts


@lowers(aten.cummax)
def cummax(op: Call, x: Expr, dim: int) -> list[Expr]:
    def last_greatest(earlier: list[Expr], later: list[Expr]) -> list[Expr]:
        wins = later[0].isnan() | (later[0] >= earlier[0])
        return [wins.where(*pair) for pair in zip(later, earlier, strict=True)]

    x = x if x.shape else x.reshape([1])
    return scan_by_doubling(
        [x, op.graph.positions(x.shape, dim).expand(x.shape)], dim, last_greatest
    )


@lowers(aten.cummin)
def cummin(op: Call, x: Expr, dim: int) -> list[Expr]:
    best, index = cummax(op, x.reversed_order(), dim)
    return [best.reversed_order(), index]


@lowers(aten.logcumsumexp)
def log_cumsum_exp(op: Call, x: Expr, dim: int) -> Expr:
    def add(earlier: list[Expr], later: list[Expr]) -> list[Expr]:
        a, b = earlier[0], later[0]
        return [a.maximum(b) + log1p(a.eq(b).where(1, (-abs(a - b)).exp()))]

    return scan_by_doubling([x.widen()], dim, add)[0]
