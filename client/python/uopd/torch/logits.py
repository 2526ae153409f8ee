"""Rewrites a joint graph so that a loss over many classes saves little for backward.

Eager saves the log-softmax, which is often a float32 copy of bfloat16 logits. Here backward computes
it again, from the logits and two numbers for each row. If a linear layer makes the logits and
nothing returns them, they are not saved either, and the compiler never stores them whole
(engine/schedule/chunks).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from uopd.torch.expr import compute_type
from uopd.torch.joint_parts import JointParts
from uopd.torch.nodes import (
    aten,
    base_of,
    compared_exactly,
    example,
    expected_elements,
    is_mutation,
    is_number,
    is_pointwise,
    is_random,
    is_tangent,
    is_view,
    tensors_of,
)
from uopd.torch.origins import in_place_of
from uopd.torch.scores import length

# Below this, saving what eager saves costs little, and lets the user write to the logits.
_LEAST_ELEMENTS = 1 << 18
# The compiler's conditions for running a product in chunks: schedule/chunks/chunk_products.cc, and
# each back end's `least_chunked_bytes`.
_LEAST_CHUNKED_ELEMENTS = {"cpu": 1 << 24, "cuda": 1 << 26}
_LEAST_WIDENING = 6
# Computing the logits again costs a third more products, so it is only for those that strain memory.
_LEAST_RECOMPUTED_ELEMENTS = 1 << 27
_MOST_NODES = 96  # That one loss copies.

_PRODUCTS = (aten.mm.default, aten.addmm.default)
_COPIES = (aten._to_copy.default, aten.clone.default)
_ROW_FUNCTIONS = (aten._log_softmax.default, aten._softmax.default, aten.masked_fill.Scalar)


def save_less_for_losses(joint: fx.GraphModule, is_linear: bool) -> None:
    """`is_linear` says that backward is a linear function of its gradients, as built-in ops' are."""
    products = [x for x in joint.graph.nodes if x.target in _PRODUCTS and _is_wide(x)]
    softmaxes = joint.graph.find_nodes(op="call_function", target=aten._log_softmax.default)
    softmaxes = [x for x in softmaxes if expected_elements(x) >= _LEAST_ELEMENTS]
    if not products and not softmaxes:
        return
    editor = _Editor(joint.graph)
    for product in filter(editor.is_ordinary_forward, products):
        logits = editor.functions_of(product)
        if not logits or (is_linear and editor.differentiate_in_forward(logits)):
            continue
        if expected_elements(product) >= _LEAST_RECOMPUTED_ELEMENTS and not editor.is_compared(
            logits
        ):
            editor.recompute(logits)
    for softmax in filter(editor.is_ordinary_forward, softmaxes):
        editor.split_log_softmax(softmax)
    joint.recompile()


def _is_wide(product: fx.Node) -> bool:
    right: Any = product.args[-1]
    (rows, columns), depth = map(length, example(product).shape), length(example(right).shape[0])
    least = _LEAST_CHUNKED_ELEMENTS.get(example(product).device.type, math.inf)
    return rows * columns >= least and columns >= _LEAST_WIDENING * depth and rows >= 2 * depth


def _is_pure(node: fx.Node) -> bool:
    """Whether it is an ordinary op with one result, or arithmetic on sizes."""
    if is_number(node):
        return node.op == "call_function" and node.target is not aten._local_scalar_dense.default
    is_op = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
    is_tensor = isinstance(example(node), torch.Tensor)
    return is_op and is_tensor and not is_random(node) and not is_mutation(node)


def _works_by_rows(node: fx.Node) -> bool:
    is_listed = node.target in _COPIES or node.target in _ROW_FUNCTIONS
    return _is_pure(node) and (is_pointwise(node) or is_listed or is_view(node))


def _closure(
    starts: Iterable[fx.Node], neighbours: Callable[[fx.Node], Iterable[fx.Node]]
) -> set[fx.Node]:
    """`starts` and all that `neighbours` leads to. Empty if those are too many."""
    found = set(starts)
    pending = list(found)
    while pending and len(found) <= _MOST_NODES:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return set() if pending else found


class _Editor(JointParts):
    def __init__(self, graph: fx.Graph) -> None:
        super().__init__(graph)
        self._graph = graph

    def is_ordinary_forward(self, node: fx.Node) -> bool:
        """Within an activation checkpoint, the user has chosen what to save."""
        return node in self.forward and "recompute" not in node.meta

    def is_compared(self, nodes: set[fx.Node]) -> bool:
        return not nodes.isdisjoint(compared_exactly(self._graph, self.forward))

    def functions_of(self, product: fx.Node) -> set[fx.Node]:
        """The product and the forward nodes of its size that follow from it.

        Empty unless they are cheap, and end only in reductions and gathers, as a loss does.
        """

        def large_users(node: fx.Node) -> list[fx.Node]:
            return [x for x in node.users if 2 * expected_elements(x) > expected_elements(product)]

        logits = _closure([product], lambda x: self.forward.intersection(large_users(x)))
        users = {user for node in logits for user in node.users if not self.is_backward(user)}
        is_loss = all(map(_works_by_rows, logits - {product})) and not any(
            user.op == "output" or is_mutation(user) or user.target in _PRODUCTS for user in users
        )
        return logits if is_loss and logits.isdisjoint(self.returned) else set()

    def differentiate_in_forward(self, logits: set[fx.Node]) -> bool:
        """Has forward take a gradient of 1 back through the logits, and backward scale the results.

        That needs a scalar loss, and a type in which the unscaled gradients do not underflow.
        """
        size = max(map(expected_elements, logits))

        def large_users(node: fx.Node) -> list[fx.Node]:
            users = filter(self.is_backward, node.users)
            return [
                x for x in users if 2 * expected_elements(x) > size and x.target not in _PRODUCTS
            ]

        large = _closure(logits, large_users)
        ends = {user for node in large for user in node.users if user not in self.forward}
        cone = _closure(ends, lambda node: filter(self.is_backward, node.all_input_nodes))
        tangents = list(filter(is_tangent, cone))
        if len(tangents) != 1 or example(tangents[0]).dim() != 0:
            return False
        nodes = sorted(cone - {tangents[0]})
        types = {x.dtype for node in large | cone for x in tensors_of(node)}
        if not all(map(_is_pure, nodes)) or torch.float16 in types:
            return False
        scale, scaled = tangents[0], {tangents[0]}
        for node in nodes:
            if not is_number(node) and not scaled.isdisjoint(node.all_input_nodes):
                scaled.add(node)
        results = [x for x in nodes if x in ends and not cone.issuperset(x.users)]
        if not all(x in scaled and expected_elements(x) for x in results):
            return False

        options = {"dtype": example(scale).dtype, "device": example(scale).device}
        with self._graph.inserting_before(max(self.forward).next), example(scale).fake_mode:
            copies = {scale: self._add(True, aten.full.default, [], 1, **options)}
            for node in nodes:
                copies[node] = self._copy(node, copies, True)
        for node in results:
            copies[node].meta["recompute"] = CheckpointPolicy.MUST_SAVE
            with in_place_of(node), example(scale).fake_mode:
                product = self._add(False, aten.mul.Tensor, copies[node], scale)
                # Ignored labels give zeros even if the scale is infinite, as it is after a division
                # by the count of the others.
                is_zero = self._add(False, aten.eq.Scalar, copies[node], 0)
                product = self._add(False, aten.masked_fill.Scalar, product, is_zero, 0)
                product = self._converted(False, product, example(node).dtype)
            node.replace_all_uses_with(product, lambda user: user not in cone)
        self._erase_unused(nodes)
        return True

    def recompute(self, nodes: Collection[fx.Node]) -> None:
        """Makes backward read its own copies of these forward nodes."""
        users = sorted({x for node in nodes for x in node.users if self.is_backward(x)})
        sources = {base_of(x) for node in nodes for x in node.all_input_nodes}
        if not users or not sources.isdisjoint(self.written):
            return
        copies: dict[fx.Node, fx.Node] = {}
        with self._graph.inserting_before(users[0]):
            for node in sorted(nodes):
                copies[node] = self._copy(node, copies, False)
        for user in users:
            for source in copies.keys() & user.all_input_nodes:
                user.replace_input_with(source, copies[source])
        self._erase_unused(list(copies.values()))

    def split_log_softmax(self, node: fx.Node) -> None:
        """Spells it as (x - peak) - log(total), which backward repeats from the narrowest x."""
        views = _closure([node], lambda x: self.forward.intersection(filter(is_view, x.users)))
        is_saved = any(self.is_backward(user) for view in views for user in view.users)
        if not is_saved or node in self.returned:
            return
        x, axes, dtype = node.all_input_nodes[0], [node.args[1]], example(node).dtype
        with in_place_of(node), example(node).fake_mode:
            wide = self._converted(True, x, compute_type(dtype))
            peak = self._add(True, aten.amax.default, wide, axes, True)
            shifted = self._add(True, aten.sub.Tensor, wide, peak)
            powers = self._add(True, aten.exp.default, shifted)
            total = self._add(True, aten.sum.dim_IntList, powers, axes, True)
            result = self._add(
                True, aten.sub.Tensor, shifted, self._add(True, aten.log.default, total)
            )
            result = self._converted(True, result, dtype)
            if not torch._prims_common.is_contiguous_or_false(example(result)):
                layout = torch.contiguous_format
                result = self._add(True, aten.clone.default, result, memory_format=layout)
        node.replace_all_uses_with(result)
        self.forward.remove(node)
        self._graph.erase_node(node)

        def repeated_sources(user: fx.Node) -> list[fx.Node]:
            source = user.all_input_nodes[0]
            return [source] if user > shifted or _loses_nothing(source) else []

        self.recompute(_closure([result], repeated_sources) | (views - {node}))

    def _add(self, is_forward: bool, op: Any, *args: Any, **options: Any) -> fx.Node:
        node = self._graph.call_function(op, args, options)
        node.meta["val"] = op(*fx.node.map_arg(args, example), **options)
        return self.place(node, is_forward)

    def _converted(self, is_forward: bool, x: fx.Node, dtype: torch.dtype) -> fx.Node:
        if example(x).dtype == dtype:
            return x
        return self._add(is_forward, aten._to_copy.default, x, dtype=dtype)

    def _copy(self, node: fx.Node, copies: dict[fx.Node, fx.Node], is_forward: bool) -> fx.Node:
        return self.place(self._graph.node_copy(node, lambda x: copies.get(x, x)), is_forward)

    def _erase_unused(self, nodes: list[fx.Node]) -> None:
        for node in reversed(nodes):
            if not node.users:
                self._graph.erase_node(node)


def _loses_nothing(node: fx.Node) -> bool:
    """Whether the node only views, copies or widens its argument, which is as good to save."""
    if node.target not in _COPIES and not (is_view(node) and _is_pure(node)):
        return False
    source, result = example(node.all_input_nodes[0]), example(node)
    is_no_larger = source.element_size() <= result.element_size() and source.device == result.device
    return (
        is_no_larger
        and node.target is not aten.as_strided.default
        and 2 * expected_elements(node) > expected_elements(node.all_input_nodes[0])
    )
