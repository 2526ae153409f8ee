"""Calls that eager PyTorch rejects must raise under the backend too."""

import math
import warnings

import pytest
import torch
from torch import tensor
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.pytorch.agreement import Twins, randn
from uopd.fallback import FallbackWarning
from uopd.runtime import Submitter
from uopd.torch import eager_check, probe


def error_of(function, *inputs):
    with pytest.raises(Exception) as caught:
        function(*inputs)
    return caught.value


def assert_same_error(function, *inputs, **options):
    expected = error_of(function, *inputs)
    compiled = torch.compile(function, backend="uopd", **options)
    for _ in range(2):
        actual = error_of(compiled, *inputs)
        assert type(actual) is type(expected)
        assert str(actual).startswith(str(expected))


BAD_ARGUMENTS = {
    "smooth_l1": lambda x: F.smooth_l1_loss(x, x * 2, beta=-0.5),
    "huber": lambda x: F.huber_loss(x, x * 2, delta=0.0),
    "softshrink": lambda x: F.softshrink(x, -1.0),
    "histc": lambda x: x.detach().histc(4, 3, 1),
    "uniform": lambda x: torch.empty_like(x).uniform_(2, 1),
    "overflow": lambda x: x.to(torch.int8).masked_fill(x > 0, 300),
    "negative power": lambda x: x.long() ** -1,
    "missing type": lambda x: (x > 0).relu(),
    "mixed types": lambda x: x @ x.T.double(),
    "unused result": lambda x: (F.smooth_l1_loss(x, x, beta=-1.0), x + 1)[1],
    "overlap": lambda x: (y := x.detach().flatten() * 2)[1:].add_(y[:-1]),
    "in a checkpoint": lambda x: checkpoint(BAD_ARGUMENTS["smooth_l1"], x, use_reentrant=True),
    "window": lambda x: x * torch.signal.windows.gaussian(4, std=-1.0),
    "rejected by tracing too": lambda x: x.sum(5),
}


@pytest.mark.parametrize("name", BAD_ARGUMENTS)
def test_a_bad_argument_gives_eagers_error(name):
    assert_same_error(BAD_ARGUMENTS[name], randn(3, 4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_call_too_large_to_try_gives_eagers_error(dynamic):
    x = torch.zeros(1).expand(4096, 8192)
    assert_same_error(lambda x: F.smooth_l1_loss(x, x, beta=-0.5), x, dynamic=dynamic)


def test_an_argument_that_turns_bad_is_rejected():
    twins = Twins(lambda x, beta: F.smooth_l1_loss(x, x * 2, beta=beta))
    for beta in (0.5, 0.25):
        twins.check(randn(5), beta)
    with pytest.raises(RuntimeError, match="does not support negative values for beta"):
        twins.compiled(randn(5), -0.5)


# A function of a tensor and an integer, and a value that it rejects.
BAD_INTEGERS = {
    "power": (lambda x, n: x.long() ** (n - 1), -4),
    "masked_fill": (lambda x, n: x.half().masked_fill(x > 0, n), 100_000),
    "where": (lambda x, n: torch.where(x > 0, x.to(torch.int8), n), 200),
    "alpha": (lambda x, n: x.to(torch.int8).add(1, alpha=n), -200),
}


@pytest.mark.parametrize("name", BAD_INTEGERS)
def test_a_symbolic_integer_that_turns_bad_is_rejected(name):
    function, bad = BAD_INTEGERS[name]
    compiled, x = torch.compile(function, backend="uopd", dynamic=True), torch.arange(-2.0, 5)
    assert torch.equal(compiled(x, 6), function(x, 6))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled(x, 7), function(x, 7))
    assert str(error_of(compiled, x, bad)).startswith(str(error_of(function, x, bad)))
    assert torch.equal(compiled(x, 8), function(x, 8))


def test_a_symbolic_size_may_become_too_small_to_draw_from():
    compiled = torch.compile(lambda x: x.multinomial(4), backend="uopd", dynamic=True)
    assert compiled(torch.ones(8)).unique().numel() == 4
    assert sorted(compiled(torch.ones(4)).tolist()) == [0, 1, 2, 3]
    assert type(error_of(compiled, torch.ones(3))) is RuntimeError


def test_a_valid_call_that_fails_on_stand_ins_is_compiled_from_its_second_time(monkeypatch):
    launches, original = [], Submitter.submit
    monkeypatch.setattr(Submitter, "submit", lambda *x: launches.append(original(*x)))
    monkeypatch.setenv("UOPD_STRICT", "0")  # A subscript by a mask is left to eager.
    twins = Twins(lambda x, mask, values: x.index_put([mask], values) * 2)
    inputs = torch.zeros(3), tensor([True, False, True]), tensor([7.0, 9.0])
    with pytest.warns(FallbackWarning, match="made-up values"):
        twins.check(*inputs)
    assert not launches
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        twins.check(*inputs)
    assert launches


def test_other_backends_are_not_checked(monkeypatch):
    calls, original = [], probe.describe_call
    monkeypatch.setattr(probe, "describe_call", lambda *x: calls.append(x) or original(*x))
    torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(2))
    assert not calls
    torch.compile(lambda x: x.sin(), backend="uopd")(torch.ones(2))
    assert calls


def test_a_valid_call_on_contiguous_gpu_tensors_is_checked_on_the_cpu(monkeypatch):
    places, original = [], probe.run
    monkeypatch.setattr(probe, "run", lambda *x: places.append(x[1]) or original(*x))
    with FakeTensorMode():
        x = torch.empty(4096, 8192, device="cuda")
        y, error = eager_check.check_call(torch.sin, [x], {}, x.sin)
    assert (y.stride(), error, places) == ((8192, 1), None, [False])


def test_checking_calls_draws_no_random_numbers():
    def draw():
        torch.manual_seed(3)
        return compiled(torch.ones(100))

    compiled = torch.compile(lambda x: F.dropout(x + torch.rand_like(x)), backend="uopd")
    assert torch.equal(draw(), draw())


X, ROW = torch.linspace(0.1, 0.9, 12).view(3, 4), torch.ones(1, 4)
# A function, a valid argument and an invalid one.
BAD_VALUES = {
    "probability": (lambda p: F.binary_cross_entropy(p, X), X, X + 1),
    "target": (lambda p: F.binary_cross_entropy(X, p), X, -X),
    "bernoulli": (torch.bernoulli, X, X * 2),
    "bernoulli_": (lambda p: torch.empty_like(p).bernoulli_(p), X, X * math.nan),
    "deviation": (lambda s: torch.normal(X, s), X, -X),
    "one_hot": (lambda i: F.one_hot(i, 3), tensor([2]), tensor([3])),
    "index_add": (lambda i: X.index_add(0, i, ROW, alpha=2), tensor([1]), tensor([-1])),
    "index_copy": (lambda i: X.index_copy(0, i, ROW), tensor([1]), tensor([-1])),
    "index_fill": (lambda i: X.index_fill(0, i, 1), tensor([-1]), tensor([3])),
    "take": (lambda i: X.take(i), tensor([-1]), tensor([12])),
    "unpool": (
        lambda i: F.max_unpool1d(X[:2, :1], i, 2),
        tensor([[1], [0]]),
        tensor([[2], [0]]),
    ),
    "margin": (lambda i: F.multi_margin_loss(X, i), tensor([0, 1, 3]), tensor([0, 1, -1])),
    "labels": (
        lambda i: F.multilabel_margin_loss(X[0], i),
        tensor([0, 3, -1, 0]),
        tensor([0, 3, -1, 4]),
    ),
    "repeats": (
        lambda n: X.repeat_interleave(n, 0, output_size=4),
        tensor([1, 0, 3]),
        tensor([2, -1, 3]),
    ),
    "repeats' sum": (
        lambda n: X.repeat_interleave(n, 0, output_size=4),
        tensor([1, 0, 3]),
        tensor([1, 1, 3]),
    ),
    "sorter": (
        lambda i: torch.searchsorted(X[0], X, sorter=i),
        torch.arange(4),
        torch.arange(4) + 1,
    ),
    "histc": (lambda x: x.histc(4), X, X / 0),
    "first offset": (
        lambda at: F.embedding_bag(tensor([0, 1, 2]), X, at),
        tensor([0, 2]),
        tensor([1, 2]),
    ),
    "last offset": (
        lambda at: F.embedding_bag(tensor([0, 1, 2]), X, at),
        tensor([0, 3]),
        tensor([0, 4]),
    ),
    "zero point": (
        lambda zero: torch.fake_quantize_per_channel_affine(X, X[:, 0], zero, 0, -8, 7),
        tensor([0, 1, 7], dtype=torch.int32),
        tensor([0, 1, 8], dtype=torch.int32),
    ),
    "fill": (lambda value: X.to(torch.int8).masked_fill(X > 0, value), tensor(9), tensor(300)),
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_in_a_tensor_is_an_error(name):
    function, good, bad = BAD_VALUES[name]
    compiled = torch.compile(function, backend="uopd")
    assert compiled(good.clone()).shape == function(good).shape
    assert type(error_of(compiled, bad)) is type(error_of(function, bad))
