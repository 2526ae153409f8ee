"""Attention that is written by hand: backward computes its weights again, instead of saving them.

Saved weights would be an output of the forward graph, quadratic in the length. Without that output,
the compiler computes them a block at a time in both graphs, as it does for PyTorch's own op.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import torch
from torch import fx

from uopd.torch.nodes import aten, base_of, example, is_mutation, is_random, is_view, tensors_of

# The compiler's conditions for computing scores in blocks: engine/kernel/families/attention.h.
_LEAST_BYTES = 16 << 20
_DEEPEST_SUM = 256
_MOST_NODES = 48  # In one set of scores, and in a row of constants.

_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.baddbmm.default)
_SAME_SIZE = (aten._softmax, aten._safe_softmax, aten._to_copy, aten.clone, aten.masked_fill)


def recompute_scores(joint: fx.GraphModule) -> None:
    """Gives the backward part of a joint graph its own copy of the nodes that make large scores."""
    forward = [x for x in joint.graph.nodes if x.meta.get("partitioner_tag") == "is_forward"]
    starts = list(filter(_makes_scores, forward))
    if not starts:
        return
    in_forward = {node for node in joint.graph.nodes if not node > forward[-1]}
    # What no tensor input affects, such as a causal mask, and how many ops lead up to each.
    constants: dict[fx.Node, int] = {}
    for node in forward:
        sources = filter(tensors_of, node.all_input_nodes)
        depth = 1 + max((constants.get(x, _MOST_NODES) for x in sources), default=0)
        is_op = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
        if is_op and not is_random(node) and depth <= _MOST_NODES:
            constants[node] = depth
    copier = _Copier(joint.graph, in_forward, constants)
    for start in starts:
        copier.recompute(_functions_of(start, in_forward))
    joint.recompile()


def _length(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else size.node.hint or 0


def _elements(node: fx.Node) -> int:
    return max((math.prod(map(_length, x.shape)) for x in tensors_of(node)), default=0)


def _makes_scores(node: fx.Node) -> bool:
    if node.target not in _PRODUCTS or not example(node).is_cpu:
        return False
    depth = _length(example(node.args[-1]).shape[-2])
    shorter = min(map(_length, example(node).shape[-2:]))
    is_shallow = depth <= _DEEPEST_SUM and shorter >= depth * max(4, depth // 16)
    return is_shallow and 4 * _elements(node) >= _LEAST_BYTES


def _functions_of(start: fx.Node, in_forward: Collection[fx.Node]) -> set[fx.Node]:
    """`start` and the cheap functions of it. Empty if something as large is kept in any case."""
    size, scores, pending = _elements(start), {start}, [start]
    while pending:
        for user in pending.pop().users:
            if user.op == "output" or is_mutation(user) or len(scores) > _MOST_NODES:
                return set()
            if user in scores or user not in in_forward or _elements(user) < size:
                continue
            is_pointwise = torch.Tag.pointwise in getattr(user.target, "tags", ())
            is_cheap = is_pointwise or getattr(user.target, "overloadpacket", None) in _SAME_SIZE
            if is_random(user) or not (is_cheap or is_view(user)):
                return set()
            scores.add(user)
            pending.append(user)
    return scores


class _Copier:
    def __init__(
        self, graph: fx.Graph, in_forward: set[fx.Node], constants: Collection[fx.Node]
    ) -> None:
        self._graph, self._in_forward, self._constants = graph, in_forward, constants
        self._copies: dict[fx.Node, fx.Node] = {}
        self._snapshots: dict[fx.Node, fx.Node] = {}
        read = (x for node in filter(self._is_backward, graph.nodes) for x in node.all_input_nodes)
        written = {node.all_input_nodes[0] for node in filter(is_mutation, graph.nodes)}
        self._saved = set(map(base_of, read)) - written
        self._returned = set(map(base_of, graph.output_node().all_input_nodes))

    def recompute(self, scores: set[fx.Node]) -> None:
        """Makes backward read copies of the scores, and of the constant masks that go into them."""
        masks = {x for node in scores for x in node.all_input_nodes if x in self._constants}
        uses = [(user, x) for x in scores | masks for user in x.users if self._is_backward(user)]
        for user, source in sorted(uses):
            user.replace_input_with(source, self._copy(source, scores, user))

    def _is_backward(self, node: fx.Node) -> bool:
        """The forward pass's writes to its inputs stand at the end of the joint graph."""
        return node not in self._in_forward and node.op != "output" and not is_mutation(node)

    def _copy(self, node: fx.Node, scores: Collection[fx.Node], before: fx.Node) -> fx.Node:
        if not tensors_of(node):
            return node
        # as_strided depends on where its argument lies in memory, which a snapshot does not keep.
        is_plain_view = is_view(node) and node.target is not aten.as_strided.default
        if node not in scores and node not in self._constants and not is_plain_view:
            return self._snapshot(node)
        if node not in self._copies or self._copies[node] > before:
            sources = {x: self._copy(x, scores, before) for x in node.all_input_nodes}
            with self._graph.inserting_before(before):
                self._copies[node] = self._graph.node_copy(node, sources.__getitem__)
            self._copies[node].meta["partitioner_tag"] = "is_backward"
        return self._copies[node]

    def _snapshot(self, node: fx.Node) -> fx.Node:
        """A tensor to save. Eager lets the user write to one that it does not save itself."""
        base = base_of(node)
        is_exposed = base.op != "call_function" or base in self._returned
        if not is_exposed or base in self._saved:
            return node
        if node not in self._snapshots:
            with self._graph.inserting_before(min(node.users)):
                snapshot = self._snapshots[node] = self._graph.call_function(
                    aten.clone.default, (node,)
                )
            with example(node).fake_mode:
                snapshot.meta.update(val=example(node).clone(), partitioner_tag="is_forward")
            self._in_forward.add(snapshot)
        return self._snapshots[node]
