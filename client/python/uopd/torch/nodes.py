"""What AOTAutograd has recorded about the nodes of an FX graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from uopd.torch.sizes import SYMBOLIC, Symbol, symbols_of, unwrap

aten = torch.ops.aten
IS_DONATION = "uopd_is_donation"  # In the `meta` of a copy into a tensor that is no longer needed.
_NUMBERS = (*SYMBOLIC, int, float)
_EQUALITY_TESTS = (
    aten.eq.Tensor,
    aten._cdist_backward.default,
    aten._segment_reduce_backward.default,
)


def nodes_in(*modules: fx.GraphModule | None) -> Iterator[fx.Node]:
    """With those of their subgraphs."""
    for module in modules:
        for _, each in module.named_modules(remove_duplicate=False) if module else ():
            if isinstance(each, fx.GraphModule):
                yield from each.graph.nodes


def example(node: fx.Node) -> Any:
    """A fake tensor, a symbolic number, a sequence of them, or None."""
    return node.meta.get("val")


def is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), _NUMBERS)


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    if isinstance(value := node.meta.get("val"), torch.Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def expected_value(number: Any) -> Any:
    """In the call that was traced. None if it depends on data."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def expected_bytes(node: fx.Node) -> int:
    """Of its tensors' elements, in the call that was traced. 0 if that depends on data."""
    return sum(_expected_count(x) * x.dtype.itemsize for x in tensors_of(node))


def expected_elements(node: fx.Node) -> int:
    """Of its largest tensor, in the call that was traced. 0 if that depends on data."""
    return max(map(_expected_count, tensors_of(node)), default=0)


def _expected_count(x: torch.Tensor) -> int:
    return math.prod(expected_value(size) or 0 for size in x.shape)


def symbols_in(node: fx.Node) -> set[Symbol]:
    value = example(node)
    if isinstance(value, torch.Tensor) and not value._has_symbolic_sizes_strides:
        return set()
    if is_number(node):
        return symbols_of([unwrap(value)])
    dynamic = [x for x in tensors_of(node) if x._has_symbolic_sizes_strides]
    return symbols_of(unwrap(size) for x in dynamic for size in (*x.shape, *x.stride()))


def items_of(node: fx.Node) -> list[fx.Node]:
    """The nodes that pick the results of an op that has several."""
    return [user for user in node.users if user.target is operator.getitem]


def is_view(node: fx.Node) -> bool:
    """Whether its result shares the memory of its first argument, and computes nothing."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def is_pointwise(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_mutation(node: fx.Node) -> bool:
    """A copy into an input, the only kind that AOTAutograd leaves, or into an earlier stage's result."""
    return node.target is aten.copy_.default and (
        node.all_input_nodes[0].op == "placeholder" or IS_DONATION in node.meta
    )


def is_tangent(node: fx.Node) -> bool:
    """An input of a backward graph that is the gradient of one of the forward graph's outputs."""
    return node.op == "placeholder" and node.name.startswith("tangents")


def is_random(node: fx.Node) -> bool:
    """Attention counts only if it has dropout."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    names = [each.name for each in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return "dropout_p" not in names or bool(given.get("dropout_p"))


def is_complex(node: fx.Node) -> bool:
    """Whether it takes or gives a complex tensor."""
    return any(x.dtype.is_complex for x in tensors_around(node))


def tensors_around(node: fx.Node) -> list[torch.Tensor]:
    """Its results, and then its arguments."""
    return [x for each in (node, *node.all_input_nodes) for x in tensors_of(each)]


def is_lazy(node: fx.Node) -> bool:
    """Whether its result's memory holds the negatives or the conjugates of its values."""
    return any(x.is_neg() or x.is_conj() for x in tensors_of(node))


def base_of(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def compared_exactly(graph: fx.Graph, forward: Collection[fx.Node]) -> set[fx.Node]:
    """The forward tensors whose bits backward tests, as the gradient of `amax` does to find it.

    Computed again, one may round differently, as a product with a single use is fused into its sum.
    """
    pending = [x for x in graph.nodes if x.target in _EQUALITY_TESTS and x not in forward]
    found = set(pending)
    while pending:
        sources = {x for x in pending.pop().all_input_nodes if tensors_of(x)} - found
        found |= sources
        pending += [x for x in sources if x not in forward]
    return {base_of(x) for x in found if x in forward}
