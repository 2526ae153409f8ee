"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import Any

from uopd.errors import UnsupportedError
from uopd.torch.expr import Expr, Operand
from uopd.torch.lowerings.normalization import masked_softmax
from uopd.torch.lowerings.table import Call, aten, lowers


def product(a: Expr, b: Expr) -> Expr:
    """Of the last two axes; the others broadcast."""
    terms = a.widen().unsqueeze(-2) * _transposed(b.widen()).unsqueeze(-3)
    return terms.sum([-1]).reshape(terms.shape[:-1])


def _transposed(x: Expr) -> Expr:
    return x.move_axis(-1, -2)


@lowers(aten.mm.default, aten.bmm.default, aten.mv, aten.dot)
def matmul(op: Call, a: Expr, b: Expr) -> Expr:
    return product(a, b) if b.rank > 1 else (a.widen() * b.widen()).sum([-1]).reshape(op.shape)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def add_matmul(op: Call, x: Expr, a: Expr, b: Expr, beta: Operand = 1, alpha: Operand = 1) -> Expr:
    result = matmul(op, a, b)
    result = result if alpha == 1 else result * alpha
    if beta == 0:  # Even a NaN in x is then ignored.
        return result
    return result + (x.widen() if beta == 1 else x.widen() * beta)


class _Attention:
    """Its tensors have the axes (batch, key head, query head within that, position, feature)."""

    def __init__(
        self,
        q: Expr,
        k: Expr,
        v: Expr,
        dropout: float,
        causal: bool,
        attn_mask: Expr | None = None,
        scale: Operand = None,
    ) -> None:
        if dropout:
            raise UnsupportedError("with dropout")
        self._heads = k.shape[1]
        self.q, self.k, self.v = map(self.grouped, (q, k, v))
        self.scale = self.q.like(q.shape[-1]).rsqrt() if scale is None else scale
        scores = product(self.q, _transposed(self.k)) * self.scale
        if attn_mask is not None:
            scores += self.grouped(attn_mask.expand((*q.shape[:3], k.shape[2]))).to(scores.dtype)
        if causal:
            row, column = (q.graph.positions(scores.shape, axis) for axis in (-2, -1))
            scores = (column <= row).where(scores, -math.inf)
        self.scores = scores

    def grouped(self, x: Expr) -> Expr:
        return x.widen().split_axis(1, (self._heads, x.shape[1] // self._heads))


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def attention(op: Call, *args: Any, **options: Any) -> tuple[Expr, Expr]:
    parts = _Attention(*args, **options)
    weights, log_total = masked_softmax(parts.scores, -1)
    return product(weights, parts.v), log_total


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def attention_backward(
    op: Call,
    grad: Expr,
    q: Expr,
    k: Expr,
    v: Expr,
    out: Expr,
    log_total: Expr,
    *args: Any,
    **options: Any,
) -> tuple[Expr, Expr, Expr]:
    parts = _Attention(q, k, v, *args, **options)
    grad = parts.grouped(grad)
    weights = (parts.scores - parts.grouped(log_total).unsqueeze(-1)).exp()
    expected = (grad * parts.grouped(out)).sum([-1])
    of_scores = weights * (product(grad, _transposed(parts.v)) - expected) * parts.scale
    return (
        product(of_scores, parts.k),
        product(_transposed(of_scores), parts.q).sum([2]),
        product(_transposed(weights), grad).sum([2]),
    )
