"""Single kernels, each written once for tinygrad's tensors and once for PyTorch's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Indices:
    """An input of integers below `limit`. Any other input is just its shape."""

    limit: int
    count: int


@dataclass(frozen=True)
class Kernel:
    inputs: tuple
    tinygrad: Callable
    torch: Callable  # Takes the torch module first.
    bound: str  # Which of the machine's limits it is held against.
    work: int  # The operations, or for a bandwidth the bytes, that it cannot do without.

    def arrays(self):
        rng = np.random.default_rng(0)
        return [
            rng.integers(spec.limit, size=spec.count, dtype=np.int32)
            if isinstance(spec, Indices)
            else rng.random(spec, dtype=np.float32) - np.float32(0.25)
            for spec in self.inputs
        ]


def shared(inputs, function, bound, work):
    return Kernel(inputs, function, lambda torch, *x: function(*x), bound, work)


def matmul(m, n, k, batch=()):
    inputs = ((*batch, m, k), (*batch, k, n))
    return shared(inputs, lambda a, b: a @ b, "flops", 2 * math.prod(batch) * m * n * k)


def convolutions(name, channels, filters, image, size, stride=1, groups=1, batch=16):
    options = {"stride": stride, "padding": size // 2, "groups": groups}
    side = (image - 1) // stride + 1
    x, w = (batch, channels, image, image), (filters, channels // groups, size, size)
    y = (batch, filters, side, side)
    limit = ("flops", 2 * math.prod(y) * math.prod(w[1:]))
    if groups == channels:
        limit = ("copy", 4 * (math.prod(x) + math.prod(y)))
    return {
        name: Kernel(
            (x, w),
            lambda x, w: x.conv2d(w, **options),
            lambda torch, x, w: torch.conv2d(x, w, **options),
            *limit,
        ),
        f"{name}_input_gradient": Kernel(
            (x, w, y),
            lambda x, w, y: x.conv2d(w, **options).gradient(x, gradient=y)[0],
            lambda torch, x, w, y: torch.nn.grad.conv2d_input(x.shape, w, y, **options),
            *limit,
        ),
        f"{name}_weight_gradient": Kernel(
            (x, w, y),
            lambda x, w, y: x.conv2d(w, **options).gradient(w, gradient=y)[0],
            lambda torch, x, w, y: torch.nn.grad.conv2d_weight(x, w.shape, y, **options),
            limit[0].replace("copy", "read"),
            limit[1],
        ),
    }


def embed(table, indices):
    from tinygrad import nn

    layer = nn.Embedding.__new__(nn.Embedding)
    layer.weight = table
    return layer(indices)


def adam(assign, weight, gradient, first, second):
    first = assign(first, 0.9 * first + 0.1 * gradient)
    second = assign(second, 0.999 * second.abs() + 0.001 * gradient * gradient)
    return assign(weight, weight - 1e-3 * first / (second.sqrt() + 1e-8))


# Memory-bound kernels work on more than a last-level cache holds.
WIDE, BYTES = (32768, 1024), 4 * 32768 * 1024
ROWS = Indices(*[WIDE[0]] * 2)

KERNELS = {
    "matmul_1024": matmul(1024, 1024, 1024),
    "matmul_awkward": matmul(1021, 1031, 997),
    "matmul_few_rows": matmul(32, 2048, 2048),
    "matmul_few_columns": matmul(8192, 32, 512),
    "matmul_short_sum": matmul(2048, 2048, 32),
    "matmul_long_sum": matmul(64, 64, 65536),
    "matmul_batched": matmul(128, 128, 64, batch=(128,)),
    "matrix_vector": shared((WIDE, WIDE[1:]), lambda a, x: a @ x, "read", BYTES),
    "vector_matrix": shared((WIDE[:1], WIDE), lambda x, a: x @ a, "read", BYTES),
    "attention": Kernel(
        ((4, 8, 512, 64),) * 3,
        lambda q, k, v: q.scaled_dot_product_attention(k, v),
        lambda torch, q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v),
        "flops",
        4 * 4 * 8 * 512 * 512 * 64,
    ),
    **convolutions("conv_1x1", 256, 128, 28, 1),
    **convolutions("conv_3x3", 64, 64, 28, 3),
    **convolutions("conv_strided", 64, 128, 56, 3, stride=2),
    **convolutions("conv_depthwise", 128, 128, 112, 3, groups=128),
    "softmax": shared((WIDE,), lambda x: x.softmax(-1), "copy", 2 * BYTES),
    "layer_norm": Kernel(
        (WIDE, WIDE[1:], WIDE[1:]),
        lambda x, w, b: x.layernorm() * w + b,
        lambda torch, x, w, b: torch.layer_norm(x, w.shape, w, b),
        "copy",
        2 * BYTES,
    ),
    "gelu": Kernel(
        (WIDE,),
        lambda x: x.gelu(),
        lambda torch, x: torch.nn.functional.gelu(x, approximate="tanh"),
        "copy",
        2 * BYTES,
    ),
    "transpose": shared(((8192, 4096),), lambda x: x.T.contiguous(), "copy", 2 * BYTES),
    "transpose_heads": shared(
        ((64, 512, 16, 64),), lambda x: x.transpose(1, 2).contiguous(), "copy", 2 * BYTES
    ),
    "row_sums": shared((WIDE,), lambda x: x.sum(1), "read", BYTES),
    "column_sums": shared((WIDE,), lambda x: x.sum(0), "read", BYTES),
    "embedding": Kernel(
        (WIDE, ROWS), embed, lambda torch, table, i: torch.embedding(table, i), "copy", 2 * BYTES
    ),
    "embedding_gradient": Kernel(
        (WIDE, ROWS, WIDE),
        lambda table, i, y: embed(table, i).gradient(table, gradient=y)[0],
        lambda torch, table, i, y: torch.zeros_like(table).index_add_(0, i, y),
        "copy",
        2 * BYTES,
    ),
    "adam": Kernel(
        ((8192, 1024),) * 4,
        lambda *x: adam(lambda old, new: old.assign(new), *x),
        lambda torch, *x: adam(lambda old, new: old.copy_(new), *x),
        "update",
        7 * BYTES // 4,
    ),
}
