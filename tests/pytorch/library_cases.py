"""Products, convolutions and attention that should become calls to cuBLASLt and cuDNN."""

import json
import subprocess

import torch
import torch.nn.functional as F

from uopd.user_daemon import find_program

BF16, F32 = torch.bfloat16, torch.float32


def library_fallbacks():
    """What `uop explain` says of kernels that ran without their library, the latest first."""
    rows = json.loads(subprocess.check_output([find_program("uop"), "explain", "--json"]))
    return [row["detail"] for row in rows if row["cause"] == "library_fallback"]


def integers(*shape, dtype=BF16, last=False):
    """Their sums of products are exact. `last` is for channels."""
    x = torch.randint(-2, 3, shape).to(dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x


def compiled(function, dynamic=False):
    return torch.compile(function, backend="uopd", fullgraph=True, dynamic=dynamic)


def floats(*shapes, dtype=BF16):
    return lambda: [integers(*shape, dtype=dtype) for shape in shapes]


def fp8(*scales):
    return lambda: [
        *floats((128, 128), (80, 128), dtype=torch.float8_e4m3fn)(),
        *(2.0 ** integers(*shape, dtype=F32) for shape in scales),
        integers(80),
    ]


def scaled_product(x, w, x_scale, w_scale, bias):
    return torch._scaled_mm(x, w.T, x_scale, w_scale, bias, out_dtype=BF16)


# A function, its inputs, its call, and how many launches it takes in all.
PRODUCTS = {
    "linear": (F.linear, floats((2, 64, 128), (72, 128), (72,)), "bf16>bf16 1x128x72x128 bias", 1),
    "transposed": (
        lambda a, b: a.T @ b.T,
        floats((128, 96), (88, 128), dtype=torch.float16),
        "f16>f16 1x96x88x128",
        1,
    ),
    "slices_of_odd_sizes": (
        lambda a, b: a[2:, 4:] @ b[:, :-2],
        floats((102, 135), (131, 83), dtype=torch.float64),
        "f64>f64 1x100x81x131",
        1,
    ),
    "batched_with_alpha_and_an_addend": (
        lambda c, a, b: torch.baddbmm(c, a, b.mT, alpha=0.25),
        floats((4, 64, 72), (4, 64, 64), (4, 72, 64)),
        "bf16>bf16 4x64x72x64 addend alpha",
        1,
    ),
    "in_place": (
        lambda c, a, b: c.addmm_(a, b),
        floats((128, 64), (128, 136), (136, 64), dtype=F32),
        "f32>f32 1x128x64x136 addend",
        1,
    ),
    "an_activation_follows_apart": (
        lambda x, w, b: F.linear(x, w, b).relu(),
        floats((128, 128), (80, 128), (80,)),
        "bf16>bf16 1x128x80x128 bias",
        2,
    ),
    "float32_weights_are_cast_first": (
        lambda x, w, b: F.linear(x.to(BF16), w.to(BF16), b.to(BF16)),
        floats((128, 128), (96, 128), (96,), dtype=F32),
        "bf16>bf16 1x128x96x128 bias",
        4,
    ),
    "heads_are_gathered": (
        lambda x, w: x.transpose(1, 2).flatten(2) @ w,
        floats((2, 4, 64, 32), (128, 64)),
        "bf16>bf16 1x128x64x128",
        2,
    ),
    "a_long_sum_stays_whole": (
        torch.mm,
        floats((16, 4096), (4096, 16)),
        "bf16>bf16 1x16x16x4096",
        1,
    ),
    "fp8_with_one_scale_each": (
        scaled_product,
        fp8((), ()),
        "e4m3>bf16 1x128x80x128 bias scales",
        1,
    ),
    "fp8_with_scales_for_rows_and_columns": (
        scaled_product,
        fp8((128, 1), (1, 80)),
        "e4m3>bf16 1x128x80x128 bias scales",
        1,
    ),
    "one_by_one_convolution": (
        F.conv2d,
        lambda: [integers(2, 64, 12, 12, last=True), integers(64, 64, 1, 1)],
        "bf16>bf16 1x288x64x64",
        1,
    ),
}


def with_gradients(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    output = function(*inputs)
    torch.manual_seed(1)
    gradient = torch.empty_like(output).copy_(torch.randint(-1, 2, output.shape))
    return [output, *torch.autograd.grad(output, inputs, gradient)]


def assert_exact_with_gradients(function, inputs, dynamic=False):
    expected = with_gradients(function, [x.cpu().double() for x in inputs])
    for ours, exact in zip(
        with_gradients(compiled(function, dynamic), inputs), expected, strict=True
    ):
        assert torch.equal(ours.cpu(), exact.to(ours.dtype))


def convolution(function, image, weight, *bias, dtype=BF16, last=True, **options):
    return lambda: (
        lambda *inputs: function(*inputs, **options),
        [
            integers(*shape, dtype=dtype, last=last and len(shape) > 1)
            for shape in (image, weight, *bias)
        ],
    )


CONVOLUTIONS = {
    "strided": convolution(F.conv2d, (4, 48, 16, 16), (64, 48, 3, 3), stride=2, padding=1),
    "channels_first_with_a_bias": convolution(
        F.conv2d, (2, 24, 12, 14), (32, 24, 3, 3), (32,), dtype=F32, last=False
    ),
}
MORE_CONVOLUTIONS = {
    "grouped_and_dilated": convolution(
        F.conv2d, (2, 32, 16, 16), (48, 16, 3, 3), (48,), groups=2, dilation=2, padding=(1, 3)
    ),
    "one_axis": convolution(F.conv1d, (2, 32, 150), (32, 32, 5), padding=2, dtype=torch.float16),
    "three_axes": convolution(F.conv3d, (1, 16, 6, 8, 8), (16, 16, 3, 3, 3), padding=1),
    "three_by_one": convolution(F.conv2d, (2, 48, 12, 10), (48, 48, 3, 1), padding=(1, 0)),
    "one_by_three": convolution(F.conv2d, (2, 48, 12, 10), (48, 48, 1, 3), padding=(0, 1)),
    "a_stem": convolution(F.conv2d, (4, 3, 32, 32), (32, 3, 7, 7), stride=2, padding=3),
    "unread_edges": convolution(F.conv2d, (4, 48, 16, 16), (64, 48, 3, 3), stride=2),
    "an_image_smaller_than_the_filter": convolution(
        F.conv2d, (16, 48, 2, 2), (48, 48, 3, 3), padding=1
    ),
    "transposed": convolution(
        F.conv_transpose2d, (2, 32, 8, 8), (32, 24, 4, 4), (24,), stride=2, padding=1
    ),
    "float64": convolution(
        F.conv2d, (2, 24, 10, 12), (32, 24, 3, 3), padding=1, dtype=torch.float64
    ),
}


def heads(batch, length, count, size=16):
    return torch.randn(batch, length, count, size, dtype=BF16).transpose(1, 2)
