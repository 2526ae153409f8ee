"""Random ops within an activation checkpoint.

PyTorch would draw their numbers again by restoring its generator, which only eager ops can do. Here
the forward graph saves whatever it draws, which for dropout is only a seed (seeded_dropout.py).
"""

from __future__ import annotations

import operator
from typing import Any

from torch import fx
from torch._functorch.partitioners import default_partition
from torch.utils.checkpoint import CheckpointPolicy

from uopd.torch.nodes import is_random

RECOMPUTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


def partition_saving_draws(joint: fx.GraphModule, *args: Any, **options: Any) -> Any:
    for node in joint.graph.nodes:
        if node.meta.get("recompute") in RECOMPUTED and is_random(node):
            items = [user for user in node.users if user.target is operator.getitem]
            for each in (node, *items):
                each.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return default_partition(joint, *args, **options)
