"""The single ops that PyTorch's Transformer layers become for inference, as the ops they stand for."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from uopd.torch.attention import TENSORS, Attention

aten = torch.ops.aten

_KEY_PADDING = 1


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (
        F.linear(*parts).unflatten(-1, (heads, -1)).transpose(1, 2)
        for parts in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    attention = Attention(TENSORS, q, k, v)
    if mask is not None:  # Whatever its type, it hides what is not zero.
        attention.hide((mask[:, None, None] if mask_type == _KEY_PADDING else mask).bool())
    weights = attention.scores.softmax(-1)  # Here a row with no key gives NaN, as in eager.
    mixed, weights = (x.squeeze(2).to(q.dtype) for x in (attention.mix(weights), weights))
    output = F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return output, None
    return output, weights.mean(1) if average_weights else weights


def _encoder_layer(x: Tensor, width: int, heads: int, *args: Any) -> Tensor:
    projections, (gelu, norm_first, epsilon), norms, linears = (
        args[:4],
        args[4:7],
        args[7:11],
        args[11:15],
    )
    mask, mask_type = (*args[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        settings: tuple[Any, ...] = (width, heads, *projections, mask, False, False, mask_type)
        return _attention(x, x, x, *settings)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if gelu else F.relu)(F.linear(x, *linears[:2])), *linears[2:])

    for block, (scale, shift) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = F.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x.contiguous()


DECOMPOSITIONS = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
