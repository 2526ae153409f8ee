"""The special functions that probability distributions use. Each is worked out in float64."""

from __future__ import annotations

import math
from typing import Any

import torch

from uopd.errors import UnsupportedError
from uopd.torch.expr import Expr
from uopd.torch.lowerings.elementwise import Formula, copysign, pointwise
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.lowerings.transcendental import polynomial
from uopd.torch.sizes import constants
from uopd.v1.graph_pb2 import Node

EULER_GAMMA = 0.5772156649015329
_ROOT_PI = math.sqrt(math.pi)
_TAIL = 2.5  # From here on, erfc is taken from its continued fraction.
_SHIFT = 10  # From here on, Stirling's series reach float64's precision.
_BERNOULLI = dict(
    zip(range(2, 16, 2), (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6), strict=True)
)


def in_float64(op: Any, formula: Formula) -> None:
    """Registers a formula whose operands are all widened to float64."""
    pointwise(op)(lambda *operands: formula(*[x.to(torch.float64) for x in operands]))


def scaled_erfc(x: Expr) -> Expr:
    """exp(x * x) * erfc(x)."""
    top, bottom, inverse_square = x.like(1), x.like(1), 1 / (x * x)
    for n in range(48, 0, -1):
        top, bottom = top + inverse_square * (n / 2) * bottom, top
    return (x < _TAIL).where((x * x).exp() * (1 - x.apply(Node.ERF)), bottom / (top * _ROOT_PI) / x)


def _erfc(x: Expr) -> Expr:
    return (x < _TAIL).where(1 - x.apply(Node.ERF), (-x * x).exp() * scaled_erfc(x))


def _inverse_erf(y: Expr, rest: Expr) -> Expr:
    """For `y` and `rest` = 1 - |y|, whichever is the more exact. Newton's method on log erfc."""
    spread = -rest.log() - (2 - rest).log()
    middle = 2 / (math.pi * 0.147) - spread / 2  # Winitzki's approximation is within 0.2%.
    x = ((middle * middle + spread / 0.147).sqrt() - middle).maximum(0).sqrt()
    for _ in range(3):
        scaled = scaled_erfc(x)
        x = x + (scaled.log() - x * x - rest.log()) * scaled * (_ROOT_PI / 2)
    series = y * (_ROOT_PI / 2) * polynomial(y * y * math.pi, [1, 1 / 12, 7 / 480, 127 / 40320])
    return (abs(y) < 0.01).where(series, copysign(rest.eq(0).where(math.inf, x), y))


def _shifted(x: Expr) -> tuple[list[Expr], Expr]:
    """z, z + 1, ... and then z + _SHIFT, where z is x, or 1 - x if the reflection formula is due."""
    z = (x < 0).where(1 - x, x)
    return [z + n for n in range(_SHIFT)], z + _SHIFT


def _angle(x: Expr) -> Expr:
    return (x - x.apply(Node.ROUND)) * math.pi


def log_gamma(x: Expr) -> Expr:
    steps, z = _shifted(x)
    series = polynomial(1 / (z * z), [b / (n * (n - 1)) for n, b in _BERNOULLI.items()]) / z
    skipped = math.prod([step / z for step in steps[1:]], start=steps[0] / z).log()
    y = (z - (_SHIFT + 0.5)) * z.log() - z + math.log(2 * math.pi) / 2 + series - skipped
    y = (x < 0).where((math.pi / abs(_angle(x).apply(Node.SIN))).log() - y, y)
    return abs(x).eq(math.inf).where(math.inf, (x.eq(1) | x.eq(2)).where(0, y))


def _digamma(x: Expr) -> Expr:
    steps, z = _shifted(x)
    series = polynomial(1 / (z * z), [0, *[b / n for n, b in _BERNOULLI.items()]])
    y = (
        z.log()
        - 0.5 / z
        - series
        - sum((1 / step for step in steps[1:]), 1 / (x.eq(0).where(x, steps[0])))
    )
    return (x < 0).where(
        _angle(x).eq(0).where(math.nan, y - math.pi / _angle(x).apply(Node.TAN)), y
    )


def _trigamma(x: Expr) -> Expr:
    steps, z = _shifted(x)
    series = (polynomial(1 / (z * z), [1, *_BERNOULLI.values()]) + 0.5 / z) / z
    y, pole = (
        sum((1 / (step * step) for step in steps), series),
        math.pi / _angle(x).apply(Node.SIN),
    )
    return (x < 0).where(pole * pole - y, y)


in_float64(aten.erfc, _erfc)
in_float64(aten.special_erfcx, scaled_erfc)
in_float64(aten.erfinv, lambda y: _inverse_erf(y, 1 - abs(y)))
in_float64(
    aten.special_ndtri, lambda p: _inverse_erf(2 * p - 1, 2 * p.minimum(1 - p)) * math.sqrt(2)
)
in_float64(aten.lgamma, log_gamma)
in_float64(aten.digamma, _digamma)


@lowers(aten.polygamma)
def polygamma(op: Call, order: int, x: Expr) -> Expr:
    x, (order,) = x.to(torch.float64), constants([order])
    if order < 2:
        return (_trigamma if order else _digamma)(x)
    if order > 170:
        raise UnsupportedError("of an order whose factorial overflows")
    return _zeta(x.like(order + 1), x) * ((-1) ** (order + 1) * float(math.factorial(order)))


def _zeta_of_positive(s: Expr, q: Expr) -> Expr:
    """The first terms, and the Euler-Maclaurin formula for the rest."""
    z = q + _SHIFT
    total, factor = z / (s - 1) + 0.5, s / z
    for n, b in _BERNOULLI.items():
        total += factor * (b / math.factorial(n))
        factor *= (s + (n - 1)) * (s + n) / (z * z)
    tail = (power := z.apply(Node.POW, -s)).eq(0).where(0, total * power)
    return sum(((q + n).apply(Node.POW, -s) for n in reversed(range(_SHIFT))), tail)


def _zeta(s: Expr, q: Expr) -> Expr:
    """Hurwitz's. For a negative `q`, the terms below 0 are a difference of two more such sums."""
    part, far = q - q.apply(Node.FLOOR), _zeta_of_positive(s, (q > 0).where(q, 1 - q))
    below = (_zeta_of_positive(s, q.apply(Node.CEIL) - q) - far) * s.like(-1).apply(Node.POW, s)
    is_pole = q.eq(q.apply(Node.FLOOR))
    y = (q > 0).where(far, is_pole.where(math.inf, _zeta_of_positive(s, part) + below))
    return s.eq(1).where(math.inf, (s < 1).where(math.nan, y))


in_float64(aten.special_zeta, _zeta)
