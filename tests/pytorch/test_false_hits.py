"""Two jobs whose graphs look alike to Dynamo, but must not share a trace. Each agrees with eager."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.pytorch.agreement import assert_close, check, randn


@torch.library.custom_op("hits::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total += x


def jobs(*values):
    for value in values:
        torch._dynamo.reset()
        yield value


def op_with_gradient(rule, name="op"):
    op = torch.library.custom_op(f"hits::{name}", mutates_args=(), schema="(Tensor x) -> Tensor")
    op = op(lambda x: x + 1)
    op.register_fake(torch.empty_like)
    op.register_autograd(rule)
    return op


def test_a_function_of_pytorch_s_that_a_job_has_replaced(monkeypatch):
    layer, x = nn.MultiheadAttention(4, 2), randn(3, 1, 4)
    for factor in jobs(1, 2):
        monkeypatch.setattr(F, "scaled_dot_product_attention", lambda q, *_, n=factor: q * n)
        check(lambda x: layer(x, x, x, need_weights=False)[0], x)


@pytest.mark.parametrize(
    ("name", "step"), [("mul", lambda x: x.mul(x)), ("__mul__", lambda x: x * x)]
)
def test_a_method_of_tensors_that_a_job_has_replaced(name, step):
    for factor in jobs(2, 3):
        setattr(torch.Tensor, name, lambda x, y, n=factor: torch.add(x, y, alpha=n))
        try:
            check(step, torch.randn(3))
        finally:
            delattr(torch.Tensor, name)


def test_a_gradient_that_reads_its_process_s_seed():
    for rule in (
        lambda ctx, gradient: gradient * torch.initial_seed(),
        lambda ctx, gradient, seed=torch.initial_seed: gradient * seed(),
    ):
        op = op_with_gradient(rule)
        for seed in jobs(2, 3):
            torch.manual_seed(seed)
            check(lambda x, op=op: op(x), randn(3))


def test_an_op_that_is_reached_through_its_namespace():
    space = torch.ops.hits
    outer = torch.compiler.allow_in_graph(lambda x: space.inner(x))
    for factor in jobs(2, 3):
        op_with_gradient(lambda ctx, gradient, n=factor: gradient * n, "inner")
        check(lambda x: outer(x), randn(3))


def test_an_op_that_has_an_effect_in_one_job():
    seen = []

    @torch.library.custom_op("hits::note", mutates_args=())
    def note(x: torch.Tensor) -> None:
        seen.append(x.item())

    note.register_fake(lambda x: None)
    for has_effect in jobs(False, True):
        if has_effect:
            note.register_effect(torch.library.EffectType.ORDERED)
        seen.clear()
        torch.compile(lambda x: (note(x + 1), x * 2), backend="uopd")(torch.ones(1))
    assert seen == [2]


def test_an_offset_that_an_allowed_function_reads():
    first = torch.compiler.allow_in_graph(lambda x: x + x.storage_offset())
    for row in jobs(*torch.randn(2, 4)):
        check(lambda x: first(x), row)


@pytest.mark.parametrize(("is_one_job", "dynamic"), [(False, False), (True, False), (True, True)])
def test_the_offset_of_a_cache_that_a_custom_op_updates(is_one_job, dynamic):
    def step(cache, x):
        accumulate(cache[1, ::2], x)

    ours, theirs = torch.zeros(3, 2, 4), torch.zeros(3, 2, 4)
    compiled = torch.compile(step, backend="uopd", fullgraph=True, dynamic=dynamic)
    for layer in (1, 0, 2) if is_one_job else jobs(1, 0, 2):
        compiled(ours[layer], torch.ones(2) + layer)
        step(theirs[layer], torch.ones(2) + layer)
    assert_close([ours], [theirs], 0)


def test_code_that_the_key_cannot_walk_is_traced():
    cycle = {"factor": 2}
    cycle["self"] = cycle
    for rule in (
        lambda ctx, gradient: gradient * cycle["factor"],
        lambda ctx, gradient: gradient if ctx else unset,
    ):
        op = op_with_gradient(rule)
        check(lambda x, op=op: op(x), randn(3))
    unset = None
