"""The attention ops that PyTorch picks on CUDA. They trace on any device, so these need no GPU."""

import math

import pytest
import torch

from tests.pytorch.agreement import assert_close, outputs_and_gradients, randn

aten = torch.ops.aten

KERNELS = {
    "flash": lambda q, k, v, bias, p: aten._scaled_dot_product_flash_attention(q, k, v, p, True),
    "efficient": lambda *x: aten._scaled_dot_product_efficient_attention(*x[:4], True, x[4], True),
    "cudnn": lambda *x: aten._scaled_dot_product_cudnn_attention(*x[:4], True, x[4], True),
}


@pytest.mark.parametrize("chance", [0.0, 0.25])
@pytest.mark.parametrize("kernel", KERNELS)
def test_agrees_with_the_formula_under_the_mask_that_it_drew(kernel, chance):
    q, k = randn(2, 4, 24, 24), randn(2, 4 if kernel == "efficient" else 2, 24, 24)
    v = torch.eye(24).repeat(*k.shape[:2], 1, 1).requires_grad_()  # The output is then the weights.
    bias = torch.randn(2, 4, 24, 24) * (kernel != "flash")
    inputs = q, k, v, bias.requires_grad_(kernel == "efficient")
    compiled = torch.compile(lambda *x: KERNELS[kernel](*x, chance)[0], backend="uopd")
    actual = outputs_and_gradients(compiled, inputs)
    seen, kept = torch.ones(24, 24, dtype=torch.bool).tril(), actual[0] != 0

    def formula(q, k, v, bias):
        k, v = (x.repeat_interleave(4 // x.shape[1], 1) for x in (k, v))
        scores = (q @ k.mT / math.sqrt(24) + bias).where(seen, -math.inf)
        return (scores.softmax(-1) * kept / (1 - chance)) @ v

    assert_close(actual, outputs_and_gradients(formula, inputs), 1e-4)
    assert 1 - kept[..., seen].float().mean() == pytest.approx(chance, abs=0.03)
