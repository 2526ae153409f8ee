"""Complex tensors as pairs of real ones, for the ops of rotary embeddings and of spectra."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr
from uopd.torch.lowerings import elementwise, indexing, reductions, views
from uopd.torch.lowerings.matmul import product
from uopd.torch.lowerings.table import Call, Lowering, Result, aten
from uopd.torch.lowerings.transcendental import atan2, hypot
from uopd.v1.graph_pb2 import Node

PART_TYPES = {torch.complex64: torch.float32, torch.complex128: torch.float64}


class Complex(NamedTuple):
    real: Expr
    imag: Expr

    def map(self, function: Callable[[Expr], Expr]) -> Complex:
        return Complex(function(self.real), function(self.imag))


def from_pairs(x: Expr) -> Complex:
    """The last axis holds the two parts."""
    return Complex(*[x.narrow(-1, i, 1).reshape(x.shape[:-1]) for i in range(2)])


def _promote(op: Call, x: Any) -> Complex:
    """A tensor or a number, real or complex, in the type of the op's result."""
    if op.dtype not in PART_TYPES:
        raise UnsupportedError("from complex to real")
    dtype = PART_TYPES[op.dtype]
    if isinstance(x, Complex | complex):
        return Complex(op.graph.scalar(x.real, dtype), op.graph.scalar(x.imag, dtype))
    real = op.graph.scalar(x, dtype)
    return Complex(real, op.graph.full(real.shape, 0, dtype))


def _on_each_part(lowering: Lowering) -> Lowering:
    """For an op that is linear in its first argument, a tensor or a list of them."""

    def on_each_part(op: Call, x: Any, *args: Any, **options: Any) -> Complex:
        is_list = isinstance(x, list)
        operands = [_promote(op, each) for each in (x if is_list else [x])]
        call = Call(op.graph, [Result(op.shape, PART_TYPES[op.dtype])])
        parts: list[Sequence[Expr]] = list(zip(*operands, strict=True))
        return Complex(*[lowering(call, p if is_list else p[0], *args, **options) for p in parts])

    return on_each_part


def _multiply(op: Call, a: Any, b: Any) -> Complex:
    a, b = _promote(op, a), _promote(op, b)
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(op: Call, top: Any, bottom: Any) -> Complex:
    """Smith's method, in which nothing is squared that could overflow."""
    (a, b), (c, d) = _promote(op, top), _promote(op, bottom)
    is_wide = abs(c) >= abs(d)
    ratio = is_wide.where(d / c, c / d)
    scale = is_wide.where(c + d * ratio, d + c * ratio)
    real = is_wide.where(a + b * ratio, a * ratio + b) / scale
    imag = is_wide.where(b - a * ratio, b * ratio - a) / scale
    is_zero = c.eq(0) & d.eq(0)
    return Complex(is_zero.where(a / abs(c), real), is_zero.where(b / abs(c), imag))


def _product(op: Call, left: Complex, right: Complex) -> Complex:
    (a, b), (c, d) = left, right
    return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _where(op: Call, condition: Expr, chosen: Any, otherwise: Any) -> Complex:
    pairs = zip(_promote(op, chosen), _promote(op, otherwise), strict=True)
    return Complex(*[condition.where(*pair).expand(op.shape) for pair in pairs])


def _equal(op: Call, a: Any, b: Any) -> Expr:
    dtype = next(x.real.dtype for x in (a, b) if isinstance(x, Complex)).to_complex()
    a, b = (_promote(Call(op.graph, [Result(op.shape, dtype)]), x) for x in (a, b))
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def _exp(op: Call, x: Complex) -> Complex:
    y = _polar(op, x.real.exp(), x.imag)
    return Complex(y.real, x.imag.eq(0).where(x.imag, y.imag))


def _pad(op: Call, x: Complex, padding: Sequence[Any], value: Any) -> Complex:
    pairs = zip(x, (value.real, value.imag), strict=True)
    return Complex(*[views.pad(op, part, padding, fill) for part, fill in pairs])


def _scatter_slice(op: Call, x: Complex, part: Any, *args: Any) -> Complex:
    pairs = zip(x, _promote(op, part), strict=True)
    return Complex(*[views.slice_scatter(op, *pair, *args) for pair in pairs])


def _full(op: Call, value: Any) -> Complex:
    return _promote(op, value).map(lambda part: part.expand(op.shape))


def _add(op: Call, a: Any, b: Any, alpha: Any = 1) -> Complex:
    a, b = _promote(op, a), _promote(op, b) if alpha == 1 else _multiply(op, b, alpha)
    return Complex(a.real + b.real, a.imag + b.imag)


def _polar(op: Call, radius: Expr, angle: Expr) -> Complex:
    return Complex(radius * angle.apply(Node.COS), radius * angle.apply(Node.SIN))


_LINEAR: dict[Any, Lowering] = {
    **dict.fromkeys((aten.view.default, aten._unsafe_view.default), views.reshape),
    **dict.fromkeys((aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default), views.reshape),
    **dict.fromkeys((aten.t.default, aten.transpose.int), views.transpose),
    **dict.fromkeys((aten.clone.default, aten._to_copy.default), elementwise.convert),
    **dict.fromkeys((aten.alias.default, aten.detach.default), elementwise.convert),
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), reductions.sum_),
    torch.ops.prims.convert_element_type.default: elementwise.convert,
    aten.expand.default: views.expand,
    aten.permute.default: views.permute,
    aten.repeat.default: views.repeat,
    aten.slice.Tensor: views.slice_,
    aten.slice_backward.default: views.slice_backward,
    aten.select.int: views.select,
    aten.select_backward.default: views.select_backward,
    aten.flip.default: views.flip,
    aten.cat.default: views.cat,
    aten.stack.default: views.stack,
    aten.index.Tensor: indexing.index_,
    aten.index_select.default: indexing.index_select,
    aten.neg.default: lambda op, x: -x,
}

# By overload, for the uses of an op that take or give a complex tensor.
COMPLEX_LOWERINGS: dict[Any, Lowering] = {
    **{op: _on_each_part(lowering) for op, lowering in _LINEAR.items()},
    **dict.fromkeys((aten.mul.Tensor, aten.mul.Scalar), _multiply),
    aten.add.Tensor: _add,
    aten.sub.Tensor: lambda op, a, b, alpha=1: _add(op, a, b, -alpha),
    aten.polar.default: _polar,
    aten.complex.default: lambda op, *parts: Complex(*[x.expand(op.shape) for x in parts]),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), _divide),
    **dict.fromkeys((aten.mm.default, aten.bmm.default), _product),
    **dict.fromkeys((aten.eq.Tensor, aten.eq.Scalar), _equal),
    **dict.fromkeys(
        (aten._conj.default, aten._conj_physical.default), lambda op, x: Complex(x.real, -x.imag)
    ),
    **dict.fromkeys(
        (aten.zeros.default, aten.new_zeros.default), lambda op, *args, **options: _full(op, 0)
    ),
    **dict.fromkeys(
        (aten.full.default, aten.scalar_tensor.default),
        lambda op, *args, **options: _full(op, args[-1]),
    ),
    aten.copy.default: lambda op, x, source, non_blocking: _full(op, source),
    aten.reciprocal.default: lambda op, x: _divide(op, 1, x),
    aten.abs.default: lambda op, x: hypot(*x),
    aten.angle.default: lambda op, x: atan2(x.imag, x.real),
    aten.exp.default: _exp,
    aten.where.self: _where,
    aten.masked_fill.Scalar: lambda op, x, mask, value: _where(op, mask, value, x),
    aten.constant_pad_nd.default: _pad,
    aten.slice_scatter.default: _scatter_slice,
    aten.view_as_complex.default: lambda op, x: from_pairs(x),
    aten.view_as_real.default: lambda op, x: movement.concat([p.unsqueeze(-1) for p in x], -1),
}
