"""Splits the softmax of attention that is written by hand, as fused attention kernels do.

Backward then needs only a few numbers for each row, and no reduction along the scores. So it can
take the scores by either side, in one pass.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import fx

from uopd.torch.expr import compute_type
from uopd.torch.nodes import aten, example
from uopd.torch.scores import length

SOFTMAXES = (aten._softmax.default, aten._safe_softmax.default)
_PRODUCTS = (aten.mm.default, aten.bmm.default)
_ALIASES = (aten.alias.default, aten.detach.default)
# These keep the rows and their order, if they keep the rows' length and number.
_REARRANGEMENTS = (aten.view, aten._unsafe_view, aten.expand, aten.clone, aten._to_copy)


def split_softmax(softmax: fx.Node, saved: Callable[[fx.Node], fx.Node]) -> None:
    """Rewrites the node and its gradient in a joint graph. `saved` gives what backward may read."""
    scores, result = softmax.all_input_nodes[0], example(softmax)
    is_dense = [*map(length, example(scores).stride())] == [*map(length, result.stride())]
    if not is_dense or softmax.args[1] not in (-1, result.ndim - 1):
        return
    for gradient in _gradients_of(softmax):
        _take_row_sums_from_the_output(gradient, softmax, saved)

    call = _Inserter(softmax)
    is_safe = softmax.target is aten._safe_softmax.default
    x = call.cast(call.cast(scores, result.dtype), compute_type(result.dtype))
    peak = call(aten.amax.default, x, [-1], True)
    peak = call.replaced(peak, -math.inf, 0) if is_safe else peak
    powers = call(aten.exp.default, call(aten.sub.Tensor, x, peak))
    total = call(aten.sum.dim_IntList, powers, [-1], True)
    total = call.replaced(total, 0, 1) if is_safe else total
    call.finish(call(aten.div.Tensor, powers, total))


class _Inserter:
    """Adds the nodes that take the place of one."""

    def __init__(self, node: fx.Node) -> None:
        self._node = node

    def __call__(self, op: Any, *args: Any, **options: Any) -> fx.Node:
        with self._node.graph.inserting_before(self._node):
            added = self._node.graph.call_function(op, args, options)
        with example(self._node).fake_mode:
            value = op(*fx.map_arg(args, example), **options)
        added.meta = {k: v for k, v in self._node.meta.items() if k != "tensor_meta"}
        added.meta["val"] = value
        return added

    def cast(self, x: fx.Node, dtype: torch.dtype) -> fx.Node:
        return x if example(x).dtype == dtype else self(aten._to_copy.default, x, dtype=dtype)

    def widened(self, x: fx.Node) -> fx.Node:
        return self.cast(x, compute_type(example(x).dtype))

    def replaced(self, x: fx.Node, old: float, new: float) -> fx.Node:
        return self(aten.masked_fill.Scalar, x, self(aten.eq.Scalar, x, old), new)

    def finish(self, result: fx.Node) -> None:
        self._node.replace_all_uses_with(self.cast(result, example(self._node).dtype))
        self._node.graph.erase_node(self._node)


def _gradients_of(node: fx.Node) -> list[fx.Node]:
    """The softmax gradients that take `node` as their forward result."""
    found = []
    for user in node.users:
        if user.target in _ALIASES:
            found += _gradients_of(user)
        elif user.target is aten._softmax_backward_data.default and user.args[1] is node:
            found.append(user)
    return found


def _unaliased(node: Any) -> Any:
    while isinstance(node, fx.Node) and node.target in _ALIASES:
        node = node.args[0]
    return node


def _rows(node: fx.Node) -> str:
    """Equal only if both the length and the number of rows are equal for all sizes."""
    x = example(node)
    return f"{x.is_floating_point()} {x.device} {x.numel()} {x.shape[-1:]}"


def _origin(node: fx.Node) -> tuple[fx.Node, Counter[Hashable]]:
    """The node of which this is a multiple, element by element, and the factors."""
    factors: Counter[Hashable] = Counter()
    while node.all_input_nodes and node.args[0] is node.all_input_nodes[0]:
        source = node.all_input_nodes[0]
        scales = node.target in (aten.mul.Tensor, aten.native_dropout_backward.default)
        keeps = getattr(node.target, "overloadpacket", None) in _REARRANGEMENTS
        if not (scales or keeps or node.target in _ALIASES) or _rows(source) != _rows(node):
            break
        if scales:
            factors.update((_unaliased(x), str(example(node).shape)) for x in node.args[1:])
        node = source
    return node, factors


def _transposed_from(node: fx.Node) -> fx.Node | None:
    """The batch of matrices of which the node is the transpose."""
    rank = example(node).ndim
    swaps: dict[Any, list[Any]] = {
        aten.t.default: [()],
        aten.transpose.int: [(rank - 2, rank - 1), (-2, -1), (-1, -2)],
        aten.permute.default: [([*range(rank - 2), rank - 1, rank - 2],)],
    }
    return _unaliased(node.args[0]) if node.args[1:] in swaps.get(node.target, ()) else None


def _take_row_sums_from_the_output(
    gradient: fx.Node, softmax: fx.Node, saved: Callable[[fx.Node], fx.Node]
) -> None:
    """Where the weights p only give o = p @ v, and so get the gradient g @ v.T:

    sum(p * (g @ v.T), -1)  ->  sum(g * o, -1)

    That also holds if both are multiplied by the same factors, as dropout's are.
    """
    of_weights, weights = (gradient.all_input_nodes[i] for i in (0, -1))
    product, factors = _origin(of_weights)
    if product.target not in _PRODUCTS:
        return
    of_output, values = product.all_input_nodes[0], _transposed_from(product.all_input_nodes[-1])
    outputs = [
        user
        for user in (values.users if values else ())
        if user.target is product.target
        and user.args[1] is values
        and str(example(user).shape) == str(example(of_output).shape)
        and _origin(user.all_input_nodes[0]) == (softmax, factors)
    ]
    if not outputs:
        return
    call = _Inserter(gradient)
    terms = call(aten.mul.Tensor, call.widened(of_output), call.widened(saved(outputs[0])))
    sizes = [
        size if isinstance(size, int) else call(aten.sym_size.int, of_weights, axis)
        for axis, size in enumerate(example(of_weights).shape[:-1])
    ]
    sums = call(aten.view.default, call(aten.sum.dim_IntList, terms, [-1]), [*sizes, 1])
    centred = call(aten.sub.Tensor, call.widened(of_weights), sums)
    call.finish(call(aten.mul.Tensor, call.widened(weights), centred))
