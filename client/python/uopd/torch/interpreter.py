"""Runs a segment's nodes in eager PyTorch, in place of its program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from uopd.torch.nodes import example, is_mutation, is_number, is_view
from uopd.torch.sizes import Symbol, substitute, unwrap
from uopd.torch.variant import with_strides


class Interpreter:
    """For one set of sizes. Every tensor gets the strides that tracing saw, as from a program.

    The graph's views are valid only for those strides, and eager's kernels may choose others.
    """

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        inputs: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        values: Mapping[Symbol, int],
    ) -> None:
        self._nodes, self._inputs, self._outputs = nodes, inputs, outputs
        sources = {source: node for node in nodes for source in node.all_input_nodes}
        self._numbers = {x: substitute(unwrap(example(x)), values) for x in sources if is_number(x)}
        self._last_readers = {x: sources[x] for x in sources.keys() - set(outputs)}
        mutated = {node.args[0] for node in nodes if is_mutation(node)}
        made = [node for node in nodes if not is_view(node) and not is_mutation(node)]
        self._strides = {
            node: tuple([substitute(unwrap(stride), values) for stride in example(node).stride()])
            for node in (*inputs, *made)
            if isinstance(example(node), torch.Tensor) and node not in mutated
        }

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        results = dict(self._numbers)
        with torch._C._DisableAutocast():  # The graph has its casts already.
            for node, x in zip(self._inputs, inputs, strict=True):
                results[node] = self._as_traced(node, x)
            for node in self._nodes:
                args, options = fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
                results[node] = self._as_traced(node, node.target(*args, **options))
                for source in node.all_input_nodes:
                    if self._last_readers.get(source) is node:
                        del results[source]
        return [results[node] for node in self._outputs]

    def _as_traced(self, node: fx.Node, x: Any) -> Any:
        strides = self._strides.get(node)
        if strides is None or x is None or x.stride() == strides or x.dim() != len(strides):
            return x
        return with_strides(x, strides)
