"""Sizes and numbers that depend on data. All run under UOPD_STRICT, so no op falls back."""

import pytest
import torch
from torch import nn

import uopd
from tests.pytorch import fenced
from tests.pytorch.agreement import Twins, randn
from tests.pytorch.test_outages import eager_ops_in


def with_positives(count, *shape):
    x = torch.rand(shape).flatten() + 0.5
    x[torch.randperm(len(x))[count:]] *= -1
    return x.view(shape).requires_grad_()


def assigned(x):
    y, mask = x.clone(), x[:, 0] > 0
    y[mask] = y[mask].cos() * 2
    return y


def padded(x):
    count = (x > 0).sum().item()
    return torch.cat([x.flatten()[:count] * count, torch.arange(count)]).sin()


FUNCTIONS = {
    "mask": lambda x: ((x * 2)[x > 0].exp().sum() + x, x[x > 0].mean()),
    "nonzero": lambda x: (x.t()[(x > 0).nonzero()[:, 1]].softmax(1), (x > 0).nonzero() + 1),
    "assignment": assigned,
    "masked_select": lambda x: (y := x.masked_select(x > 0).sin())[:, None] * y,
    "unique": lambda x: [y + 1 for y in (x * 3).long().relu().unique(return_counts=True)],
    "repeats": lambda x: x.repeat_interleave((x > 0).sum(1), dim=0).tanh(),
    "item": padded,
    "negative item": lambda x: x * (-(x > 0).sum() - 1).item(),
    "float item": lambda x: x * x.detach().max().item(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_set_of_programs_serves_every_count(name, daemon):
    twins = Twins(FUNCTIONS[name])
    twins.check(with_positives(7, 6, 4))
    before = daemon.stats()["programs_compiled"]
    for count in (0, 1, 2, 13, 24):
        twins.check(with_positives(count, 6, 4))
    assert daemon.stats()["programs_compiled"] == before


@pytest.mark.parametrize("first", [0, 1])
def test_a_first_count_of_zero_or_one_is_not_special(first):
    twins = Twins(FUNCTIONS["masked_select"], dynamic=True)
    for count, length in ((first, 9), (5, 9), (1 - first, 20), (300, 400)):
        with fenced.outputs():
            twins.check(with_positives(count, length))


class Experts(nn.Module):
    def __init__(self, is_sorted):
        super().__init__()
        self.router, self.is_sorted = nn.Linear(8, 3), is_sorted
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(3))

    def forward(self, x):
        weights, choices = self.router(x).softmax(1).max(1)
        if self.is_sorted:
            order = choices.argsort(stable=True)
            parts = x[order].split(nn.functional.one_hot(choices, 3).sum(0).tolist())
            y = torch.cat([expert(part) for expert, part in zip(self.experts, parts, strict=True)])
            return y[order.argsort()] * weights[:, None]
        y = torch.zeros_like(x)
        for i, expert in enumerate(self.experts):
            (rows,) = torch.where(choices == i)
            y.index_add_(0, rows, expert(x[rows]) * weights[rows, None])
        return y


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_mixture_of_experts(is_sorted, daemon):
    twins = Twins(Experts(is_sorted))
    twins.check(randn(12, 8))
    before = daemon.stats()["programs_compiled"]
    for x in (randn(12, 8), torch.ones(12, 8, requires_grad=True)):  # All go to one expert.
        twins.check(x)
    assert daemon.stats()["programs_compiled"] == before
    ops = eager_ops_in(lambda: twins.compiled(x).sum().backward())
    assert not ops & {"aten::mm", "aten::addmm", "aten::gelu", "aten::index_add"}


def test_an_input_is_written_after_a_count():
    def step(x, total):
        view = total[1:]
        rows = x[x > 0]
        total += rows.sum() + view.sum()
        return view

    x, ours, theirs = torch.randn(9), torch.ones(3), torch.ones(3)
    view = torch.compile(step, backend="uopd", fullgraph=True)(x, ours)
    torch.testing.assert_close((view, ours), (step(x, theirs), theirs))


def checked(x, count):
    n = count.item()
    torch._check(n == 2)
    return x[:n] + 1


def put(x, count):
    return x.index_put((x > 0,), torch.ones(count.item()))


REJECTED = {
    "an assertion": (checked, 2, 3),
    "an index": (lambda x, i: x[i.item()] + 1, -4, 4),
    "a broadcast": (lambda x, n: x + torch.ones(n.item()), 4, 3),
    "a maximum of nothing": (lambda x, n: x[x > n].amax(0), 0, 1),
    "too few values": (put, 1, 3),
}


@pytest.mark.parametrize("name", REJECTED)
def test_a_value_that_eager_rejects_raises(name):
    function, valid, invalid = REJECTED[name]
    twins = Twins(function)
    twins.check(torch.ones(4), torch.tensor(valid))
    for each in (function, twins.compiled):
        with pytest.raises((RuntimeError, IndexError)):
            each(torch.ones(4), torch.tensor(invalid))


def test_an_op_that_needs_a_constant_does_not_compile_for_each_count():
    compiled = torch.compile(lambda x: x[x > 0].sort()[0], backend="uopd", fullgraph=True)
    with pytest.raises(uopd.UnsupportedError, match="sort.*depends on data"):
        compiled(torch.ones(5000))
