"""Cuts a graph where data decides a size, as the count of `nonzero` does.

Each phase is a graph of its own, whose arguments give all the sizes that its programs need. So a size
that depends on data is a bounded variable like any other, and one program serves many values.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import fx

from uopd.torch.calls import is_call
from uopd.torch.nodes import aten, base_of, example, is_tangent, symbols_in, tensors_of
from uopd.torch.partition import Symbols
from uopd.torch.sizes import Symbol, unwrap

Function: TypeAlias = Callable[[list[Any]], Any]
# From a module, and the number of its outputs that the user may get.
Compiler: TypeAlias = Callable[[fx.GraphModule, int], Function]
_Value: TypeAlias = Any  # A node of the whole graph, or a symbol.


class _Origin(NamedTuple):
    """The first node that has a symbol, as its value or as the length of an axis."""

    number: torch.SymInt
    node: fx.Node
    axis: int | None


class _Phase(NamedTuple):
    function: Function
    inputs: list[_Value]
    outputs: list[_Value]
    last_read: set[_Value]  # The inputs that no later phase needs.


def split_into_phases(graph: fx.Graph) -> list[list[fx.Node]]:
    """A new phase starts after the nodes that find sizes, once an op to compile needs one of them."""
    nodes = [x for x in graph.nodes if x.op == "call_function"]
    known = set(Symbols(graph).ranges)
    found: set[Symbol] = set()  # In the present phase.
    starts, next_start = [0], 0
    for i, node in enumerate(nodes):
        is_op = node.target is not operator.getitem and tensors_of(node)
        needs_a_size = found and any(symbols_in(x) & found for x in node.all_input_nodes)
        if needs_a_size and is_op and not is_call(node):
            starts.append(next_start)
            found = set()
        new = _origins_in(node).keys() - known
        known |= new
        found |= new
        if new or (next_start == i and not is_op):
            next_start = i + 1
    return [nodes[a:b] for a, b in zip(starts, [*starts[1:], len(nodes)], strict=True)]


def _origins_in(node: fx.Node) -> dict[Symbol, _Origin]:
    value = example(node)
    if isinstance(value, torch.Tensor) and value._has_symbolic_sizes_strides:
        origins = [_Origin(size, node, axis) for axis, size in enumerate(value.shape)]
    else:
        origins = [_Origin(value, node, None)] if isinstance(value, torch.SymInt) else []
    return {s: x for x in origins if getattr(s := unwrap(x.number), "is_Symbol", False)}


class Phases:
    """Runs a module as the phases that `split_into_phases` gave. It empties its list of arguments."""

    def __init__(
        self,
        module: fx.GraphModule,
        phases: Sequence[Sequence[fx.Node]],
        returned: Collection[fx.Node],
        compile_phase: Compiler,
    ) -> None:
        graph = module.graph
        self._symbols, self._inputs = Symbols(graph), graph.find_nodes(op="placeholder")
        self._output = graph.output_node()
        self._constants = {
            x: operator.attrgetter(x.target)(module)
            for x in self._output.all_input_nodes
            if x.op == "get_attr"
        }
        numbers = dict(self._symbols.numbers)
        origins: dict[Symbol, _Origin] = {}
        for node in graph.nodes:
            for symbol in _origins_in(node).keys() - numbers.keys():
                origins[symbol] = _origins_in(node)[symbol]
                numbers[symbol] = origins[symbol].number
        exposed = set(map(base_of, returned))

        self._phases: list[_Phase] = []
        needed: set[_Value] = set(self._output.all_input_nodes)
        for nodes in reversed(phases):
            inside = set(nodes)
            found = {s: origin for s, origin in origins.items() if origin.node in inside}
            sources = dict.fromkeys(x for node in nodes for x in node.all_input_nodes)
            used = {s for node in (*sources, *nodes) for s in symbols_in(node)} - found.keys()
            inputs = [x for x in sources if x not in inside and x.op != "get_attr"]
            inputs += sorted(used & numbers.keys(), key=str)
            shown = [x for x in nodes if x in needed and base_of(x) in exposed]
            outputs = [*shown, *[x for x in nodes if x in needed and base_of(x) not in exposed]]
            outputs += sorted(found.keys() & needed, key=str)
            phase = fx.GraphModule(module, _extract(nodes, inputs, outputs, numbers, found))
            function = compile_phase(phase, len(shown))
            self._phases.insert(0, _Phase(function, inputs, outputs, set(inputs) - needed))
            needed.update(inputs)

    def __call__(self, arguments: list[Any]) -> Any:
        values = self._constants | dict(zip(self._inputs, arguments, strict=True))
        values.update(zip(self._symbols.ranges, self._symbols.read(*arguments), strict=True))
        arguments.clear()
        for phase in self._phases:
            given = [values.pop(x) if x in phase.last_read else values[x] for x in phase.inputs]
            values.update(zip(phase.outputs, phase.function(given), strict=True))
        return fx.node.map_arg(self._output.args[0], values.__getitem__)


def _extract(
    nodes: Sequence[fx.Node],
    inputs: Sequence[_Value],
    outputs: Sequence[_Value],
    numbers: Mapping[Symbol, torch.SymInt],
    found: Mapping[Symbol, _Origin],
) -> fx.Graph:
    graph = fx.Graph()
    copies: dict[_Value, fx.Node] = {}
    for value in inputs:
        # The name marks a gradient, or a view of one, as a tensor that Dynamo has not guarded.
        is_gradient = isinstance(value, fx.Node) and is_tangent(base_of(value))
        copies[value] = graph.placeholder(f"{'tangents' if is_gradient else 'input'}_{len(copies)}")
        copies[value].meta.update(getattr(value, "meta", None) or {"val": numbers.get(value)})
    for node in nodes:
        for source in node.all_input_nodes:
            if source not in copies:  # A constant, or the body of a branch or a loop.
                copies[source] = graph.node_copy(source)
        copies[node] = graph.node_copy(node, copies.__getitem__)
    for symbol, (number, node, axis) in found.items():
        copies[symbol] = copies[node]
        if axis is not None:
            copies[symbol] = graph.call_function(aten.sym_size.int, (copies[node], axis))
            copies[symbol].meta["val"] = number
    graph.output(tuple(copies[value] for value in outputs))
    return graph
