"""Sorting, top-k, order statistics and searching."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from uopd.torch import movement
from uopd.torch.expr import Expr, Operand, lowest
from uopd.torch.lowerings.elementwise import common_type
from uopd.torch.lowerings.indexing import checked, combine_along, take_along
from uopd.torch.lowerings.reductions import cummax, first_where, max_with_index, scan
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size, constants
from uopd.v1.graph_pb2 import Node


class _Limits(NamedTuple):
    ranked: int  # The longest axis that is sorted by comparing every pair.
    selected: int  # The most elements that are found by a pass over the axis for each.
    first_run: int  # The length of the ranked runs that merging starts from.


# On a GPU each pass is several launches, and merging is cheap, as every element has a thread.
_LIMITS = {"cpu": _Limits(2048, 64, 512), "cuda": _Limits(256, 4, 64)}
# Only ranking works for a symbolic length. A longer one is compiled for each of its values.
_LONGEST_SYMBOLIC = 2048
_LONGEST_SCANNED = 128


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


def _count_while(holds: Callable[[Expr], Expr], count: Expr, most: int) -> Expr:
    """Adds to `count` the n <= `most` for which `holds` from 1 to n, and not beyond."""
    for bit in reversed(range(most.bit_length())):
        count = holds(count + 2**bit).where(count + 2**bit, count)
    return count


def _stored_positions(positions: Expr, length: int) -> Expr:
    """Merging is bound by memory, so positions below `length` are stored in 32 bits if they fit."""
    return positions.to(torch.int32 if length < 2**31 else torch.int64).stored()


def _merge_halves(keys: Expr, order: Expr, count: int) -> tuple[Expr, Expr]:
    """Each of the first `count` places finds, by bisection, how many of the elements before it are
    the first half's."""
    half, shape = keys.shape[-1] // 2, (*keys.shape[:-1], min(keys.shape[-1], count))
    place = keys.graph.positions(shape, -1)

    def at(index: Expr) -> Expr:
        return take_along(keys, index, -1)

    def first_half_gives(n: Expr) -> Expr:
        rival = place - n
        return (n <= half) & (rival >= 0) & ((rival >= half) | (at(n - 1) <= at(half + rival)))

    first = _count_while(first_half_gives, place.like(0).expand(shape), half)
    second = half + place - first
    is_first = (first < half) & ((second >= 2 * half) | (at(first) <= at(second)))
    source = _stored_positions(is_first.where(first, second), 2 * half).to(torch.int64)
    return at(source).stored(), take_along(order, source, -1).stored()


def _order_by_merging(keys: Expr, count: int, run: int) -> Expr:
    """Each run keeps only its first `count` elements, so a top-k halves its work at every level."""
    lead, length = keys.shape[:-1], 1 << (keys.shape[-1] - 1).bit_length()
    keys = keys.to(torch.int32) if keys.dtype == torch.bool else keys
    keys = movement.fill_around(keys, [0] * keys.rank, (*lead, length), torch.iinfo(keys.dtype).max)
    keys = keys.split_axis(-1, (length // run, run)).stored()
    order = _order_by_ranking(keys).narrow(-1, 0, min(run, count))
    keys, order = (
        take_along(keys, order, -1).stored(),
        _stored_positions(order + keys.graph.positions(keys.shape, -2) * run, length),
    )
    while keys.shape[-2] > 1:
        pairs = (*lead, keys.shape[-2] // 2, keys.shape[-1] * 2)
        keys, order = _merge_halves(keys.reshape(pairs), order.reshape(pairs), count)
    return order.merge_axes(-2, 2).to(torch.int64)


def first_in_order(x: Expr, count: Size, descending: bool = False) -> Expr:
    """The positions of the first `count` elements of the last axis, by a stable sort."""
    keys = _keys(x, descending)
    length, limits = x.shape[-1], _LIMITS[x.graph.device.type]
    stays_symbolic = (
        not isinstance(length, int) and x.graph.sizes.largest(length) <= _LONGEST_SYMBOLIC
    )
    if stays_symbolic or constants([length])[0] <= limits.ranked:
        return _order_by_ranking(keys).narrow(-1, 0, count)
    (kept,) = constants([count])
    if kept <= limits.selected:
        return _order_by_selecting(keys, count)
    return _order_by_merging(keys, kept, limits.first_run).narrow(-1, 0, count)


@lowers(aten.topk)
def topk(
    op: Call, x: Expr, k: int, dim: int, largest: bool, ordered: bool = True
) -> tuple[Expr, Expr]:
    if not x.shape:
        return x, op.graph.scalar(0, torch.int64)
    x = x.move_axis(dim, -1)
    order = first_in_order(x, k, largest)
    return take_along(x, order, -1).move_axis(-1, dim), order.move_axis(-1, dim)


@lowers(aten.kthvalue)
def kth_value(op: Call, x: Expr, k: Size, dim: int, keepdim: bool) -> tuple[Expr, Expr]:
    x = x.move_axis(dim, -1) if x.shape else x.reshape([1])
    index = first_in_order(x, k).narrow(-1, k - 1, 1)
    return take_along(x, index, -1), index


def _register_median(name: Any, skips_nan: bool) -> None:
    @lowers(name.default, name.dim)
    def median(op: Call, x: Expr, dim: int | None = None, keepdim: bool = False) -> Any:
        """The lower one. NaN sorts last, so the first NaN follows all the numbers."""
        x = x.move_axis(dim, -1) if x.shape and dim is not None else x.reshape([x.numel])
        if 0 in x.shape:
            return x.like(math.nan if x.dtype.is_floating_point else lowest(x.dtype))
        numbers = (~x.isnan()).to(torch.int64).sum([-1])
        middle = (numbers - 1).maximum(0) // 2
        place = middle if skips_nan else numbers.eq(x.shape[-1]).where(middle, numbers)
        index = take_along(first_in_order(x, x.shape[-1]), place, -1)
        return take_along(x, index, -1) if dim is None else (take_along(x, index, -1), index)


_register_median(aten.median, skips_nan=False)
_register_median(aten.nanmedian, skips_nan=True)


@lowers(aten.mode.default)
def mode(op: Call, x: Expr, dim: int, keepdim: bool) -> tuple[Expr, Expr]:
    """The least of the commonest values, and its last place."""
    x = x.move_axis(dim, -1) if x.shape else x.reshape([1])
    order = first_in_order(x, x.shape[-1]).stored()
    ordered, place = take_along(x, order, -1).stored(), op.graph.positions(x.shape, -1)
    starts = ordered.ne(movement.place(ordered, -1, 1, x.shape[-1])).where(place, 0)
    _, end = max_with_index(op, place - cummax(op, starts, -1)[0], -1)
    return take_along(ordered, end, -1), take_along(order, end, -1)


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(op: Call, counts: Expr, output_size: Size = None) -> Expr:
    op.graph.refuse(counts < 0, RuntimeError, "repeats can not be negative")
    ends = scan(counts.to(torch.int64), Node.ADD, 0)
    op.graph.refuse(
        ends.max([0]).ne(op.shape[0]), RuntimeError, "the repeats do not add up to output_size"
    )
    return searchsorted(op, ends, op.graph.iota(op.shape[0]), right=True)


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    op: Call, bounds: Expr, x: Operand, right: bool = False, side: str | None = None, **options: Any
) -> Expr:
    """Counts the bounds below each value: by bisection, or if they are few, all at once."""
    dtype = (
        torch.promote_types(bounds.dtype, x.dtype)
        if isinstance(x, Expr)
        else common_type(bounds, x)
    )
    x = op.graph.scalar(x, dtype)
    bounds, x = (_keys(each.to(dtype), descending=False) for each in (bounds, x))
    is_below = Expr.__le__ if right or side == "right" else Expr.__lt__
    length, most = bounds.shape[-1], op.graph.sizes.largest(bounds.shape[-1])
    if (sorter := options.get("sorter")) is not None:
        bounds = take_along(bounds, checked(sorter, length, error=RuntimeError), -1)
    if most <= _LONGEST_SCANNED:
        return is_below(bounds.unsqueeze(-2), x.unsqueeze(-1)).to(op.dtype).sum([-1])
    x = x.reshape([x.numel]) if bounds.rank == 1 else x

    def are_below(n: Expr) -> Expr:
        return (n <= length) & is_below(take_along(bounds, n - 1, -1), x)

    return _count_while(are_below, op.graph.full(x.shape, 0, torch.int64), most)


@lowers(aten.sort.default)
def sort(op: Call, x: Expr, dim: int, descending: bool) -> tuple[Expr, Expr]:
    return topk(op, x, x.count([dim]), dim, descending)


@lowers(aten.sort.stable)
def stable_sort(
    op: Call, x: Expr, stable: bool | None = None, dim: int = -1, descending: bool = False
) -> tuple[Expr, Expr]:
    return sort(op, x, dim, descending)
