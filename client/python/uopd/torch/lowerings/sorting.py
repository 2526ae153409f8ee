"""Sorting and top-k, for the short axes and small k of routing and sampling."""

from __future__ import annotations

from typing import Any

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr
from uopd.torch.lowerings.indexing import combine_along, take_along
from uopd.torch.lowerings.reductions import first_where
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import constants

# Ranking compares every pair, and selecting passes over the axis for each of the k.
_LONGEST_RANKED = 2048
_MOST_SELECTED = 64


def _keys(x: Expr, descending: bool) -> Expr:
    """Integers that ascend in the wanted order. NaN counts as greatest, and -0.0 as 0.0."""
    if x.dtype.is_floating_point:
        x = x.widen()
        dtype = torch.int64 if x.dtype == torch.float64 else torch.int32
        size = x.isnan().where(torch.iinfo(dtype).max, abs(x).bitcast(dtype))
        x = (x < 0).where(-size, size)
    return ~x if descending else x


def _order_by_ranking(keys: Expr) -> Expr:
    length, position = keys.shape[-1], keys.graph.iota(keys.shape[-1])
    own, other = keys.unsqueeze(-1), keys.unsqueeze(-2)
    ahead = (other < own) | (other.eq(own) & (position < position.unsqueeze(-1)))
    rank = ahead.to(torch.int32).sum([-1]).reshape(keys.shape).to(torch.int64)
    return combine_along(position, rank, -1, length)


def _order_by_selecting(keys: Expr, count: int) -> Expr:
    keys, position = keys.to(torch.int64), keys.graph.iota(keys.shape[-1])
    left, order = keys.graph.scalar(True, torch.bool), []
    for _ in range(count):
        least = first_where(left, keys, [-1])
        order.append(first_where(left & keys.eq(least), position, [-1]))
        left = (keys > least) | (keys.eq(least) & (position > order[-1]))
    return movement.concat(order, -1)


@lowers(aten.topk)
def topk(
    op: Call, x: Expr, k: int, dim: int, largest: bool, ordered: bool = True
) -> tuple[Expr, Expr]:
    if not x.shape:
        return x, op.graph.scalar(0, torch.int64)
    x = x.move_axis(dim, -1)
    keys = _keys(x, largest)
    if constants(x.shape[-1:])[0] <= _LONGEST_RANKED:
        order = _order_by_ranking(keys).narrow(-1, 0, k)
    elif constants([k])[0] <= _MOST_SELECTED:
        order = _order_by_selecting(keys, k)
    else:
        raise UnsupportedError(f"for more than {_MOST_SELECTED} of more than {_LONGEST_RANKED}")
    return take_along(x, order, -1).move_axis(-1, dim), order.move_axis(-1, dim)


@lowers(aten.searchsorted.Tensor)
def searchsorted(
    op: Call, bounds: Expr, x: Expr, right: bool = False, side: str | None = None, **options: Any
) -> Expr:
    """Counts the bounds below each value, whatever their order."""
    dtype = torch.promote_types(bounds.dtype, x.dtype)
    bounds, x = (_keys(each.to(dtype), descending=False) for each in (bounds, x))
    bounds, x = bounds.unsqueeze(-2), x.unsqueeze(-1)
    return (bounds <= x if right or side == "right" else bounds < x).to(op.dtype).sum([-1])


@lowers(aten.sort.default)
def sort(op: Call, x: Expr, dim: int, descending: bool) -> tuple[Expr, Expr]:
    return topk(op, x, x.count([dim]), dim, descending)


@lowers(aten.sort.stable)
def stable_sort(
    op: Call, x: Expr, stable: bool | None = None, dim: int = -1, descending: bool = False
) -> tuple[Expr, Expr]:
    return sort(op, x, dim, descending)
