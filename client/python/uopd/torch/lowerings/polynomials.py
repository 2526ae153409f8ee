"""Orthogonal polynomials, worked out in float64. As in eager, a degree is truncated to an integer,
and a negative one gives 0.

A graph has no loops, so a recurrence is unrolled. Chebyshev's polynomials have closed forms for high
degrees. The others are lowered only for a degree that is a small number.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from uopd.torch.expr import Expr, Operand
from uopd.torch.lowerings.elementwise import promote
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.lowerings.transcendental import acos, acosh, expm1
from uopd.torch.sizes import constants
from uopd.v1.graph_pb2 import Node

# From x, n and the polynomials of degrees n and n - 1, that of degree n + 1.
Step: TypeAlias = Callable[[Expr, int, Expr, Expr], Expr]

_LONGEST_UNROLLED = 128
_LONGEST_CHEBYSHEV = 16  # Beyond this, the closed form is cheaper.
_RECURRENCES: dict[Any, Step] = {
    aten.special_hermite_polynomial_h: lambda x, n, p, q: x * 2 * p - q * (2 * n),
    aten.special_hermite_polynomial_he: lambda x, n, p, q: x * p - q * n,
    aten.special_laguerre_polynomial_l: lambda x, n, p, q: ((2 * n + 1 - x) * p - q * n) / (n + 1),
    aten.special_legendre_polynomial_p: lambda x, n, p, q: (x * (2 * n + 1) * p - q * n) / (n + 1),
}


def needs_a_loop(op: Any, args: Any) -> bool:
    """Whether the call is for PyTorch's kernel, whose loop ends at each element's own degree."""
    if op.overloadpacket not in _RECURRENCES:
        return False
    return not isinstance(args[1], int | float) or not args[1] <= _LONGEST_UNROLLED


def _by_recurrence(step: Step, x: Expr, first: Expr, degree: Expr, highest: int) -> Expr:
    """`first` has degree 1. Elements of a degree above `highest` get no meaningful value."""
    last, before = (degree > 0).where(first, 1), x.like(1)
    for n in range(1, highest):
        last, before = (degree > n).where(step(x, n, last, before), last), last
    return last


def _register(name: Any, formula: Callable[[Expr, Expr, float], Expr]) -> None:
    """`formula` takes x, the degrees, and a bound on them."""

    @lowers(name)
    def lowering(op: Call, x: Operand, degree: Operand) -> Expr:
        bound = math.inf if isinstance(degree, Expr) else constants([degree])[0]
        x, degree = promote(op, x, op.dtype), promote(op, degree, op.dtype).to(torch.int64)
        y = formula(x.to(torch.float64), degree.to(torch.float64), max(0, bound))
        return (degree < 0).where(0, y).expand(op.shape)


def _unrolled(step: Step, x: Expr, degree: Expr, bound: float) -> Expr:
    return _by_recurrence(step, x, step(x, 0, x.like(1), x.like(0)), degree, math.ceil(bound))


def _chebyshev_by_angle(kind: str, x: Expr, degree: Expr) -> Expr:
    """Each kind is cos((n + h) t) / cos(h t), or the same with sines, where x = cos(t)."""
    size, sign = abs(x), ((x < 0) & (degree.to(torch.int64) & 1).ne(0)).where(-1, x.like(1))
    shift = {"t": 0, "u": 1}.get(kind, 0.5)
    angle, rate, multiple = acos(size), acosh(size), degree + shift
    growth, ends = (rate * degree * 0.5).exp(), (rate * multiple * -2, rate * shift * -2)

    def by_cosines() -> Expr:
        inside = (angle * multiple).apply(Node.COS) / (angle * shift).apply(Node.COS)
        outside = growth * ((1 + ends[0].exp()) / (1 + ends[1].exp() if shift else 2)) * growth
        return (size > 1).where(outside, inside)

    def by_sines() -> Expr:
        inside = (angle * multiple).apply(Node.SIN) / (angle * shift).apply(Node.SIN)
        outside = growth * (expm1(ends[0]) / expm1(ends[1])) * growth
        return size.eq(1).where(multiple / shift, (size > 1).where(outside, inside))

    if kind in "tu":
        return sign * (by_cosines() if kind == "t" else by_sines())
    # Reflection turns the third kind into the fourth, and the fourth into the third.
    return sign * (x < 0 if kind == "v" else x >= 0).where(by_sines(), by_cosines())


def _chebyshev(kind: str, is_shifted: bool, x: Expr, degree: Expr, bound: float) -> Expr:
    x = x * 2 - 1 if is_shifted else x
    first = {"t": x, "u": x * 2, "v": x * 2 - 1, "w": x * 2 + 1}[kind]
    unrolled = math.ceil(min(bound, _LONGEST_CHEBYSHEV))
    y = _by_recurrence(lambda x, n, p, q: x * 2 * p - q, x, first, degree, unrolled)
    if bound <= _LONGEST_CHEBYSHEV:
        return y
    return (degree > unrolled).where(_chebyshev_by_angle(kind, x, degree), y)


for _name, _step in _RECURRENCES.items():
    _register(_name, functools.partial(_unrolled, _step))
for _kind in "tuvw":
    for _prefix in ("", "shifted_"):
        _name = getattr(aten, f"special_{_prefix}chebyshev_polynomial_{_kind}")
        _register(_name, functools.partial(_chebyshev, _kind, bool(_prefix)))
