"""Bessel functions of orders 0 and 1, and Airy's Ai. Each is worked out in float64.

Near zero they are power series. Further out they are an exponential or a wave, times a factor that
tends to 1. The formulas are those of the NIST Digital Library of Mathematical Functions, chapters
9 and 10.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import mpmath

from uopd.torch.expr import Expr
from uopd.torch.lowerings.elementwise import copysign
from uopd.torch.lowerings.special import EULER_GAMMA, in_float64
from uopd.torch.lowerings.table import aten
from uopd.torch.lowerings.transcendental import polynomial
from uopd.v1.graph_pb2 import Node

# Where the power series end: for I, for K, and for J and Y.
_GROWTH_START, _DECAY_START, _WAVE_START = 18, 2, 4
_FITTED_TERMS = 24  # From those points on, so many reach float64's precision.


def _interpolant(nodes: Sequence[Any], values: Sequence[Any]) -> list[float]:
    """The coefficients of the polynomial through these points, by Newton's divided differences."""
    differences = list(values)
    for gap in range(1, len(nodes)):
        for i in reversed(range(gap, len(nodes))):
            differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - gap])
    terms: list[Any] = []
    for node, difference in zip(nodes[::-1], differences[::-1], strict=True):
        terms = [a - node * b for a, b in zip([difference, *terms], [*terms, 0], strict=True)]
    return list(map(float, terms))


@functools.cache
def _fit_factor(order: float, is_wave: bool) -> list[list[float]]:
    """Polynomials on [-1, 1] for F(z) = sqrt(2z / pi) exp(z) K(z), through Chebyshev's nodes.

    One for real z, or two for the parts of F(-iz). mpmath gives every machine the same bits.
    """
    exact = mpmath.MPContext()
    exact.dps = 22
    nodes = [exact.cospi(exact.mpf(i + 0.5) / _FITTED_TERMS) for i in range(_FITTED_TERMS)]

    def factor(z: Any) -> Any:
        return exact.hyp2f0(0.5 + order, 0.5 - order, -0.5 / z)

    if not is_wave:
        return [_interpolant(nodes, [factor(2 * _DECAY_START / (t + 1)).real for t in nodes])]
    points = [_WAVE_START * exact.sqrt(2 / (t + 1)) for t in nodes]
    values = [factor(-1j * z) for z in points]
    odd = [y.imag * z for y, z in zip(values, points, strict=True)]
    return [_interpolant(nodes, [y.real for y in values]), _interpolant(nodes, odd)]


def _decay_factor(order: float, z: Expr) -> Expr:
    """F(z), from _DECAY_START on."""
    return polynomial(2 * _DECAY_START / z - 1, _fit_factor(order, False)[0])


def _wave(order: float, z: Expr) -> tuple[Expr, Expr]:
    """The parts of sqrt(2) exp(i (z - pi/4)) F(-iz), from _WAVE_START on.

    The eighth of a turn is taken after the sine and cosine, as it would be lost in a large `z`.
    """
    even, odd = (polynomial(2 * _WAVE_START**2 / (z * z) - 1, x) for x in _fit_factor(order, True))
    sine, cosine = z.apply(Node.SIN), z.apply(Node.COS)
    real, imag, odd = sine + cosine, sine - cosine, odd / z
    return even * real - odd * imag, even * imag + odd * real


def _series(
    order: int, x: Expr, sign: int, terms: int, weight: Callable[[int], float] = lambda k: 1
) -> Expr:
    """That of I if `sign` is 1, and that of J if it is -1."""
    factorial = math.factorial
    each = [sign**k * weight(k) / (factorial(k) * factorial(k + order)) for k in range(terms)]
    total = polynomial(x * x * 0.25, each)
    return total * x * 0.5 if order else total


def _logarithmic_series(order: int, x: Expr, sign: int) -> Expr:
    """K if `sign` is 1 and Y if it is -1, but for a constant factor and order 1's pole."""

    def harmonic(k: int) -> float:
        return math.fsum(0.5 / i for n in (k, k + order) for i in range(1, n + 1))

    logarithm = x.log() + (EULER_GAMMA - math.log(2))
    return logarithm * _series(order, x, sign, 18) - _series(order, x, sign, 18, harmonic)


def _bessel_j(order: int, x: Expr) -> Expr:
    far = _wave(order, abs(x))[order] * abs(x).rsqrt() / math.sqrt(math.pi)
    far = (x < 0).where(-far, far) if order else far
    return (abs(x) < _WAVE_START).where(_series(order, x, -1, 18), far)


def _bessel_y(order: int, x: Expr) -> Expr:
    near, (real, imag) = _logarithmic_series(order, x, -1) * (2 / math.pi), _wave(order, x)
    near, far = (near - (2 / math.pi) / x, -real) if order else (near, imag)
    y = (x < _WAVE_START).where(near, far * x.rsqrt() / math.sqrt(math.pi))
    return x.eq(0).where(-math.inf, y)


def _bessel_k(order: int, is_scaled: bool, x: Expr) -> Expr:
    near = _logarithmic_series(order, x, 1)
    near = near + 1 / x if order else -near
    far = _decay_factor(order, x) * x.rsqrt() * math.sqrt(math.pi / 2)
    near, far = (near * x.exp(), far) if is_scaled else (near, far * (-x).exp())
    return x.eq(0).where(math.inf, (x < _DECAY_START).where(near, far))


def _bessel_i(order: int, is_scaled: bool, x: Expr) -> Expr:
    """Its power series has no cancellation, so it can go on until the asymptotic one is exact."""
    size = abs(x)
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 24)]
    far = polynomial(1 / size, list(itertools.accumulate(ratios, operator.mul, initial=1.0)))
    y = (size < _GROWTH_START).where(
        _series(order, size, 1, 40) * (-size).exp(), far * size.rsqrt() / math.sqrt(2 * math.pi)
    )
    y = copysign(y, x) if order else y
    return y if is_scaled else y * size.exp()


def _airy(x: Expr) -> Expr:
    """Ai'' = x Ai, so each term of its series is the one three before it, over n (n - 1)."""

    def series(power: int, first: float) -> Expr:
        ratios = [1 / (n * (n - 1)) for n in range(power + 3, 54, 3)]
        terms = list(itertools.accumulate(ratios, operator.mul, initial=first))
        return polynomial(x * x * x, terms)

    near = series(0, 0.3550280538878172) + x * series(1, -0.2588194037928068)  # Ai(0) and Ai'(0).
    root = abs(x).sqrt()
    z = abs(x) * root / 1.5
    far = (x > 0).where(_decay_factor(1 / 3, z) * (-z).exp(), _wave(1 / 3, z)[0] * math.sqrt(2))
    is_near = z < (x > 0).where(_DECAY_START, z.like(_WAVE_START))
    y = is_near.where(near, far * root.rsqrt() * (0.5 / math.sqrt(math.pi)))
    return x.eq(math.inf).where(math.nan, y)  # As in eager.


for _order, _plain_i in enumerate((aten.i0, aten.special_i1)):
    in_float64(_plain_i, functools.partial(_bessel_i, _order, False))
    for _name, _formula in {
        f"bessel_j{_order}": functools.partial(_bessel_j, _order),
        f"bessel_y{_order}": functools.partial(_bessel_y, _order),
        f"modified_bessel_i{_order}": functools.partial(_bessel_i, _order, False),
        f"i{_order}e": functools.partial(_bessel_i, _order, True),
        f"modified_bessel_k{_order}": functools.partial(_bessel_k, _order, False),
        f"scaled_modified_bessel_k{_order}": functools.partial(_bessel_k, _order, True),
    }.items():
        in_float64(getattr(aten, f"special_{_name}"), _formula)
in_float64(aten.special_airy_ai, _airy)
in_float64(
    aten.special_spherical_bessel_j0,
    lambda x: x.eq(0).where(1, abs(x).eq(math.inf).where(0, x.apply(Node.SIN) / x)),
)
