"""Which nodes of AOTAutograd's joint graph belong to forward, and which to backward."""

from __future__ import annotations

from torch import fx

from uopd.torch.nodes import base_of, is_mutation, is_tangent


def is_tagged_forward(node: fx.Node) -> bool:
    """Whether PyTorch traced it as an op of the forward pass. Inputs have no tag."""
    return node.meta.get("partitioner_tag") == "is_forward"


class JointParts:
    """A rewrite that adds a node to the graph must `place` it."""

    def __init__(self, graph: fx.Graph) -> None:
        last = max(filter(is_tagged_forward, graph.nodes), default=None)
        self.forward = {x for x in graph.nodes if last and not x > last and not is_tangent(x)}
        # The tensors that the user gets, and the inputs that forward writes to.
        self.returned = set(map(base_of, graph.output_node().all_input_nodes))
        self.written = {node.all_input_nodes[0] for node in filter(is_mutation, graph.nodes)}

    def is_backward(self, node: fx.Node) -> bool:
        """The forward pass's writes to its inputs stand at the end of the joint graph."""
        return node not in self.forward and node.op != "output" and not is_mutation(node)

    def place(self, node: fx.Node, is_forward: bool) -> fx.Node:
        node.meta["partitioner_tag"] = "is_forward" if is_forward else "is_backward"
        if is_forward:
            self.forward.add(node)
        return node
