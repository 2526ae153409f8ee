"""Scaled dot-product attention, under each of the names that PyTorch picks for a device."""

from __future__ import annotations

import math
from typing import Any

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr, Operand
from uopd.torch.lowerings.matmul import product, transposed
from uopd.torch.lowerings.normalization import masked_softmax
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size

Maybe = Expr | None


class _Attention:
    """Its tensors have the axes (batch, key head, query head within that, position, feature).

    A query sees the keys up to `reach` past its own position, or all of them if that is None.
    Every factor of a product has the inputs' type, as in eager's kernels, and so suits tensor cores.
    """

    def __init__(
        self, q: Expr, k: Expr, v: Expr, bias: Maybe, dropout: float, reach: Size, scale: Operand
    ) -> None:
        if dropout:
            raise UnsupportedError("with dropout")
        self._heads, self._dtype = k.shape[1], q.dtype
        self._q, self._k, self._v = map(self._grouped, (q, k, v))
        self._scale = q.widen().like(q.shape[-1]).rsqrt() if scale is None else scale
        scores = product(self._q, transposed(self._k)) * self._scale
        if bias is not None:
            scores += self._grouped(bias.expand((*q.shape[:3], k.shape[2]))).to(scores.dtype)
        if reach is not None:
            row, column = (q.graph.positions(scores.shape, axis) for axis in (-2, -1))
            scores = (column <= row + reach).where(scores, -math.inf)
        self._scores = scores

    def forward(self, op: Call) -> list[Maybe]:
        """The output and the logarithm of each row's total. Nothing reads the op's other results."""
        weights, log_total = masked_softmax(self._scores, -1)
        log_total = log_total.merge_axes(3, 2).merge_axes(1, 2)
        if (kept := op.results[1]) is not None:  # Some kernels round its length up.
            log_total = movement.place(log_total, 2, 0, kept.shape[2])
        unused = [None] * (len(op.results) - 2)
        return [product(weights.to(self._dtype), self._v), log_total, *unused]

    def backward(self, grad: Expr, out: Expr, log_total: Expr) -> list[Expr]:
        """The gradients of the queries, the keys, the values and the bias."""
        log_total = log_total.narrow(2, 0, grad.shape[2]).reshape((*grad.shape[:3], 1))
        grad = self._grouped(grad)
        weights = (self._scores - self._grouped(log_total)).exp()
        expected = (grad.widen() * self._grouped(out).widen()).sum([-1])
        of_scores = weights * (product(grad, transposed(self._v)) - expected)
        of_products = (of_scores * self._scale).to(self._dtype)
        return [
            product(of_products, self._k),
            product(transposed(of_products), self._q).sum([2]),
            product(transposed(weights.to(self._dtype)), grad).sum([2]),
            of_scores,
        ]

    def _grouped(self, x: Expr) -> Expr:
        return x.split_axis(1, (self._heads, x.shape[1] // self._heads))


def _from_first(causal: bool) -> Size:
    return 0 if causal else None


def _from_last(causal: bool, q: Expr, k: Expr) -> Size:
    """Flash attention lines the last query up with the last key."""
    return k.shape[2] - q.shape[2] if causal else None


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def for_cpu(op: Call, *args: Any, attn_mask: Maybe = None, scale: Operand = None) -> list[Maybe]:
    q, k, v, dropout, causal = args
    return _Attention(q, k, v, attn_mask, dropout, _from_first(causal), scale).forward(op)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def for_cpu_backward(
    op: Call, *args: Any, attn_mask: Maybe = None, scale: Operand = None
) -> list[Expr]:
    grad, q, k, v, out, log_total, dropout, causal = args
    attention = _Attention(q, k, v, attn_mask, dropout, _from_first(causal), scale)
    return attention.backward(grad, out, log_total)[:3]


@lowers(aten._scaled_dot_product_flash_attention.default)
def flash(op: Call, *args: Any, scale: Operand = None) -> list[Maybe]:
    q, k, v, dropout, causal, wants_debug_mask = args
    if wants_debug_mask:
        raise UnsupportedError("with a debug mask")
    return _Attention(q, k, v, None, dropout, _from_last(causal, q, k), scale).forward(op)


@lowers(aten._scaled_dot_product_flash_attention_backward)
def flash_backward(op: Call, *args: Any, scale: Operand = None) -> list[Expr]:
    grad, q, k, v, out, log_total, *_, dropout, causal, _seed, _offset = args
    attention = _Attention(q, k, v, None, dropout, _from_last(causal, q, k), scale)
    return attention.backward(grad, out, log_total)[:3]


@lowers(aten._scaled_dot_product_efficient_attention, aten._scaled_dot_product_cudnn_attention)
def with_bias(op: Call, *args: Any, scale: Operand = None) -> list[Maybe]:
    q, k, v, bias, _wants_log_total, dropout, causal, *wants_debug_mask = args
    if any(wants_debug_mask):
        raise UnsupportedError("with a debug mask")
    return _Attention(q, k, v, bias, dropout, _from_first(causal), scale).forward(op)


@lowers(aten._scaled_dot_product_efficient_attention_backward)
def efficient_backward(op: Call, *args: Any, scale: Operand = None) -> list[Expr]:
    grad, q, k, v, bias, out, log_total, _seed, _offset, dropout, _wanted, causal = args
    attention = _Attention(q, k, v, bias, dropout, _from_first(causal), scale)
    return attention.backward(grad, out, log_total)


@lowers(aten._scaled_dot_product_cudnn_attention_backward)
def cudnn_backward(op: Call, *args: Any, scale: Operand = None) -> list[Expr]:
    grad, q, k, v, out, log_total, _seed, _offset, bias, *_, dropout, causal = args
    attention = _Attention(q, k, v, bias, dropout, _from_first(causal), scale)
    return attention.backward(grad, out, log_total)[:3]
