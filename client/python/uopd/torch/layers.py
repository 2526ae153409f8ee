"""Finds the calls of modules that do the same to inputs of the same kind, in one of Dynamo's graphs."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses import FakeTensor

from uopd.torch.eager_check import checked_function
from uopd.torch.traces.description import Description
from uopd.torch.traces.store import Uncacheable


class Layer(NamedTuple):
    """One call of a module."""

    nodes: Sequence[fx.Node]
    inputs: Sequence[fx.Node]
    outputs: Sequence[fx.Node]


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def alike_layers(graph: fx.Graph, fewest: int) -> list[list[Layer]]:
    """Sets of at least `fewest`, each in the graph's order. No two layers overlap.

    Modules nest, so this takes the depth at which the most nodes repeat.
    """
    runs = [list(run) for is_plain, run in itertools.groupby(graph.nodes, _is_plain) if is_plain]
    depths = range(max((len(_modules_of(node)) for run in runs for node in run), default=0))
    # An op between two runs may change a setting, such as autocast, so a set stays within a run.
    choices = [[x for run in runs for x in _similar(run, depth, fewest)] for depth in depths]
    found = []
    for calls in max(choices, key=_repeated_nodes, default=()):
        alike = collections.defaultdict(list)
        for layer in map(_layer_of, calls):
            if key := _key_of(layer):
                alike[key].append(layer)
        found += [layers for layers in alike.values() if len(layers) >= fewest]
    return found


def _is_plain(node: fx.Node) -> bool:
    """Whether one of PyTorch's own ops makes tensors here, with no annotation."""
    value = example_of(node)
    results = value if isinstance(value, list | tuple) else [value]
    are_tensors = {type(x) for x in results if x is not None} == {FakeTensor}
    return are_tensors and bool(checked_function(node)) and not node.meta.get("custom")


def _modules_of(node: fx.Node) -> list[str]:
    return list(node.meta.get("nn_module_stack") or ())


def _similar(run: Sequence[fx.Node], depth: int, fewest: int) -> Iterator[list[list[fx.Node]]]:
    """The calls of modules at this depth, in sets that have the same ops."""
    calls = collections.defaultdict(list)
    for module, group in itertools.groupby(run, lambda node: _modules_of(node)[depth : depth + 1]):
        if module:
            nodes = list(group)
            calls[tuple([node.target for node in nodes])].append(nodes)
    return (each for each in calls.values() if len(each) >= fewest)


def _repeated_nodes(sets: Sequence[Sequence[Sequence[fx.Node]]]) -> int:
    """Less one for each call, so that a whole layer counts for more than its parts."""
    return sum((len(calls) - 1) * (len(calls[0]) - 1) for calls in sets)


def _layer_of(nodes: Sequence[fx.Node]) -> Layer:
    inside = set(nodes)
    inputs = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
    return Layer(nodes, list(inputs), [x for x in nodes if not inside.issuperset(x.users)])


def _key_of(layer: Layer) -> bytes | None:
    """None if it has symbolic sizes, or if the graph writes to one of its inputs or outputs."""
    edge = list(map(example_of, (*layer.inputs, *layer.outputs)))
    if not layer.inputs or not layer.outputs or not all(map(_is_unchanged, edge)):
        return None
    about = Description()
    try:
        about.add_nodes(layer.inputs, "example_value", as_inputs=True)
        about.add_nodes(layer.nodes, "example_value")
    except Uncacheable:
        return None
    about.add(layer.outputs, list(map(str, about.surroundings.devices)))
    return None if about.symbols else about.key()


def _is_unchanged(x: Any) -> bool:
    """Also that it starts at the start of its storage, as a stand-in for it will."""
    if type(x) is not FakeTensor or x.layout != torch.strided or x._has_symbolic_sizes_strides:
        return False
    return x.storage_offset() == 0 and (x.is_inference() or x._version == 0)
