"""Random ops within an activation checkpoint.

PyTorch would draw their numbers again by restoring its generator, which only eager ops can do. Here
dropout becomes a function of a seed, and the forward graph saves whatever it draws.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch.partitioners import default_partition
from torch.utils.checkpoint import CheckpointPolicy

from uopd.torch.attention_dropout import kept_by_seed
from uopd.torch.nodes import is_random

_RECOMPUTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


def _dropout(x: Tensor, chance: float, training: bool | None) -> Any:
    is_recomputed = fx.traceback.get_current_meta().get("recompute") in _RECOMPUTED
    if not is_recomputed or training is False or not 0 < chance < 1:
        return NotImplemented
    kept = kept_by_seed(torch.randint(2**63 - 1, (), device=x.device), x, chance)
    return x * kept * (1 / (1 - chance)), kept


DECOMPOSITIONS = {torch.ops.aten.native_dropout.default: _dropout}


def partition_saving_draws(joint: fx.GraphModule, *args: Any, **options: Any) -> Any:
    for node in joint.graph.nodes:
        if node.meta.get("recompute") in _RECOMPUTED and is_random(node):
            items = [user for user in node.users if user.target is operator.getitem]
            for each in (node, *items):
                each.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return default_partition(joint, *args, **options)
