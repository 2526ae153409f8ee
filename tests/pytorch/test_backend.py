"""How the backend meets PyTorch: memory, dynamic shapes, fallbacks and training."""

import contextlib
import copy
import functools
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn

import uopd.torch
from tests.bench import torch_jobs
from tests.bench.jobs import NAMES, SIZES, Job
from tests.pytorch import fenced
from tests.pytorch.agreement import Twins, assert_close, check, outputs_and_gradients, randn
from uopd.fallback import FallbackWarning

ROOT = Path(__file__).parents[2]

LAYOUTS = {
    "transposed": lambda x: x.view(8, 6).t(),
    "gapped": lambda x: x.view(6, 8)[1::2, 2:7:2],
    "expanded": lambda x: x[:5].expand(3, 5),
    "overlapping": lambda x: x.as_strided((4, 5), (3, 2), 1),
}


@contextlib.contextmanager
def nothing_is_copied():
    with torch.profiler.profile() as profile:
        yield
    assert "aten::copy_" not in {event.name for event in profile.events()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_inputs_are_read_where_they_lie(layout):
    x = LAYOUTS[layout](torch.randn(48))
    compiled = torch.compile(lambda x: x * 2, backend="uopd")
    compiled(x)
    with nothing_is_copied():
        y = compiled(x)
    assert torch.equal(y, x * 2)
    assert y.stride() == (x * 2).stride()


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[:6], x[6:]),
        lambda x: (x[::2], x[1::2]),
        lambda x: (x[:6], x[3:9]),
    ],
    ids=["apart", "interleaved", "overlapping"],
)
def test_inputs_are_mutated_in_place(views):
    def update(a, b):
        a.add_(b * 2)
        return b.sum()

    ours, theirs = torch.arange(12.0), torch.arange(12.0)
    assert torch.compile(update, backend="uopd")(*views(ours)) == update(*views(theirs))
    assert torch.equal(ours, theirs)


def test_outputs_alias_as_in_eager():
    def alias(x):
        y = x + 1
        return x.t(), y[0], y

    x = torch.zeros(2, 3)
    transposed, row, whole = torch.compile(alias, backend="uopd")(x)
    transposed[0, 1], row[2] = 5, 7
    assert x[1, 0] == 5 and whole[0, 2] == 7


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)

    def forward(self, tokens):
        x = self.embed(tokens) + torch.arange(tokens.shape[1])[:, None] / tokens.shape[1]
        return self.layer(x)[:, 1:].mean(1)


def test_dynamic_batches_and_lengths_are_one_compile(daemon):
    twins = Twins(Block(), dynamic=True)
    twins.check(torch.randint(11, (3, 7)))
    before = daemon.stats()
    for shape in [(2, 9), (5, 33), (17, 4), (40, 100)]:
        twins.check(torch.randint(11, shape))
    after = daemon.stats()
    assert [after[n] - before[n] for n in ("programs_compiled", "program_hits")] == [0, 0]


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.transpose(0, 1), lambda x: x[..., :5], lambda x: x[..., ::3]],
    ids=["dense", "transposed", "gapped", "stepped"],
)
def test_a_dynamic_tensor_is_used_in_place_and_no_byte_past_it_is_touched(view):
    def mix(x, total):
        total.add_(x.sum(-1))
        return (
            (x @ x.mT).softmax(-1),
            x.cumsum(1),
            x.amax((0, 1)),
            nn.functional.pad(x, (0, 0, 1, 2)).flip(1),
        )

    compiled = torch.compile(mix, backend="uopd")
    for turn, shape in enumerate([(3, 7, 12), (4, 9, 12), (2, 19, 12), (5, 3, 12)]):
        x = fenced.copy_of(view(torch.randn(shape)))
        ours, theirs = fenced.copy_of(torch.ones(x.shape[:2])), torch.ones(x.shape[:2])
        with fenced.outputs(), nothing_is_copied() if turn > 1 else contextlib.nullcontext():
            actual = compiled(x, ours)
        assert_close([*actual, ours], [*mix(x, theirs), theirs], 1e-5)


def test_a_dynamic_backward_program_reads_activations_in_place():
    model = Block()
    compiled = torch.compile(model, backend="uopd", dynamic=True)
    compiled(torch.randint(11, (3, 7))).sum().backward()
    tokens, weights = fenced.copy_of(torch.randint(11, (5, 9))), fenced.copy_of(torch.randn(5, 16))
    with fenced.outputs(), nothing_is_copied():
        actual = torch.autograd.grad(compiled(tokens), model.parameters(), weights)
    assert_close(actual, torch.autograd.grad(model(tokens), model.parameters(), weights), 1e-4)


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    return a.sum(0)


# Each gives the compiler a reason to read more of a tensor than the graph does.
READING_AHEAD = {
    "a copy that breaks a cycle": swap,
    "a slice that may not fit": lambda a, b: (a * b).sum(1)[: len(a) // 2].sin(),
    "one load for lanes of padding": lambda a, b: nn.functional.pad(
        a[:, :1].expand(-1, 11), (2, 3, 0, 40)
    ).exp(),
}


@pytest.mark.parametrize("reason", READING_AHEAD)
def test_kernels_do_not_read_ahead_in_dynamic_tensors(reason):
    function = READING_AHEAD[reason]
    compiled = torch.compile(function, backend="uopd", dynamic=True)
    for length in (7, 20):
        theirs = list(torch.randn(2, length, 3).unbind())
        ours = list(map(fenced.copy_of, theirs))
        assert_close([compiled(*ours), *ours], [function(*theirs), *theirs], 1e-5)


def test_a_dynamic_length_may_come_to_nothing():
    twins = Twins(lambda x: (x[2:].sum(0), x[2:].t() @ x[:-2], x[2:].exp()), dynamic=True)
    with fenced.outputs():
        for length in (6, 2, 3):
            twins.check(fenced.copy_of(randn(length, 5)))


def test_bounds_narrow_until_the_intermediates_fit(monkeypatch):
    arenas, compile_graph = [], uopd.default_client().compile

    def recording(*arguments, **options):
        program = compile_graph(*arguments, **options)
        arenas.append(program.arena_bytes)
        return program

    monkeypatch.setattr(uopd.default_client(), "compile", recording)
    sample = functools.partial(torch.nn.functional.grid_sample, align_corners=False)
    Twins(sample, dynamic=True).check(randn(2, 3, 5, 5, 5), randn(2, 5, 5, 5, 3))
    assert arenas[-1] <= 2 << 30 < max(arenas)


def test_a_size_beyond_the_bounds_compiles_again():
    twins = Twins(lambda x: torch.cat([x[2:], x.cumsum(0)]).softmax(0), dynamic=True)
    for length in (5, 256, 257, 6):
        twins.check(randn(length, 3))


def test_dynamic_images_are_one_compile_whatever_the_strides(daemon):
    layers = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.MaxPool2d(2), nn.Conv2d(4, 2, 3, 2)),
        *(nn.ConvTranspose2d(2, 2, 3, 2), nn.AvgPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(2)),
    )
    twins = Twins(layers, dynamic=True)
    twins.check(randn(2, 3, 32, 38))
    before = daemon.stats()
    for shape in [(5, 3, 33, 35), (4, 3, 47, 30), (3, 3, 42, 61)]:
        twins.check(randn(*shape))
    after = daemon.stats()
    assert [after[n] - before[n] for n in ("programs_compiled", "program_hits")] == [0, 0]


# With the shapes of two calls.
EQUAL_BY_GUARDS = {
    "flattened": (lambda x, y: x.flatten() * y.flatten(), [(4, 6), (8, 3)], [(5, 12), (10, 6)]),
    "halves": (lambda x: x[: len(x) // 2] * x[len(x) // 2 :], [(8, 3)], [(20, 3)]),
    "skip connection": (
        lambda x: torch.cat([x[:, ::2].repeat_interleave(2, 1), x]),
        [(3, 8)],
        [(5, 14)],
    ),
    "windows": (lambda x: x.view(len(x) // 4, 4, -1).softmax(1), [(8, 3)], [(20, 5)]),
}


@pytest.mark.parametrize("name", EQUAL_BY_GUARDS)
def test_sizes_that_only_guards_make_equal_are_one_compile(name, daemon):
    function, first, second = EQUAL_BY_GUARDS[name]
    twins = Twins(function, dynamic=True)
    twins.check(*[randn(*shape) for shape in first])
    before = daemon.stats()["programs_compiled"]
    twins.check(*[randn(*shape) for shape in second])
    assert daemon.stats()["programs_compiled"] == before


def test_a_dynamic_backward_graph_can_be_retained():
    x = randn(5)
    y = torch.compile(lambda x: x.exp().sin().sum(), backend="uopd", dynamic=True)(x)
    for _ in range(2):
        y.backward(retain_graph=True)
    assert_close([x.grad], [2 * x.exp().cos() * x.exp()], 1e-5)


def test_autocast_computes_in_bfloat16():
    layers = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8))
    with torch.autocast("cpu", torch.bfloat16):
        check(layers, randn(16, 32), tolerance=2e-2)


@pytest.mark.parametrize("foreach", [False, True])
def test_a_compiled_optimizer_step_follows_eager(foreach):
    ours = nn.Linear(5, 3)
    theirs = copy.deepcopy(ours)
    optimizers = [torch.optim.AdamW(m.parameters(), 0.1, foreach=foreach) for m in (ours, theirs)]
    steps = torch.compile(optimizers[0].step, backend="uopd"), optimizers[1].step
    for x in torch.randn(3, 4, 5):
        for model, step in zip((ours, theirs), steps, strict=True):
            model.zero_grad()
            model(x).square().sum().backward()
            step()
    assert_close(list(ours.parameters()), list(theirs.parameters()), 1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_small_form_of_each_benchmark_job_agrees_with_eager(name):
    job = Job(name, SIZES["small"][name])
    arrays = job.arrays()
    steps = torch_jobs.Step(job, arrays, backend="uopd"), torch_jobs.Step(job, arrays)
    for _ in range(2):
        for step in steps:
            step()
        assert_close(*[[torch.as_tensor(step.result())] for step in steps], 2e-3)


def test_a_checkpointed_block_is_recomputed_in_the_backward_program():
    layers = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 8))
    block = functools.partial(torch.utils.checkpoint.checkpoint, layers, use_reentrant=False)
    x, compiled, saved = randn(5, 8), torch.compile(lambda x: block(x) * 2, backend="uopd"), []
    assert_close(
        *[
            outputs_and_gradients(f, [x], layers.parameters())
            for f in (compiled, lambda x: layers(x) * 2)
        ],
        1e-5,
    )
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y.shape), lambda y: y):
        compiled(x)
    assert saved and (5, 64) not in saved


def test_a_checkpoint_draws_the_same_numbers_again_and_saves_no_mask():
    def noisy(x):
        return nn.functional.dropout(x.exp(), 0.25) * torch.rand(len(x), 1)

    block = functools.partial(torch.utils.checkpoint.checkpoint, noisy, use_reentrant=False)
    x, compiled, saved = randn(200, 50), torch.compile(lambda x: block(x), backend="uopd"), []
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y) or y, lambda y: y):
        y = compiled(x)
    assert_close(torch.autograd.grad(y.sum(), x), [y], 1e-6)
    assert (y == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert not torch.equal(compiled(x) == 0, y == 0)
    assert [each.shape for each in saved].count(x.shape) == 1


def with_an_unsupported_op(x):
    y, slope = (x * 2).t(), torch._standard_gamma_grad
    return slope(slope(y.exp(), y)[1:] + 1, y[1:]) + y[:1]


def test_an_unsupported_op_runs_in_eager_with_one_warning(monkeypatch, daemon):
    monkeypatch.setenv("UOPD_STRICT", "0")
    before = daemon.stats()["programs_compiled"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(with_an_unsupported_op, torch.rand(3, 4))
    messages = [str(each.message) for each in caught if each.category is FallbackWarning]
    assert len(messages) == 1 and "aten._standard_gamma_grad" in messages[0]
    assert uopd.torch.eager_ops()["aten._standard_gamma_grad.default"] == 2
    assert daemon.stats()["programs_compiled"] == before + 3


def test_strict_mode_refuses_an_unsupported_op():
    with pytest.raises(uopd.UnsupportedError, match="aten._standard_gamma_grad"):
        torch.compile(with_an_unsupported_op, backend="uopd")(torch.rand(3, 4))
