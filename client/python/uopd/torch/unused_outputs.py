"""Backward passes that reach only some of a graph's outputs, such as a loss but not the logits.

Eager skips the ops behind the others. AOTAutograd runs them on gradients of zero, which gives NaN
where a derivative is infinite, and fails if a tensor that only they need has been written to. So a
hook notes which gradients are missing, and the backward graph is compiled without their ops.
"""

from __future__ import annotations

import contextlib
import copy
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import PlainAOTOutput

from uopd.torch.nodes import aten, example, is_mutation, is_tangent

# These take only their argument's shape, so their results need not be zero where it is.
_SHAPE_ONLY = re.compile(r"aten\.(new_\w+|\w+_like|sym_\w+|fill)\.\w+")
_BUILT_IN_MODULES = ("torch", "_operator", "operator", "builtins", "math")


def has_only_built_in_gradients(module: fx.GraphModule) -> bool:
    """Of one of Dynamo's graphs. A custom backward may make something of a gradient of zero."""
    graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
    functions = {x.target for graph in graphs for x in graph.nodes if x.op == "call_function"}
    return all(map(_is_built_in, functions))


def _is_built_in(function: Any) -> bool:
    if isinstance(function, torch._ops.HigherOrderOperator):
        return function.name() == "tag_activation_checkpoint"
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(function).startswith("aten.")
    return (getattr(function, "__module__", None) or "torch").partition(".")[0] in _BUILT_IN_MODULES


def prunable_outputs(joint: fx.GraphModule, backward: fx.GraphModule) -> dict[str, int]:
    """For each gradient that may be missing, its output's position among those that the user gets."""
    tangents = list(filter(is_tangent, joint.graph.nodes))
    if len(tangents) < 2 or any(map(is_mutation, backward.graph.nodes)):
        return {}
    outputs = {x.name: getattr(x.meta.get("desc"), "output", None) for x in tangents}
    return {name: x.idx for name, x in outputs.items() if isinstance(x, PlainAOTOutput)}


class UnusedOutputs:
    """For one pair of forward and backward graphs. Gradients go by their placeholders' names."""

    def __init__(self, backward: fx.GraphModule, prunable: dict[str, int]) -> None:
        self._outputs = prunable
        self._slots: dict[str, int] = {}  # Positions among the autograd node's gradients.
        self._backwards: dict[frozenset[str], tuple[fx.GraphModule, list[int]]]
        self._backwards = {frozenset(): (backward, [])}
        self._thread = threading.local()

    def watch(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        if not self._outputs:
            return forward
        first = min(self._outputs.values())

        def watched(*args: Any) -> Any:
            results = forward(*args)
            if (node := results[first].grad_fn) is not None:
                if not self._slots:
                    self._slots = {name: results[i].output_nr for name, i in self._outputs.items()}
                node.register_prehook(self._before_backward)
            return results

        return watched

    def missing(self) -> frozenset[str]:
        """The gradients that this thread's present backward pass lacks."""
        return getattr(self._thread, "missing", frozenset())

    def likely_missing(self) -> frozenset[str]:
        """If some outputs are scalars, backward mostly starts from those alone."""
        inputs = self.backward_without(frozenset()).graph.find_nodes(op="placeholder")
        larger = frozenset(x.name for x in inputs if x.name in self._outputs and example(x).dim())
        return larger if len(larger) < len(self._outputs) else frozenset()

    def backward_without(self, missing: frozenset[str]) -> fx.GraphModule:
        if missing not in self._backwards:
            backward = _pruned(self.backward_without(frozenset()), missing)
            self._backwards[missing] = backward, _unread_saved_tensors(backward.graph)
        return self._backwards[missing][0]

    def _before_backward(self, gradients: Sequence[torch.Tensor | None]) -> None:
        missing = frozenset([name for name, i in self._slots.items() if gradients[i] is None])
        self._thread.missing = missing
        self.backward_without(missing)
        unread = self._backwards[missing][1]
        # Autograd does not check the version of a tensor that has hooks. These cannot be taken off
        # again, so they are not for a graph that is kept for another backward pass.
        if unread and not torch._C._autograd._get_current_graph_task_keep_graph():
            saved = torch._C._current_autograd_node()._raw_saved_tensors
            for i in unread:
                with contextlib.suppress(RuntimeError):  # It has the user's hooks already.
                    saved[i].register_hooks(_unchanged, _unchanged)


def _unchanged(x: torch.Tensor) -> torch.Tensor:
    return x


def _unread_saved_tensors(backward: fx.Graph) -> list[int]:
    inputs = backward.find_nodes(op="placeholder")
    saved = [x for x in inputs if isinstance(example(x), torch.Tensor) and not is_tangent(x)]
    return [i for i, node in enumerate(saved) if not node.users]


def _pruned(backward: fx.GraphModule, missing: frozenset[str]) -> fx.GraphModule:
    """A backward graph is linear in its gradients, so what comes only from missing ones is zero."""
    graph = copy.deepcopy(backward.graph)
    output = graph.output_node()
    is_zero: dict[fx.Node, bool] = {}  # For the nodes that come from any gradient.
    for node in graph.nodes:
        sources = [is_zero[x] for x in node.all_input_nodes if x in is_zero]
        if is_tangent(node):
            is_zero[node] = node.name in missing
        elif sources and node is not output and not _SHAPE_ONLY.fullmatch(str(node.target)):
            is_zero[node] = all(sources)
    output.args = fx.node.map_arg(output.args, lambda node: None if is_zero.get(node) else node)
    for node in filter(is_zero.get, is_zero):
        for user in [user for user in node.users if not is_zero.get(user)]:
            with graph.inserting_before(user):
                user.replace_input_with(node, _zeros_like(graph, example(node)))
    graph.eliminate_dead_code()
    return fx.GraphModule(backward, graph)


def _zeros_like(graph: fx.Graph, value: torch.Tensor) -> fx.Node:
    def size(length: Any) -> Any:
        if isinstance(length, int):
            return length
        node = graph.call_function(int)  # Never called: sizes are computed from their examples.
        node.meta["val"] = length
        return node

    options = {"dtype": value.dtype, "device": value.device}
    zeros = graph.call_function(aten.zeros.default, (list(map(size, value.shape)),), options)
    zeros.meta["val"] = value
    return zeros
