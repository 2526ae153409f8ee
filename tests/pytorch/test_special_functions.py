"""Bessel, Airy and incomplete gamma functions and orthogonal polynomials, over their domains."""

import functools
import math

import mpmath
import pytest
import torch
from torch import special

from tests.pytorch.agreement import Twins, check

ODD_VALUES = [0, -0.0, -1, math.inf, -math.inf, math.nan]
EXACT = {
    special.bessel_j0: functools.partial(mpmath.besselj, 0),
    special.bessel_j1: functools.partial(mpmath.besselj, 1),
    special.bessel_y0: functools.partial(mpmath.bessely, 0),
    special.bessel_y1: functools.partial(mpmath.bessely, 1),
    special.modified_bessel_k0: functools.partial(mpmath.besselk, 0),
    special.scaled_modified_bessel_k1: lambda x: mpmath.besselk(1, x) * mpmath.exp(x),
    special.airy_ai: mpmath.airyai,
}


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def test_bessel_and_airy_functions_are_exact_on_both_sides_of_each_change_of_method():
    functions = list(EXACT)
    compiled = torch.compile(lambda x: [f(x) for f in functions], backend="uopd")
    points = [1e-300, 0.5, 1.99, 2, 2.07, 2.09, 3.29, 3.31, 3.99, 4, 9, 50, 1e15]
    x = doubles([*points, *[-each for each in points[:-1]], *ODD_VALUES])
    for function, y in zip(functions, compiled(x), strict=True):
        eager = function(x)  # It is coarser, but says where the function has a value.
        pairs = zip(x.tolist(), eager.tolist(), strict=True)
        exact = [float(EXACT[function](a)) if 0 < abs(b) < math.inf else b for a, b in pairs]
        torch.testing.assert_close(y, doubles(exact), rtol=1e-12, atol=0, equal_nan=True)


def test_incomplete_gamma_functions_keep_their_relative_accuracy_in_both_tails():
    sizes = [1e-200, 1e-6, 0.09, 0.1, 1.9, 2, 5, 15.9, 16, 17, 37, 38, 300, 330, 1000, 2500]
    a = doubles([*sizes, *ODD_VALUES[:-1]])[:, None]
    x = a[:, 0].clone()
    actual = torch.compile(lambda a, x: (a.igamma(x), a.igammac(x)), backend="uopd")(a, x)
    for y, eager in zip(actual, (a.igamma(x), a.igammac(x)), strict=True):
        # Eager is wrong for the smallest a.
        torch.testing.assert_close(y[1:], eager[1:], rtol=1e-7, atol=1e-300, equal_nan=True)
    for i, j in [(0, 3), (1, 4), (3, 4), (5, 5), (7, 9), (8, 10), (8, 11), (12, 13), (15, 14)]:
        ranges = (0, sizes[j]), (sizes[j], mpmath.inf)
        exact = [float(mpmath.gammainc(sizes[i], *each, regularized=True)) for each in ranges]
        assert [float(y[i, j]) for y in actual] == pytest.approx(exact, rel=1e-11, abs=0)


def test_polynomials_of_degrees_that_are_data():
    functions = [getattr(special, f"chebyshev_polynomial_{kind}") for kind in "tuvw"]
    functions += [special.shifted_chebyshev_polynomial_v, special.legendre_polynomial_p]
    x = doubles([-1.01, -1, -0.7, 0, 0.3, 1, 1.01, math.nan])[:, None]
    degrees = doubles([-1, 0, 1, 2.7, 16, 17, 18, 40, 129, 201])

    def apply(x, degrees):
        return [f(x, degrees) for f in functions]

    actual = torch.compile(apply, backend="uopd")(x, degrees)
    torch.testing.assert_close(actual, apply(x, degrees), rtol=1e-11, atol=1e-11, equal_nan=True)


def test_polynomials_of_a_degree_that_is_a_number():
    def apply(x, n):
        families = special.legendre_polynomial_p, special.laguerre_polynomial_l
        families += special.hermite_polynomial_h, special.hermite_polynomial_he
        families += (special.chebyshev_polynomial_u,)
        return [f(x, n) for f in families]

    x = torch.linspace(-1, 1, 9, dtype=torch.float64)
    check(lambda x: [apply(x, n) for n in (-3, 0, 1, 2.5, 20, 600)], x, tolerance=1e-10)
    twins = Twins(apply, dynamic=True)
    for n in (3, 7):
        twins.check(x, n, tolerance=1e-12)
