"""8-bit floats: casts, views and scaled products, against eager PyTorch."""

import math

import pytest
import torch

from tests.pytorch.agreement import DEVICES

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def compiled(function):
    return torch.compile(function, backend="uopd", fullgraph=True)


def test_casts_round_and_overflow_as_in_eager():
    every_half = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16).float()
    x = torch.cat([every_half, every_half * (1 + 2**-20), torch.tensor([1e30, -math.inf])])
    types = (E4M3, E5M2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)

    def there_and_back(x):
        return [x.to(dtype)[1:].float() for dtype in types]

    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(compiled(there_and_back)(x), there_and_back(x), **exactly)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("a_type,by_rows", [(E4M3, False), (E5M2, False), (E4M3, True)])
def test_a_scaled_product(device, a_type, by_rows):
    x, w = torch.randn(48, 64, device=device), torch.randn(32, 64, device=device)
    bias = torch.randn(32, device=device, dtype=torch.bfloat16)
    scales = [
        torch.rand(shape if by_rows else (), device=device) + 0.5 for shape in ((48, 1), (1, 32))
    ]

    def linear(x, w):
        return torch._scaled_mm(x.to(a_type), w.t(), *scales, bias, out_dtype=torch.bfloat16)

    exact = x.to(a_type).double() @ w.to(E4M3).double().t() * scales[0] * scales[1] + bias
    torch.testing.assert_close(compiled(linear)(x, w.to(E4M3)), exact.bfloat16())


def test_a_scaled_product_by_recipe():
    a, b = torch.randn(16, 32).to(E4M3), torch.randn(16, 32).to(E5M2).t()
    scale, whole = torch.tensor([0.5]), torch.nn.functional.ScalingType.TensorWise

    def product(a, b):
        return torch.nn.functional.scaled_mm(
            a, b, scale, whole, scale, whole, output_dtype=torch.float32
        )

    torch.testing.assert_close(compiled(product)(a, b), a.float() @ b.float() / 4)


def test_a_result_scale_is_left_to_eager():
    a, one = torch.randn(16, 16).to(E4M3), torch.ones(())
    with pytest.raises(RuntimeError, match="scale_result"):
        compiled(lambda a: torch._scaled_mm(a, a.t(), one, one, scale_result=one * 2))(a)
