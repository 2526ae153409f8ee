"""EmbeddingBag: the sum, mean or maximum of runs of a table's rows.

What eager's forward op leaves in its other results differs by device and mode, so the gradients
here work all that out again from the offsets. Only the maximum's choice of rows is taken from it.
"""

from __future__ import annotations

from typing import Any

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr
from uopd.torch.lowerings.indexing import add_rows, checked, combine_along, take_rows
from uopd.torch.lowerings.reductions import scan
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size
from uopd.v1.graph_pb2 import Node

_SUM, _MEAN, _MAX = range(3)


class _Bags:
    def __init__(self, index: Expr, offsets: Expr, count: Size, padding: int) -> None:
        self.index, self.count = index.to(torch.int64), count
        starts = add_rows(self._ones(offsets), offsets.to(torch.int64), index.shape[0])
        self.owners = scan(starts, Node.ADD, 0) - 1
        self.live = self.index.eq(padding).where(-1, self.owners)  # Padding is in no bag.
        self.sizes = add_rows(self._ones(index), self.live, count)

    @staticmethod
    def _ones(like: Expr) -> Expr:
        return like.graph.full(like.shape, 1, torch.int64)


@lowers(aten._embedding_bag, aten._embedding_bag_forward_only)
def embedding_bag(op: Call, table: Expr, index: Expr, offsets: Expr, *args: Any) -> list[Expr]:
    _by_frequency, mode, _sparse, weights, _has_last_offset, padding = args
    if 0 in index.shape:
        return [op.graph.full(result.shape, 0, result.dtype) for result in op.results]
    if 0 not in offsets.shape:
        first, last = offsets.narrow(0, 0, 1), offsets.narrow(0, offsets.shape[0] - 1, 1)
        op.graph.refuse(first.ne(0), RuntimeError, "offsets[0] has to be 0")
        message = "offsets[-1] can not be greater than input's length"
        op.graph.refuse(last > index.shape[0], RuntimeError, message)
    bags = _Bags(checked(index, table.shape[0], error=RuntimeError), offsets, op.shape[0], padding)
    rows, sizes = take_rows(table, bags.index).widen(), bags.sizes.unsqueeze(-1)
    chosen = bags.sizes
    if mode == _MAX:
        owners, turn = bags.live.unsqueeze(-1), op.graph.positions(rows.shape, 0)
        output = combine_along(rows, owners, 0, bags.count, Node.MAX)
        is_best = rows.eq(take_rows(output, bags.live))
        first = ~combine_along(~turn, is_best.where(owners, -1), 0, bags.count, Node.MAX)
        output, chosen = (sizes > 0).where(output, 0), take_rows(bags.index, first)
    else:
        rows = rows if weights is None else rows * weights.widen().unsqueeze(-1)
        output = add_rows(rows, bags.live, bags.count)
        output = output / sizes.maximum(1).to(rows.dtype) if mode == _MEAN else output
    others = zip((bags.owners, bags.sizes, chosen), op.results[1:], strict=True)
    return [output, *[movement.place(x, 0, 0, result.shape[0]) for x, result in others]]


@lowers(aten._embedding_bag_backward)
def embedding_bag_backward(op: Call, grad: Expr, index: Expr, offsets: Expr, *args: Any) -> Expr:
    _owners, _sizes, chosen, length, by_frequency, mode, _sparse, weights, padding = args
    if by_frequency:
        raise UnsupportedError("with scale_grad_by_freq")
    if 0 in index.shape or 0 in grad.shape:
        return op.graph.full(op.shape, 0, op.dtype)
    bags, grad = _Bags(index, offsets, grad.shape[0], padding), grad.widen()
    sizes = bags.sizes.unsqueeze(-1)
    if mode == _MAX:
        return combine_along(grad, (sizes > 0).where(chosen.to(torch.int64), -1), 0, length)
    grad = grad / sizes.maximum(1).to(grad.dtype) if mode == _MEAN else grad
    rows = take_rows(grad, bags.live)
    rows = rows if weights is None else rows * weights.widen().unsqueeze(-1)
    return add_rows(rows, bags.index, length)


@lowers(aten._embedding_bag_per_sample_weights_backward)
def weights_backward(
    op: Call, grad: Expr, table: Expr, index: Expr, offsets: Expr, *args: Any
) -> Expr:
    bags = _Bags(index, offsets, grad.shape[0], padding=args[-1])
    return (take_rows(grad, bags.live).widen() * take_rows(table, bags.index).widen()).sum([-1])
