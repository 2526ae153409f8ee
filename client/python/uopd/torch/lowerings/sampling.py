"""Grid sampling, and antialiased and area resizing: each result is a weighted sum of a few elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr
from uopd.torch.lowerings.elementwise import fmod
from uopd.torch.lowerings.indexing import combine_along, take_along
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size, constants
from uopd.v1.graph_pb2 import Node

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _cubic(gap: Expr, a: float) -> Expr:
    """Keys's kernel."""
    t = abs(gap)
    far = (t < 2).where((((t - 5) * t + 8) * t - 4) * a, 0)
    return (t < 1).where(((a + 2) * t - (a + 3)) * t * t + 1, far)


def _cubic_slope(gap: Expr, a: float) -> Expr:
    t = abs(gap)
    slope = (t < 1).where((3 * (a + 2) * t - 2 * (a + 3)) * t, ((3 * t - 10) * t + 8) * a)
    return (gap < 0).where(-slope, slope)


def _confine(x: Expr, length: Size, padding: int, aligned: bool) -> tuple[Expr, Expr]:
    """A coordinate brought within the axis, and its derivative."""
    slope, last = x.like(1), x.like(length - 1)
    if padding == _REFLECTION:
        low, width = (0, last) if aligned else (-0.5, last + 1)
        rest = fmod(abs(x - low), width * 2)
        slope = (x < low).ne(rest >= width).where(-slope, slope)
        x = width.eq(0).where(0, (rest >= width).where(width * 2 - rest, rest) + low)
    if padding != _ZEROS:
        x, slope = x.maximum(0).minimum(last), ((x <= 0) | (x >= last)).where(0, slope)
    return x, slope


class _Taps(NamedTuple):
    """The elements of one axis that each point of a grid reads."""

    positions: Expr
    weights: Expr
    slopes: Expr  # Of the weights, by the grid's coordinate.


def _taps(
    coordinate: Expr, length: Size, turn: Expr, mode: int, padding: int, aligned: bool
) -> _Taps:
    scale = coordinate.like(length - 1 if aligned else length) * 0.5
    x = (coordinate + 1) * scale - (0 if aligned else 0.5)
    if mode == _CUBIC:
        positions = x.apply(Node.FLOOR) + (turn - 1)
        weights, slopes = _cubic(x - positions, -0.75), _cubic_slope(x - positions, -0.75)
        return _Taps(_confine(positions, length, padding, aligned)[0], weights, slopes * scale)
    x, slope = _confine(x, length, padding, aligned)
    if mode == _NEAREST:
        return _Taps(x.apply(Node.ROUND), x.like(1), x.like(0))
    positions = x.apply(Node.FLOOR) + turn
    return _Taps(positions, 1 - abs(x - positions), (turn * 2 - 1) * slope * scale)


class _Grid:
    """Its tensors have the axes (batch, channel, point, tap of each axis...)."""

    def __init__(self, x: Expr, grid: Expr, mode: int, padding: int, aligned: bool) -> None:
        graph, lengths = x.graph, x.shape[2:]
        self.points = (x.shape[0], 1, math.prod(grid.shape[1:-1]), *[1] * len(lengths))
        self.axes: list[_Taps] = []
        self.tap_axes = range(3, len(self.points))
        index, inside = graph.scalar(0, torch.int64), graph.scalar(True, torch.bool)
        for i, length in enumerate(lengths):
            coordinate = grid.widen().narrow(-1, len(lengths) - 1 - i, 1).reshape(self.points)
            turn = graph.iota((2, 1, 4)[mode], coordinate.dtype).along(3 + i, len(self.points))
            self.axes.append(taps := _taps(coordinate, length, turn, mode, padding, aligned))
            inside &= (taps.positions >= 0) & (taps.positions < length)
            index = index * length + taps.positions.to(torch.int64)
        self.inside, self.planes = inside, x.merge_axes(2, len(lengths))
        self.index = inside.where(index, -1).merge_axes(2, 1 + len(lengths)).stored()

    def values(self) -> Expr:
        return take_along(self.planes, self.index, 2).split_axis(2, self.inside.shape[2:]).widen()

    def weights(self, derived_axis: int | None = None) -> Expr:
        first, *rest = (
            x.slopes if i == derived_axis else x.weights for i, x in enumerate(self.axes)
        )
        return self.inside.where(math.prod(rest, start=first), 0)


@lowers(aten.grid_sampler_2d, aten.grid_sampler_3d)
def grid_sample(op: Call, x: Expr, grid: Expr, *settings: Any) -> Expr:
    taps = _Grid(x, grid, *settings)
    return (taps.values() * taps.weights()).sum(taps.tap_axes)


@lowers(aten.cudnn_grid_sampler)
def cudnn_grid_sample(op: Call, x: Expr, grid: Expr) -> Expr:
    return grid_sample(op, x, grid, _LINEAR, _ZEROS, True)


@lowers(aten.grid_sampler_2d_backward, aten.grid_sampler_3d_backward)
def grid_sample_backward(op: Call, grad: Expr, x: Expr, grid: Expr, *args: Any) -> list[Expr]:
    taps = _Grid(x, grid, *args[:3])
    grad = grad.widen().reshape((*x.shape[:2], *taps.points[2:]))
    shares = (grad * taps.weights()).merge_axes(2, 1 + len(taps.axes))
    pulls = (grad * taps.values()).sum([1])
    of_grid = [(pulls * taps.weights(i)).sum(taps.tap_axes) for i in range(len(taps.axes))]
    return [
        combine_along(shares, taps.index, 2, taps.planes.shape[2]),
        movement.concat(of_grid[::-1], -1),
    ]


def _keeps_lengths(op: Call, x: Expr, dims: Sequence[int]) -> bool:
    return constants(x.shape[dim] for dim in dims) == constants(op.shape[dim] for dim in dims)


def _register_antialiasing(
    forward: Any, backward: Any, reach: int, kernel: Callable[[Expr], Expr]
) -> None:
    def taps(
        x: Expr, dim: int, old: Size, new: Size, aligned: bool, zoom: float | None
    ) -> list[Expr]:
        """Positions and weights, with an axis for the taps after `dim`."""
        if not x.dtype.is_floating_point:
            raise UnsupportedError(f"for {x.dtype}")
        old, new = constants([old, new])
        step = (
            (old - 1) / max(new - 1, 1) * (new > 1) if aligned else 1 / zoom if zoom else old / new
        )
        width = max(step, 1)
        centers = (x.graph.iota(new, x.dtype).along(dim, x.rank + 1) + 0.5) * step
        turn = x.graph.iota(2 * math.ceil(reach * width) + 1, x.dtype).along(dim + 1, x.rank + 1)
        positions = (centers - reach * width + 0.5).apply(Node.FLOOR).maximum(0) + turn
        weights = (positions < old).where(kernel((positions + 0.5 - centers) / width), 0)
        total = weights.sum([dim + 1])
        index = weights.ne(0).where(positions.to(torch.int64), -1).merge_axes(dim, 2)
        return [index, (weights / total.eq(0).where(1, total)).stored()]

    @lowers(forward.default)
    def resize(op: Call, x: Expr, size: Sequence[Size], aligned: bool, *zooms: Any) -> Expr:
        x = x.widen()
        for dim in (3, 2):
            if op.graph.device.type == "cpu" and _keeps_lengths(op, x, [dim]):
                continue  # Eager ignores the scale then, though not for the gradient.
            index, weights = taps(x, dim, x.shape[dim], op.shape[dim], aligned, zooms[dim - 2])
            values = take_along(x, index, dim).split_axis(dim, weights.shape[dim : dim + 2])
            x = (values * weights).sum([dim + 1]).merge_axes(dim, 2)
        return x

    @lowers(backward)
    def resize_backward(
        op: Call, grad: Expr, new: Any, old: Any, aligned: bool, *zooms: Any
    ) -> Expr:
        x = grad.widen()
        if op.graph.device.type != "cpu" and _keeps_lengths(op, x, [2, 3]):
            return x  # Eager ignores the scales then, though only for the gradient.
        for dim in (2, 3):
            index, weights = taps(x, dim, op.shape[dim], x.shape[dim], aligned, zooms[dim - 2])
            shares = (x.unsqueeze(dim + 1) * weights).merge_axes(dim, 2)
            x = combine_along(shares, index, dim, op.shape[dim])
        return x


_register_antialiasing(
    aten._upsample_bilinear2d_aa,
    aten._upsample_bilinear2d_aa_backward,
    1,
    lambda gap: (1 - abs(gap)).maximum(0),
)
_register_antialiasing(
    aten._upsample_bicubic2d_aa,
    aten._upsample_bicubic2d_aa_backward,
    2,
    lambda gap: _cubic(gap, -0.5),
)


def _area_taps(x: Expr, old: int, new: int, zoom: float, grows: bool) -> tuple[Expr, Expr]:
    """Positions and weights, with a row for each result. The rules are OpenCV's, as eager's are."""
    step, cells = 1 / zoom, x.graph.iota(new, torch.float64).unsqueeze(1)
    turn = x.graph.iota(2 if grows else math.ceil(step) + 1, torch.float64)
    start = cells * step
    first = start.apply(Node.FLOOR)
    if grows:  # Then every axis has two taps, even one that shrinks.
        share = (first + 1).apply(Node.MULACC, -zoom, cells + 1).to(torch.float32)
        share = ((share <= 0) | (first >= old - 1)).where(0, share - share.apply(Node.FLOOR))
        return first.minimum(old - 1) + turn, turn.eq(0).where(1 - share, share)
    end, positions = (start + step).minimum(old), first + turn
    overlap = end.minimum(positions + 1) - start.maximum(positions)
    return positions, (overlap > 1e-3).where(overlap / (end - start), 0).to(torch.float32)


@lowers("aten::_upsample_inter_area2d")  # PyTorch 2.11 lacks it.
def resize_by_area(op: Call, x: Expr, size: Sequence[Size], *given: float | None) -> Expr:
    if not x.dtype.is_floating_point:
        raise UnsupportedError(f"for {x.dtype}")
    if _keeps_lengths(op, x, [2, 3]):
        return x
    x, lengths = x.widen(), list(zip(constants(x.shape[2:]), constants(op.shape[2:]), strict=True))
    zooms = [z if z and z > 0 else new / old for z, (old, new) in zip(given, lengths, strict=True)]
    for dim in (2, 3):  # Whole rows are the cheapest to gather, so they go first.
        positions, weights = _area_taps(x, *lengths[dim - 2], zooms[dim - 2], max(zooms) > 1)
        index = weights.ne(0).where(positions.to(torch.int64), -1).along(dim, x.rank).stored()
        terms = take_along(x, index, dim) * weights.to(x.dtype).along(dim, x.rank).stored()
        x = terms.split_axis(dim, weights.shape).sum([dim + 1]).merge_axes(dim, 2)
    return x
