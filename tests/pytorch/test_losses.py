"""Cross-entropy over many classes, alone and after its linear layer."""

import math

import pytest
import torch
from torch.nn import functional as F

from tests.pytorch.agreement import Twins, assert_close, outputs_and_gradients, randn
from uopd.torch import logits
from uopd.torch.launch import CpuLauncher

ROWS, CLASSES, WIDTH = 40, 301, 12


@pytest.fixture
def all_sizes_count(monkeypatch):
    monkeypatch.setattr(logits, "_LEAST_ELEMENTS", 0)
    monkeypatch.setattr(logits, "_LEAST_RECOMPUTED_ELEMENTS", 0)
    monkeypatch.setitem(logits._LEAST_CHUNKED_ELEMENTS, "cpu", 0)


def labels(rows=ROWS, classes=CLASSES):
    return torch.randint(classes, (rows,)).where(torch.arange(rows) % 7 != 3, -100)


def saved_while_agreeing(function, *inputs, tolerance=1e-5):
    """The tensors that the compiled function saves for backward."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled = torch.compile(function, backend="uopd", fullgraph=True)
        actual = outputs_and_gradients(compiled, inputs)
    assert_close(actual, outputs_and_gradients(function, inputs), tolerance)
    return saved


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.bfloat16, {}),
        (torch.float32, {"reduction": "none", "weight": torch.rand(CLASSES)}),
        (
            torch.float32,
            {"reduction": "sum", "weight": torch.rand(CLASSES), "label_smoothing": 0.1},
        ),
    ],
)
def test_only_the_logits_themselves_are_saved(dtype, options, all_sizes_count):
    x = randn(ROWS, CLASSES, dtype=dtype)
    x.data[5, 10:200] = x.data[3] = -math.inf
    saved = saved_while_agreeing(
        lambda x, y: F.cross_entropy(x.float(), y, **options),
        *(x, labels()),
        tolerance=1e-5 if dtype == torch.float32 else 1e-3,
    )
    assert [y.data_ptr() for y in saved if y.numel() >= x.numel()] == [x.data_ptr()]


def test_classes_may_lie_across_memory(all_sizes_count):
    def function(x, y):
        return F.cross_entropy(x.mT, y)

    Twins(function).check(randn(2, ROWS, CLASSES), labels().repeat(2, 1))


def test_small_logits_may_change_before_backward():
    gradients, x, y = [], randn(ROWS, CLASSES), labels()
    for each in (torch.compile(F.cross_entropy, backend="uopd"), F.cross_entropy):
        loss = each(scores := x * 2, y)
        scores.zero_()
        gradients.append(torch.autograd.grad(loss, x))
    assert_close(*gradients, 1e-5)


def shifted(z, y):
    z, y = z.view(2, -1, CLASSES)[:, :-1], y.view(2, -1)[:, 1:]
    return F.cross_entropy(z.reshape(-1, CLASSES), y.flatten(), label_smoothing=0.1) / 3


def by_hand(z, y):
    z = 5 * (z / 5).tanh()
    return (z.logsumexp(-1) - z.gather(1, y.clamp(min=0)[:, None])[:, 0]).mean()


HEADS = {
    "shifted": (shifted, torch.float32),
    "by_hand": (by_hand, torch.float32),
    "bfloat16": (lambda z, y: F.cross_entropy(z.float(), y), torch.bfloat16),
    "for_each_row": (lambda z, y: F.cross_entropy(z, y, reduction="none"), torch.float32),
}


@pytest.mark.parametrize("head", HEADS)
def test_a_linear_layers_logits_are_not_saved(head, all_sizes_count):
    loss, dtype = HEADS[head]
    shapes = (ROWS, WIDTH), (CLASSES, WIDTH), (CLASSES,)
    saved = saved_while_agreeing(
        lambda x, w, b, y: loss(F.linear(x, w, b), y),
        *[randn(*shape, dtype=dtype) for shape in shapes],
        labels(),
        tolerance=1e-5 if dtype == torch.float32 else 1e-2,
    )
    assert max(x.numel() for x in saved) <= CLASSES * WIDTH


def test_a_scaled_float16_loss_keeps_its_small_gradients(all_sizes_count):
    def function(x, w, y):
        return F.cross_entropy(F.linear(x, w).float(), y) * 2**-24

    x, w, y = (
        randn(ROWS, WIDTH, dtype=torch.half),
        randn(CLASSES, WIDTH, dtype=torch.half),
        labels(),
    )
    gradients = [
        torch.autograd.grad(each(x, w, y) * 2**30, (x, w))
        for each in (torch.compile(function, backend="uopd"), function)
    ]
    assert_close(*gradients, 1e-2)


def test_the_logits_may_be_an_output_with_a_gradient_of_their_own(all_sizes_count):
    def function(x, w, y):
        z = F.linear(x, w)
        return F.cross_entropy(z, y), z

    Twins(function).check(randn(ROWS, WIDTH), randn(CLASSES, WIDTH), labels())


def test_one_program_serves_other_batches(all_sizes_count):
    twins = Twins(lambda x, w, y: F.cross_entropy(F.linear(x, w), y), dynamic=True)
    for rows in (ROWS, 29):
        twins.check(randn(rows, WIDTH), randn(CLASSES, WIDTH), labels(rows))


@pytest.mark.parametrize("case", ["plain", "shifted", "symbolic_length"])
def test_large_logits_are_never_stored_whole(monkeypatch, case):
    batch, length, classes, width, arenas, load = 4, 525, 8001, 260, [], CpuLauncher.__init__

    def watched_load(self, *args):
        load(self, *args)
        arenas.append((self.program.arena_bytes, self.program.variable_count))

    def function(x, w, y):
        z = F.linear(x / 8, w)
        z, y = (z[:, :-1], y[:, 1:]) if case == "shifted" else (z, y)
        return F.cross_entropy(z.flatten(0, 1), y.flatten(), reduction="sum")

    monkeypatch.setattr(CpuLauncher, "__init__", watched_load)
    x, y = randn(batch, length, width), labels(batch * length, classes).view(batch, length)
    for each in (x, y) if case == "symbolic_length" else ():
        torch._dynamo.mark_dynamic(each, 1, max=length + 3)
    saved = saved_while_agreeing(function, x, randn(classes, width), y)
    assert max(x.numel() for x in saved) <= classes * width
    arena, variables = max(arenas)
    assert arena < 0.75 * 4 * batch * length * classes
    assert variables == (case == "symbolic_length")


def test_a_batch_with_no_labels_has_gradients_of_zero(all_sizes_count):
    def function(x, w, y):
        return F.cross_entropy(F.linear(x, w), y, reduction="sum")

    x, w, y = randn(ROWS, WIDTH), randn(CLASSES, WIDTH), torch.full((ROWS,), -100)
    mean = torch.compile(function, backend="uopd")(x, w, y) / (y >= 0).sum()
    assert all((gradient == 0).all() for gradient in torch.autograd.grad(mean, (x, w)))
