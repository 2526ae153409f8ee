"""Products of 8-bit floats. Eager does no other arithmetic on those, and only moves and casts them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from uopd.errors import UnsupportedError
from uopd.torch.expr import FP8_TYPES, Expr
from uopd.torch.lowerings import elementwise, views
from uopd.torch.lowerings.matmul import product
from uopd.torch.lowerings.table import Call, aten, find_lowering, lowers

# Of at::blas::ScalingType: one scale for the tensor, and one for each row or column.
_PLAIN_RECIPES = ([0], [1])


def takes_fp8(op: Any) -> bool:
    lowering = find_lowering(op)
    is_cast = lowering in (elementwise.convert, elementwise.copy)
    return is_cast or getattr(lowering, "__module__", None) in (views.__name__, __name__)


@lowers(aten._scaled_mm.default)
def scaled_matmul(
    op: Call,
    a: Expr,
    b: Expr,
    scale_a: Expr,
    scale_b: Expr,
    bias: Expr | None,
    scale_result: Expr | None,
    *options: Any,
) -> Expr:
    if scale_result is not None:
        # Whether eager multiplies by it, divides by it or ignores it depends on device and release.
        raise UnsupportedError("with a scale_result")
    if scale_a.numel == scale_b.numel == 1:
        scale_a, scale_b = scale_a.reshape(()), scale_b.reshape(())
    elif scale_a.shape != (a.shape[0], 1) or scale_b.shape != (1, b.shape[1]):
        raise UnsupportedError("with scales for blocks")
    if scale_a.dtype != torch.float32:
        raise UnsupportedError("with scales for blocks")
    result = product(a, b) * (scale_a * scale_b)
    if bias is not None:
        result += bias.to(torch.float32).reshape([b.shape[1]])
    if op.dtype in FP8_TYPES and op.graph.device.type == "cuda":  # cuBLASLt saturates.
        info = torch.finfo(op.dtype)
        result = result.maximum(info.min).minimum(info.max)
    return result


@lowers("aten::_scaled_mm_v2")
def scaled_matmul_by_recipe(
    op: Call,
    a: Expr,
    b: Expr,
    scales_a: Sequence[Expr],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scales_b: Sequence[Expr],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: Expr | None,
    out_dtype: Any,
    contraction_dims: Sequence[int],
    *options: Any,
) -> Expr:
    if list(recipe_a) not in _PLAIN_RECIPES or list(recipe_b) not in _PLAIN_RECIPES:
        raise UnsupportedError("with scales for blocks")
    if [dim % 2 for dim in contraction_dims] not in ([], [1, 0]):
        raise UnsupportedError("with a contraction_dim")
    return scaled_matmul(op, a, b, scales_a[0], scales_b[0], bias, None)
