"""Attention that is written by hand: backward computes its weights again, instead of saving them.

Saved weights would be an output of the forward graph, quadratic in the length. Without that output,
the compiler computes them a block at a time in both graphs, as it does for PyTorch's own op.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from torch import fx

from uopd.torch.joint_parts import JointParts, is_tagged_forward
from uopd.torch.nodes import (
    aten,
    base_of,
    compared_exactly,
    example,
    expected_elements,
    is_mutation,
    is_pointwise,
    is_random,
    is_view,
    tensors_of,
)
from uopd.torch.scores import are_scores, length
from uopd.torch.split_softmax import SOFTMAXES, split_softmax

_MOST_NODES = 48  # In one set of scores, and in a row of those that make a mask.

_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.baddbmm.default)
_SAME_SIZE = (aten._softmax, aten._safe_softmax, aten._to_copy, aten.clone, aten.masked_fill)


def recompute_scores(joint: fx.GraphModule) -> None:
    """Gives the backward part of a joint graph its own copy of the nodes that make large scores."""
    starts = [x for x in joint.graph.nodes if is_tagged_forward(x) and _makes_scores(x)]
    if not starts:
        return
    copier = _Copier(joint.graph)
    for start in starts:
        for node in sorted(_functions_of(start, copier.forward)):
            if node.target in SOFTMAXES:
                split_softmax(node, copier.snapshot)
    copier = _Copier(joint.graph)
    compared = compared_exactly(joint.graph, copier.forward)
    for start in starts:
        side = math.prod(map(length, example(start).shape[-2:]))
        scores = _functions_of(start, copier.forward)
        if not _may_round_differently(scores & compared, scores, copier.forward):
            copier.recompute(scores, side)
    joint.recompile()


def _makes_scores(node: fx.Node) -> bool:
    return node.target in _PRODUCTS and are_scores(example(node), example(node.args[-1]).shape[-2])


def _fuses_with_scores(node: fx.Node) -> bool:
    is_listed = getattr(node.target, "overloadpacket", None) in _SAME_SIZE
    return (is_pointwise(node) or is_listed or is_view(node)) and not is_random(node)


def _functions_of(start: fx.Node, in_forward: Collection[fx.Node]) -> set[fx.Node]:
    """`start` and the cheap functions of it. Empty if something as large is kept in any case."""
    size, scores, pending = expected_elements(start), {start}, [start]
    while pending:
        for user in pending.pop().users:
            if user.op == "output" or is_mutation(user) or len(scores) > _MOST_NODES:
                return set()
            if user in scores or user not in in_forward or expected_elements(user) < size:
                continue
            if not _fuses_with_scores(user):
                return set()
            scores.add(user)
            pending.append(user)
    return scores


def _may_round_differently(
    values: set[fx.Node], scores: set[fx.Node], in_forward: Collection[fx.Node]
) -> bool:
    """Whether a step on the way to `values` has a second use in forward, which its copy may lack."""
    steps = [x for x in scores if any(x < value for value in values)]
    return any(sum(x in in_forward and bool(tensors_of(x)) for x in s.users) > 1 for s in steps)


def _made_from_small_tensors(
    mask: fx.Node, side: int, constants: Collection[fx.Node]
) -> set[fx.Node]:
    """The nodes of at least `side` elements behind a mask, such as dropout's or one for padding.

    Empty if any of them is an input, or is dear to compute.
    """
    large: set[fx.Node] = set()
    pending = [mask]
    while pending:
        node = pending.pop()
        if node in large or node in constants or expected_elements(node) < side:
            continue
        if not _fuses_with_scores(node) or len(large) == _MOST_NODES:
            return set()
        large.add(node)
        pending += node.all_input_nodes
    return large


class _Copier(JointParts):
    def __init__(self, graph: fx.Graph) -> None:
        super().__init__(graph)
        self._graph = graph
        # What no tensor input affects, such as a causal mask, and how many ops lead up to each.
        self._constants: dict[fx.Node, int] = {}
        for node in filter(is_tagged_forward, graph.nodes):
            sources = filter(tensors_of, node.all_input_nodes)
            depth = 1 + max((self._constants.get(x, _MOST_NODES) for x in sources), default=0)
            is_op = getattr(node.target, "namespace", None) == "aten"
            if is_op and not is_random(node) and depth <= _MOST_NODES:
                self._constants[node] = depth
        self._copies: dict[fx.Node, fx.Node] = {}
        self._snapshots: dict[fx.Node, fx.Node] = {}
        read = (x for node in filter(self.is_backward, graph.nodes) for x in node.all_input_nodes)
        self._saved = set(map(base_of, read)) - self.written

    def recompute(self, scores: set[fx.Node], side: int) -> None:
        """Makes backward read copies of the scores, and of the masks that go into them.

        `side` is the size of one matrix of scores.
        """
        # The first node's factors are not masks.
        inputs = {x for node in sorted(scores)[1:] for x in node.all_input_nodes} - scores
        masks = {x for x in inputs if x in self._constants}
        for node in inputs - masks:
            masks |= _made_from_small_tensors(node, side, self._constants)
        masks |= {x for node in masks for x in node.users if is_view(x) and x in self.forward}
        copied = scores | masks
        uses = [(user, x) for x in copied for user in x.users if self.is_backward(user)]
        for user, source in sorted(uses):
            user.replace_input_with(source, self._copy(source, copied, user))

    def _copy(self, node: fx.Node, copied: Collection[fx.Node], before: fx.Node) -> fx.Node:
        if not tensors_of(node):
            return node
        # as_strided depends on where its argument lies in memory, which a snapshot does not keep.
        is_plain_view = is_view(node) and node.target is not aten.as_strided.default
        if node not in copied and node not in self._constants and not is_plain_view:
            return self.snapshot(node)
        if node not in self._copies or self._copies[node] > before:
            sources = {x: self._copy(x, copied, before) for x in node.all_input_nodes}
            with self._graph.inserting_before(before):
                copy = self._graph.node_copy(node, sources.__getitem__)
            self._copies[node] = self.place(copy, is_forward=False)
        return self._copies[node]

    def snapshot(self, node: fx.Node) -> fx.Node:
        """A tensor to save. Eager lets the user write to one that it does not save itself."""
        base = base_of(node)
        is_exposed = base.op != "call_function" or base in self.returned
        if not is_exposed or base in self._saved:
            return node
        if node not in self._snapshots:
            place = node.next if node.op == "call_function" else min(node.users)
            with self._graph.inserting_before(place):
                snapshot = self._snapshots[node] = self._graph.call_function(
                    aten.clone.default, (node,)
                )
            with example(node).fake_mode:
                snapshot.meta["val"] = example(node).clone()
            self.place(snapshot, is_forward=True)
        return self._snapshots[node]
