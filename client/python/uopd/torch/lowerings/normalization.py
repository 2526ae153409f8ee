"""Softmax and the normalization layers, with their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from uopd.torch.expr import Expr
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size

Maybe = Expr | None


@lowers(aten._softmax)
def softmax(op: Call, x: Expr, dim: int, half_to_float: bool = False) -> Expr:
    x = x.widen()
    weights = (x - x.max([dim])).exp()
    return weights / weights.sum([dim])


def masked_softmax(x: Expr, dim: int) -> tuple[Expr, Expr]:
    """Softmax, with zeros for a row that is all -inf, and the logarithm of what it divides by."""
    peak = x.max([dim])
    peak = peak.eq(-math.inf).where(0, peak)
    weights = (x - peak).exp()
    total = weights.sum([dim])
    total = total.eq(0).where(1, total)
    return weights / total, peak + total.log()


@lowers(aten._safe_softmax)
def safe_softmax(op: Call, x: Expr, dim: int, dtype: Any = None) -> Expr:
    return masked_softmax(x.to(op.dtype).widen(), dim)[0]


@lowers(aten._log_softmax)
def log_softmax(op: Call, x: Expr, dim: int, half_to_float: bool) -> Expr:
    x = x.widen()
    shifted = x - x.max([dim])
    return shifted - shifted.exp().sum([dim]).log()


@lowers(aten._softmax_backward_data)
def softmax_backward(op: Call, grad: Expr, y: Expr, dim: int, input_dtype: Any) -> Expr:
    grad, y = grad.widen(), y.widen()
    return y * (grad - (grad * y).sum([dim]))


@lowers(aten._log_softmax_backward_data)
def log_softmax_backward(op: Call, grad: Expr, y: Expr, dim: int, input_dtype: Any) -> Expr:
    return grad.widen() - y.widen().exp() * grad.widen().sum([dim])


def _moments(x: Expr, axes: Sequence[int]) -> tuple[Expr, Expr]:
    mean = x.mean(axes)
    deviation = x - mean
    return mean, (deviation * deviation).mean(axes)


def _affine(x: Expr, weight: Maybe, bias: Maybe = None) -> Expr:
    x = x if weight is None else x * weight.to(x.dtype)
    return x if bias is None else x + bias.to(x.dtype)


def _standardize_backward(grad: Expr, unit: Expr, axes: Sequence[int]) -> Expr:
    """The gradient through `unit`, which is standardized over the axes, times the deviation."""
    return grad - grad.mean(axes) - unit * (grad * unit).mean(axes)


def _per_channel(x: Expr, *vectors: Maybe) -> list[Any]:
    return [None if each is None else each.to(x.dtype).along(1, x.rank) for each in vectors]


def _all_but_channels(x: Expr) -> list[int]:
    return [0, *range(2, x.rank)]


@lowers(aten.native_layer_norm)
def layer_norm(
    op: Call, x: Expr, shape: Sequence[Size], weight: Maybe, bias: Maybe, epsilon: float
) -> tuple[Expr, ...]:
    x = x.widen()
    mean, variance = _moments(x, range(-len(shape), 0))
    scale = (variance + epsilon).rsqrt()
    return _affine((x - mean) * scale, weight, bias), mean, scale


@lowers(aten.native_layer_norm_backward)
def layer_norm_backward(
    op: Call,
    grad: Expr,
    x: Expr,
    shape: Sequence[Size],
    mean: Expr,
    scale: Expr,
    weight: Maybe,
    *_: Any,
) -> tuple[Expr, ...]:
    grad, scale = grad.widen(), scale.widen()
    unit = (x.widen() - mean.widen()) * scale
    inner, outer = range(-len(shape), 0), range(x.rank - len(shape))
    of_input = _standardize_backward(_affine(grad, weight), unit, inner) * scale
    return of_input, (grad * unit).sum(outer), grad.sum(outer)


@lowers(aten.native_group_norm)
def group_norm(
    op: Call,
    x: Expr,
    weight: Maybe,
    bias: Maybe,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    epsilon: float,
) -> tuple[Expr, ...]:
    grouped = x.widen().split_axis(1, (groups, channels // groups))
    mean, variance = _moments(grouped, range(2, grouped.rank))
    scale = (variance + epsilon).rsqrt()
    unit = ((grouped - mean) * scale).reshape(x.shape)
    return _affine(unit, *_per_channel(unit, weight, bias)), mean, scale


@lowers(aten._weight_norm_interface_backward)
def weight_norm_backward(
    op: Call, grad: Expr, direction: Expr, length: Expr, norms: Expr, dim: int
) -> tuple[Expr, Expr]:
    grad, unit = grad.widen(), direction.widen() / norms.widen()
    of_length = (grad * unit).sum(axis for axis in range(unit.rank) if axis != unit.axis(dim))
    return (grad - unit * of_length) * (length.widen() / norms.widen()), of_length


@lowers(aten._native_batch_norm_legit_functional, aten.native_batch_norm)
def batch_norm(
    op: Call,
    x: Expr,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_variance: Maybe,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Maybe, ...]:
    x, axes = x.widen(), _all_but_channels(x)
    weight, bias, old_mean, old_variance = _per_channel(
        x, weight, bias, running_mean, running_variance
    )
    mean, variance = _moments(x, axes) if training else (old_mean, old_variance)
    scale = (variance + epsilon).rsqrt()
    if training and old_mean is not None:
        count = x.like(x.count(axes))
        running_mean = old_mean * (1 - momentum) + mean * momentum
        running_variance = old_variance * (1 - momentum) + variance * (
            count / (count - 1) * momentum
        )
    y = _affine(x - mean, _affine(scale, weight), bias)
    return (y, mean, scale, running_mean, running_variance)[: len(op.results)]


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(op: Call, x: Expr, weight: Maybe, bias: Maybe, *rest: Any) -> Any:
    return batch_norm(op, x, weight, bias, None, None, *rest)


@lowers(aten._native_batch_norm_legit_no_training)
def batch_norm_for_inference(op: Call, *args: Any) -> Any:
    x, weight, bias, mean, variance, momentum, epsilon = args
    return batch_norm(op, x, weight, bias, mean, variance, False, momentum, epsilon)


@lowers(aten.native_batch_norm_backward)
def batch_norm_backward(
    op: Call,
    grad: Expr,
    x: Expr,
    weight: Maybe,
    running_mean: Maybe,
    running_variance: Maybe,
    saved_mean: Maybe,
    saved_scale: Maybe,
    training: bool,
    epsilon: float,
    wanted: Any,
) -> tuple[Expr, ...]:
    grad, x, axes = grad.widen(), x.widen(), _all_but_channels(x)
    if training:
        weight, mean, scale = _per_channel(x, weight, saved_mean, saved_scale)
    else:
        weight, mean, variance = _per_channel(x, weight, running_mean, running_variance)
        scale = (variance + epsilon).rsqrt()
    unit = (x - mean) * scale
    of_unit = _standardize_backward(grad, unit, axes) if training else grad
    return of_unit * _affine(scale, weight), (grad * unit).sum(axes), grad.sum(axes)
