"""CUDA's fused attention with dropout, rewritten in plain ops while PyTorch traces.

The backward op must make the forward op's mask again from a seed. In plain ops that mask is the same
whoever runs either of them, uopd or eager PyTorch, which a lowering could not promise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

_FLASH = aten._scaled_dot_product_flash_attention.default
_FLASH_BACKWARD = aten._scaled_dot_product_flash_attention_backward.default
_EFFICIENT = aten._scaled_dot_product_efficient_attention.default
_CUDNN = aten._scaled_dot_product_cudnn_attention.default


def kept_by_seed(seed: Tensor, like: Tensor, chance: float) -> Tensor:
    """From the SplitMix64 sequence. The masks make signed shifts logical."""
    bits = torch.arange(like.numel(), device=like.device).view(like.shape)
    bits = bits * (0x9E3779B97F4A7C15 - 2**64) + seed.view(torch.int64).reshape(-1)[0]
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * (factor - 2**64)
    return ((bits >> 40) & (2**24 - 1)) >= round(chance * 2**24)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return a.float() @ b.float()


class _Attention:
    def __init__(self, op: Any, given: dict[str, Any]) -> None:
        self.q, self.chance = given["query"], given["dropout_p"]
        self.repeats = self.q.shape[1] // given["key"].shape[1]
        self.k, self.v = (self._for_each_query_head(given[name]) for name in ("key", "value"))
        self.scale = self.q.shape[-1] ** -0.5 if given["scale"] is None else given["scale"]
        self.scores = _product(self.q, self.k.mT) * self.scale
        if (bias := given.get("attn_bias")) is not None:
            self.scores = self.scores + bias
        if given["is_causal"]:
            rows, columns = self.scores.shape[-2:]
            reach = columns - rows if op in (_FLASH, _FLASH_BACKWARD) else 0
            seen = self.q.new_ones(rows, columns, dtype=torch.bool).tril(reach)
            self.scores = torch.where(seen, self.scores, -math.inf)

    def gains(self, seed: Tensor) -> Tensor:
        """What dropout multiplies each weight by."""
        gain = 1 / (1 - self.chance) if self.chance < 1 else 0.0
        return kept_by_seed(seed, self.scores, self.chance).float() * gain

    def for_each_key_head(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, self.repeats)).sum(2)

    def _for_each_query_head(self, x: Tensor) -> Tensor:
        return x.unsqueeze(2).expand(-1, -1, self.repeats, -1, -1).flatten(1, 2)


def _forward(op: Any, given: dict[str, Any], results: list[Any]) -> None:
    parts, place = _Attention(op, given), 2 if op is _EFFICIENT else 6
    seed = torch.randint(2**63 - 1, results[place].shape, device=parts.q.device)
    log_total = parts.scores.logsumexp(-1).nan_to_num(math.nan, math.inf, 0)
    weights = (parts.scores - log_total[..., None]).exp() * parts.gains(seed)
    results[0] = aten.copy(results[0], _product(weights.to(parts.q.dtype), parts.v))
    if (kept := results[1]) is not None:
        margin = kept.shape[2] - log_total.shape[2]
        results[1] = aten.constant_pad_nd(log_total, [0, margin]).view(kept.shape)
    results[place] = seed.view(results[place].dtype)


def _backward(op: Any, given: dict[str, Any], results: list[Any]) -> None:
    parts, grad = _Attention(op, given), next(iter(given.values()))
    log_total = given["logsumexp"][:, :, : grad.shape[2]].reshape(*grad.shape[:3], 1)
    weights, gains = (parts.scores - log_total).exp(), parts.gains(given["philox_seed"])
    expected = (grad.float() * given["out"].float()).sum(-1, keepdim=True)
    of_scores = weights * (_product(grad, parts.v.mT) * gains - expected)
    of_products = (of_scores * parts.scale).to(grad.dtype)
    gradients = (
        _product(of_products, parts.k),
        parts.for_each_key_head(_product(of_products.mT, parts.q)),
        parts.for_each_key_head(_product((weights * gains).to(grad.dtype).mT, grad)),
        of_scores,
    )
    for i, (result, gradient) in enumerate(zip(results, gradients, strict=False)):
        results[i] = None if result is None else aten.copy(result, gradient)


def _decomposition(op: Any, fill: Callable[..., None]) -> Callable[..., Any]:
    def decompose(*args: Any, **options: Any) -> Any:
        given = {each.name: each.default_value for each in op._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | options
        if not given["dropout_p"]:
            return NotImplemented
        # The op without dropout gives the layouts. Nothing reads its values, so it is dead code.
        layouts = op(**given | {"dropout_p": 0.0})
        results = [torch.empty_like(x) if isinstance(x, Tensor) else x for x in layouts]
        fill(op, given, results)
        return tuple(results)

    return decompose


DECOMPOSITIONS = {
    **{op: _decomposition(op, _forward) for op in (_FLASH, _EFFICIENT, _CUDNN)},
    **{
        op: _decomposition(op, _backward)
        for op in (
            _FLASH_BACKWARD,
            aten._scaled_dot_product_efficient_attention_backward.default,
            aten._scaled_dot_product_cudnn_attention_backward.default,
        )
    },
}
