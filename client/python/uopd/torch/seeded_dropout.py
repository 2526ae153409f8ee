"""Dropout whose mask is a function of one random seed, so that backward can make it again.

It replaces PyTorch's dropout within an activation checkpoint, and on attention's weights. The
lowering of any other dropout draws the same mask: a reentrant checkpoint around a compiled function
runs two traces of it, which may have chosen differently.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, fx

from uopd.torch.checkpoints import RECOMPUTED
from uopd.torch.scores import may_be_scores

SEEDS = 2**63 - 1  # How many there are.


def _keys(seed: Any, numbers: Any) -> Any:
    """32 bits of those terms of the SplitMix64 sequence. The masks make signed shifts logical."""
    bits = numbers * (0x9E3779B97F4A7C15 - 2**64) + seed
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * (factor - 2**64)
    return (bits >> 32).to(torch.int32)


def kept_at(seed: Any, rows: Any, columns: Any, chance: float) -> Any:
    """Each element mixes a key for its row with one for its column.

    That takes few ops, all on 32 bits, so a fused kernel can afford them for every score. The
    arguments are int64 tensors or Exprs.
    """
    bits = (_keys(seed, rows) ^ _keys(seed, ~columns)) * 0x21F0AAAD
    bits = (bits ^ ((bits >> 15) & (2**17 - 1))) * 0x735A2D97
    return bits >= min(round(chance * 2**32), 2**32 - 1) - 2**31


def kept_by_seed(seed: Tensor, like: Tensor, chance: float) -> Tensor:
    *batch, length = like.shape or (1,)
    seed = seed.view(torch.int64).reshape(-1)[0]
    rows = torch.arange(math.prod(batch), device=like.device).view(*batch, 1)
    return kept_at(seed, rows, torch.arange(length, device=like.device), chance).view(like.shape)


def _dropout(x: Tensor, chance: float, training: bool | None) -> Any:
    is_recomputed = fx.traceback.get_current_meta().get("recompute") in RECOMPUTED
    if not (is_recomputed or may_be_scores(x)) or training is False or not 0 < chance < 1:
        return NotImplemented
    kept = kept_by_seed(torch.randint(SEEDS, (), device=x.device), x, chance)
    return x * kept * (1 / (1 - chance)), kept


DECOMPOSITIONS = {torch.ops.aten.native_dropout.default: _dropout}
