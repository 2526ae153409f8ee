"""Attention whose scores are large enough for the compiler to compute them in blocks."""

import math

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attention
from torch.utils.checkpoint import checkpoint

from tests.pytorch.agreement import Twins, assert_close, outputs_and_gradients, randn

HEADS, LENGTH, DEPTH = 4, 1031, 16
SCORES_BYTES = 4 * HEADS * LENGTH**2


def inputs(length=LENGTH, key_heads=HEADS, dtype=torch.float32):
    return [randn(1, heads, length, DEPTH, dtype=dtype) for heads in (HEADS, key_heads, key_heads)]


def positions(q):
    return torch.arange(q.shape[2])[:, None], torch.arange(q.shape[2])


def by_hand(q, k, v):
    hidden = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool).triu(1)
    return (q @ k.mT / 4).masked_fill(hidden, -math.inf).softmax(-1) @ v


def sliding_with_a_cap(q, k, v):
    row, column = positions(q)
    seen = (column <= row) & (column > row - 100)
    return (30 * (q @ k.mT / 30).tanh()).where(seen, -math.inf).softmax(-1) @ v


def padded(q, k, v):
    return attention(q, k, v, (k.detach()[:, :1, None, :, 0] > -1))


def by_documents(q, k, v):
    row, column = positions(q)
    document = (k.detach()[0, 0, :, 0] > 2).cumsum(0)
    seen = (column <= row) & (document[row] == document[column])
    return (q @ k.mT / 4).masked_fill(~seen, torch.finfo(q.dtype).min).softmax(-1) @ v


FORMS = {
    "causal": (lambda *x: attention(*x, is_causal=True), {}),
    "grouped": (lambda *x: attention(*x, is_causal=True, enable_gqa=True), {"key_heads": 2}),
    "bfloat16": (lambda *x: attention(*x, is_causal=True), {"dtype": torch.bfloat16}),
    "padded": (padded, {}),
    "by_hand": (by_hand, {}),
    "by_documents": (by_documents, {}),
    "sliding_with_a_cap": (sliding_with_a_cap, {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_agrees_with_eager_and_holds_no_scores(form, held):
    (function, options), (sizes, watching) = FORMS[form], held
    x = inputs(**options)
    with watching:
        actual = outputs_and_gradients(torch.compile(function, backend="uopd", fullgraph=True), x)
    assert_close(actual, outputs_and_gradients(function, x), 3e-2 if form == "bfloat16" else 1e-4)
    assert max(sizes) < SCORES_BYTES / 8


def dropped_weights(q, k):
    return torch.dropout((q @ k.mT / 4).softmax(-1), 0.25, True)


@pytest.mark.parametrize(
    "function",
    [lambda *x: attention(*x, dropout_p=0.25), lambda q, k, v: dropped_weights(q, k) @ v],
    ids=["op", "by_hand"],
)
def test_backward_makes_dropouts_mask_again(function, held):
    x, (sizes, watching) = inputs(), held
    torch.manual_seed(1)
    with watching:
        actual = outputs_and_gradients(torch.compile(function, backend="uopd", fullgraph=True), x)
    assert max(sizes) < SCORES_BYTES / 8
    torch.manual_seed(1)
    kept = torch.compile(dropped_weights, backend="uopd")(*x[:2]) != 0
    expected = outputs_and_gradients(
        lambda q, k, v: (q @ k.mT / 4).softmax(-1) * kept / 0.75 @ v, x
    )
    assert_close(actual, expected, 1e-4)
    # Neither rows nor columns are alike: this is 3 standard deviations beyond the largest expected.
    centred = (kept[0, 0].float() - 0.75) / math.sqrt(0.75 * 0.25 * LENGTH)
    for products in (centred @ centred.T, centred.T @ centred):
        assert products.fill_diagonal_(0).abs().max() < 8 / math.sqrt(LENGTH)
    assert kept.float().mean() == pytest.approx(0.75, abs=1e-3)


@pytest.mark.parametrize("batch", [1, 3])
def test_the_gradient_of_a_bias_is_all_that_is_stored(batch, held):
    x = [*(randn(batch, HEADS, LENGTH, DEPTH) for _ in range(3)), randn(HEADS, LENGTH, LENGTH)]
    Twins(attention).check(*x)
    assert max(held[0]) < SCORES_BYTES / 4


def test_the_weights_may_have_a_gradient_of_the_users():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.view_as(x))
        backward = staticmethod(lambda context, gradient: gradient * -2)

    Twins(lambda q, k, v: Reversed.apply((q @ k.mT).softmax(-1)) @ v).check(*inputs())


def test_the_output_may_change_before_backward():
    x, gradients = inputs(), []
    for each in (torch.compile(by_hand, backend="uopd", fullgraph=True), by_hand):
        gradients.append(torch.autograd.grad(each(*x).mul_(3).square().sum(), x))
    assert_close(*gradients, 1e-4)


def test_one_program_serves_other_lengths(held):
    twins = Twins(FORMS["causal"][0], dynamic=True)
    for length in (LENGTH, 97, 1500):
        twins.check(*inputs(length))
    sizes, _ = held
    assert len(sizes) == 2
    assert max(sizes) < 4 * SCORES_BYTES  # At the length's bound, scores would take far more.


@pytest.mark.parametrize("poisoned", range(3))
def test_a_nan_behind_the_mask_spreads_as_in_eager(poisoned):
    x = inputs()
    x[poisoned].data[0, 1, 900, 3] = math.nan
    Twins(by_hand).check(*x)


def test_a_mask_may_change_before_backward():
    def function(q, k, v, bias):
        return (q @ k.mT + bias).softmax(-1) @ v

    x, gradients = inputs(), []
    for each in (torch.compile(function, backend="uopd", fullgraph=True), function):
        bias = torch.linspace(-3, 3, LENGTH)
        output = each(*x, bias)
        bias.zero_()
        gradients.append(torch.autograd.grad(output.sum(), x))
    assert_close(*gradients, 1e-4)


def test_a_buffer_may_change_in_the_same_forward_pass():
    class Centred(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.centre = torch.nn.Buffer(torch.linspace(-3, 3, LENGTH))

        def forward(self, q, k, v):
            weights = (q @ k.mT + self.centre).softmax(-1)
            self.centre.mul_(-1)
            return weights @ v

    Twins(Centred()).check(*inputs())


def test_the_gradient_of_a_maximum_finds_it_among_recomputed_scores():
    Twins(lambda q, k: (q @ k.mT).amax(-1)).check(randn(4100, 256), randn(4200, 256))


def test_the_gradient_of_a_maximum_finds_it_if_the_scores_have_another_use():
    def function(q, k, bias):
        scaled = q @ k.mT * 0.3
        return (scaled + bias).amax(-1), scaled.sum(-1)

    Twins(function).check(*inputs()[:2], randn(LENGTH))


def test_the_weights_can_be_an_output():
    def function(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v, weights

    Twins(function).check(*inputs())


def test_a_reentrant_checkpoint_draws_the_same_mask_in_another_trace():
    """The first batch runs forward in a trace for its size, and again in one with symbolic sizes."""
    drop = torch.compile(lambda x: torch.dropout(x, 0.5, True), backend="uopd")
    batches = [randn(2, 20, 20), randn(2, 33, 33)]
    results = [checkpoint(drop, x, use_reentrant=True) for x in batches]
    sum(y.sum() for y in results).backward()
    for x, y in zip(batches, results, strict=True):
        assert torch.equal(x.grad, 2.0 * (y != 0))


def test_a_short_first_batch_does_not_make_long_ones_save_scores():
    twins, saved = Twins(by_hand, dynamic=True), []
    twins.check(*inputs(24))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        actual = outputs_and_gradients(twins.compiled, x := inputs(200))
    assert_close(actual, outputs_and_gradients(by_hand, x), 1e-4)
    assert max(y.numel() for y in saved) < 200**2
