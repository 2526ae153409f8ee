"""Complex tensors as pairs of real ones, for the ops that rotary embeddings are written with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr
from uopd.torch.lowerings import elementwise, indexing, reductions, views
from uopd.torch.lowerings.table import Call, Lowering, Result, aten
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
    aten._conj.default: lambda op, x: Complex(x.real, -x.imag),
    aten.view_as_complex.default: lambda op, x: from_pairs(x),
    aten.view_as_real.default: lambda op, x: movement.concat([p.unsqueeze(-1) for p in x], -1),
}
