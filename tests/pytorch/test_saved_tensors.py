"""What forward saves, what backward recomputes, and when saved tensors are freed."""

import itertools
import math
import random
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.pytorch.agreement import Twins, assert_close, randn
from uopd.torch import rematerialize, segment, stages
from uopd.torch.launch import CpuLauncher
from uopd.torch.min_cut import Options, cheapest_to_recompute

ROWS, WIDTH = 64, 256


def saved_by(function, *inputs):
    """The type and the size of each block of memory that is saved, but for inputs and parameters."""
    saved = {}

    def note(x):
        saved[x.untyped_storage()._cdata] = x.dtype, x.untyped_storage().nbytes() // x.itemsize
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        result = function(*inputs)
    for x in (*inputs, *getattr(function, "parameters", tuple)()):
        saved.pop(x.untyped_storage()._cdata, None)
    del result
    return sorted(saved.values(), key=str)


class Mlp(nn.Module):
    """With an RMS norm and a GELU, written by hand."""

    def __init__(self):
        super().__init__()
        self.first, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        x = self.first(x)
        h = self.up(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        return x + self.down(0.5 * h * (1 + torch.tanh(0.8 * (h + 0.04 * h.pow(3)))))


@pytest.mark.parametrize("is_large,count", [(False, 4), (True, 2)])
def test_only_what_is_dear_to_recompute_is_saved(monkeypatch, is_large, count):
    """That is the products' results; and their operands too, unless memory is short."""
    monkeypatch.setitem(rematerialize._LARGE_BYTES, "cpu", 0 if is_large else 1 << 40)
    twins, x = Twins(Mlp(), dynamic=is_large), randn(ROWS, WIDTH)
    twins.check(x)
    matrix = torch.float32, ROWS * WIDTH
    assert saved_by(twins.compiled, x).count(matrix) == count
    assert saved_by(twins.eager, x).count(matrix) == 7


def test_the_narrower_of_two_types_is_saved():
    def function(x, w):
        return (x @ w).float().sin().square().sum()

    twins, inputs = Twins(function), [randn(WIDTH, WIDTH, dtype=torch.bfloat16) for _ in range(2)]
    twins.check(*inputs, tolerance=0.1)
    assert saved_by(twins.compiled, *inputs) == [(torch.bfloat16, WIDTH * WIDTH)]


def test_a_narrow_input_is_saved_as_a_copy_that_the_user_cannot_write_to():
    def norm(x):
        wide = x.view(-1, WIDTH).float()
        return wide * torch.rsqrt(wide.square().mean(-1, keepdim=True))

    x, gradients = randn(2, ROWS, WIDTH, dtype=torch.bfloat16), []
    compiled = torch.compile(norm, backend="uopd")
    assert [each for each in saved_by(compiled, x * 1) if each[1] >= x.numel()] == [
        (torch.bfloat16, x.numel())
    ]
    for each in (compiled, norm):
        result = each(argument := x * 1)
        argument.zero_()
        gradients.append(torch.autograd.grad(result.sin().sum(), x))
    assert_close(*gradients, 2e-2)


def test_recomputing_changes_neither_which_writes_are_allowed_nor_what_was_drawn():
    def function(x, bias):
        shown = x + bias
        noise = torch.rand_like(x)
        return shown, ((shown * 2).sin() * (noise + 1)).sin().sum(), noise.clone()

    x, bias, compiled = randn(ROWS, WIDTH), randn(WIDTH), torch.compile(function, backend="uopd")
    shown, total, noise = compiled(x, bias)
    inner, gain = 2 * (x + bias).detach(), noise + 1
    with torch.no_grad():
        for written in (x, bias, shown, noise):  # Eager saves none of these.
            written.zero_()
    total.backward()
    assert_close([x.grad], [(inner.sin() * gain).cos() * gain * inner.cos() * 2], 1e-5)

    y = torch.compile(lambda x: (x * 2).sin().exp(), backend="uopd")(x)
    y.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


class Stack(nn.Module):
    """Its first and last layers share a weight."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(16))

    def forward(self, x):
        for layer in (*self.layers, self.layers[0]):
            x = x + F.gelu(layer(x))
        return x.square().mean()


@pytest.mark.parametrize("keeps_graph", [False, True])
def test_backward_frees_saved_tensors_as_it_passes_them(monkeypatch, keeps_graph):
    monkeypatch.setattr(stages, "_LEAST_FREED_BYTES", 1)
    twins, x, alive, saved = Twins(Stack()), randn(ROWS, WIDTH), [], []
    run = segment.Segment.__call__

    def counting(*args):
        alive.append(sum(each() is not None for each in saved))
        return run(*args)

    monkeypatch.setattr(segment.Segment, "__call__", counting)
    loss = twins.compiled(x)
    storages = [each.untyped_storage() for each in loss.grad_fn.saved_tensors]
    saved += [weakref.ref(each) for each in storages if each.nbytes() == x.nbytes]
    del storages, alive[:]
    gradients = torch.autograd.grad(loss, [x, *twins.twin.parameters()], retain_graph=keeps_graph)
    assert len(alive) > 3 and alive[0] == len(saved)
    assert alive[-1] == len(saved) if keeps_graph else alive[-1] <= len(saved) / 3
    if keeps_graph:
        gradients = torch.autograd.grad(loss, [x, *twins.twin.parameters()])
    assert_close(
        gradients, torch.autograd.grad(twins.eager(x), [x, *twins.eager.parameters()]), 1e-4
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_stage_of_backward_computes_a_mask_of_positions_itself(monkeypatch, dtype):
    """A kernel can skip masked scores only if its program has the mask's formula."""
    length, parameters, load = 256, [], CpuLauncher.__init__

    def function(x):
        steps = torch.arange(length)
        positions = steps + 3
        mask = positions[steps[None, :]] <= positions[steps[:, None]]
        mask = torch.where(mask.expand(1, 1, -1, -1), 0, -math.inf).to(dtype)
        for _ in range(4):
            x = F.scaled_dot_product_attention(x.sin(), x.cos(), x, mask)
        return x

    def watched_load(self, translation):
        load(self, translation)
        parameters.append([each for each in self.program.parameters if each.read])

    monkeypatch.setattr(stages, "_LEAST_FREED_BYTES", 1)
    monkeypatch.setattr(CpuLauncher, "__init__", watched_load)
    x = randn(1, 2, length, 16, dtype=dtype)
    Twins(function).check(x, tolerance=1e-4 if dtype == torch.float32 else 0.1)
    assert len(parameters) > 2
    for each in itertools.chain(*parameters):
        assert each.bytes <= x.nbytes and each.dtype != "int64"


def test_a_shared_weights_gradient_is_summed_in_its_first_terms_memory(monkeypatch):
    monkeypatch.setattr(stages, "_LEAST_FREED_BYTES", 1)
    twins, x, made, run = Twins(Stack()), randn(ROWS, WIDTH), [], segment.Segment.__call__

    def noting(*args):
        made.append(run(*args))
        return made[-1]

    monkeypatch.setattr(segment.Segment, "__call__", noting)
    loss = twins.compiled(x)
    made.clear()
    actual = torch.autograd.grad(loss, twins.twin.layers[0].weight)
    assert_close(actual, torch.autograd.grad(twins.eager(x), twins.eager.layers[0].weight), 1e-4)
    assert actual[0].data_ptr() in [each.data_ptr() for stage in made[:2] for each in stage]


def test_keys_that_heads_share_are_saved_once():
    def function(q, k):
        k = (k @ k.new_ones(32, 32) / 32)[:, :, None].expand(-1, -1, 4, -1, -1).flatten(1, 2)
        return F.scaled_dot_product_attention(q, k, k).sum()

    twins, inputs = Twins(function), [randn(1, 8, 64, 32), randn(1, 2, 64, 32)]
    twins.check(*inputs, tolerance=1e-4)
    output = torch.float32, inputs[0].numel()
    assert saved_by(twins.eager, *inputs).count(output) == 2
    assert saved_by(twins.compiled, *inputs).count(output) == 1


def test_the_cut_is_the_cheapest_of_all_choices():
    def cost(recomputed, needed, options):
        needed = {*needed, *[x for value in recomputed for x in options[value].operands]}
        saving = sum(options[value].to_save for value in needed - set(recomputed))
        return saving + sum(options[value].to_recompute for value in recomputed)

    draw, values = random.Random(0), range(8)
    choices = [x for count in range(9) for x in itertools.combinations(values, count)]
    for _ in range(150):
        options = [
            Options(
                draw.randint(0, 20),
                draw.choice([1, 2, 6, math.inf]),
                draw.sample(range(i), min(i, draw.randint(1, 2))),
            )
            for i in values
        ]
        needed = draw.sample(values, 4)
        chosen = cheapest_to_recompute(needed, options.__getitem__)
        best = min((cost(each, needed, options), len(each)) for each in choices)
        assert (cost(chosen, needed, options), len(chosen)) == best


def test_the_gradient_of_a_maximum_finds_it():
    """Recomputed with other products fused into its sums, no element would equal it."""

    def function(x, w, b):
        scaled = x * w
        return (F.silu(scaled + b) / w + scaled).max(), (scaled * scaled).sum()

    Twins(function).check(randn(300, 257), randn(257), randn(257))
