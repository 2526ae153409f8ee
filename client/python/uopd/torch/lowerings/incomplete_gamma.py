"""The regularized incomplete gamma functions, P(a, x) and Q = 1 - P, worked out in float64.

Each method takes a fixed number of terms, and serves only the region where that is enough. It finds
the smaller of P and Q, so that both tails keep their relative accuracy. The formulas are those of
the NIST Digital Library of Mathematical Functions, chapter 8.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import mpmath

from uopd.torch.expr import Expr
from uopd.torch.lowerings.elementwise import copysign
from uopd.torch.lowerings.special import EULER_GAMMA, in_float64, log_gamma, scaled_erfc
from uopd.torch.lowerings.table import aten
from uopd.torch.lowerings.transcendental import expm1, log1p, polynomial

_TERMS = 48  # Of the series and of the continued fraction.
_SMALL_X = 2  # Below this, the continued fraction is too slow.
_SMALL_A = 0.1  # Below this, Q is too small to be found as 1 - P.
_LARGE_A = 16  # From here on, both are too slow around x = a, and Temme's expansion serves there.
_HUGE = 2000  # For an a from here on, or an x four times this, the tail outside that region is 0.


def _lower_series(a: Expr, x: Expr) -> Expr:
    """P, over x^a exp(-x) / Gamma(a + 1)."""
    top = bottom = x.like(1)  # They are kept apart, which saves a division for each term.
    for n in range(_TERMS, 0, -1):
        bottom *= a + n
        top = top * x + bottom
    return top / bottom


def _upper_fraction(a: Expr, x: Expr) -> Expr:
    """Q over the same, by Legendre's continued fraction."""
    gap = x - a
    top, bottom = gap + (2 * _TERMS + 1), x.like(1)
    for n in range(_TERMS, 0, -1):
        top, bottom = (gap + (2 * n - 1)) * top + (a - n) * n * bottom, top
    return a * (bottom / top)


def _upper_for_small_a(a: Expr, x: Expr) -> Expr:
    """From the alternating series of P, whose first term is taken from 1 with no cancellation."""
    exact = mpmath.MPContext()
    taylor = [0, -EULER_GAMMA, *[(-1) ** n * float(exact.zeta(n)) / n for n in range(2, 17)]]
    exponent = a * x.log() - polynomial(a, taylor)  # That is log Gamma(1 + a).
    rest = x.like(0)
    for n in range(24, 0, -1):
        rest = (rest + (-1) ** n / math.factorial(n) / (a + n)) * x
    return -expm1(exponent) - exponent.exp() * a * rest


@functools.cache
def _temme_coefficients() -> list[float]:
    """Of eta / mu as a series in eta, where eta^2 / 2 = mu - log(1 + mu)."""
    mu, quotient = [Fraction(0), Fraction(1)], [Fraction(1)]
    for n in range(2, 32):  # By equating terms in mu mu' = eta (1 + mu).
        mu.append(mu[-1] / (n + 1) - Fraction(sum(mu[i] * mu[n + 1 - i] for i in range(2, n)), 2))
        quotient.append(-Fraction(sum(mu[i + 1] * quotient[-i] for i in range(1, n))))
    return list(map(float, quotient))


def _uniform_tail(a: Expr, x: Expr) -> tuple[Expr, Expr]:
    """Temme's uniform expansion of P if x < a and otherwise of Q, and where it converges."""
    mu = (x - a) / a
    series = mu * mu * polynomial(mu, [(-1) ** n / n for n in range(2, 19)])
    half_square = (abs(mu) < 0.1).where(series, mu - log1p(mu))
    eta, exponent = copysign((half_square * 2).sqrt(), mu), a * half_square
    # The correction solves a differential equation in eta, which gives its terms from the last.
    given, inverse = _temme_coefficients(), 1 / a
    term = next_term = correction = a.like(0)
    for n in reversed(range(len(given) - 1)):
        term, next_term = next_term * inverse * (n + 2) + given[n + 1], term
        correction = correction * eta + term
    correction /= (1 + next_term * inverse) * a.sqrt() * math.sqrt(2 * math.pi)
    scaled = scaled_erfc(exponent.sqrt()) * 0.5 + (x < a).where(-correction, correction)
    return (-exponent).exp() * scaled, (a >= _LARGE_A) & (abs(eta) < 1)


def _incomplete_gamma(is_upper: bool, a: Expr, x: Expr) -> Expr:
    uniform, is_uniform = _uniform_tail(a, x)
    scale = (a * x.log() - x - log_gamma(a + 1)).exp()
    is_lower = (x < a) | ((x < _SMALL_X) & (a >= _SMALL_A))
    tail = scale * is_lower.where(_lower_series(a, x), _upper_fraction(a, x))
    tail = ((a >= _HUGE) | (x >= 4 * _HUGE)).where(0, tail)
    tail = is_uniform.where(uniform, tail)
    lower, upper = is_lower.where(tail, 1 - tail), is_lower.where(1 - tail, tail)
    is_small = (a < _SMALL_A) & (x < _SMALL_X)
    if is_upper:
        y = is_small.where(_upper_for_small_a(a, x), upper)
    else:
        y = is_small.where(scale * _lower_series(a, x), lower)
    is_defined = (a >= 0) & (x >= 0) & ~(a.eq(x) & (a.eq(0) | a.eq(math.inf)))
    return is_defined.where(a.eq(0).where(int(not is_upper), y).minimum(1), math.nan)


in_float64(aten.igamma, functools.partial(_incomplete_gamma, False))
in_float64(aten.igammac, functools.partial(_incomplete_gamma, True))
