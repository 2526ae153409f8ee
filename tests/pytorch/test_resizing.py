"""`interpolate` reads the elements that eager reads, and sends gradients where eager does."""

import pytest
import torch
from torch.nn import functional as F

from tests.pytorch.agreement import DEVICES, Twins, check, randn

MODES = {
    1: ["nearest", "nearest-exact", "linear"],
    2: ["nearest", "nearest-exact", "bilinear", "bicubic"],
    3: ["nearest", "nearest-exact", "trilinear"],
}


def in_every_mode(x, *scales, **options):
    return [
        F.interpolate(x, scale_factor=scale, mode=mode, **options)
        for mode in MODES[x.dim() - 2]
        for scale in scales
    ]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_scale_that_keeps_the_length_keeps_the_elements(mode):
    resize = torch.compile(lambda x: F.interpolate(x, scale_factor=1.2), backend="uopd")
    with mode():
        assert resize(torch.arange(4.0).view(1, 1, 1, 4)).flatten().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("lengths", [(4,), (4, 3), (4, 9), (3, 4, 2)], ids=str)
@pytest.mark.parametrize("device", DEVICES)
def test_scales_that_round_to_a_whole_ratio(device, lengths):
    x = torch.randn(1, 2, *lengths, device=device, requires_grad=True)
    check(lambda x: in_every_mode(x, 1.2, 2.2), x)


@pytest.mark.parametrize(
    "shape", [(1, 2, 4, 130), (1, 4, 4, 130), (1, 2, 3, 4, 4), (1, 4, 3, 4, 4)], ids=str
)
def test_each_of_eagers_kernels_for_nearest(shape):
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    x = torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
    check(lambda x: [F.interpolate(x, scale_factor=scale) for scale in (1.2, 2.2)], x)


def test_antialiasing_aligned_corners_and_recomputed_scales():
    def resize(x):
        smooth = [{"antialias": True}, {"align_corners": True}]
        return in_every_mode(x, 1.2, recompute_scale_factor=True) + [
            F.interpolate(x, scale_factor=1.2, mode=mode, **options)
            for mode in ("bilinear", "bicubic")
            for options in smooth
        ]

    check(resize, randn(1, 2, 4, 7))


def test_symbolic_lengths_that_stay_the_same_only_in_some_calls():
    def resize(x):
        return [F.interpolate(x, scale_factor=1.2, mode=mode) for mode in ("nearest", "bilinear")]

    twins = Twins(resize, dynamic=True)
    for lengths in [(7, 6), (4, 6), (8, 9)]:
        twins.check(randn(1, 2, *lengths))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_positions_next_to_a_whole_number_round_as_in_eager(dtype):
    def resize(x):
        return [
            F.interpolate(x[..., :old], new, mode=mode)
            for old, new in [(2, 41), (2, 220), (8, 220), (14, 46)]
            for mode in ("nearest", "nearest-exact")
        ]

    check(resize, randn(1, 1, 14, dtype=dtype))
