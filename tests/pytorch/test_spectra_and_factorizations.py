"""FFTs and factorizations, which are calls of PyTorch's libraries, and the compiled ops around them."""

import math

import pytest
import torch
from torch import fft, linalg

from tests.pytorch.agreement import Twins, check, randn
from tests.pytorch.test_outages import eager_ops_in


def test_a_spectrogram():
    def apply(x):
        spectrum = torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=True)
        return spectrum.abs().square().log1p(), spectrum[:, 1:-1, 2:-2].angle()

    twins, x = Twins(apply), randn(2, 50)
    twins.check(x)
    ops = eager_ops_in(lambda: twins.compiled(x))
    assert "aten::_fft_r2c" in ops and "aten::log1p" not in ops


def test_a_spectral_layer():
    def apply(x, weight):
        spectrum = fft.rfft2(x) @ torch.view_as_complex(weight) * (1 + 2j)
        return fft.irfft2(spectrum / (spectrum.exp() + 9))

    check(apply, randn(3, 6) / 99, randn(4, 5, 2))


def test_complex_quotients_and_sizes_do_not_overflow():
    def apply(x):
        return x / x[:, None], x.abs(), x.angle(), x == x[:, None]

    x = torch.tensor([0, 1, -2j, -3 + 1j, 1e30 + 2e30j, complex(math.nan, 1)])
    actual = torch.compile(apply, backend="uopd")(x)
    torch.testing.assert_close(actual, apply(x), equal_nan=True)


def test_determinants_and_systems():
    def apply(x, b):
        a = x.exp()
        return a.det(), a.mT.slogdet()[1], linalg.solve(a, b), linalg.eigvals(a).abs()

    check(apply, randn(2, 9, 9, dtype=torch.float64), randn(2, 9, dtype=torch.float64))


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky])
def test_a_singular_matrix_raises_eagers_error(function):
    a = torch.eye(9)
    compiled = torch.compile(lambda a: function(a) * 2, backend="uopd", fullgraph=True)
    torch.testing.assert_close(compiled(a), a * 2)
    with pytest.raises(linalg.LinAlgError):
        compiled(a * 0)
