"""The rounding that quantization-aware training applies. Its gradient is the mask that these give."""

from __future__ import annotations

import torch

from uopd.errors import UnsupportedError
from uopd.torch.expr import Expr, Operand
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.v1.graph_pb2 import Node


@lowers(aten.fake_quantize_per_tensor_affine_cachemask.default)
def per_tensor(
    op: Call, x: Expr, scale: Operand, zero: Operand, low: int, high: int
) -> tuple[Expr, Expr]:
    """The nearest of the levels from `low` to `high`, and whether `x` was within their range."""
    x = x.widen()
    scale, zero = op.graph.scalar(scale, torch.float32), x.like(zero)
    level = (x * (1 / scale).to(x.dtype)).apply(Node.ROUND) + zero
    nearest = (level >= low).where(level, low).minimum(high)
    return (nearest - zero) * scale.to(x.dtype), nearest.eq(level)


@lowers(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default)
def per_tensor_if_enabled(
    op: Call, x: Expr, scale: Expr, zero: Expr, enabled: Expr, low: int, high: int
) -> tuple[Expr, Expr]:
    y, is_within = per_tensor(op, x, scale.reshape(()), zero.reshape(()), low, high)
    is_off = enabled.reshape(()).eq(0)
    return is_off.where(x.widen(), y), is_off | is_within


@lowers(aten.fake_quantize_per_channel_affine_cachemask.default)
def per_channel(
    op: Call, x: Expr, scale: Expr, zero: Expr, dim: int, low: int, high: int
) -> tuple[Expr, Expr]:
    if zero.dtype.is_floating_point:
        raise UnsupportedError("with zero points that need not be whole")
    message = "`zero_point` must be between `quant_min` and `quant_max`."
    op.graph.refuse((zero < low) | (zero > high), RuntimeError, message)
    return per_tensor(op, x, scale.along(dim, x.rank), zero.along(dim, x.rank), low, high)
