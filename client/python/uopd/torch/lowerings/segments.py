"""`segment_reduce`: reductions over consecutive runs of an axis, whose lengths are data."""

from __future__ import annotations

import math
from typing import Any

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr, Operand
from uopd.torch.lowerings.indexing import combine_along, take_along
from uopd.torch.lowerings.reductions import scan, scan_by_doubling
from uopd.torch.lowerings.sorting import searchsorted
from uopd.torch.lowerings.table import Call, Result, aten, lowers
from uopd.v1.graph_pb2 import Node

_IDENTITIES = {"sum": 0, "mean": 0, "prod": 1, "max": -math.inf, "min": math.inf}
_ALIASES = {"amax": "max", "amin": "min"}


class _Segments:
    """The runs of one axis of `x`. Its tensors have the rank of `x`, and broadcast to it."""

    def __init__(self, x: Expr, axis: int, lengths: Expr | None, offsets: Expr | None) -> None:
        given = offsets or lengths
        assert given is not None  # Tracing has checked it.
        self.axis, length = x.axis(axis), x.shape[axis]
        if given.rank != self.axis + 1 or given.dtype not in (torch.int32, torch.int64):
            raise UnsupportedError("with lengths or offsets of that rank or type")
        bounds = given.to(torch.int64)
        if offsets is None:
            bounds = movement.place(scan(bounds, Node.ADD, -1), -1, 1, bounds.shape[-1] + 1)
        bounds, self.count = bounds.stored(), bounds.shape[-1] - 1
        positions = x.graph.iota(length).expand((*bounds.shape[:-1], length))
        call = Call(x.graph, [Result(positions.shape, torch.int64)])
        owners = searchsorted(call, bounds, positions, right=True).reshape(positions.shape) - 1

        def with_full_rank(y: Expr) -> Expr:
            return y.reshape((*y.shape, *[1] * (x.rank - y.rank)))

        self.owners = with_full_rank(owners).stored()  # Out of range for an element in no run.
        starts, self.ends = (with_full_rank(bounds.narrow(-1, i, self.count)) for i in range(2))
        self.sizes = self.ends - starts
        self.is_outside = (starts < 0) | (self.ends > length)

    def combine(self, x: Expr, how: Node.Op = Node.ADD) -> Expr:
        return combine_along(x, self.owners, self.axis, self.count, how)

    def spread(self, y: Expr) -> Expr:
        """Gives each element its run's value, or 0 if it is in none."""
        return take_along(y, self.owners, self.axis)

    def running_products(self, x: Expr, owners: Expr) -> Expr:
        """They start again where `owners` changes."""

        def multiply(earlier: list[Expr], later: list[Expr]) -> list[Expr]:
            return [earlier[1].eq(later[1]).where(earlier[0] * later[0], later[0]), later[1]]

        return scan_by_doubling([x, owners], self.axis, multiply)[0]

    def products_before(self, x: Expr, owners: Expr) -> Expr:
        length, products = x.shape[self.axis], self.running_products(x, owners)
        follows = movement.place(owners + 1, self.axis, 1, length).eq(owners + 1)
        return follows.where(movement.place(products, self.axis, 1, length), 1)


def _reduction(name: str, initial: Operand) -> tuple[str, Operand]:
    name = _ALIASES.get(name, name)
    if name not in _IDENTITIES:
        raise UnsupportedError(f"for the reduction {name}")
    return name, _IDENTITIES[name] if initial is None else initial


@lowers(aten.segment_reduce.default)
def segment_reduce(
    op: Call, x: Expr, name: str, axis: int = 0, unsafe: bool = False, **options: Any
) -> Expr:
    if not x.dtype.is_floating_point:
        raise UnsupportedError(f"for {x.dtype}")
    name, initial = _reduction(name, options.get("initial"))
    runs = _Segments(x, axis, options.get("lengths"), options.get("offsets"))
    op.graph.refuse(runs.sizes < 0, RuntimeError, "lengths contains negative value!")
    if options.get("offsets") is None and not unsafe:
        message = "segment_reduce(): Expected all rows of lengths along axis to sum to data.size"
        op.graph.refuse(runs.sizes.sum([runs.axis]).ne(x.shape[axis]), RuntimeError, message)
    message = "segment_reduce(): a segment reaches outside the data"
    op.graph.refuse(runs.is_outside & (runs.sizes > 0), RuntimeError, message)
    x, initial = x.widen(), x.like(initial).widen()
    if name == "max":
        return runs.combine(x, Node.MAX).maximum(initial)
    if name == "min":
        return (-runs.combine(-x, Node.MAX)).minimum(initial)
    if name == "prod":
        last = take_along(runs.running_products(x, runs.owners), runs.ends - 1, runs.axis)
        return (runs.sizes > 0).where(last, 1) * initial
    total = runs.combine(x) + initial
    if name == "sum":
        return total
    sizes = runs.sizes if options.get("initial") is None else runs.sizes.maximum(1)
    return total / sizes.to(x.dtype)


@lowers(aten._segment_reduce_backward.default)
def segment_reduce_backward(
    op: Call, grad: Expr, y: Expr, x: Expr, name: str, axis: int = 0, **options: Any
) -> Expr:
    if 0 in grad.shape:
        return op.graph.full(op.shape, 0, op.dtype)
    name, initial = _reduction(name, options.get("initial"))
    runs = _Segments(x, axis, options.get("lengths"), options.get("offsets"))
    grad, y, x = grad.widen(), y.widen(), x.widen()
    is_inside = (runs.owners >= 0) & (runs.owners < runs.count)
    if name in ("sum", "mean"):
        return runs.spread(grad if name == "sum" else grad / runs.sizes.to(x.dtype))
    if name == "prod":
        after = runs.products_before(x.flip([axis]), runs.owners.flip([axis])).flip([axis])
        others = runs.products_before(x, runs.owners) * after * initial
        return is_inside.where(runs.spread(grad) * others, 0)
    is_chosen = x.isnan() | x.eq(runs.spread(y))
    ties = runs.combine(is_chosen.to(torch.int64)).to(x.dtype)
    # Eager divides only a positive gradient among equal extremes.
    return is_chosen.where(runs.spread((grad > 0).where(grad / ties, grad)), 0)
