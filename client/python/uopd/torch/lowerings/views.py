"""Views, and the ops that only rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from uopd.torch import movement
from uopd.torch.expr import Expr, Operand
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size, constants


@lowers(aten.view, aten._unsafe_view, aten.reshape, aten.squeeze, aten.unsqueeze)
def reshape(op: Call, x: Expr, *args: Any) -> Expr:
    return x.reshape(op.shape)


@lowers(aten.view.dtype)
def reinterpret(op: Call, x: Expr, dtype: torch.dtype) -> Expr:
    return x.to(torch.uint8).bitcast(dtype) if x.dtype == torch.bool else x.bitcast(dtype)


@lowers(aten.expand)
def expand(op: Call, x: Expr, shape: Any, implicit: bool = False) -> Expr:
    return x.expand(op.shape)


@lowers(aten.permute)
def permute(op: Call, x: Expr, dims: Sequence[int]) -> Expr:
    return x.permute(dims)


@lowers(aten.t, aten.transpose)
def transpose(op: Call, x: Expr, first: int = 0, second: int = -1) -> Expr:
    axes = list(range(x.rank))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return x.permute(axes)


@lowers(aten.flip)
def flip(op: Call, x: Expr, dims: Sequence[int]) -> Expr:
    return x.flip(dims)


def _start(op: Call, index: Size | None, length: Size) -> Size:
    if index is None:
        return 0
    if not op.graph.sizes.is_negative(index):
        return index
    return 0 if op.graph.sizes.is_negative(index + length) else index + length


@lowers(aten.slice, aten.slice_copy)
def slice_(op: Call, x: Expr, dim: int, start: Size | None, end: Size | None, step: Size) -> Expr:
    return movement.every(x, dim, _start(op, start, x.shape[dim]), step, op.shape[dim])


@lowers(aten.select, aten.select_copy)
def select(op: Call, x: Expr, dim: int, index: Size) -> Expr:
    return x.narrow(dim, _start(op, index, x.shape[dim]), 1)


@lowers(aten.split_copy)
@lowers(aten.split, aten.split_with_sizes, aten.unsafe_split, aten.unsafe_split_with_sizes)
def split(op: Call, x: Expr, sizes: Any, dim: int) -> list[Expr]:
    parts, start = [], 0
    for result in op.results:
        parts.append(x.narrow(dim, start, result.shape[dim]))
        start += result.shape[dim]
    return parts


@lowers(aten.unbind)
def unbind(op: Call, x: Expr, dim: int) -> list[Expr]:
    return [x.narrow(dim, index, 1) for index in range(len(op.results))]


def _embed_slice(op: Call, part: Expr, dim: int, start: Size | None, step: Size) -> Expr:
    length = op.shape[dim]
    return movement.spread(part, dim, step).pad_axis(dim, _start(op, start, length), length)


@lowers(aten.slice_backward)
def slice_backward(
    op: Call, grad: Expr, shape: Any, dim: int, start: Size, end: Size, step: Size
) -> Expr:
    return _embed_slice(op, grad, dim, start, step)


@lowers(aten.select_backward)
def select_backward(op: Call, grad: Expr, shape: Any, dim: int, index: Size) -> Expr:
    return _embed_slice(op, grad.unsqueeze(dim), dim, index, 1)


@lowers(aten.slice_scatter)
def slice_scatter(
    op: Call, x: Expr, part: Expr, dim: int, start: Size | None, end: Size | None, step: Size
) -> Expr:
    inside = _embed_slice(op, op.graph.full(part.shape, True, torch.bool), dim, start, step)
    return inside.where(_embed_slice(op, part.to(x.dtype), dim, start, step), x)


@lowers(aten.select_scatter)
def select_scatter(op: Call, x: Expr, part: Expr, dim: int, index: Size) -> Expr:
    chosen = op.graph.positions(x.shape, dim).eq(_start(op, index, x.shape[dim]))
    return chosen.where(part.to(x.dtype).unsqueeze(dim), x)


@lowers(aten.diagonal)
def diagonal(op: Call, x: Expr, offset: int, row: int, column: int) -> Expr:
    row, column, length = x.axis(row), x.axis(column), op.shape[-1]
    x = x.narrow(row, max(-offset, 0), length).narrow(column, max(offset, 0), length)
    others = [axis for axis in range(x.rank) if axis not in (row, column)]
    return movement.diagonal(x.permute([*others, row, column]), -2)


@lowers(aten.diagonal_scatter)
def diagonal_scatter(op: Call, x: Expr, part: Expr, offset: int, row: int, column: int) -> Expr:
    row, column = x.axis(row), x.axis(column)
    rows, columns = (op.graph.positions(x.shape, axis) for axis in (row, column))
    line = part.to(x.dtype).pad_axis(-1, max(offset, 0), x.shape[column])
    line = line.move_axis(-1, column - (row < column)).unsqueeze(row)
    return columns.eq(rows + offset).where(line, x)


@lowers(aten.diagonal_backward)
def diagonal_backward(op: Call, grad: Expr, shape: Any, *placement: int) -> Expr:
    return diagonal_scatter(op, op.graph.full(op.shape, 0, grad.dtype), grad, *placement)


@lowers(aten.unfold)
def unfold(op: Call, x: Expr, dim: int, size: int, step: int) -> Expr:
    if not x.shape:
        return x
    axis = x.axis(dim)
    return movement.windows(x, axis, op.shape[axis], size, *constants([step])).move_axis(
        axis + 1, -1
    )


@lowers(aten.unfold_backward)
def unfold_backward(op: Call, grad: Expr, shape: Any, dim: int, size: int, step: int) -> Expr:
    if not op.shape:
        return grad.sum([0])
    axis = dim % len(op.shape)
    terms = movement.overlaps(grad.widen().move_axis(-1, axis + 1), axis, *constants([step]))
    return movement.place(terms.sum([axis + 1]), axis, 0, op.shape[axis])


@lowers(aten.cat)
def cat(op: Call, parts: Sequence[Expr], dim: int) -> Expr:
    return movement.concat([part.to(op.dtype) for part in parts if 0 not in part.shape], dim)


@lowers(aten.stack)
def stack(op: Call, parts: Sequence[Expr], dim: int) -> Expr:
    return cat(op, [part.unsqueeze(dim) for part in parts], dim)


@lowers(aten.repeat)
def repeat(op: Call, x: Expr, counts: Sequence[Size]) -> Expr:
    shape = (1,) * (len(counts) - x.rank) + x.shape
    x = x.reshape([size for each in shape for size in (1, each)])
    return x.expand([size for pair in zip(counts, shape, strict=True) for size in pair])


@lowers(aten.constant_pad_nd)
def pad(op: Call, x: Expr, padding: Sequence[Size], value: Operand) -> Expr:
    starts = [0] * (x.rank - len(padding) // 2) + list(padding[::2])[::-1]
    return movement.fill_around(x, starts, op.shape, value)


@lowers(
    aten.replication_pad1d_backward,
    aten.replication_pad2d_backward,
    aten.replication_pad3d_backward,
)
def replication_pad_backward(op: Call, grad: Expr, x: Expr, padding: Sequence[Size]) -> Expr:
    """Each edge also gets the gradients of its margin."""
    grad, padding = grad.widen(), constants(padding)
    for i, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True), 1):
        length, padded = x.shape[-i], grad.shape[-i]
        total, position = movement.place(grad, -i, -before, length), op.graph.positions(x.shape, -i)
        for edge, start, margin in ((0, 0, before), (length - 1, padded - after, after)):
            if margin > 0:
                total += position.eq(edge).where(
                    movement.place(grad, -i, -start, margin).sum([-i]), 0
                )
        grad = total
    return grad


@lowers(aten.tril)
def tril(op: Call, x: Expr, offset: Size) -> Expr:
    return (op.graph.positions(x.shape, -1) <= op.graph.positions(x.shape, -2) + offset).where(x, 0)


@lowers(aten.triu)
def triu(op: Call, x: Expr, offset: Size) -> Expr:
    return (op.graph.positions(x.shape, -1) >= op.graph.positions(x.shape, -2) + offset).where(x, 0)
