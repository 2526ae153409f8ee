"""Ops whose work depends on data (CTC, segments, histograms, covariances), and complex ones."""

import math

import pytest
import torch
from torch.nn import functional as F

from tests.pytorch.agreement import Twins, check, randn


def test_the_ctc_loss_stays_in_one_graph_for_all_lengths():
    def losses(x, targets, frames, lengths):
        return (
            F.ctc_loss(x.log_softmax(-1), targets, frames, lengths, zero_infinity=True),
            F.ctc_loss(
                x[:, 0].log_softmax(-1), targets[:1], frames[0], lengths[0], reduction="none"
            ),
        )

    twins = Twins(losses, dynamic=True)
    twins.check(randn(9, 3, 6), torch.randint(1, 6, (3, 4)), *torch.tensor([[9, 2, 7], [3, 4, 0]]))
    x, targets = randn(30, 3, 6), torch.randint(1, 6, (3, 8))
    with torch.compiler.set_stance("fail_on_recompile"):
        twins.check(x, targets, *torch.tensor([[30, 20, 25], [8, 5, 1]]))
        with pytest.raises(RuntimeError, match="input_lengths"):
            twins.compiled(x, targets, *torch.tensor([[31, 20, 25], [8, 5, 1]]))


def test_fractional_pooling_picks_eagers_windows():
    def pool(x, samples):
        flat = F.fractional_max_pool2d_with_indices(
            x[0], (2, 3), (5, 7), _random_samples=samples[:1, :, :2].expand(3, 3, 2)
        )
        return flat, F.fractional_max_pool3d_with_indices(x, 2, (1, 4, 6), _random_samples=samples)

    x = torch.randn(2, 3, 3, 11, 13).relu()
    x[0, 0, 0, 0, :2], x[1, 1] = math.nan, -math.inf
    check(pool, x.requires_grad_(), torch.rand(2, 3, 3))


def test_segments_that_are_empty_or_hold_ties_zeros_and_nan():
    def reduce(x, lengths, offsets):
        names = ("sum", "mean", "max", "min", "prod")
        whole = [torch.segment_reduce(x, name, lengths=lengths, axis=1) for name in names]
        whole.append(torch.segment_reduce(x[0], "sum", offsets=offsets[:1]))
        return whole, [torch.segment_reduce(x[0], n, offsets=offsets, initial=2) for n in names]

    x = torch.randint(-1, 3, (2, 9, 3)).float()
    x[1, 3, 0] = math.nan
    lengths, offsets = torch.tensor([[0, 4, 5, 0], [1, 1, 0, 7]]), torch.tensor([1, 1, 4, 8])
    twins = Twins(reduce)
    twins.check(x.requires_grad_(), lengths, offsets.int())
    for wrong, message in [(lengths - 1, "negative"), (lengths // 2, "to sum to")]:
        with pytest.raises(RuntimeError, match=message):
            twins.compiled(x, wrong, offsets.int())
    with pytest.raises(RuntimeError, match="outside the data"):
        twins.compiled(x, lengths, offsets.int() + 2)


def test_histograms_count_points_on_edges_as_eager_does():
    def count(x, edges, weights):
        holed = x.where(x != x[0], math.nan)
        return (
            x.histogram(30),
            holed.histogram(17, range=(-0.3, 1.4)),
            holed.histogram(edges, weight=weights, density=True),
            (x * 0).histogram(3),
            torch.histogramdd(x.view(-1, 2), [6, 10], density=True),
        )

    twins, x = Twins(count), torch.randint(-10, 21, (400,)) / 10
    others = torch.tensor([-0.5, 0.1, 0.2, 1.5]), torch.rand(400)
    twins.check(x, *others, tolerance=1e-6)
    with pytest.raises(RuntimeError, match="not finite"):
        twins.compiled(x / 0, *others)


def test_covariances_need_no_graph_break():
    def apply(x, counts, weights):
        weighted = x.cov(fweights=counts, aweights=weights)
        return x.cov(), x.corrcoef(), weighted, x[0].detach().cov(correction=9)

    twins, x, weights = Twins(apply), randn(3, 7), torch.rand(7, requires_grad=True)
    twins.check(x, torch.arange(7), weights)
    check(lambda x, weights: x.cov(aweights=weights), torch.rand(9, 1), torch.tensor([0.37]))
    with pytest.raises(RuntimeError, match="fweights cannot be negative"):
        twins.compiled(x, torch.arange(7) - 1, weights)


def test_resizing_by_area():
    def resize(x):
        settings = {"size": (3, 8)}, {"size": (4, 45)}, {"scale_factor": 0.45}
        return [F.interpolate(x, mode="inter-area", **each) for each in settings]

    check(resize, torch.randn(1, 2, 7, 35))


def test_hashes():
    def apply(x):
        return x.hash_tensor(), x.long().hash_tensor([0, 2]), x[0, 0, 0].hash_tensor()

    x = torch.randn(3, 50, 9) * 99
    for ours, theirs in zip(torch.compile(apply, backend="uopd")(x), apply(x), strict=True):
        assert ours.tolist() == theirs.tolist()


def test_a_state_space_kernel_and_the_gradient_of_eigenvectors():
    def apply(pairs, a):
        z = torch.view_as_complex(pairs)
        powers = z[..., None] ** torch.arange(3)
        first, rest = (1 - z.sqrt()).cumsum(0).split([1, 3])
        y = z.clone()
        y[1], y[[0, 2], [1, 1]] = first[0].log(), z[0, :2]
        return powers.mean(0), y @ rest.tril()[0], z.norm(dim=0), torch.linalg.eig(a)[1].abs()

    check(apply, randn(4, 3, 2, dtype=torch.float64), randn(3, 3, dtype=torch.float64))


def test_complex_roots_and_logarithms_on_the_axes_and_at_the_extremes():
    def apply(z):
        return z.sqrt(), z.log(), z.chalf().cfloat(), z.bool(), z != z.real.double() + 1e-9

    parts = torch.tensor([0, -0.0, 1e-40, 1, -2, 3e38, math.inf, -math.inf, math.nan])
    z = torch.complex(parts, parts[:, None])
    for ours, theirs in zip(torch.compile(apply, backend="uopd")(z), apply(z), strict=True):
        ours, theirs = (torch.view_as_real(y) if y.is_complex() else y for y in (ours, theirs))
        torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=1e-37, equal_nan=True)
