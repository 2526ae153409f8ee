"""On a real GPU, cuBLASLt and cuDNN take the calls that they should, and give the right results.

tests/cuda/suites/library_lowerings.py shows on the emulator that these cases are library calls.
"""

import pytest
import torch
import torch.nn.functional as F

from tests.pytorch.library_cases import (
    CONVOLUTIONS,
    MORE_CONVOLUTIONS,
    PRODUCTS,
    assert_exact_with_gradients,
    compiled,
    heads,
    library_fallbacks,
    with_gradients,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def no_library_declines(fresh_compiler):
    earlier = set(library_fallbacks())
    yield
    assert not set(library_fallbacks()) - earlier


def on_the_gpu(tensors):
    return [x.cuda() for x in tensors]


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product(name):
    function, make, _, _ = PRODUCTS[name]
    inputs = make()
    result = compiled(function)(*on_the_gpu(inputs))
    assert torch.equal(result.cpu(), function(*inputs))


@pytest.mark.parametrize("name", CONVOLUTIONS | MORE_CONVOLUTIONS)
def test_a_convolution_and_its_gradients(name):
    function, inputs = (CONVOLUTIONS | MORE_CONVOLUTIONS)[name]()
    assert_exact_with_gradients(function, on_the_gpu(inputs))


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_and_its_gradients(is_causal):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)

    inputs = on_the_gpu([heads(2, 1024, count, 64) for count in (8, 2, 2)])
    expected = with_gradients(attend, [x.float() for x in inputs])
    for ours, exact in zip(with_gradients(compiled(attend), inputs), expected, strict=True):
        torch.testing.assert_close(ours.float(), exact, rtol=0.05, atol=0.05)


def test_long_sums_repeat_their_bits():
    def layers(x, filters, weights):
        return F.linear(F.conv2d(x, filters, padding=1).movedim(1, -1), weights)

    shapes = (32, 64, 32, 32), (64, 64, 3, 3), (32, 64)
    inputs = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
    function = compiled(layers)
    first = with_gradients(function, inputs)
    for _ in range(5):
        assert all(map(torch.equal, with_gradients(function, inputs), first))
