"""CUDA's fused attention with dropout, rewritten in plain ops while PyTorch traces.

The backward op must make the forward op's mask again from a seed. In plain ops that mask is the same
whoever runs either of them, uopd or eager PyTorch, which a lowering could not promise.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uopd.torch.attention import KERNELS, TENSORS, Attention, arguments_by_name
from uopd.torch.seeded_dropout import kept_by_seed

aten = torch.ops.aten

_EFFICIENT = aten._scaled_dot_product_efficient_attention.default
_FOR_CPU = aten._scaled_dot_product_flash_attention_for_cpu.default  # It has no dropout.


def _gains(seed: Tensor, scores: Tensor, chance: float) -> Tensor:
    """What dropout multiplies each weight by."""
    return kept_by_seed(seed, scores, chance).float() * (1 / (1 - chance) if chance < 1 else 0.0)


def _laid_out(x: Tensor, like: Tensor) -> Tensor:
    """Merges the two axes of heads."""
    return aten.copy(like, x.flatten(1, 2))


def _forward(op: Any, given: dict[str, Any], results: list[Any]) -> None:
    attention, place = Attention.of_kernel(TENSORS, op, given), 2 if op is _EFFICIENT else 6
    seed = torch.randint(2**63 - 1, results[place].shape, device=given["query"].device)
    output, log_total = attention.forward(_gains(seed, attention.scores, given["dropout_p"]))
    results[0] = _laid_out(output, results[0])
    if (kept := results[1]) is not None:
        margin = kept.shape[2] - log_total.shape[2]
        results[1] = aten.constant_pad_nd(log_total, [0, margin]).view(kept.shape)
    results[place] = seed.view(results[place].dtype)


def _backward(op: Any, given: dict[str, Any], results: list[Any]) -> None:
    attention, grad = Attention.of_kernel(TENSORS, op, given), next(iter(given.values()))
    gains = _gains(given["philox_seed"], attention.scores, given["dropout_p"])
    gradients = attention.backward(grad, given["out"], given["logsumexp"], gains)
    for i, (result, gradient) in enumerate(zip(results, gradients, strict=False)):
        results[i] = None if result is None else _laid_out(gradient, result)


def _decomposition(op: Any, fill: Callable[..., None]) -> Callable[..., Any]:
    def decompose(*args: Any, **options: Any) -> Any:
        given = arguments_by_name(op, args, options)
        if not given["dropout_p"]:
            return NotImplemented
        # The op without dropout gives the layouts. Nothing reads its values, so it is dead code.
        layouts = op(**given | {"dropout_p": 0.0})
        results = [torch.empty_like(x) if isinstance(x, Tensor) else x for x in layouts]
        fill(op, given, results)
        return tuple(results)

    return decompose


DECOMPOSITIONS = {
    op: _decomposition(op, fill)
    for forward, backward in KERNELS.items()
    if forward is not _FOR_CPU
    for op, fill in ((forward, _forward), (backward, _backward))
}
