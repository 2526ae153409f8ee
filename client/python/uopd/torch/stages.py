"""Where to cut a backward graph into programs, so that saved tensors are freed as it passes them.

One program would hold every saved tensor until its end, and by then every gradient too.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Collection

import torch
from torch import fx

from uopd.torch.nodes import (
    IS_DONATION,
    aten,
    base_of,
    example,
    expected_bytes,
    is_complex,
    is_lazy,
    is_mutation,
    is_view,
    symbols_in,
)

# A cut costs a call and ends fusion, so each must free this much, and this share of all that is saved.
_LEAST_FREED_BYTES = 16 << 20
_MOST_STAGES = 8
_IS_ACTIVATION = "uopd_is_activation"


def mark_activations(joint: fx.Graph) -> None:
    """Notes which tensors only the graph holds. A backward graph's inputs inherit the note."""
    returned = set(map(base_of, joint.output_node().all_input_nodes))
    for node in joint.nodes:
        base = base_of(node)
        node.meta[_IS_ACTIVATION] = base.op == "call_function" and base not in returned


def in_stages(module: fx.GraphModule, may_copy: bool) -> tuple[fx.GraphModule, Collection[fx.Node]]:
    """The module to run, and the first node of each of its stages but the first.

    In a copy of the module, a shared weight's gradient is summed in its first term's memory.
    """
    starts = _find_starts(module.graph)
    if not may_copy or not _sums_to_make_in_place(module.graph, starts):
        return module, starts
    graph = copy.deepcopy(module.graph)
    starts = _find_starts(graph)
    writes: dict[fx.Node, fx.Node] = {}
    for total, term in _sums_to_make_in_place(graph, starts):
        users = list(total.users)
        with graph.inserting_after(total):
            write = graph.call_function(aten.copy_.default, (writes.get(term, term), total))
        writes[total] = write
        write.meta.update({"val": example(term), IS_DONATION: True})
        for user in users:
            user.replace_input_with(total, write)
    return fx.GraphModule(module, graph), starts


def _find_starts(graph: fx.Graph) -> Collection[fx.Node]:
    saved = [x for x in graph.find_nodes(op="placeholder") if x.meta.get(_IS_ACTIVATION)]
    share = max(sum(map(expected_bytes, saved)) // _MOST_STAGES, _LEAST_FREED_BYTES)
    if sum(map(expected_bytes, saved)) <= share or any(map(is_mutation, graph.nodes)):
        return ()
    nodes = [x for x in graph.nodes if x.op == "call_function"]
    freed, crossing = _bytes_at_each_cut(graph, nodes, saved)
    starts, done = set(), 0
    for _, group in itertools.groupby(range(len(nodes)), lambda i: freed[i] // share):
        # Tensors that cross a cut must be stored, even those that a fused kernel would never store.
        cuts = [i for i in group if not is_view(nodes[i]) and _is_a_call(nodes[i])]
        cuts = [i for i in cuts if freed[i] - done >= max(share // 2, 4 * crossing[i])]
        best = min(cuts, key=crossing.__getitem__, default=None)
        if best is not None and freed[best] >= share:
            starts.add(nodes[best])
            done = freed[best]
    return starts


def _is_a_call(node: fx.Node) -> bool:
    """Not the picking of one of an op's results, which goes with that op."""
    return hasattr(node.target, "overloadpacket")


def _bytes_at_each_cut(
    graph: fx.Graph, nodes: list[fx.Node], saved: Collection[fx.Node]
) -> tuple[list[int], list[int]]:
    """Before each node: the saved bytes that are dead, and the intermediates' bytes that are live."""
    last_use: dict[fx.Node, int] = {}
    for i, node in enumerate(nodes):
        last_use.update(dict.fromkeys(map(base_of, node.all_input_nodes), i))
    freed, crossing = [0] * (len(nodes) + 1), [0] * (len(nodes) + 1)
    for node in saved:
        freed[last_use.get(node, -1) + 1] += expected_bytes(node)
    gradients = set(map(base_of, graph.output_node().all_input_nodes))
    for i, node in enumerate(nodes):
        # A shared weight's first gradient waits for its second in any case.
        is_stored = node in gradients or _is_first_term(node, gradients)
        if node in last_use and not is_stored:
            crossing[i + 1] += expected_bytes(node)
            crossing[last_use[node] + 1] -= expected_bytes(node)
    return list(itertools.accumulate(freed)), list(itertools.accumulate(crossing))


def _is_first_term(node: fx.Node, gradients: Collection[fx.Node]) -> bool:
    """Whether its only use is to be added to a later term, in a sum that ends as a gradient."""
    start, has_later_term = node, False
    while len(node.users) == 1 and node not in gradients:
        term, (node,) = node, node.users
        if node.target is aten.add.Tensor:
            others = [x for x in node.all_input_nodes if x is not term]
            has_later_term |= any(base_of(x) > start for x in others)
        elif not is_view(node):
            return False
    return has_later_term and node in gradients


def _sums_to_make_in_place(
    graph: fx.Graph, starts: Collection[fx.Node]
) -> list[tuple[fx.Node, fx.Node]]:
    """Each large sum with a term that an earlier stage has made for it alone, and that term."""
    found = []
    for total in graph.find_nodes(op="call_function", target=aten.add.Tensor) if starts else ():
        if expected_bytes(total) < _LEAST_FREED_BYTES or symbols_in(total) or is_complex(total):
            continue
        for term in filter(_is_used_once, total.all_input_nodes):
            x, y = example(term), example(total)
            is_alike = (x.shape, x.stride(), x.dtype, x.device) == (
                y.shape,
                y.stride(),
                y.dtype,
                y.device,
            )
            if is_alike and any(term < start <= total for start in starts):
                found.append((total, term))
                break
    return found


def _is_used_once(node: fx.Node) -> bool:
    """Whether an ATen op makes it, in memory that nothing but its one user reads."""
    while len(node.users) == 1 and is_view(node):
        node = node.all_input_nodes[0]
    schema = getattr(node.target, "_schema", None)
    is_functional = schema and schema.name.startswith("aten::") and not schema.is_mutable
    is_plain = (
        isinstance(example(node), torch.Tensor) and not symbols_in(node) and not is_lazy(node)
    )
    return len(node.users) == 1 and bool(is_functional) and is_plain
