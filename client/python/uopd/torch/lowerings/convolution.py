"""Convolutions of any rank, transposed or not, and their gradients, each as sums of products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from uopd.torch import movement
from uopd.torch.expr import Expr, Operand
from uopd.torch.lowerings.matmul import wide_products
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size, constants


class Sliding(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int

    def length(self, count: Size) -> Size:
        """What that many windows cover."""
        return (count - 1) * self.stride + (self.size - 1) * self.dilation + 1


def slidings(rank: int, *settings: Sequence[int] | int) -> list[Sliding]:
    """From sizes, strides, paddings and dilations, each for every axis or one for all."""
    lists = [[each] if isinstance(each, int) else constants(each) for each in settings]
    return [Sliding(*[each[axis % len(each)] for each in lists]) for axis in range(rank)]


def patches(x: Expr, axes: Sequence[Sliding], counts: Sequence[Size], fill: Operand = 0) -> Expr:
    """Turns the last axes into the windows' positions, followed by the positions within them."""
    lead = x.rank - len(axes)
    lengths = [axis.length(count) for axis, count in zip(axes, counts, strict=True)]
    starts = [0] * lead + [axis.padding for axis in axes]
    x = movement.fill_around(x, starts, (*x.shape[:lead], *lengths), fill)
    for i, (axis, count) in enumerate(zip(axes, counts, strict=True)):
        x = movement.windows(x, lead + 2 * i, count, axis.size, axis.stride, axis.dilation)
    return x.permute([*range(lead), *range(lead, x.rank, 2), *range(lead + 1, x.rank, 2)])


def _grouped_patches(x: Expr, axes: Sequence[Sliding], counts: Sequence[Size], groups: int) -> Expr:
    """With the axes (batch, group, 1, window..., channel, position in window...)."""
    x = patches(x, axes, counts).split_axis(1, (groups, 1, x.shape[1] // groups))
    return x.move_axis(3, 3 + len(axes))


def _correlate(
    x: Expr, weight: Expr, axes: Sequence[Sliding], counts: Sequence[Size], groups: int
) -> Expr:
    rank, channels = len(axes), weight.shape[0]
    weight = weight.split_axis(0, (groups, channels // groups, *[1] * rank))
    terms = wide_products(_grouped_patches(x, axes, counts, groups), weight)
    return terms.sum(range(-rank - 1, 0)).reshape((x.shape[0], channels, *counts))


def _weight_gradient(x: Expr, grad: Expr, axes: Sequence[Sliding], groups: int) -> Expr:
    rank, (batch, channels, *counts) = len(axes), grad.shape
    grad = grad.reshape((batch, groups, channels // groups, *counts, *[1] * (rank + 1)))
    return wide_products(_grouped_patches(x, axes, counts, groups), grad).sum(
        [0, *range(3, 3 + rank)]
    )


def _correlate_transposed(
    x: Expr,
    weight: Expr,
    axes: Sequence[Sliding],
    lengths: Sequence[Size],
    groups: int,
    wide: bool = False,
) -> Expr:
    """Output position q * stride + phase meets only the taps t * stride + phase, at input q - t.

    So each phase is an ordinary convolution, and no zeros need be put between the inputs. Phases
    with equally many taps become output channels of one convolution. Unless the result must be
    `wide`, each is rounded before they are interleaved, so that 16-bit phases are stored as such.
    """
    inputs, outputs = weight.shape[0] // groups, weight.shape[1] * groups
    weight = weight.split_axis(0, (groups, inputs)).move_axis(1, 2).merge_axes(0, 2)

    def convolve(taps: Expr, done: list[Sliding], counts: list[Size]) -> Expr:
        """`taps` is (output, phase of each done axis..., input, taps...)."""
        i = len(done)
        if i == len(axes):
            y = _correlate(x, taps.merge_axes(0, 1 + i), done, counts, groups)
            return (y if wide else y.to(x.dtype)).split_axis(1, taps.shape[: 1 + i])
        _, stride, padding, dilation = axes[i]
        dim = 2 + 2 * i
        if stride > 1:
            taps, dilation = movement.spread(taps, dim, dilation), 1
        size, first = taps.shape[dim], padding // stride
        count = movement.ceil_div(padding % stride + lengths[i], stride)
        longer = size % stride
        parts = []
        for start, phases in ((0, longer), (longer, stride - longer)):
            depth = movement.ceil_div(size - start, stride)
            if phases and depth:
                some = movement.windows(
                    taps.narrow(dim, start, size - start), dim, depth, phases, stride
                )
                sliding = Sliding(depth, 1, (depth - 1) * dilation - first, dilation)
                some = some.flip([dim]).move_axis(dim + 1, 1 + i)
                parts.append(convolve(some, [*done, sliding], [*counts, count]))
        return movement.concat(parts, 2 + i).pad_axis(2 + i, 0, stride)

    y, rank = convolve(weight, [], []), len(axes)
    y = y.permute([0, 1, *[2 + i + half for i in range(rank) for half in (rank, 0)]])
    for i, axis in enumerate(axes):
        y = y.merge_axes(2 + i, 2).narrow(2 + i, axis.padding % axis.stride, lengths[i])
    return y.reshape((x.shape[0], outputs, *lengths))


@lowers(aten.convolution)
def convolution(
    op: Call,
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Expr:
    axes = slidings(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    constants([groups, *weight.shape])
    if transposed:
        y = _correlate_transposed(x, weight, axes, op.shape[2:], groups, wide=bias is not None)
    else:
        y = _correlate(x, weight, axes, op.shape[2:], groups)
    return y if bias is None else y + bias.to(y.dtype).along(1, y.rank)


@lowers(aten.convolution_backward)
def convolution_backward(
    op: Call,
    grad: Expr,
    x: Expr,
    weight: Expr,
    bias_shape: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Any,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Expr | None, ...]:
    axes = slidings(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    constants([groups, *weight.shape])
    correlate = _correlate if transposed else _correlate_transposed
    wide, narrow = (grad, x) if transposed else (x, grad)
    return (
        correlate(grad, weight, axes, x.shape[2:], groups) if wanted[0] else None,
        _weight_gradient(wide, narrow, axes, groups) if wanted[1] else None,
        grad.widen().sum([0, *range(2, grad.rank)]) if wanted[2] else None,
    )
