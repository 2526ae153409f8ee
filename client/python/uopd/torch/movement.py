"""Slices, windows, strided views and joins, made of the graph's six movement ops.

Where these pad or wrap around, the extra elements are never among those selected, so the compiler
reduces each to plain index arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from uopd.torch.expr import Expr, Operand
from uopd.torch.sizes import Size, Sizes, constants, floor_div, normalize, quotient, symbols_of


def ceil_div(a: Size, b: int) -> Size:
    return floor_div(a + b - 1, b)


def place(x: Expr, dim: int, start: Size, length: Size) -> Expr:
    """Puts `x` at `start` on an axis of zeros, and drops what falls off either end."""
    is_negative, largest = x.graph.sizes.is_negative, x.graph.sizes.largest
    if is_negative(start + x.shape[dim]) or is_negative(length - start):
        return x.narrow(dim, 0, 0).pad_axis(dim, 0, length)
    if is_negative(start):
        x, start = x.narrow(dim, -start, x.shape[dim] + start), 0
    if symbols_of([normalize(length - start - x.shape[dim])]):
        # Whether any falls off may differ between calls, so this has room for both.
        room = max(largest(normalize(start + x.shape[dim])), largest(normalize(length)))
        return x.pad_axis(dim, start, room).narrow(dim, 0, length)
    if is_negative(length - start - x.shape[dim]):
        x = x.narrow(dim, 0, length - start)
    return x.pad_axis(dim, start, length)


def fill_around(x: Expr, starts: Sequence[Size], shape: Sequence[Size], fill: Operand) -> Expr:
    """`place` on every axis, with `fill` in place of zeros."""

    def placed(y: Expr) -> Expr:
        for axis, (start, length) in enumerate(zip(starts, shape, strict=True)):
            y = place(y, axis, start, length)
        return y

    if tuple(shape) == x.shape and not any(starts):
        return x
    if repr(fill) in ("0", "0.0", "False"):
        return placed(x)
    return placed(x.graph.full(x.shape, True, torch.bool)).where(placed(x), fill)


def every(x: Expr, dim: int, start: Size, step: Size, count: Size) -> Expr:
    """`count` elements of an axis, `step` apart."""
    if step == 1 or count in (0, 1):
        return x.narrow(dim, start, count)
    axis, (step,) = x.axis(dim), constants([step])
    x = x.narrow(axis, start, (count - 1) * step + 1).pad_axis(axis, 0, count * step)
    return x.split_axis(axis, (count, step)).narrow(axis + 1, 0, 1).merge_axes(axis, 2)


def spread(x: Expr, dim: int, step: Size) -> Expr:
    """Puts `step - 1` zeros between neighbours on an axis."""
    axis, count, (step,) = x.axis(dim), x.shape[dim], constants([step])
    if step == 1 or count in (0, 1):
        return x
    x = x.unsqueeze(axis + 1).pad_axis(axis + 1, 0, step).merge_axes(axis, 2)
    return x.narrow(axis, 0, (count - 1) * step + 1)


def windows(x: Expr, dim: int, count: Size, size: Size, step: int = 1, dilation: int = 1) -> Expr:
    """Turns an axis into two: result[i, k] is x[i * step + k * dilation]."""
    axis, largest = x.axis(dim), x.graph.sizes.largest
    if symbols_of((x.shape[axis], count, size)):
        # Wrapping around at a constant length keeps variables out of divisors.
        length = (largest(count) - 1) * step + (largest(size) - 1) * dilation + 1
        x = x.pad_axis(axis, 0, max(length, largest(x.shape[axis])))
        x = windows(x, axis, largest(count), largest(size), step, dilation)
        return x.narrow(axis, 0, count).narrow(axis + 1, 0, size)
    extent = (size - 1) * dilation + 1
    if count == 1 or extent <= step:
        step = extent if count == 1 else step
        x = place(x, axis, 0, count * step).split_axis(axis, (count, step))
        return every(x, axis + 1, 0, dilation, size)
    # In a repetition of x, each row of `length + dilation` starts `dilation` later than the last.
    length = x.shape[axis]
    repeats = ceil_div(size * (length + dilation), length)
    x = x.unsqueeze(axis).expand((*x.shape[:axis], repeats, *x.shape[axis:])).merge_axes(axis, 2)
    x = x.narrow(axis, 0, size * (length + dilation)).split_axis(axis, (size, length + dilation))
    return every(x, axis + 1, 0, step, count).move_axis(axis, axis + 1)


def diagonal(x: Expr, dim: int) -> Expr:
    """Of an axis and the next, which have one size."""
    axis, (size,) = x.axis(dim), constants([x.shape[dim]])
    return every(x.merge_axes(axis, 2), axis, 0, size + 1, size)


def overlaps(x: Expr, dim: int, step: int, dilation: int = 1) -> Expr:
    """The transpose of `windows`, but for a sum.

    Turns axes (i, k) into (j, t), where t runs over the elements with i * step + k * dilation = j,
    and zeros.
    """
    axis = x.axis(dim)
    x = spread(x, axis + 1, dilation)
    count, (size,) = x.shape[axis], constants([x.shape[axis + 1]])
    depth = ceil_div(size, step)
    x = x.pad_axis(axis + 1, 0, depth * step).split_axis(axis + 1, (depth, step))
    if depth > 1:
        x = x.pad_axis(axis, depth - 1, count + 2 * (depth - 1))
        x = diagonal(windows(x, axis, count + depth - 1, depth).flip([axis + 1]), axis + 1)
    return x.move_axis(axis + 1, axis + 2).merge_axes(axis, 2)


def strided(flat: Expr, shape: Sequence[int], strides: Sequence[int]) -> Expr:
    """What `as_strided` shows of a vector."""
    axes = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis] > 0]
    axes.sort(key=lambda axis: -strides[axis])
    x = flat.narrow(0, 0, span(shape, strides))
    if is_dense([shape[axis] for axis in axes], [strides[axis] for axis in axes]):
        x = x.reshape([shape[axis] for axis in axes])
    else:
        for axis in axes:
            rest = x.shape[-1] - (shape[axis] - 1) * strides[axis]
            x = windows(x, -1, shape[axis], rest, strides[axis])
        x = x.reshape(x.shape[:-1])
    x = x.permute([axes.index(axis) for axis in sorted(axes)])
    return x.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)]).expand(shape)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from a strided tensor's first to its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes, the outermost first."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def dense_strides(shape: Sequence[Size], order: Sequence[int]) -> tuple[Size, ...]:
    inner = {axis: order[place + 1 :] for place, axis in enumerate(order)}
    return tuple(normalize(math.prod(shape[i] for i in inner[axis])) for axis in range(len(shape)))


def enclosing_shape(
    sizes: Sizes, shape: Sequence[Size], strides: Sequence[Size], order: Sequence[int]
) -> tuple[Size, ...] | None:
    """Of a dense tensor with these strides, of which this one is a corner.

    It has one more axis, the innermost, for the gap between neighbouring elements.
    """
    axes = [axis for axis in order if shape[axis] != 1 and strides[axis] != 0]
    whole: list[Size] = [*[1] * len(shape), strides[axes[-1]] if axes else 1]
    for outer, axis in zip([None, *axes], axes, strict=False):
        whole[axis] = shape[axis] if outer is None else quotient(strides[outer], strides[axis])
        if whole[axis] is None or sizes.is_negative(whole[axis] - shape[axis]):
            return None
    return tuple(whole)


def corner(flat: Expr, whole: Sequence[Size], order: Sequence[int], shape: Sequence[Size]) -> Expr:
    """The tensor of `shape` within a vector that starts with its `enclosing_shape`."""
    order = [*order, len(shape)]
    x = flat.narrow(0, 0, math.prod(whole)).reshape([whole[axis] for axis in order])
    x = x.permute([order.index(axis) for axis in range(len(whole))])
    return x.shrink([0] * len(whole), [*shape, 1]).reshape(shape)


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a strided tensor has no gaps and no overlaps."""
    expected = 1
    for axis in reversed(memory_order(strides)):
        if shape[axis] != 1 and strides[axis] != expected:
            return False
        expected *= shape[axis]
    return True


def concat(parts: Sequence[Expr], dim: int) -> Expr:
    graph, axis = parts[0].graph, parts[0].axis(dim)
    if len(parts) == 1:
        return parts[0]
    length = normalize(sum(part.shape[axis] for part in parts))
    shape = (*parts[0].shape[:axis], length, *parts[0].shape[axis + 1 :])
    parts = [x.conform((*shape[:axis], x.shape[axis], *shape[axis + 1 :])) for x in parts]
    if isinstance(length, int):
        return Expr(graph, graph.builder.concat([part.value for part in parts], axis), shape)
    result, start = parts[0].pad_axis(axis, 0, length), parts[0].shape[axis]
    for part in parts[1:]:
        result = (graph.positions(shape, axis) < start).where(
            result, part.pad_axis(axis, start, length)
        )
        start += part.shape[axis]
    return result
