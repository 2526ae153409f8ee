"""Transcendental functions and activations. Those that the graph lacks are built from its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from uopd.torch.expr import Expr
from uopd.torch.lowerings.elementwise import copysign, is_negative, pointwise
from uopd.torch.lowerings.table import aten
from uopd.v1.graph_pb2 import Node

_LOG_2 = math.log(2)
_HUGE = 1e9  # Beyond this, x * x + 1 is x * x.
_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715

pointwise(aten.exp)(lambda x: x.exp())
pointwise(aten.exp2)(lambda x: x.apply(Node.EXP2))
pointwise(aten.log)(lambda x: x.log())
pointwise(aten.log2)(lambda x: x.apply(Node.LOG2))
pointwise(aten.log10)(lambda x: x.log() * (1 / math.log(10)))
pointwise(aten.sin)(lambda x: x.apply(Node.SIN))
pointwise(aten.cos)(lambda x: x.apply(Node.COS))
pointwise(aten.tan)(lambda x: x.apply(Node.TAN))
pointwise(aten.erf)(lambda x: x.apply(Node.ERF))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """From the constant term up."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


@pointwise(aten.expm1)
def expm1(x: Expr) -> Expr:
    terms = 15 if x.dtype == torch.float64 else 8
    series = x * polynomial(x, [1 / math.factorial(n + 1) for n in range(terms)])
    return (abs(x) < 0.5).where(series, x.exp() - 1)


@pointwise(aten.log1p)
def log1p(x: Expr) -> Expr:
    """The quotient undoes the rounding of 1 + x."""
    rounded = x + 1
    return (rounded.eq(1) | x.eq(math.inf)).where(x, rounded.log() * (x / (rounded - 1)))


@pointwise(aten.tanh)
def tanh(x: Expr) -> Expr:
    """Near 0, where the exponentials cancel, a convergent of Lambert's continued fraction."""
    small, square = abs(x) < (0.1 if x.dtype == torch.float64 else 0.6), x * x
    decay = (abs(x) * -2).exp()
    top = small.where(x * polynomial(square, [945, 105, 1]), (x < 0).where(decay - 1, 1 - decay))
    return top / small.where(polynomial(square, [945, 420, 15]), 1 + decay)


def _half_exp(x: Expr) -> Expr:
    """exp(x) / 2, which is finite for some x whose exp(x) is not."""
    root = (x * 0.5).exp()
    return root * 0.5 * root


@pointwise(aten.sinh)
def sinh(x: Expr) -> Expr:
    return (abs(x) < 1).where((expm1(x) - expm1(-x)) * 0.5, _half_exp(x) - _half_exp(-x))


@pointwise(aten.cosh)
def cosh(x: Expr) -> Expr:
    return _half_exp(x) + _half_exp(-x)


@pointwise(aten.asinh)
def asinh(x: Expr) -> Expr:
    size, square = abs(x), x * x
    moderate = log1p(size + square / (1 + (1 + square).sqrt()))
    return copysign((size > _HUGE).where(size.log() + _LOG_2, moderate), x)


@pointwise(aten.acosh)
def acosh(x: Expr) -> Expr:
    excess = x - 1
    return (x > _HUGE).where(x.log() + _LOG_2, log1p(excess + excess.sqrt() * (x + 1).sqrt()))


@pointwise(aten.atanh)
def atanh(x: Expr) -> Expr:
    return (log1p(x) - log1p(-x)) * 0.5


@pointwise(aten.hypot)
def hypot(a: Expr, b: Expr) -> Expr:
    long, short = abs(a).maximum(abs(b)), abs(a).minimum(abs(b))
    ratio = short.eq(0).where(0, short / long)
    infinite = abs(a).eq(math.inf) | abs(b).eq(math.inf)
    return infinite.where(math.inf, long * (1 + ratio * ratio).sqrt())


@pointwise(aten.atan)
def atan(x: Expr) -> Expr:
    """Taylor's series, after turning the angle by 0, 45 or 90 degrees to within 22.5 of zero."""
    size = abs(x)
    low, high = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    turn = low.where(0, high.where(math.pi / 2, x.like(math.pi / 4)))
    rest = low.where(size, high.where(-1 / size, (size - 1) / (size + 1)))
    terms = 21 if x.dtype == torch.float64 else 9
    series = polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(terms)])
    return copysign(turn + rest * series, x)


@pointwise(aten.atan2)
def atan2(y: Expr, x: Expr) -> Expr:
    # Two zeros lie on the x axis, and two infinities on a diagonal.
    angle = atan(abs(y).eq(abs(x)).where(y.ne(0).to(y.dtype), abs(y / x)))
    return copysign(is_negative(x).where(math.pi - angle, angle), y)


@pointwise(aten.asin)
def asin(x: Expr) -> Expr:
    return atan(x / ((1 - x) * (1 + x)).sqrt())


@pointwise(aten.acos)
def acos(x: Expr) -> Expr:
    return atan(((1 - x) / (1 + x)).sqrt()) * 2


@pointwise(aten.sigmoid)
def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + (-x).exp())


pointwise(aten.sigmoid_backward)(lambda grad, y: grad * (1 - y) * y)
pointwise(aten.tanh_backward)(lambda grad, y: grad * (1 - y * y))
pointwise(aten.silu)(lambda x: x / (1 + (-x).exp()))


@pointwise(aten.silu_backward)
def silu_backward(grad: Expr, x: Expr) -> Expr:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _gelu_gate(x: Expr, approximate: str) -> Expr:
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u).
        return sigmoid(x * (2 * _GELU_SCALE + 2 * _GELU_SCALE * _GELU_CUBIC * x * x))
    return 0.5 + 0.5 * (x * math.sqrt(0.5)).apply(Node.ERF)


@pointwise(aten.gelu)
def gelu(x: Expr, approximate: str = "none") -> Expr:
    return x * _gelu_gate(x, approximate)


@pointwise(aten.gelu_backward)
def gelu_backward(grad: Expr, x: Expr, approximate: str = "none") -> Expr:
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        slope = gate * (1 - gate) * (2 * _GELU_SCALE + 6 * _GELU_SCALE * _GELU_CUBIC * x * x)
    else:
        slope = (x * x * -0.5).exp() * (1 / math.sqrt(2 * math.pi))
    return grad * (gate + x * slope)
