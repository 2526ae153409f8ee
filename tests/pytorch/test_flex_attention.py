"""`flex_attention`, against its own eager form."""

import pytest
import torch
from torch.nn.attention import flex_attention as flex

from tests.pytorch.agreement import Twins, assert_close, outputs_and_gradients, randn

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


@pytest.fixture(autouse=True)
def backward_on_the_cpu(monkeypatch):
    """PyTorch refuses it only because Inductor has no kernel for it."""
    monkeypatch.setattr(flex, "_validate_device", lambda *tensors: None)


def causal(b, h, m, n):
    return m >= n


def test_long_inputs_agree_and_hold_no_scores(held):
    heads, length, (sizes, watching) = 4, 1031, held
    document, slopes = torch.arange(length) // 300, torch.linspace(0.01, 0.1, heads)
    mask = flex.create_block_mask(
        lambda b, h, m, n: (m >= n) & (document[m] == document[n]), 1, 1, length, length, "cpu"
    )

    def capped(score, b, h, m, n):
        return 20 * (score / 20).tanh() + slopes[h] * (n - m)

    def function(q, k, v):
        return flex.flex_attention(q, k, v, capped, mask, enable_gqa=True)

    x = [randn(1, count, length, 16) for count in (heads, 2, 2)]
    with watching:
        actual = outputs_and_gradients(torch.compile(function, backend="uopd", fullgraph=True), x)
    assert_close(actual, outputs_and_gradients(function, x), 1e-4)
    assert max(sizes) < heads * length**2 / 5


def test_captured_tensors_and_row_statistics_have_gradients():
    def function(q, k, v, table, gains):
        def relative(score, b, h, m, n):
            return score * gains[h] + table[h, m - n + 26]

        request = flex.AuxRequest(lse=True)
        out, rows = flex.flex_attention(q.transpose(1, 2), k, v, relative, return_aux=request)
        return out.transpose(1, 2).view(2, 20, -1), rows.lse

    Twins(function).check(
        randn(2, 20, 3, 16), randn(2, 3, 27, 16), randn(2, 3, 27, 8), randn(3, 50), randn(3)
    )


def test_rows_and_functions_that_see_no_scores():
    mask = flex.create_block_mask(lambda b, h, m, n: m > n + 5, 1, 1, 20, 20, "cpu")

    def function(q, k, v):
        request = flex.AuxRequest(lse=True)
        out, rows = flex.flex_attention(q, k, v, block_mask=mask, return_aux=request)
        return out, rows.lse, flex.flex_attention(q, k, v, lambda s, b, h, m, n: s * 0 + n)

    Twins(function).check(*(randn(1, 2, 20, 16) for _ in range(3)))


def test_only_the_listed_blocks_are_seen():
    """As with Inductor. The eager form looks only at the mask function."""
    counts, indices = torch.tensor([[[1, 1]]]).int(), torch.tensor([[[[0, 1], [1, 0]]]]).int()
    diagonal = flex.BlockMask.from_kv_blocks(counts, indices, BLOCK_SIZE=16, mask_mod=causal)
    x = [torch.randn(1, 2, 32, 16) for _ in range(3)]
    actual = torch.compile(flex.flex_attention, backend="uopd")(*x, block_mask=diagonal)
    seen = torch.block_diag(*[torch.ones(16, 16).tril()] * 2).bool()
    assert_close([actual], [torch.nn.functional.scaled_dot_product_attention(*x, seen)], 1e-5)


def test_autocast_and_other_lengths():
    twins = Twins(torch.autocast("cpu")(lambda *x: flex.flex_attention(*x)), dynamic=True)
    for length in (20, 33):
        twins.check(*(randn(2, 3, length, 16) for _ in range(3)), tolerance=3e-2)


@pytest.mark.parametrize("length", [20, 1031])
def test_a_row_that_a_large_number_hides_is_a_mean(length):
    """Against a plain softmax: the eager form's gradients are too large for such a row."""

    def by_hand(q, k, v):
        seen = torch.ones(length, length).tril(-4).bool()
        return torch.where(seen, q @ k.mT / 4, -1e9).softmax(-1) @ v

    def function(q, k, v):
        return flex.flex_attention(q, k, v, lambda s, b, h, m, n: torch.where(m > n + 3, s, -1e9))

    x = [randn(1, 4, length, 16) for _ in range(3)]
    actual = outputs_and_gradients(torch.compile(function, backend="uopd", fullgraph=True), x)
    assert_close(actual, outputs_and_gradients(by_hand, x), 1e-4)
