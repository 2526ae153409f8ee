"""Results have eager's strides, also where PyTorch's tracing gives them others."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.pytorch.agreement import DEVICES, assert_close, outputs_and_gradients

OPS = {
    "roll": lambda x: x.roll(1, 0),
    "roll of two axes": lambda x: x.roll((1, 1), (1, 3)),
    "channel_shuffle": lambda x: F.channel_shuffle(x, 2),
    "logsigmoid": F.logsigmoid,
    "copysign": lambda x: torch.copysign(x, x.flip(1).contiguous()),
    "masked_fill": lambda x: x.masked_fill(x > 0, 2),
    "pad": lambda x: F.pad(x, (1, 1, 0, 1), "reflect"),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "tril_": lambda x: (x * 2).tril_(),
    "masked_fill_": lambda x: (x * 2).masked_fill_((x > 0).contiguous(), 1),
    "cumsum_": lambda x: (x * 2).cumsum_(1),
    "tril_ of a view": lambda x: ((y := x * 2).mT.tril_(), y)[1],
    "in a checkpoint": lambda x: checkpoint(F.logsigmoid, x, use_reentrant=False),
}


def channels_last(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()


def permuted(*shape):
    return torch.randn(shape[::-1]).permute(3, 2, 1, 0).requires_grad_()


def check_strides(function, *inputs, **options):
    compiled = torch.compile(function, backend="uopd", fullgraph=True, **options)
    for x in inputs:
        assert [y.stride() for y in compiled(x)] == [y.stride() for y in function(x)]
        assert_close(*[outputs_and_gradients(f, [x]) for f in (compiled, function)], 1e-5)


def apply_all(x):
    return [op(x) for op in OPS.values()]


@pytest.mark.parametrize("make", [channels_last, permuted])
@pytest.mark.parametrize("device", DEVICES)
def test_results_have_eagers_strides(device, make):
    check_strides(
        apply_all, make(1, 2, 2, 2).to(device), make(2, 4, 6, 2).to(device), dynamic=False
    )


def test_results_of_symbolic_size_have_eagers_strides():
    def apply(x):
        return [OPS[name](x) for name in ("roll", "logsigmoid", "copysign", "tril_")]

    check_strides(apply, channels_last(2, 4, 6, 8), channels_last(3, 6, 10, 4), dynamic=True)


def test_large_results_have_eagers_strides():
    def apply(x):
        return [OPS[name](x) for name in ("roll", "channel_shuffle", "logsigmoid", "copysign")]

    check_strides(apply, channels_last(2, 32, 40, 48))


def test_a_large_roll_has_eagers_strides_whatever_its_shift():
    def apply(x):
        return [x.roll(shift, 2) for shift in (9, 10, 11, -10, 20)]

    check_strides(apply, channels_last(2, 32, 40, 48))


def test_a_result_too_large_to_try_has_eagers_strides():
    x = channels_last(4, 32, 256, 320).detach()
    assert torch.compile(F.logsigmoid, backend="uopd")(x).stride() == F.logsigmoid(x).stride()


@pytest.mark.parametrize("make", [channels_last, permuted])
def test_later_ops_in_the_graph_see_eagers_layout(make):
    x = make(1, 2, 2, 2)
    orders = [sorted(range(4), key=y.stride, reverse=True) for y in apply_all(x)]

    def read_memory(x):
        results = []
        for y, order in zip(apply_all(x), orders, strict=True):
            results += [y.as_strided([y.numel()], [1]), y.permute(order).view(-1)]
            results.append(y + 1 if y.is_contiguous() else y - 1)
        return results

    check_strides(read_memory, x)
