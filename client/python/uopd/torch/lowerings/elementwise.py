"""Arithmetic, comparisons, logic and casts, with PyTorch's type promotion."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.inductor_prims  # Defines prims.fma, which Dynamo writes in optimizers.

from uopd.torch.expr import SIGNED_TYPES, Expr, Operand, compute_type
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.v1.graph_pb2 import Node

Formula = Callable[..., Expr]


def promote(op: Call, x: Operand, dtype: torch.dtype) -> Expr:
    """A number goes straight to the type of the computation, and so does a tensor of rank 0."""
    if isinstance(x, Expr) and x.shape:
        x = x.to(dtype)
    return op.graph.scalar(x, compute_type(dtype))


def pointwise(*ops: Any) -> Callable[[Formula], Formula]:
    """Registers a formula whose operands all take the type that the result is computed in."""

    def register(formula: Formula) -> Formula:
        def lowering(op: Call, *operands: Operand, **options: Any) -> Expr:
            promoted = [None if x is None else promote(op, x, op.dtype) for x in operands]
            return formula(*promoted, **options).expand(op.shape)

        lowering.__module__ = formula.__module__
        lowers(*ops)(lowering)
        return formula

    return register


def common_type(a: Operand, b: Operand) -> torch.dtype:
    def stand_in(x: Operand) -> Any:
        if isinstance(x, Expr):
            return torch.empty((1,) * min(x.rank, 1), dtype=x.dtype)
        return x if isinstance(x, int | float) else 1 if x.is_integer else 1.0

    return torch.result_type(stand_in(a), stand_in(b))


def _register_comparison(op: Any, comparison: Node.Op) -> None:
    @lowers(op)
    def compare(call: Call, a: Operand, b: Operand) -> Expr:
        dtype = common_type(a, b)
        a, b = (call.graph.scalar(x, dtype).widen() for x in (a, b))
        return a.apply(comparison, b)


def _register_logic(op: Any, connective: Node.Op) -> None:
    @lowers(op)
    def connect(call: Call, a: Expr, *others: Expr) -> Expr:
        return a.to(torch.bool).apply(connective, *[x.to(torch.bool) for x in others])


def _rounded(x: Expr, how: Node.Op) -> Expr:
    return x.apply(how) if x.dtype.is_floating_point else x


for _op, _node in {
    aten.eq: Node.CMPEQ,
    aten.ne: Node.CMPNE,
    aten.lt: Node.CMPLT,
    aten.le: Node.CMPLE,
    aten.gt: Node.CMPGT,
    aten.ge: Node.CMPGE,
}.items():
    _register_comparison(_op, _node)

_register_logic(aten.logical_and, Node.AND)
_register_logic(aten.logical_or, Node.OR)
_register_logic(aten.logical_xor, Node.XOR)
_register_logic(aten.logical_not, Node.NOT)

pointwise(aten.mul)(lambda a, b: a * b)
pointwise(torch.ops.prims.fma)(lambda a, b, c: a * b + c)
pointwise(aten.neg)(lambda x: -x)
pointwise(aten.abs)(lambda x: x if x.dtype == torch.bool else abs(x))
pointwise(aten.reciprocal)(lambda x: x.apply(Node.RECIP))
pointwise(aten.sqrt)(lambda x: x.sqrt())
pointwise(aten.rsqrt)(lambda x: x.rsqrt())
pointwise(aten.floor)(lambda x: _rounded(x, Node.FLOOR))
pointwise(aten.ceil)(lambda x: _rounded(x, Node.CEIL))
pointwise(aten.trunc)(lambda x: _rounded(x, Node.TRUNC))
pointwise(aten.maximum, aten.max.other, aten.clamp_min)(lambda a, b: a.maximum(b))
pointwise(aten.minimum, aten.min.other, aten.clamp_max)(lambda a, b: a.minimum(b))
pointwise(aten.fmax)(lambda a, b: ((a >= b) | b.isnan()).where(a, b))
pointwise(aten.fmin)(lambda a, b: ((a <= b) | b.isnan()).where(a, b))
pointwise(aten.bitwise_and)(lambda a, b: a & b)
pointwise(aten.bitwise_or)(lambda a, b: a | b)
pointwise(aten.bitwise_xor)(lambda a, b: a ^ b)
pointwise(aten.bitwise_not)(lambda x: ~x)
pointwise(aten.bitwise_left_shift, aten.__lshift__)(lambda a, b: a.apply(Node.SHL, b))
pointwise(aten.bitwise_right_shift, aten.__rshift__)(lambda a, b: a >> b)
pointwise(aten.relu)(lambda x: x.maximum(0))
pointwise(aten.threshold_backward)(lambda grad, x, threshold: (x <= threshold).where(0, grad))
pointwise(aten.hardshrink_backward)(lambda grad, x, limit: (abs(x) <= limit).where(0, grad))
pointwise(aten.angle)(lambda x: x.isnan().where(x, (x < 0).to(x.dtype) * math.pi))


def _scaled(x: Expr, factor: Operand) -> Expr:
    return x if factor == 1 else x * factor


@lowers(aten.add)
def add(op: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Expr:
    return promote(op, a, op.dtype) + _scaled(promote(op, b, op.dtype), alpha)


@lowers(aten.sub)
def sub(op: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Expr:
    return promote(op, a, op.dtype) - _scaled(promote(op, b, op.dtype), alpha)


@lowers(aten.rsub)
def rsub(op: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Expr:
    return sub(op, b, a, alpha)


@pointwise(aten.addcmul)
def addcmul(x: Expr, a: Expr, b: Expr, value: Operand = 1) -> Expr:
    return x + _scaled(a, value) * b


@pointwise(aten.addcdiv)
def addcdiv(x: Expr, a: Expr, b: Expr, value: Operand = 1) -> Expr:
    return x + _scaled(a, value) / b


@pointwise(aten.lerp)
def lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    """Measures from the nearer end, so that both ends are exact."""
    near_start = abs(weight) < 0.5
    return near_start.where(weight, weight - 1) * (end - start) + near_start.where(start, end)


@pointwise(aten.sign)
def sign(x: Expr) -> Expr:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@pointwise(aten.round)
def round_(x: Expr, decimals: int = 0) -> Expr:
    if decimals == 0:
        return _rounded(x, Node.ROUND)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return (x * scale).apply(Node.ROUND) / scale
    return (x / scale).apply(Node.ROUND) * scale


@pointwise(aten.clamp, aten.hardtanh)
def clamp(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else x.maximum(low)
    return x if high is None else x.minimum(high)


def _integer_division(a: Expr, how: Node.Op, b: Expr) -> Expr:
    if a.graph.device.type == "cpu":  # Elsewhere eager does not check.
        a.graph.refuse(b.eq(0), RuntimeError, "ZeroDivisionError")
    return a.apply(how, b)


@pointwise(aten.fmod)
def fmod(a: Expr, b: Expr) -> Expr:
    if not a.dtype.is_floating_point:
        return _integer_division(a, Node.TRUNCMOD, b)
    # For float32 this is exact while the quotient is below 2**29.
    x, y = a.to(torch.float64), b.to(torch.float64)
    rest = (-(x / y).apply(Node.TRUNC)).apply(Node.MULACC, y, x)
    rest = (rest * x < 0).where(rest + copysign(y, x), rest)  # The quotient was rounded up.
    return (abs(a) < abs(b)).where(a, copysign(rest, x).to(a.dtype))


def _crosses_zero(rest: Expr, divisor: Expr) -> Expr:
    return rest.ne(0) & (rest < 0).ne(divisor < 0)


@pointwise(aten.remainder)
def remainder(a: Expr, b: Expr) -> Expr:
    if not a.dtype.is_floating_point:
        return _integer_division(a, Node.MOD, b)
    rest = fmod(a, b)
    return _crosses_zero(rest, b).where(rest + b, rest)


@pointwise(aten.floor_divide)
def floor_divide(a: Expr, b: Expr) -> Expr:
    if not a.dtype.is_floating_point:
        return _integer_division(a, Node.DIV, b)
    rest = fmod(a, b)
    quotient = ((a - rest) / b).apply(Node.ROUND) - _crosses_zero(rest, b).to(a.dtype)
    return b.eq(0).where(a / b, quotient)


@pointwise(aten.div, aten.true_divide)
def div(a: Expr, b: Expr, rounding_mode: str | None = None) -> Expr:
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return floor_divide(a, b)
    if a.dtype.is_floating_point:
        return (a / b).apply(Node.TRUNC)
    return _integer_division(a, Node.TRUNCDIV, b)


@lowers(aten.pow)
def pow_(op: Call, base: Operand, exponent: Operand) -> Expr:
    x = promote(op, base, op.dtype)
    if isinstance(exponent, int | float):
        if exponent in (0.5, -0.5):
            return x.sqrt() if exponent > 0 else x.rsqrt()
        if exponent in range(-2, 5):
            power = math.prod([x] * abs(int(exponent)), start=op.graph.full(op.shape, 1, x.dtype))
            return power if exponent >= 0 else 1 / power
    y = promote(op, exponent, op.dtype)
    if x.dtype.is_floating_point:
        return x.apply(Node.POW, y)
    if x.dtype == torch.bool:
        return x | ~y
    result, square = x.like(1), x
    for bit in range(8 * x.dtype.itemsize):
        result, square = ((y >> bit) & 1).ne(0).where(result * square, result), square * square
    return ((y < 0) & abs(x).ne(1)).where(0, result)


def is_negative(x: Expr) -> Expr:
    """By its sign bit."""
    if not x.dtype.is_floating_point:
        return x < 0
    return x.bitcast(SIGNED_TYPES[x.dtype.itemsize]) < 0


@pointwise(aten.copysign)
def copysign(magnitude: Expr, signed: Expr) -> Expr:
    return is_negative(signed).where(-abs(magnitude), abs(magnitude))


@lowers(aten.nextafter)
def next_after(op: Call, x: Expr, goal: Expr) -> Expr:
    """Floats of one sign are in the order of their bits."""
    x, goal, signed = x.to(op.dtype), goal.to(op.dtype), SIGNED_TYPES[op.dtype.itemsize]
    a, b, bits = x.widen(), goal.widen(), x.bitcast(signed)
    least = is_negative(goal).where(bits.like(torch.iinfo(signed).min + 1), 1)
    moved = a.eq(0).where(least, (b > a).eq(a > 0).where(bits + 1, bits - 1)).bitcast(op.dtype)
    return (a.isnan() | b.isnan()).where(math.nan, a.eq(b).where(goal, moved))


@lowers(aten.frexp.Tensor)
def frexp(op: Call, x: Expr) -> tuple[Expr, Expr]:
    x = x.to(torch.float64)
    is_tiny, is_plain = abs(x) < 2.0**-1000, x.ne(0) & (abs(x) < math.inf)
    bits = is_tiny.where(x * 2.0**64, x).bitcast(torch.int64)
    exponent = ((bits >> 52) & 0x7FF) - is_tiny.where(bits.like(1022 + 64), 1022)
    mantissa = ((bits & ~(0x7FF << 52)) | (1022 << 52)).bitcast(torch.float64)
    return is_plain.where(mantissa, x), is_plain.where(exponent, 0)


@lowers(aten.signbit)
def signbit(op: Call, x: Expr) -> Expr:
    return is_negative(x)


@lowers(aten.isnan)
def isnan(op: Call, x: Expr) -> Expr:
    return x.isnan()


@lowers(aten.isinf)
def isinf(op: Call, x: Expr) -> Expr:
    return abs(x).eq(math.inf) if x.dtype.is_floating_point else x.ne(x)


@lowers(aten.where.self)
def where(op: Call, condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    return condition.to(torch.bool).where(op.graph.scalar(chosen, op.dtype), otherwise)


@lowers(aten.masked_fill)
def masked_fill(op: Call, x: Expr, mask: Expr, value: Operand) -> Expr:
    if isinstance(value, Expr) and (overflows := _overflows(value, x.dtype)) is not None:
        op.graph.refuse(overflows, RuntimeError, "value cannot be converted without overflow")
    return where(op, mask, value, x)


def _overflows(value: Expr, dtype: torch.dtype) -> Expr | None:
    """As eager tests a scalar: infinities suit any float, and an unsigned type wraps negatives."""
    if dtype in (value.dtype, torch.bool) or value.dtype == torch.bool:
        return None
    wide = value.to(torch.float64)
    if dtype.is_floating_point:
        return (abs(wide) > torch.finfo(dtype).max) & (abs(wide) < math.inf)
    limits = torch.iinfo(dtype)
    least = limits.min if dtype.is_signed or value.dtype.is_floating_point else -limits.max
    return ~((wide >= float(least)) & (wide <= float(limits.max)))


@lowers(
    aten._to_copy,
    aten.clone,
    aten.alias,
    aten.detach,
    aten.detach_copy,
    aten.lift_fresh,
    aten.lift_fresh_copy,
    torch.ops.prims.convert_element_type,
    torch.ops.prims.copy_strided,
)
def convert(op: Call, x: Operand, *args: Any, **options: Any) -> Expr:
    return op.graph.scalar(x, op.dtype)


@lowers(aten.copy)
def copy(op: Call, destination: Expr, source: Operand, non_blocking: bool = False) -> Expr:
    return op.graph.full(op.shape, source, op.dtype)


@lowers(aten._assert_async)
def assert_async(op: Call, holds: Expr, message: str = "an assertion failed") -> None:
    op.graph.refuse(~holds.to(torch.bool), RuntimeError, message)


@lowers(aten._assert_tensor_metadata)
def assert_metadata(op: Call, *args: Any, **options: Any) -> None:
    """Tracing has checked it."""
