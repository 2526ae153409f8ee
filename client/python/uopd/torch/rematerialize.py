"""Rewrites a joint graph so that backward recomputes elementwise results instead of saving them.

Eager saves the operands of each op: for a GELU written by hand, five tensors. Here forward saves the
GELU's input alone, and the rest are computed again inside the kernel that needs them.

The user may write to any input or output that eager does not save, and gets an error for writing to
one that it does. So backward goes on reading just those of them that it read before, and gets a
copy of any other.
"""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Collection, Iterator

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from uopd.torch.attention import arguments_by_name
from uopd.torch.joint_parts import JointParts
from uopd.torch.min_cut import Options, cheapest_to_recompute
from uopd.torch.nodes import (
    aten,
    base_of,
    compared_exactly,
    example,
    expected_bytes,
    expected_value,
    is_complex,
    is_lazy,
    is_number,
    is_pointwise,
    is_random,
    is_view,
    tensors_of,
)
from uopd.torch.translate import UnsupportedNode, check_supported

# Costs are in bytes of memory traffic. Holding a byte until backward costs this many of them: little,
# unless eager's saved activations are large for the device. Above 1, even a product's operand is
# recomputed, although backward must then store it.
_HOLDING_COST, _HOLDING_COST_IF_LARGE = 0.25, 2.0
_LARGE_BYTES = {"cpu": 1 << 27, "cuda": 1 << 31}
_LEAST_BYTES = 1 << 15  # A graph that saves less is left as it is.
_OP_COST, _TRANSCENDENTAL_COST = 1 / 16, 1 / 2  # For each element.
_LONGEST_CHAIN = 24
_LEAST_EXPANSION = 16  # A mask is at least this many times as large as what it is computed from.

_COPIES = (aten._to_copy, aten.clone, aten.masked_fill, aten.tril, aten.triu, aten.cat)
_CONSTANTS = (aten.arange, aten.full, aten.ones, aten.zeros, aten.scalar_tensor)
_TRANSCENDENTAL = re.compile(
    r"a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(\d.*|it|addexp.*)?|erf.*|.*gamma|sigmoid|softplus"
    r"|[gs]?[ei]lu|mish|special_.*"
)
_PRODUCTS = re.compile(r".*(mm|conv|attention).*")


def rematerialize(joint: fx.GraphModule) -> None:
    tags = {node.meta.get("recompute") for node in joint.graph.nodes}
    if tags - {None, CheckpointPolicy.MUST_SAVE}:
        return  # With an activation checkpoint, the user has chosen what to save.
    forward = _Forward(joint.graph)
    if forward.saved_bytes.total() < _LEAST_BYTES:
        return
    needed = [node for node in forward.readers if node not in forward.exposed]
    if recomputed := cheapest_to_recompute(needed, forward.options_of):
        snapshots = forward.add_snapshots({x for node in recomputed for x in _operands(node)})
        _copy_into_backward(joint.graph, recomputed, forward.readers, snapshots)
        joint.recompile()


def _name_of(node: fx.Node) -> str:
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")


def _is_product(node: fx.Node) -> bool:
    return bool(_PRODUCTS.fullmatch(_name_of(node)))


def _is_loaded_by(node: fx.Node, product: fx.Node) -> bool:
    """Whether it must be in memory. Attention computes its mask, and reads a copy's source."""
    if "attention" not in _name_of(product):
        return True
    given = arguments_by_name(product.target, product.args, product.kwargs)
    mask = given.get("attn_bias", given.get("attn_mask"))
    is_mask = isinstance(mask, fx.Node) and node is base_of(mask)
    return not is_mask and node.target is not aten.clone.default


def _operands(node: fx.Node) -> list[fx.Node]:
    """The tensors that it reads, itself or through views."""
    return [base_of(x) for x in node.all_input_nodes if tensors_of(x)]


def _users(node: fx.Node) -> Iterator[fx.Node]:
    """Those that read its values, through any views."""
    pending = [node]
    while pending:
        for user in pending.pop().users:
            if is_view(user):
                pending.append(user)
            elif not is_number(user) or user.target is aten._local_scalar_dense.default:
                yield user


def _can_recompute(node: fx.Node, is_constant: bool) -> bool:
    op = getattr(node.target, "overloadpacket", None)
    # A mask may look its positions up in an arange. Saved, they would hide which scores it rules out.
    is_copy = op in _COPIES or (is_constant and op is aten.index)
    if not (is_pointwise(node) or is_copy or op in _CONSTANTS) or "recompute" in node.meta:
        return False
    if not isinstance(example(node), torch.Tensor) or not expected_bytes(node):
        return False
    if is_random(node) or is_complex(node) or node.kwargs.get("pin_memory"):
        return False
    for source in node.all_input_nodes:
        if is_lazy(source) or any(x.device != example(node).device for x in tensors_of(source)):
            return False
        if is_number(source) and expected_value(example(source)) is None:
            return False
    try:
        check_supported(node)
    except UnsupportedNode:
        return False
    return True


def _has_plain_copy(node: fx.Node) -> bool:
    """Whether a clone of it has its strides, so that the graph's views of it stay valid."""
    x = example(node)
    if (
        node.op == "get_attr"
        or not isinstance(x, torch.Tensor)
        or is_lazy(node)
        or is_complex(node)
    ):
        return False
    return x.layout == torch.strided and torch._prims_common.is_contiguous_or_false(x)


class _Forward(JointParts):
    """What the forward part of a joint graph computes, and what backward reads of it."""

    def __init__(self, graph: fx.Graph) -> None:
        super().__init__(graph)
        nodes = sorted(self.forward)
        self.exposed = {x for x in nodes if x.op != "call_function"} | self.returned
        # For each saved tensor, the backward nodes that read it or a view of it, and which they read.
        self.readers: dict[fx.Node, list[tuple[fx.Node, fx.Node]]] = {}
        for user in filter(self.is_backward, graph.nodes):
            for source in () if is_number(user) else user.all_input_nodes:
                if source in self.forward and tensors_of(source):
                    self.readers.setdefault(base_of(source), []).append((user, source))
        self.saved_bytes: collections.Counter[str] = collections.Counter()
        for node in self.readers.keys() - self.exposed:
            self.saved_bytes[tensors_of(node)[0].device.type] += expected_bytes(node)
        self._recomputable = self._find_recomputable(nodes) - compared_exactly(graph, self.forward)

    def _find_recomputable(self, nodes: list[fx.Node]) -> set[fx.Node]:
        """Not a value that waits in memory while a product runs, as a residual connection's does.

        Backward would else recompute the residuals of all layers at once, before its first.
        """
        products: dict[fx.Node, int] = {}  # The most on any path to the node, itself excluded.
        constants: set[fx.Node] = set()
        for node in nodes:
            sources = [x for x in node.all_input_nodes if tensors_of(x)]
            products[node] = max((products[x] + _is_product(x) for x in sources), default=0)
            if node.op == "call_function" and constants.issuperset(sources) and not is_random(node):
                constants.add(node)
        # as_strided depends on where its argument lies in memory.
        kept = {base_of(x) for x in nodes if x.target is aten.as_strided.default} | self.exposed
        chains: dict[fx.Node, int] = {}
        for node in nodes:
            if node in kept or not _can_recompute(node, node in constants):
                continue
            users = [x for x in _users(node) if x in self.forward and not _is_product(x)]
            waits = node not in constants and any(products[x] > products[node] for x in users)
            length = 1 + max((chains.get(x, 0) for x in _operands(node)), default=0)
            if not waits and length <= _LONGEST_CHAIN:
                chains[node] = length
        return set(chains)

    def _is_saved(self, exposed: fx.Node) -> bool:
        return exposed in self.readers and exposed not in self.written

    def add_snapshots(self, needed: set[fx.Node]) -> dict[fx.Node, fx.Node]:
        """Has forward copy those of `needed` that the user may write to before backward."""
        snapshots = {}
        for node in sorted(x for x in needed & self.exposed if not self._is_saved(x)):
            with node.graph.inserting_after(max(self.forward)):
                snapshot = snapshots[node] = node.graph.call_function(aten.clone.default, (node,))
            with example(node).fake_mode:
                snapshot.meta["val"] = example(node).clone()
            self.place(snapshot, is_forward=True)
        return snapshots

    def options_of(self, node: fx.Node) -> Options:
        if node in self.exposed:
            if self._is_saved(node):
                return Options(0, math.inf)
            if not _has_plain_copy(node):
                return Options(math.inf, math.inf)
        size, device = expected_bytes(node), tensors_of(node)[0].device.type
        if node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE:
            return Options(0, math.inf)
        if not size and node not in self.readers:  # Its size may depend on data.
            return Options(math.inf, math.inf)
        readers = [x for x in _users(node) if _is_product(x) and _is_loaded_by(node, x)]
        is_stored_anyway = node not in self.exposed and any(x in self.forward for x in readers)
        is_large = self.saved_bytes[device] >= _LARGE_BYTES.get(device, math.inf)
        holding = _HOLDING_COST_IF_LARGE if is_large else _HOLDING_COST
        to_save = round(size * (holding + (1 if is_stored_anyway else 2)))
        if node not in self._recomputable:
            return Options(to_save, math.inf)
        is_dear = _TRANSCENDENTAL.fullmatch(_name_of(node))
        work = size / example(node).itemsize * (_TRANSCENDENTAL_COST if is_dear else _OP_COST)
        stores = 2 * size if any(x not in self.forward for x in readers) else 0
        return Options(to_save, 1 + round(work) + stores, _operands(node))


def _copy_into_backward(
    graph: fx.Graph,
    recomputed: Collection[fx.Node],
    readers: dict[fx.Node, list[tuple[fx.Node, fx.Node]]],
    snapshots: dict[fx.Node, fx.Node],
) -> None:
    """Each copy stands just before its first use, so that it lives no longer than it must.

    Each use of a mask has its own copy. One for all layers would be stored between backward's stages.
    """
    shared, copied = dict(snapshots), {*recomputed, *snapshots}
    for user, source in sorted(use for node in recomputed for use in readers.get(node, ())):
        copies = dict(snapshots) if _is_mask(source, recomputed) else shared
        with graph.inserting_before(user):
            for node in sorted(_formula_of(source, copied, copies)):
                copies[node] = graph.node_copy(node, lambda x, done=copies: done.get(x, x))
                copies[node].meta["partitioner_tag"] = "is_backward"
        user.replace_input_with(source, copies[source])


def _formula_of(
    value: fx.Node, recomputed: Collection[fx.Node], known: Collection[fx.Node] = ()
) -> set[fx.Node]:
    """The recomputed nodes and their views that lead to `value`, from saved or `known` ones."""
    found, pending = set(), [value]
    while pending:
        node = pending.pop()
        if node not in found and node not in known and base_of(node) in recomputed:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _is_mask(value: fx.Node, recomputed: Collection[fx.Node]) -> bool:
    """Whether it is computed from far smaller tensors, and without transcendental functions."""
    formula = _formula_of(value, recomputed)
    saved = {x for node in formula for x in _operands(node)} - formula
    if any(_TRANSCENDENTAL.fullmatch(_name_of(node)) for node in formula):
        return False
    return _LEAST_EXPANSION * sum(map(expected_bytes, saved)) <= expected_bytes(base_of(value))
