"""The `_foreach_` ops that optimizers use: an op applied to each tensor of its lists."""

from __future__ import annotations

from typing import Any

from uopd.errors import UnsupportedError
from uopd.torch.expr import Expr
from uopd.torch.lowerings import creation, elementwise, reductions, transcendental  # noqa: F401
from uopd.torch.lowerings.table import LOWERINGS, Call, Lowering, aten, lowers


def _register(name: str, lowering: Lowering) -> None:
    @lowers(getattr(aten, f"_foreach_{name}"))
    def each(op: Call, *args: Any, **options: Any) -> list[Expr]:
        return [
            lowering(Call(op.graph, [result]), *[_item(x, i) for x in args], **options)
            for i, result in enumerate(op.results)
        ]


def _item(argument: Any, i: int) -> Any:
    return argument[i] if isinstance(argument, list | tuple) else argument


def _with_factor(lowering: Lowering) -> Lowering:
    def with_factor(op: Call, x: Expr, a: Expr, b: Expr, factor: Any) -> Expr:
        if isinstance(factor, Expr) and factor.shape:
            raise UnsupportedError("with its factors in one tensor")
        return lowering(op, x, a, b, value=a.widen().like(factor))

    return with_factor


for _name in (
    *("add", "sub", "mul", "div", "pow", "lerp", "maximum", "minimum", "clamp_min", "clamp_max"),
    *("neg", "abs", "sign", "sqrt", "rsqrt", "reciprocal", "exp", "log", "copy", "zero"),
    *("ceil", "floor", "round", "trunc", "erf", "expm1", "log10", "log1p", "log2", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
):
    _register(_name, LOWERINGS[getattr(aten, _name)])
_register("addcmul", _with_factor(LOWERINGS[aten.addcmul]))
_register("addcdiv", _with_factor(LOWERINGS[aten.addcdiv]))
_register("norm", lambda op, x, order, dtype: reductions.vector_norm(op, x, order, None, False))
_register("max", reductions.amax)
