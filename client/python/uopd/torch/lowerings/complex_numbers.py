"""Complex tensors as pairs of real ones, for the ops of rotary embeddings, spectra and state spaces."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr, compute_type
from uopd.torch.lowerings import elementwise, indexing, reductions, views
from uopd.torch.lowerings.matmul import matmul
from uopd.torch.lowerings.table import Call, Lowering, Result, aten
from uopd.torch.lowerings.transcendental import atan2, hypot
from uopd.v1.graph_pb2 import Node

PART_TYPES = {x.to_complex(): x for x in (torch.float16, torch.float32, torch.float64)}


class Complex(NamedTuple):
    real: Expr
    imag: Expr

    def map(self, function: Callable[[Expr], Expr]) -> Complex:
        return Complex(function(self.real), function(self.imag))


def from_pairs(x: Expr) -> Complex:
    """The last axis holds the two parts."""
    return Complex(*[x.narrow(-1, i, 1).reshape(x.shape[:-1]) for i in range(2)])


def _promote(op: Call, x: Any) -> Complex:
    """A tensor or a number, real or complex, in the type that the op's result is computed in."""
    if op.dtype not in PART_TYPES:
        raise UnsupportedError("from complex to real")
    dtype = compute_type(PART_TYPES[op.dtype])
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


def _on_both(lowering: Lowering, second: int) -> Lowering:
    """For an op that is linear in its first argument and the one at that position, taken together."""

    def on_both(op: Call, *args: Any, **options: Any) -> Complex:
        call = Call(op.graph, [Result(op.shape, PART_TYPES[op.dtype])])
        pairs = zip(_promote(op, args[0]), _promote(op, args[second]), strict=True)
        between, rest = args[1:second], args[second + 1 :]
        return Complex(*[lowering(call, a, *between, b, *rest, **options) for a, b in pairs])

    return on_both


def _in_pieces(lowering: Lowering) -> Lowering:
    """For an op that cuts its first argument into several results."""

    def in_pieces(op: Call, x: Complex, *args: Any) -> list[Complex]:
        return list(map(Complex, *[lowering(op, part, *args) for part in x]))

    return in_pieces


def _convert(op: Call, x: Any, *args: Any, **options: Any) -> Expr | Complex:
    """As in eager, a cast to a real type drops the imaginary part."""
    if op.dtype.is_complex:
        return _promote(op, x)
    return x.real.ne(0) | x.imag.ne(0) if op.dtype == torch.bool else x.real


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
    return Complex(matmul(op, a, c) - matmul(op, b, d), matmul(op, a, d) + matmul(op, b, c))


def _add_product(
    op: Call, x: Any, a: Complex, b: Complex, beta: Any = 1, alpha: Any = 1
) -> Complex:
    y = _product(op, a, b) if alpha == 1 else _multiply(op, _product(op, a, b), alpha)
    return y if beta == 0 else _add(op, y, x, beta)


def _where(op: Call, condition: Expr, chosen: Any, otherwise: Any) -> Complex:
    pairs = zip(_promote(op, chosen), _promote(op, otherwise), strict=True)
    return Complex(*[condition.where(*pair).expand(op.shape) for pair in pairs])


def _equal(op: Call, a: Any, b: Any) -> Expr:
    dtype = elementwise.common_type(
        *[x.real if isinstance(x, Complex | complex) else x for x in (a, b)]
    )
    dtype = compute_type(dtype).to_complex()
    a, b = (_promote(Call(op.graph, [Result(op.shape, dtype)]), x) for x in (a, b))
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def _exp(op: Call, x: Complex) -> Complex:
    x = x.map(Expr.widen)
    y = _polar(op, x.real.exp(), x.imag)
    return Complex(y.real, x.imag.eq(0).where(x.imag, y.imag))


def _log(op: Call, x: Complex) -> Complex:
    """In float64, as the real part cancels near the unit circle."""
    x = x.map(lambda part: part.to(torch.float64))
    is_huge = abs(x.real).maximum(abs(x.imag)) > 1e300
    size = hypot(*x.map(lambda part: is_huge.where(part * 0.5, part)))
    return Complex(is_huge.where(size.log() + math.log(2), size.log()), atan2(x.imag, x.real))


def _sqrt(op: Call, x: Complex) -> Complex:
    """The larger part is found first, and the smaller from it, so that nothing cancels."""
    a, b = x.map(lambda part: part.to(torch.float64))
    scale = (abs(a).maximum(abs(b)) > 1).where(0.25, a.like(4))  # Against overflow and underflow.
    large = ((hypot(a * scale, b * scale) + abs(a) * scale) * 0.5).sqrt() * scale.rsqrt()
    small = large.eq(0).where(0, abs(b) / (large * 2))
    large, small = (abs(b).eq(math.inf).where(math.inf, part) for part in (large, small))
    large = abs(a).eq(math.inf).where(math.inf, large)
    imag = elementwise.copysign((a < 0).where(large, small), b)
    return Complex((a < 0).where(small, large), imag)


def _power(op: Call, base: Any, exponent: Any) -> Complex:
    x = _promote(op, base)
    if isinstance(exponent, int | float | complex):
        if exponent in (0.5, -0.5):
            return _sqrt(op, x) if exponent == 0.5 else _divide(op, 1, _sqrt(op, x))
        if exponent in (-2, -1, 1, 2, 3):
            y = x
            for _ in range(int(abs(exponent)) - 1):
                y = _multiply(op, y, x)
            return y if exponent.real > 0 else _divide(op, 1, y)
        if exponent == 0:
            return _promote(op, 1).map(lambda part: part.expand(op.shape))
    wide = Call(op.graph, [Result(op.shape, torch.complex128)])
    y = _exp(wide, _multiply(wide, _log(wide, x), _promote(op, exponent)))
    vanishes = x.real.eq(0) & x.imag.eq(0) & (_promote(op, exponent).real > 0)
    return _where(op, vanishes, 0, y)


def _norm(op: Call, x: Complex, *args: Any, **options: Any) -> Expr:
    sizes = hypot(*x.map(lambda part: part.to(op.dtype).widen()))
    return reductions.vector_norm(op, sizes, *args)


def _pad(op: Call, x: Complex, padding: Sequence[Any], value: Any) -> Complex:
    pairs = zip(x, (value.real, value.imag), strict=True)
    return Complex(*[views.pad(op, part, padding, fill) for part, fill in pairs])


def _full(op: Call, value: Any) -> Expr | Complex:
    if not op.dtype.is_complex:
        if isinstance(value, complex):
            raise UnsupportedError("from a complex number to real")
        value = _convert(op, value) if isinstance(value, Complex) else value
        return op.graph.full(op.shape, value, op.dtype)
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
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), reductions.sum_),
    **dict.fromkeys((aten.mean.default, aten.mean.dim), reductions.mean),
    aten.cumsum.default: reductions.cumsum,
    aten.squeeze.default: views.reshape,
    aten.diagonal.default: views.diagonal,
    aten.diagonal_backward.default: views.diagonal_backward,
    aten.unfold.default: views.unfold,
    aten.unfold_backward.default: views.unfold_backward,
    aten.tril.default: views.tril,
    aten.triu.default: views.triu,
    aten.gather.default: indexing.gather,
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
    **dict.fromkeys((aten.clone.default, aten.alias.default, aten.detach.default), _convert),
    **dict.fromkeys(
        (aten._to_copy.default, torch.ops.prims.convert_element_type.default), _convert
    ),
    **dict.fromkeys((aten.add.Tensor, aten.add.Scalar), _add),
    **dict.fromkeys(
        (aten.sub.Tensor, aten.sub.Scalar), lambda op, a, b, alpha=1: _add(op, a, b, -alpha)
    ),
    **dict.fromkeys(
        (aten.rsub.Tensor, aten.rsub.Scalar), lambda op, a, b, alpha=1: _add(op, b, a, -alpha)
    ),
    **dict.fromkeys((aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar), _power),
    **dict.fromkeys((aten.addmm.default, aten.baddbmm.default), _add_product),
    **dict.fromkeys((aten.ne.Tensor, aten.ne.Scalar), lambda op, a, b: ~_equal(op, a, b)),
    **dict.fromkeys((aten.split.Tensor, aten.split_with_sizes.default), _in_pieces(views.split)),
    aten.unbind.int: _in_pieces(views.unbind),
    aten.polar.default: _polar,
    aten.complex.default: lambda op, *parts: Complex(*[x.expand(op.shape) for x in parts]),
    **dict.fromkeys((aten.div.Tensor, aten.div.Scalar), _divide),
    **dict.fromkeys(
        (aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default), _product
    ),
    **dict.fromkeys((aten.eq.Tensor, aten.eq.Scalar), _equal),
    **dict.fromkeys(
        (aten._conj.default, aten._conj_physical.default), lambda op, x: Complex(x.real, -x.imag)
    ),
    **dict.fromkeys(
        (
            aten.zeros.default,
            aten.new_zeros.default,
            aten.zeros_like.default,
            aten.empty.memory_format,
            aten.empty_like.default,
            aten.empty_strided.default,
            aten.new_empty.default,
            aten.new_empty_strided.default,
        ),
        lambda op, *args, **options: _full(op, 0),
    ),
    **dict.fromkeys(
        (aten.ones.default, aten.new_ones.default, aten.ones_like.default),
        lambda op, *args, **options: _full(op, 1),
    ),
    **dict.fromkeys(
        (aten.full.default, aten.full_like.default, aten.fill.Scalar, aten.scalar_tensor.default),
        lambda op, *args, **options: _full(op, args[-1]),
    ),
    aten.copy.default: lambda op, x, source, non_blocking: _full(op, source),
    aten.reciprocal.default: lambda op, x: _divide(op, 1, x),
    aten.abs.default: lambda op, x: hypot(*x.map(Expr.widen)),
    aten.angle.default: lambda op, x: atan2(x.imag.widen(), x.real.widen()),
    aten.exp.default: _exp,
    aten.log.default: _log,
    aten.sqrt.default: _sqrt,
    aten.linalg_vector_norm.default: _norm,
    aten.isnan.default: lambda op, x: x.real.isnan() | x.imag.isnan(),
    aten.where.self: _where,
    aten.masked_fill.Scalar: lambda op, x, mask, value: _where(op, mask, value, x),
    aten.constant_pad_nd.default: _pad,
    aten.slice_scatter.default: _on_both(views.slice_scatter, 1),
    aten.select_scatter.default: _on_both(views.select_scatter, 1),
    aten.diagonal_scatter.default: _on_both(views.diagonal_scatter, 1),
    aten.index_put.default: _on_both(indexing.index_put, 2),
    aten.scatter_add.default: _on_both(indexing.scatter_add, 3),
    aten.view_as_complex.default: lambda op, x: from_pairs(x),
    aten.view_as_real.default: lambda op, x: movement.concat([p.unsqueeze(-1) for p in x], -1),
}
