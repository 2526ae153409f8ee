"""Histograms. Each finds its points' bins, and scatters their weights into them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from uopd.torch.expr import Expr
from uopd.torch.lowerings.indexing import add_rows, take_rows
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size
from uopd.v1.graph_pb2 import Node


@lowers(aten.histc)
def histc(op: Call, x: Expr, bins: int, low: float, high: float) -> Expr:
    x = (x.widen() if x.dtype.is_floating_point else x.to(torch.float64)).reshape([x.numel])
    start, end = x.like(low), x.like(high)
    if low == high:
        op.graph.refuse(~(abs(x) < math.inf), RuntimeError, "torch.histc: the range is not finite")
        start, end = -(-x).max([0]), x.max([0])
        start, end = start.eq(end).where(start - 1, start), start.eq(end).where(end + 1, end)
    index = ((x - start) * bins / (end - start)).to(torch.int64).minimum(bins - 1)
    index = ((x >= start) & (x <= end)).where(index, -1)
    return add_rows(op.graph.full(x.shape, 1, torch.int64), index, bins)


def _even_edges(x: Expr, bins: Size, limits: Sequence[float] | None) -> Expr:
    """Rounds as eager's `linspace` does, since the last bit of an edge can decide a point's bin."""
    if limits or 0 in x.shape:
        start, end = (x.graph.scalar(each, torch.float64) for each in limits or (0, 1))
    else:
        start, end = (each.to(torch.float64) for each in (-(-x).max([0]), x.max([0])))
        is_finite = (abs(start) < math.inf) & (abs(end) < math.inf)
        x.graph.refuse(~is_finite, RuntimeError, "torch.histogramdd: the range is not finite")
    margin = start.eq(end).where(0.5, start.like(0))
    start, end = (each.to(x.dtype).widen() for each in (start - margin, end + margin))
    step, position = (end - start) / bins, x.graph.iota(bins + 1)
    is_early = position < (position.like(bins) + 1) // 2
    steps = is_early.where(position, position - bins).to(step.dtype)
    return steps.apply(Node.MULACC, step, is_early.where(start, end)).to(x.dtype).stored()


def _bin_of(x: Expr, edges: Expr) -> Expr:
    """By bisection. The last bin includes its right edge, and a point in no bin gets -1."""
    count, x, edges = edges.shape[0], x.widen(), edges.widen()
    low, high = (x.graph.full(x.shape, each, torch.int64) for each in (0, count))
    for _ in range(x.graph.sizes.largest(count).bit_length()):
        middle = (low + high) >> 1
        is_right = (low < high) & (take_rows(edges, middle) <= x)
        low, high = is_right.where(middle + 1, low), is_right.where(high, middle)
    is_inside = (x >= edges.narrow(0, 0, 1)) & (x <= edges.narrow(0, count - 1, 1))
    return is_inside.where(low.minimum(count - 1) - 1, -1)


def _histogram(
    coordinates: Sequence[Expr],
    edges: Sequence[Expr],
    weight: Expr | None = None,
    density: bool = False,
) -> Expr:
    graph, shape = edges[0].graph, [each.shape[0] - 1 for each in edges]
    index = graph.scalar(0, torch.int64)
    for x, each, bins in zip(coordinates, edges, shape, strict=True):
        found = _bin_of(x, each)
        index = ((index >= 0) & (found >= 0)).where(index * bins + found, -1)
    weight = graph.full(index.shape, 1, torch.int64) if weight is None else weight.widen()
    totals = add_rows(weight.reshape(index.shape), index.stored(), math.prod(shape))
    if not density:
        return totals
    totals = totals.to(edges[0].widen().dtype)
    shares = (totals / totals.sum([0])).reshape(shape)
    for axis, (each, bins) in enumerate(zip(edges, shape, strict=True)):
        widths = each.widen().narrow(0, 1, bins) - each.widen().narrow(0, 0, bins)
        shares /= widths.along(axis, len(shape))
    return shares


def _coordinates(points: Expr, axes: int) -> list[Expr]:
    count = math.prod(points.shape[:-1])
    return [points.narrow(-1, i, 1).reshape([count]) for i in range(axes)]


@lowers(aten.histogram.bin_ct, aten.histogram.bins_tensor)
def histogram(op: Call, x: Expr, bins: Expr | Size, **options: Any) -> tuple[Expr, Expr]:
    x, limits = x.reshape([x.numel]), options.pop("range", None)
    edges = bins if isinstance(bins, Expr) else _even_edges(x, bins, limits)
    return _histogram([x], [edges], **options), edges


@lowers(aten._histogramdd_bin_edges.default)
def even_edges(op: Call, points: Expr, bins: Sequence[Size], **options: Any) -> list[Expr]:
    limits, columns = options.get("range"), _coordinates(points, len(bins))
    return [
        _even_edges(x, count, limits and limits[2 * i : 2 * i + 2])
        for i, (x, count) in enumerate(zip(columns, bins, strict=True))
    ]


@lowers(aten._histogramdd_from_bin_cts.default)
def histogram_of_even_bins(op: Call, points: Expr, bins: Sequence[Size], **options: Any) -> Expr:
    edges = even_edges(op, points, bins, range=options.pop("range", None))
    return histogram_of_points(op, points, edges, **options)


@lowers(aten._histogramdd_from_bin_tensors.default)
def histogram_of_points(op: Call, points: Expr, edges: Sequence[Expr], **options: Any) -> Expr:
    return _histogram(_coordinates(points, len(edges)), edges, **options)
