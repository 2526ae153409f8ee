"""Scaled dot-product attention and its gradients.

The formulas serve both the lowerings, on Exprs, and the decompositions, on PyTorch's tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uopd.torch.expr import compute_type

aten = torch.ops.aten

# The op that PyTorch picks for a device, and the op of its gradients.
KERNELS = {
    getattr(aten, name).default: getattr(aten, f"{name}_backward").default
    for name in (
        "_scaled_dot_product_flash_attention_for_cpu",
        "_scaled_dot_product_flash_attention",
        "_scaled_dot_product_efficient_attention",
        "_scaled_dot_product_cudnn_attention",
    )
}
_FLASH = aten._scaled_dot_product_flash_attention.default


class Algebra(NamedTuple):
    """The operations that Exprs and tensors spell differently."""

    product: Callable[[Any, Any], Any]  # Of matrices. That of 16-bit floats is float32.
    transposed: Callable[[Any], Any]
    sum: Callable[[Any, int], Any]  # Keeps the axis.
    where: Callable[[Any, Any, float], Any]
    # Over the last axis, with zeros for a row of -inf, and the logarithm of each row's total.
    softmax: Callable[[Any], tuple[Any, Any]]
    positions: Callable[[Any, int], Any]  # The indices along a negative axis, ready to broadcast.
    number: Callable[[Any, Any], Any]  # A size, in a tensor's type.


def softmax_in_parts(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The softmax, and each row's `peak` and `log_sum`, such that it is exp(scores - peak - log_sum).

    They are kept apart because `log_sum` rounds away when added to a peak such as a mask's -1e9.
    """
    peak = scores.amax(-1, keepdim=True)
    peak = peak.masked_fill(peak == -math.inf, 0)
    powers = (scores - peak).exp()
    total = powers.sum(-1, keepdim=True)
    total = total.masked_fill(total == 0, 1)
    return powers / total, peak, total.log()


def _softmax(scores: Tensor) -> tuple[Tensor, Tensor]:
    weights, peak, log_sum = softmax_in_parts(scores)
    return weights, peak + log_sum


def _widen(x: Any) -> Any:
    return x.to(compute_type(x.dtype))


TENSORS = Algebra(
    product=lambda a, b: _widen(a) @ _widen(b),
    transposed=lambda x: x.mT,
    sum=lambda x, dim: x.sum(dim, keepdim=True),
    where=torch.where,
    softmax=_softmax,
    positions=lambda x, dim: torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * ~dim),
    number=lambda x, size: x.new_full((), size),
)


class Attention:
    """Arguments have the axes (batch, head, position, feature), and keys may have fewer heads.

    Results have the axes (batch, key head, query head within that, position, feature). Every factor
    of a product has the inputs' type, as in eager's kernels, and so suits tensor cores.
    """

    def __init__(self, algebra: Algebra, q: Any, k: Any, v: Any, scale: Any = None) -> None:
        self._algebra, self._heads, self._dtype = algebra, k.shape[1], q.dtype
        self._scores_shape = (*q.shape[:3], k.shape[2])
        self._q, self._k, self._v = map(self._grouped, (q, k, v))
        self._scale = algebra.number(_widen(q), q.shape[-1]).rsqrt() if scale is None else scale
        self.scores = algebra.product(self._q, algebra.transposed(self._k)) * self._scale

    @classmethod
    def of_kernel(cls, algebra: Algebra, op: Any, given: Mapping[str, Any]) -> Attention:
        """From the arguments, by name, of one of KERNELS or of its gradients' op."""
        q, k = given["query"], given["key"]
        attention = cls(algebra, q, k, given["value"], given["scale"])
        if (bias := given.get("attn_bias", given.get("attn_mask"))) is not None:
            bias = attention._like_scores(bias).to(attention.scores.dtype)
            attention.scores = attention.scores + bias
        if given["is_causal"]:
            # Flash attention lines the last query up with the last key, and the others the first.
            reach = k.shape[2] - q.shape[2] if op in (_FLASH, KERNELS[_FLASH]) else 0
            row, column = (algebra.positions(attention.scores, axis) for axis in (-2, -1))
            attention.scores = algebra.where(column <= row + reach, attention.scores, -math.inf)
        return attention

    def hide(self, mask: Any) -> None:
        """Keeps each query from the keys for which `mask` is true."""
        self.scores = self._algebra.where(~self._like_scores(mask), self.scores, -math.inf)

    def mix(self, weights: Any) -> Any:
        return self._algebra.product(weights.to(self._dtype), self._v)

    def forward(self, gains: Any = None) -> tuple[Any, Any]:
        """The output, and the logarithm of each row's total. Dropout multiplies by `gains`."""
        weights, log_total = self._algebra.softmax(self.scores)
        return self.mix(_dropped(weights, gains)), log_total.reshape(self._scores_shape[:3])

    def backward(self, grad: Any, out: Any, log_total: Any, gains: Any = None) -> list[Any]:
        """The gradients of the queries, the keys, the values and the bias."""
        weights = self._weights(log_total)
        of_scores = self.score_gradients(weights, grad, out, gains)
        return [*self.input_gradients(_dropped(weights, gains), grad, of_scores), of_scores]

    def _weights(self, log_total: Any) -> Any:
        """The softmax again, from the logarithms that `forward` gave."""
        rows = self._scores_shape[:3]
        return (
            self.scores - self._grouped(log_total.narrow(2, 0, rows[2]).reshape((*rows, 1)))
        ).exp()

    def score_gradients(self, weights: Any, grad: Any, out: Any, gains: Any = None) -> Any:
        product, transposed, total = self._algebra[:3]
        grad = self._grouped(grad)
        expected = total(_widen(grad) * _widen(self._grouped(out)), -1)
        return weights * (_dropped(product(grad, transposed(self._v)), gains) - expected)

    def input_gradients(self, weights: Any, grad: Any, of_scores: Any) -> list[Any]:
        """Those of the queries, the keys and the values."""
        product, transposed, total = self._algebra[:3]
        of_products = (of_scores * self._scale).to(self._dtype)
        return [
            product(of_products, self._k),
            total(product(transposed(of_products), self._q), 2),
            total(product(transposed(weights.to(self._dtype)), self._grouped(grad)), 2),
        ]

    def _grouped(self, x: Any) -> Any:
        return x.reshape((x.shape[0], self._heads, x.shape[1] // self._heads, *x.shape[2:]))

    def _like_scores(self, x: Any) -> Any:
        return self._grouped(x.expand(self._scores_shape))


def _dropped(x: Any, gains: Any) -> Any:
    return x if gains is None else x * gains


def arguments_by_name(op: Any, args: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    given = {each.name: each.default_value for each in op._schema.arguments}
    return given | dict(zip(given, args, strict=False)) | dict(options)
