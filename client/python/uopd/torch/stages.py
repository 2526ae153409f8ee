"""Where to cut a backward graph into programs, so that saved tensors are freed as it passes them.

One program would hold every saved tensor until its end, and by then every gradient too.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection

from torch import fx

from uopd.torch.nodes import base_of, expected_bytes, is_mutation, is_view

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


def find_stages(graph: fx.Graph) -> Collection[fx.Node]:
    """The first node of each stage but the first."""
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
        is_stored = node in gradients or _is_term_of(node, gradients)
        if node in last_use and not is_stored:
            crossing[i + 1] += expected_bytes(node)
            crossing[last_use[node] + 1] -= expected_bytes(node)
    return list(itertools.accumulate(freed)), list(itertools.accumulate(crossing))


def _is_term_of(node: fx.Node, gradients: Collection[fx.Node]) -> bool:
    """Whether it has only one use, in a sum that ends as one of the gradients."""
    while len(node.users) == 1 and node not in gradients:
        (node,) = node.users
        if not is_view(node) and str(node.target) != "aten.add.Tensor":
            return False
    return node in gradients
