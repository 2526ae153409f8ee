"""Maximum and average pooling in two and three dimensions, and their gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from uopd.torch import movement
from uopd.torch.expr import Expr, lowest
from uopd.torch.lowerings.convolution import Sliding, patches, slidings
from uopd.torch.lowerings.elementwise import div
from uopd.torch.lowerings.indexing import combine_along, take_along
from uopd.torch.lowerings.reductions import first_where
from uopd.torch.lowerings.table import Call, Lowering, aten, lowers
from uopd.torch.sizes import Size, constants


def _pools(in_2d: Any, in_3d: Any) -> Callable[[Lowering], Lowering]:
    """Registers a lowering that takes the number of pooled axes first."""

    def register(lowering: Lowering) -> Lowering:
        for rank, op in ((2, in_2d), (3, in_3d)):
            lowers(op)(functools.update_wrapper(functools.partial(lowering, rank), lowering))
        return lowering

    return register


def _add_patches(x: Expr, axes: Sequence[Sliding], lengths: Sequence[Size]) -> Expr:
    """The transpose of `patches`: each element is the sum of its copies."""
    rank = len(axes)
    lead = x.rank - 2 * rank
    x = x.permute([*range(lead), *[lead + i + half for i in range(rank) for half in (0, rank)]])
    for i, axis in enumerate(axes):
        x = movement.overlaps(x, lead + 2 * i, axis.stride, axis.dilation)
    x = x.sum(range(lead + 1, x.rank, 2))
    for i, (axis, length) in enumerate(zip(axes, lengths, strict=True)):
        x = movement.place(x.merge_axes(lead + i, 2), lead + i, -axis.padding, length)
    return x


def _per_window(x: Expr, rank: int) -> Expr:
    return x.reshape((*x.shape, *[1] * rank))


def _patch_positions(x: Expr, axes: Sequence[Sliding], counts: Sequence[Size]) -> Expr:
    """Where in its plane of `x` each element of a patch is; -1 in the padding."""
    plane = x.shape[-len(axes) :]
    area = math.prod(plane)
    dtype = torch.int32 if x.graph.sizes.largest(area) < 2**31 else torch.int64
    return patches((x.graph.iota(area, dtype) + 1).reshape(plane), axes, counts) - 1


@_pools(aten.max_pool2d_with_indices, aten.max_pool3d_with_indices)
def max_pool(
    rank: int, op: Call, x: Expr, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> tuple[Expr, Expr]:
    axes, counts = slidings(rank, size, stride or size, padding, dilation), op.shape[-rank:]
    inside = range(-rank, 0)
    values, positions = patches(x, axes, counts, lowest(x.dtype)), _patch_positions(x, axes, counts)
    best = values.max(inside)
    return best, first_where(
        (values.eq(best) | values.isnan()) & (positions >= 0), positions, inside
    )


@_pools(aten.max_pool2d_with_indices_backward, aten.max_pool3d_with_indices_backward)
def max_pool_backward(
    rank: int,
    op: Call,
    grad: Expr,
    x: Expr,
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil: bool,
    indices: Expr,
) -> Expr:
    axes, plane = slidings(rank, size, stride or size, padding, dilation), x.shape[-rank:]
    positions = _patch_positions(x, axes, grad.shape[-rank:])
    chosen = _per_window(indices.to(positions.dtype), rank).eq(positions)
    return _add_patches(chosen.where(_per_window(grad.widen(), rank), 0), axes, plane)


def _window_sizes(
    x: Expr,
    axes: Sequence[Sliding],
    counts: Sequence[Size],
    count_padding: bool,
    divisor: int | None,
) -> Expr:
    """What each window's sum is divided by."""
    total = x.graph.scalar(divisor or 1, torch.int64)
    for dim, (axis, count) in enumerate(zip(axes, counts, strict=True), -len(axes)):
        margin = axis.padding if count_padding else 0
        start = x.graph.iota(count).along(dim, len(axes)) * axis.stride - axis.padding
        if not divisor:
            total *= (start + axis.size).minimum(x.shape[dim] + margin) - start.maximum(-margin)
    return total.to(x.dtype)


@_pools(aten.avg_pool2d, aten.avg_pool3d)
def average_pool(
    rank: int, op: Call, x: Expr, size: Any, stride: Any, padding: Any, ceil: bool, *divisor: Any
) -> Expr:
    axes, counts = slidings(rank, size, stride or size, padding, 1), op.shape[-rank:]
    sums = patches(x.widen(), axes, counts).sum(range(-rank, 0)).reshape(op.shape)
    sizes = _window_sizes(x.widen(), axes, counts, *divisor)
    return sums / sizes if x.dtype.is_floating_point else div(sums, sizes, "trunc")


@_pools(aten.avg_pool2d_backward, aten.avg_pool3d_backward)
def average_pool_backward(
    rank: int,
    op: Call,
    grad: Expr,
    x: Expr,
    size: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    *divisor: Any,
) -> Expr:
    axes, counts = slidings(rank, size, stride or size, padding, 1), grad.shape[-rank:]
    share = _per_window(grad.widen() / _window_sizes(x.widen(), axes, counts, *divisor), rank)
    copies = share.expand((*grad.shape, *[axis.size for axis in axes]))
    return _add_patches(copies, axes, x.shape[-rank:])


def _adaptive_windows(x: Expr, wide: Size, narrow: int) -> tuple[Expr, Expr]:
    """Where each starts and ends."""
    window = x.graph.iota(narrow)
    return window * wide // narrow, ((window + 1) * wide + (narrow - 1)) // narrow


def _adaptive_sum(x: Expr, dim: int, wide: Size, narrow: int, backward: bool) -> Expr:
    """Averages an axis of `wide` elements into `narrow`, or spreads the gradient of that."""
    axis, count = x.axis(dim), x.shape[dim]
    if isinstance(wide, int) and wide % narrow == 0:
        size = wide // narrow
        if not backward:
            return x.split_axis(axis, (count // size, size)).mean([axis + 1]).merge_axes(axis, 2)
        x = (x / size).unsqueeze(axis + 1)
        return x.expand((*x.shape[: axis + 1], size, *x.shape[axis + 2 :])).merge_axes(axis, 2)
    start, end = (each.unsqueeze(-1) for each in _adaptive_windows(x, wide, narrow))
    position = x.graph.iota(wide)
    shares = x.move_axis(axis, -1).unsqueeze(-1 if backward else -2) / (end - start).to(x.dtype)
    summed = -2 if backward else -1
    terms = ((start <= position) & (position < end)).where(shares, 0)
    return terms.sum([summed]).merge_axes(-2, 2).move_axis(-1, axis)


@_pools(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def adaptive_average_pool(rank: int, op: Call, x: Expr, size: Any) -> Expr:
    x = x.widen()
    for dim in range(-rank, 0):
        x = _adaptive_sum(x, dim, x.shape[dim], constants([op.shape[dim]])[0], backward=False)
    return x


@_pools(aten._adaptive_avg_pool2d_backward, aten._adaptive_avg_pool3d_backward)
def adaptive_average_pool_backward(rank: int, op: Call, grad: Expr, x: Expr) -> Expr:
    grad = grad.widen()
    for dim in range(-rank, 0):
        grad = _adaptive_sum(
            grad, dim, x.shape[dim], constants([grad.shape[dim]])[0], backward=True
        )
    return grad


@_pools(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def adaptive_max_pool(rank: int, op: Call, x: Expr, size: Any) -> tuple[Expr, Expr]:
    plane, counts = constants(x.shape[-rank:]), constants(op.shape[-rank:])
    if not any(wide % narrow for wide, narrow in zip(plane, counts, strict=True)):
        window = [wide // narrow for wide, narrow in zip(plane, counts, strict=True)]
        return max_pool(rank, op, x, window, window, 0, 1, False)
    # A short window repeats its last element.
    positions = op.graph.scalar(0, torch.int64)
    for i, (wide, narrow) in enumerate(zip(plane, counts, strict=True)):
        start, end = (each.along(i, 2 * rank) for each in _adaptive_windows(x, wide, narrow))
        within = op.graph.iota(movement.ceil_div(wide, narrow) + 1).along(rank + i, 2 * rank)
        positions = positions * wide + (start + within).minimum(end - 1)
    flat, inside = x.merge_axes(-rank, rank), range(-rank, 0)
    values = take_along(flat, positions.along(-1, flat.rank), -1).split_axis(-1, positions.shape)
    best = values.max(inside)
    return best, first_where(values.eq(best) | values.isnan(), positions, inside)


@_pools(aten.adaptive_max_pool2d_backward, aten.adaptive_max_pool3d_backward)
def adaptive_max_pool_backward(rank: int, op: Call, grad: Expr, x: Expr, indices: Expr) -> Expr:
    grad, indices = (each.merge_axes(-rank, rank) for each in (grad.widen(), indices))
    return combine_along(grad, indices, -1, math.prod(x.shape[-rank:]))


def _fractional_starts(sample: Expr, length: Size, count: Size, size: int) -> Expr:
    """Of the windows on one axis, for each plane's random number. Each step rounds as eager's does."""
    sample = sample if sample.graph.device.type == "cpu" else sample.widen()
    window, last = sample.graph.iota(count), length - size
    step = sample.like(last) / sample.like(count - 1)
    shifted = (window.to(sample.dtype) + sample) * step
    starts = shifted.to(torch.int64) - (sample * step).to(torch.int64)
    starts = window.eq(count - 1).where(last, starts)
    message = "fractional_max_pool: a random sample puts a window outside the input"
    sample.graph.refuse((starts < 0) | (starts > last), RuntimeError, message)
    return starts.stored()


@_pools(aten.fractional_max_pool2d, aten.fractional_max_pool3d)
def fractional_max_pool(
    rank: int, op: Call, x: Expr, size: Sequence[int], counts: Any, samples: Expr
) -> tuple[Expr, Expr]:
    lead, plane, counts = x.shape[:-rank], x.shape[-rank:], op.shape[-rank:]
    samples = samples.narrow(0, 0, lead[0] if len(lead) == 2 else 1).reshape((*lead, rank))
    positions = op.graph.scalar(0, torch.int64)
    for i, (length, count, width) in enumerate(zip(plane, counts, constants(size), strict=True)):
        sample = samples.narrow(-1, 1 - i if rank == 2 else i, 1)  # In 2-D the width's is first.
        starts = _fractional_starts(sample, length, count, width)
        starts = starts.split_axis(-1, [count if axis == i else 1 for axis in range(2 * rank)])
        positions = positions * length + starts + op.graph.iota(width).along(rank + i, 2 * rank)
    values = take_along(x.reshape((*lead, *[1] * (2 * rank - 1), math.prod(plane))), positions, -1)
    best, inside = values.max(range(-rank, 0)), range(-rank, 0)
    last_nan = values.isnan().where(positions, -1).max(inside)
    return best, best.isnan().where(last_nan, first_where(values.eq(best), positions, inside))
