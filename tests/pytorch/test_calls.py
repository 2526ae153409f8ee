"""Control flow and custom ops, which run between programs and are no fallbacks."""

import functools

import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.utils import checkpoint

import uopd.torch
from tests.pytorch.agreement import Twins, check, randn
from tests.pytorch.test_outages import eager_ops_in


def branch(x, weight):
    hidden = x * 2
    chosen = torch.cond(x.sum() > 0, lambda y: (y @ weight).tanh(), lambda y: y.cos(), (hidden,))
    return chosen + 1


def test_both_branches_of_cond_are_compiled():
    twins, weight = Twins(branch, dynamic=True), randn(4, 4)
    for sign, rows in ((1, 3), (-1, 5)):
        x = (torch.rand(rows, 4) * sign).requires_grad_()
        twins.check(x, weight)
        ops = eager_ops_in(lambda x=x: twins.compiled(x, weight).sum().backward())
        assert not ops & {"aten::mm", "aten::tanh", "aten::cos", "aten::sin"}


def test_compiling_ahead_covers_both_branches_and_a_loop(daemon):
    def step(x, weight):
        y = cube(branch(x, weight)).abs() + 1
        accumulate(y, y * 3)
        return torch.while_loop(lambda y: y.sum() < 1e4, lambda y: (y * 2,), (y,))

    x, weight = torch.ones(7, 2), torch.ones(2, 2)
    uopd.torch.compile_ahead(step, x, weight, target="cpu")
    before, twins = daemon.stats()["programs_compiled"], Twins(step)
    for sign in (1, -1):
        twins.check(x * sign, weight)
    assert daemon.stats()["programs_compiled"] == before


def test_a_loop_runs_as_often_as_its_data_says():
    def loop(x, steps):
        def body(i, y):
            return i + 1, (y * x).sin()

        return torch.while_loop(lambda i, y: i < steps, body, (torch.tensor(0), x + 1))[1] * 2

    twins, x = Twins(loop), randn(5)
    for steps in (3, 1, 0):
        twins.check(x, torch.tensor(steps))
    assert "aten::sin" not in eager_ops_in(lambda: twins.compiled(x, torch.tensor(2)))


def test_a_loop_with_an_integer_counter_and_a_branch_compiles_once(daemon):
    def loop(x, steps):
        def body(i, y):
            return i + 1, torch.cond(y.sum() > 9, lambda: y / 2, lambda: y + i)

        return torch.while_loop(lambda i, y: i < steps, body, (0, x))[1]

    twins = Twins(loop)
    twins.check(torch.ones(3), torch.tensor(6))
    before = daemon.stats()["programs_compiled"]
    twins.check(torch.ones(3), torch.tensor(40))
    assert daemon.stats()["programs_compiled"] == before


def test_scan_and_map():
    def step(state, row):
        new = (state * 0.5 + row).tanh()
        return new, new * 2

    def function(x):
        return scan(step, torch.zeros(3), map_rows(lambda row: row.exp(), x))

    check(function, torch.randn(4, 3))


@torch.library.custom_op("uopd_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.detach().numpy() ** 3)


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda context, grad: 3 * grad * cube(context.saved_tensors[0]) / context.saved_tensors[0],
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("uopd_test::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total.numpy()[...] += x.numpy()
    accumulate.addresses.append(total.data_ptr())


accumulate.addresses = []


@torch.library.custom_op("uopd_test::positives", mutates_args=())
def positives(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


positives.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


def test_a_custom_op_and_its_gradient():
    check(lambda x: cube(x.exp().t()).sum(0) + 1, randn(3, 4))


def test_the_profiler_shows_each_program_by_its_ops():
    compiled = torch.compile(lambda x: cube((x @ x.t()).sum(0)).exp(), backend="uopd")
    compiled(x := torch.randn(3, 4))
    assert {"uopd: mm, sum", "uopd: exp"} <= eager_ops_in(lambda: compiled(x))


def test_a_custom_op_that_writes_to_inputs_and_intermediates():
    def step(total, x):
        doubled = x * 2
        before = doubled + total
        accumulate(doubled[1:], x[1:])
        accumulate(total, doubled)
        return before, doubled, total + 1

    x, ours, theirs = torch.randn(4), torch.ones(4), torch.ones(4)
    results = torch.compile(step, backend="uopd", fullgraph=True)(ours, x)
    torch.testing.assert_close((results, ours), (step(theirs, x), theirs))


def test_a_custom_op_updates_a_cache_where_it_lies():
    def step(cache, x):
        accumulate(cache, x * 2)
        return cache + x

    cache = torch.ones(4)
    result = torch.compile(step, backend="uopd", fullgraph=True)(cache, torch.ones(4))
    assert result.tolist() == [4] * 4 and cache.tolist() == [3] * 4
    assert accumulate.addresses[-1] == cache.data_ptr()


def test_a_custom_op_whose_size_depends_on_data():
    twins = Twins(lambda x: positives(x - 1).log().sum())
    for _ in range(2):
        twins.check(torch.randn(30))


def test_effects_keep_their_order():
    seen = []

    @torch.library.custom_op("uopd_test::note", mutates_args=())
    def note(x: torch.Tensor) -> None:
        seen.append(x.tolist())

    note.register_fake(lambda x: None)
    note.register_effect(torch.library.EffectType.ORDERED)

    def step(x):
        note(x + 1)
        note(x)
        return x * 3

    assert torch.compile(step, backend="uopd", fullgraph=True)(torch.ones(1)) == 3
    assert seen == [[2], [1]]


def test_selective_checkpointing_saves_what_its_policy_says():
    def block(x, first, second):
        return ((x @ first).sin().exp() @ second).tanh()

    policy = functools.partial(
        checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.mm.default]
    )
    twins = Twins(
        lambda *args: checkpoint.checkpoint(block, *args, use_reentrant=False, context_fn=policy)
    )
    inputs, saved = (randn(5, 3), randn(3, 7), randn(7, 2)), []
    twins.check(*inputs)
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y) or y, lambda y: y):
        twins.compiled(*inputs)
    (hidden,) = [y for y in saved if y.numel() == 35]
    torch.testing.assert_close(hidden, inputs[0] @ inputs[1])
