"""Splits an ATen graph into compiled segments, and what runs in eager PyTorch between them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from uopd.torch import dry_run
from uopd.torch.nodes import (
    aten,
    base_of,
    example,
    is_lazy,
    is_mutation,
    is_number,
    is_view,
    items_of,
    symbols_in,
)
from uopd.torch.placement import Place, place_of
from uopd.torch.segment import Segment
from uopd.torch.sizes import Size, Symbol, substitute, unwrap
from uopd.torch.variant import with_strides

_reinterpret_tensor = torch._C._dynamo.guards._reinterpret_tensor


class Symbols:
    """The symbolic sizes of a graph that can be read off its arguments."""

    def __init__(self, graph: fx.Graph) -> None:
        self.ranges: dict[Symbol, Any] = {}
        self.numbers: dict[Symbol, torch.SymInt] = {}
        self._readers: list[tuple[int, Callable[[Any], int]]] = []
        for position, node in enumerate(graph.find_nodes(op="placeholder")):
            for number, read in _numbers_in(example(node)):
                symbol = unwrap(number)
                if getattr(symbol, "is_Symbol", False) and symbol not in self.ranges:
                    self.ranges[symbol] = number.node.shape_env.var_to_range[symbol]
                    self.numbers[symbol] = number
                    self._readers.append((position, read))
        # Tracing may take a tensor's value for a known size, on the strength of a later assertion.
        self._from_data: set[fx.Node] = set()
        for node in filter(is_number, graph.nodes):
            is_read = node.target is aten._local_scalar_dense.default
            if is_read or not self._from_data.isdisjoint(node.all_input_nodes):
                self._from_data.add(node)

    def read(self, *arguments: Any) -> tuple[int, ...]:
        return tuple([read(arguments[position]) for position, read in self._readers])

    def determine(self, node: fx.Node) -> bool:
        """False if the node's value or sizes depend on data."""
        return symbols_in(node) <= self.ranges.keys()

    def is_size(self, node: fx.Node) -> bool:
        """Whether it is a number that a formula in the symbols gives."""
        return is_number(node) and node not in self._from_data and self.determine(node)

    def evaluator(self, size: Size) -> Callable[[tuple[int, ...]], Any]:
        @functools.lru_cache(1024)
        def evaluate(values: tuple[int, ...]) -> Any:
            return substitute(size, dict(zip(self.ranges, values, strict=True)))

        return evaluate


def _numbers_in(value: Any) -> list[tuple[Any, Callable[[Any], int]]]:
    if isinstance(value, torch.SymInt):
        return [(value, int)]
    if not isinstance(value, torch.Tensor) or not value._has_symbolic_sizes_strides:
        return []
    return [
        (getattr(value, method)(axis), operator.methodcaller(method, axis))
        for method in ("size", "stride")
        for axis in range(value.dim())
    ]


def _unboxed(body: Callable[[list[Any]], Any]) -> Callable[[], Callable[..., Any]]:
    """FX takes no function as an argument, so the graph calls this result to get one."""

    def get_body() -> Callable[..., Any]:
        return lambda *args: body(list(args))

    return get_body


def view_as_traced(base: torch.Tensor, traced: tuple[int, ...], *layout: Any) -> torch.Tensor:
    """The fastest way to a view. It has a version counter of its own, and none of `base`'s flags."""
    if base.stride() != traced:
        base = with_strides(base, traced)
    return _reinterpret_tensor(base, *layout)


def tracked_view_as_traced(
    base: torch.Tensor, traced: tuple[int, ...], shape: Any, strides: Any, offset: int
) -> torch.Tensor:
    """It shares `base`'s version counter, so autograd notices a write to either."""
    if base.stride() != traced:
        base = with_strides(base, traced)
    return base.as_strided(shape, strides, base.storage_offset() + offset)


def has_values_in_memory(x: torch.Tensor) -> bool:
    return not (x._is_zerotensor() or x.is_neg() or x.is_conj())


def with_values_in_memory(x: torch.Tensor) -> torch.Tensor:
    """Programs read memory. A ZeroTensor has none, and that of a lazy view holds other values."""
    if has_values_in_memory(x):
        return x
    if x._is_zerotensor():
        return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    return x.resolve_neg().resolve_conj()


class Roles(NamedTuple):
    """What a partition must know of a graph's nodes, beyond what tracing recorded."""

    compiled: set[fx.Node]
    exact: set[fx.Node]  # Nodes with sums that TF32 must not reach.
    suspect: Collection[fx.Node]  # Inputs whose values may not be in memory.
    returned: Collection[fx.Node]  # The outputs that the user gets. Others are saved or gradients.
    stages: Collection[fx.Node]  # Nodes that start a program, so that arguments are freed first.
    bodies: Mapping[fx.Node, Callable[[list[Any]], Any]]  # Branches and loops, compiled.


class Partition:
    """The given module, with the compiled nodes in `segments`."""

    def __init__(self, module: fx.GraphModule, symbols: Symbols, roles: Roles) -> None:
        compiled, self._roles = roles.compiled, roles
        self._exposed = {base_of(node) for node in roles.returned}
        self.segments: list[Segment] = []
        self._is_dry = dry_run.current.get() is not None
        self._symbols = symbols
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._pending: dict[fx.Node, None] = {}  # The open segment, in order.
        self._place: Place | None = None  # Of the open segment.
        self._compiled = compiled
        self._views: set[fx.Node] = set()
        self._has_eager_ops = False

        arguments = self._graph.placeholder("arguments")
        for i, node in enumerate(module.graph.find_nodes(op="placeholder")):
            self._copies[node] = self._graph.call_function(operator.getitem, (arguments, i))
        if roles.stages:  # FX's code drops each value after its last use.
            self._graph.call_method("clear", (arguments,))
        self._values: Any = ()
        if symbols.ranges:
            self._values = self._call(symbols.read, *self._copies.values())
        has_mutation = False
        for node in module.graph.nodes:
            if node in roles.stages:
                self._close_segment()
            if node in compiled and not self._is_view_elsewhere(node):
                self._add_to_segment(node)
                has_mutation |= is_mutation(node)
            elif node.target is operator.getitem and node.args[0] in compiled:
                continue
            elif node.op == "output":
                self._close_segment()
                self._graph.output(fx.node.map_arg(node.args[0], self._output))
            elif node.op != "placeholder" and not self._is_size(node):
                # An eager op that needs nothing from the open segment may as well run before it.
                sources = node.all_input_nodes
                if has_mutation or node.is_impure() or any(x in self._pending for x in sources):
                    self._close_segment()
                self._copy(node)
                self._has_eager_ops |= node.op == "call_function"
        for node in reversed(self._graph.nodes):
            if not node.users and node in self._views:
                self._graph.erase_node(node)
        self._module = fx.GraphModule(module, self._graph)

    def function(self) -> Callable[[list[Any]], Any]:
        forward = self._module.forward

        def without_autocast(arguments: list[Any]) -> Any:
            with torch._C._DisableAutocast():  # The graph has its casts already.
                return forward(arguments)

        return without_autocast if self._has_eager_ops else forward

    def _is_view_elsewhere(self, node: fx.Node) -> bool:
        """Of a tensor on another device than the open segment's, which it need not interrupt."""
        value = example(node)
        if not self._place or not is_view(node) or not isinstance(value, torch.Tensor):
            return False
        return value.device != self._place.device

    def _add_to_segment(self, node: fx.Node) -> None:
        place = place_of(node, self._roles.exact)
        if self._place and not self._place.suits(place):
            self._close_segment()
        if self._place is None or place.tf32 is not None:
            self._place = place
        items = [item for item in items_of(node) if not self._is_size(item)]
        self._pending.update(dict.fromkeys([node, *items]))

    def _is_size(self, node: fx.Node) -> bool:
        return self._symbols.is_size(node)

    def _call(self, function: Callable[..., Any], *args: Any) -> fx.Node:
        return self._graph.call_function(function, args)

    def _copy(self, node: fx.Node) -> None:
        if body := self._roles.bodies.get(node):
            self._copies[node] = self._call(_unboxed(body))
            return
        has_bodies = any(x in self._roles.bodies for x in node.all_input_nodes)
        copy = self._graph.node_copy(node, self._operand if has_bodies else self._copy_of)
        self._copies[node] = copy
        if copy.target is aten._unsafe_view.default:  # It would start a new version counter.
            copy.target = aten.view.default

    def _copy_of(self, node: fx.Node) -> fx.Node:
        if node not in self._copies and self._is_size(node):
            evaluate = self._symbols.evaluator(unwrap(example(node)))
            self._copies[node] = self._call(evaluate, self._values)
        return self._copies[node]

    def _is_made_here(self, node: fx.Node) -> bool:
        """Whether one of the programs computes it."""
        return (node.args[0] if node.target is operator.getitem else node) in self._compiled

    def _input(self, node: fx.Node) -> fx.Node:
        base = base_of(node)
        if base.op == "placeholder":
            is_suspect = base in self._roles.suspect
        else:
            is_suspect = not self._is_made_here(base)
        if is_suspect or is_lazy(node):
            return self._graph.call_function(with_values_in_memory, (self._copy_of(node),))
        return self._copy_of(node)

    def _operand(self, node: fx.Node) -> fx.Node:
        """An argument of a branch or a loop, whose programs will read it."""
        is_tensor = isinstance(example(node), torch.Tensor)
        return self._input(node) if is_tensor else self._copy_of(node)

    def _output(self, node: fx.Node) -> fx.Node:
        """Autograd forbids writes to a view that a custom function returns, but not to an alias."""
        if node in self._roles.returned and is_view(node):
            return self._graph.call_method("detach", (self._copy_of(node),))
        return self._copy_of(node)

    def _close_segment(self) -> None:
        nodes, place, self._pending, self._place = self._pending, self._place, {}, None
        outputs, views = self._find_outputs(nodes)
        sources = dict.fromkeys(source for node in nodes for source in node.all_input_nodes)
        inputs = [node for node in sources if node not in nodes and not is_number(node)]
        if place and not all(map(is_view, nodes)):
            kind = dry_run.DrySegment if self._is_dry else Segment
            self.segments.append(kind(list(nodes), inputs, outputs, place, self._symbols.ranges))
            # FX needs a name, and a bound method is called faster.
            run = self.segments[-1].__call__
            results = self._call(run, self._values, *map(self._input, inputs))
            for i, node in enumerate(outputs):
                self._copies[node] = self._graph.call_function(operator.getitem, (results, i))
        for node in views:
            if is_mutation(node):
                self._copies[node] = self._copies[node.all_input_nodes[0]]
            elif shortcut := self._view_of_base(node):
                self._copies[node] = shortcut
                self._views.add(shortcut)
            else:
                self._copy(node)
                self._views.add(self._copies[node])

    def _view_of_base(self, node: fx.Node) -> fx.Node | None:
        """Takes a chain of views in one cheap step, where tracing has fixed every layout."""
        base = base_of(node)
        view, whole = example(node), example(base)
        is_fixed = base.op == "placeholder" or self._is_made_here(base)
        if not is_fixed or not isinstance(view, torch.Tensor) or view.dtype != whole.dtype:
            return None
        if is_lazy(node) or is_lazy(base):
            return None
        if base not in self._copies or view._has_symbolic_sizes_strides or symbols_in(base):
            return None
        offset = view.storage_offset() - whole.storage_offset()
        layout = (tuple(view.shape), view.stride(), offset)
        is_private = base.op != "placeholder" and base not in self._exposed
        is_fast = is_private and not self._is_dry  # The fast way does not keep a tensor fake.
        function = view_as_traced if is_fast else tracked_view_as_traced
        return self._graph.call_function(function, (self._copies[base], whole.stride(), *layout))

    def _find_outputs(
        self, nodes: Collection[fx.Node]
    ) -> tuple[Sequence[fx.Node], Sequence[fx.Node]]:
        """What the program stores for later nodes, and the views of it that PyTorch then takes."""
        wanted = set()
        for node in reversed(list(nodes)):
            if node in wanted or any(x not in nodes and not self._is_size(x) for x in node.users):
                wanted.add(node)
                if is_view(node):
                    wanted.add(node.all_input_nodes[0])
        views = {
            node: None for node in nodes if node in wanted and (is_view(node) or is_mutation(node))
        }
        return [node for node in nodes if node in wanted and node not in views], list(views)
