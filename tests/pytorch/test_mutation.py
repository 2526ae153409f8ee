"""Graphs that write to their inputs: when those overlap, and when a check fails."""

import contextlib

import numpy as np
import pytest
import torch

from tests.pytorch.agreement import assert_close
from tests.pytorch.test_outages import eager_ops_in

pytestmark = pytest.mark.filterwarnings("error::uopd.fallback.FallbackWarning")

PAIRS = {
    "apart": lambda x: (x[:4], x[4:8]),
    "shifted": lambda x: (x[:4], x[1:5]),
    "shifted back": lambda x: (x[3:7], x[1:5]),
    "equal": lambda x: (x[:4], x[:4]),
    "one tensor": lambda x: (x[:4],) * 2,
    "detached": lambda x: (x[:4].detach(), x[2:6].detach()),
    "two storages": lambda x: (x[:4], torch.from_numpy(np.asarray(x)[2:6])),
    "two tensors": lambda x: (x[:4], x[:4].clone()),
}


def update(a, b):
    before = b.sum()
    a.add_(1)
    between = b.sin()
    b.mul_(3)
    return before, between, a * 2


def assert_same_effect(ours, theirs, views):
    x = torch.arange(12.0)
    y = x.clone()
    assert_close([*ours(*views(x)), x], [*theirs(*views(y)), y], 1e-6)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("first", ["two tensors", "shifted"])
def test_inputs_may_overlap_differently_in_each_call(first, dynamic, mode):
    compiled = torch.compile(update, backend="uopd", dynamic=dynamic, fullgraph=True)
    with mode():
        for name in (first, *PAIRS):
            assert_same_effect(compiled, update, PAIRS[name])


def test_inputs_at_the_same_addresses_may_grow_into_each_other():
    compiled, x = torch.compile(update, backend="uopd", dynamic=True), torch.ones(12)
    compiled(x[:3], x[4:7])
    compiled(x[:6], x[4:10])
    assert x.tolist() == [3, 3, 3, 2, 12, 12, 9, 3, 3, 3, 1, 1]


def test_inputs_of_two_types_may_overlap():
    def clear(a, b):
        a.zero_()
        return (b + 1,)

    compiled = torch.compile(clear, backend="uopd")
    for start in (4, 2):
        assert_same_effect(compiled, clear, lambda x, i=start: (x[:4], x.view(torch.int32)[i:][:4]))


def test_an_in_place_activation_may_overlap_another_input():
    activation = torch.nn.LeakyReLU(0.5, inplace=True)

    def apply(a, b):
        return activation(a.sub_(3)) + 1, b.sin()

    assert_same_effect(torch.compile(apply, backend="uopd"), apply, PAIRS["shifted"])


def test_gradients_pass_through_inputs_that_overlap():
    compiled = torch.compile(lambda a, b: (a.mul_(2) * 1 + b).square(), backend="uopd")
    for name in ("two tensors", "shifted"):
        results = []
        for function in (compiled, compiled.__wrapped__):
            x = torch.arange(12.0, requires_grad=True)
            y = function(*PAIRS[name](x * 1))
            results.append([y, *torch.autograd.grad(y.sum(), x)])
        assert_close(*results, 1e-6)


def test_an_overlap_that_eager_refuses_is_refused():
    def add(a, b):
        with torch.no_grad(), torch.autocast("cpu"):
            a.add_(b)

    compiled, x = torch.compile(add, backend="uopd"), torch.ones(8)
    compiled(*PAIRS["apart"](x))
    with pytest.raises(RuntimeError, match="single memory location"):
        compiled(*PAIRS["shifted"](x))
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def test_only_the_writes_to_overlapping_inputs_run_in_eager():
    compiled, x = torch.compile(update, backend="uopd"), torch.ones(12)

    def ops_for(views):
        compiled(*views(x))
        return eager_ops_in(lambda: compiled(*views(x))) & {"aten::sin", "aten::add_"}

    assert ops_for(PAIRS["shifted"]) == {"aten::add_"}
    assert ops_for(PAIRS["apart"]) == set()
    assert ops_for(lambda x: x.view(3, 2, 2).unbind(1)) == set()


def test_a_returned_view_is_of_the_right_input_once_they_are_apart():
    compiled = torch.compile(lambda a, b: (a[1:], b[1:]), backend="uopd")
    for name in ("shifted", "two tensors", "shifted back"):
        assert_same_effect(compiled, compiled.__wrapped__, PAIRS[name])


def test_an_offset_into_storage_follows_each_input():
    def window(x):
        return (x.as_strided((2,), (1,), 3) * 2,)

    compiled = torch.compile(window, backend="uopd")
    for start in (0, 1):
        assert_same_effect(compiled, window, lambda x, i=start: [x[i : i + 6]])


@pytest.mark.parametrize("tied", [(False, True), (True, False)], ids=str)
def test_an_optimizers_parameters_may_begin_or_cease_to_share_memory(tied):
    results = []
    for wrap in (lambda step: torch.compile(step, backend="uopd"), lambda step: step):
        a, b = (torch.nn.Parameter(torch.ones(3)) for _ in range(2))
        step = wrap(torch.optim.SGD([a, b], 0.5, weight_decay=1, foreach=False).step)
        for is_tied in tied:
            b.data = a.data if is_tied else a.data.clone()
            a.grad, b.grad = torch.ones(3), torch.ones(3)
            step()
        results.append([a, b])
    assert_close(*results, 0)


def test_a_write_that_cannot_be_cut_out_runs_in_eager(expect_eager):
    def normalize(x, mean, other):
        y = torch.batch_norm(x, None, None, mean, torch.ones(4), True, 0.5, 1e-5, False)
        return y, other + 1

    compiled, x = torch.compile(normalize, backend="uopd"), torch.randn(3, 4)
    with expect_eager("overlaps another"):
        assert_same_effect(compiled, normalize, lambda y: (x, *PAIRS["shifted"](y)))


# Each takes a tensor of four elements, and integers that are good if they are all 1.
FAILING = {
    "subscript": (lambda x, i: x[i], 9),
    "gather": (lambda x, i: x.gather(0, i), -1),
    "scatter": (lambda x, i: x.scatter(0, i, 7), 4),
    "division": (lambda x, i: 8 // i, 0),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FAILING)
def test_writes_stop_at_a_failed_check(name, dynamic):
    operation, bad = FAILING[name]

    def step(early, dependent, late, index):
        early.add_(1)
        dependent.add_(operation(early, index) + 1)
        late[1:].mul_(2)

    compiled = torch.compile(step, backend="uopd", dynamic=dynamic, fullgraph=True)
    states = [[torch.arange(4.0) for _ in range(3)] for _ in range(2)]
    for value in (1, bad, 1):
        for function, state in zip((compiled, step), states, strict=True):
            refused = pytest.raises((IndexError, RuntimeError), match="ind|ZeroDivision")
            with refused if value == bad else contextlib.nullcontext():
                function(*state, torch.tensor([1, 1, value, 1]))
        assert_close(*states, 0)


def test_a_bad_index_writes_nothing_to_a_cache():
    def append(cache, position, rows):
        cache.index_copy_(0, position, rows)
        position.add_(2)

    compiled = torch.compile(append, backend="uopd")
    cache, position = torch.zeros(3, 2), torch.arange(2)
    compiled(cache, position, torch.ones(2, 2))
    with pytest.raises(IndexError):
        compiled(cache, position, torch.ones(2, 2))
    assert cache.sum(1).tolist() == [2, 2, 0] and position.tolist() == [2, 3]
