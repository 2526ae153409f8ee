"""Has AOTAutograd trace one of several alike layers, and copies its ops in place of the others.

Tracing an op takes about fifty times as long as copying its node. In the graph that AOTAutograd gets,
one layer is the template, with an opaque op on either side, and each layer before it is one opaque op.
Their gradients are opaque ops too. So the template's ops lie between markers, forward and backward:

    x1 = opaque(x0, w0)                  x1 = tanh(mm(x0, w0))
    x, w = opaque(x1, w1)          →     x2 = tanh(mm(x1, w1))
    x2 = opaque(tanh(mm(x, w)))

A copy is valid if every tensor that crosses its edge is laid out as the template's, and none is written
or aliased. Anything else raises Unalike, and the caller traces the whole graph.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, fx
from torch._functorch._aot_autograd.functional_utils import has_data_mutation

from uopd.torch.layers import Layer, alike_layers, example_of
from uopd.torch.nodes import example
from uopd.torch.probe import storage_of

# The template costs a little more than other layers, and the last layer is traced as it is.
_FEWEST_LAYERS = 4
_FEWEST_NODES_SAVED = 64
# The entries of a node's `meta` that say where in the user's code it comes from.
_ORIGINS = ("source_fn_stack", "nn_module_stack")

_Layout: TypeAlias = tuple[Sequence[int], Sequence[int], str, str]

torch.library.define("uopd::opaque", "(Tensor[] sources, int number, str layouts) -> Tensor[]")
_OPAQUE = torch.ops.uopd.opaque.default
fx.node.has_side_effect(_OPAQUE)  # What it stands for may check values, or draw random numbers.


@torch.library.register_fake("uopd::opaque")
def _allocate(sources: Sequence[Tensor], number: int, layouts: str) -> list[Tensor]:
    return [
        torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)
        for shape, strides, dtype, device in json.loads(layouts)
    ]


def _layout_of(x: Tensor) -> _Layout:
    return x.shape, x.stride(), str(x.dtype).removeprefix("torch."), str(x.device)


class Unalike(Exception):
    """Tracing has shown that the template's ops cannot stand for another layer's."""


class _Edge:
    """An opaque op and its gradient. By default each result is laid out as its source is."""

    _numbers = itertools.count(step=2)

    def __init__(self, results: Sequence[Tensor] = (), like: _Edge | None = None) -> None:
        """Its gradients are laid out as those of `like`, whose backward must run before its own."""
        self.number = next(self._numbers)  # Of the forward op. The backward op has the next.
        self._results, self._like = results, like
        self.sources: Sequence[Tensor] = ()
        self.made: Sequence[Tensor] = ()
        self.received: list[bool] | None = None  # Which gradients were not None.
        self._gradients: list[_Layout | None] = []

    def apply(self, *sources: Tensor) -> Sequence[Tensor]:
        self.sources, self.made = sources, _Opaque.apply(self, *sources)
        for y, model in zip(self.made, self._results or sources, strict=True):
            if model.requires_grad and not y.requires_grad:
                y.requires_grad_()  # Even under no_grad, some ops choose their method by this.
        return self.made

    def forward(self, context: Any, sources: Sequence[Tensor]) -> tuple[Tensor, ...]:
        models = self._results or sources
        made = _OPAQUE(list(sources), self.number, json.dumps(list(map(_layout_of, models))))
        pairs = zip(made, models, strict=True)
        context.mark_non_differentiable(*[y for y, model in pairs if not model.requires_grad])
        context.set_materialize_grads(False)
        return tuple(made)

    def backward(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        self.received = [x is not None for x in gradients]
        if self._like is None:
            self._gradients = [None if x is None else _layout_of(x) for x in gradients]
        layouts = (self._like or self)._gradients
        if not any(self.received) or not layouts:
            return [None] * len(self.sources)  # `expand` will find the op missing.
        given = [x for x in gradients if x is not None]
        made = iter(_OPAQUE(given, self.number + 1, json.dumps(list(filter(None, layouts)))))
        return [next(made) if layout else None for layout in layouts]


class _Opaque(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, edge: _Edge, *sources: Tensor) -> tuple[Tensor, ...]:
        context.edge = edge
        return edge.forward(context, sources)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *context.edge.backward(gradients)


class _Family:
    """A template, and the layers before it that get copies of its ops.

    The last layer is neither: its gradient comes from other ops, and may be laid out otherwise.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        *earlier, self.template, _ = layers
        self.entry, self.exit = _Edge(), _Edge()
        self.copies = [(x, _Edge(list(map(example_of, x.outputs)), self.entry)) for x in earlier]

    def leave_template(self, *outputs: Tensor) -> Sequence[Tensor]:
        inputs = self.entry.made
        if any(map(has_data_mutation, inputs)):
            raise Unalike("a layer writes to an input")
        if len(set(map(storage_of, (*inputs, *outputs)))) < len(inputs) + len(outputs):
            raise Unalike("a layer returns a view of an input, or of another output")
        return self.exit.apply(*outputs)

    def expand(self, ops: dict[int, fx.Node]) -> None:
        """`ops` has the graph's opaque ops, by number."""
        wanted = [x.requires_grad for x in (*self.entry.made, *self.exit.sources)]
        passes = [(self.entry, self.exit, 0)]
        passes += [] if self.exit.received is None else [(self.exit, self.entry, 1)]
        edges = (self.entry, self.exit, *[edge for _, edge in self.copies])
        if not all(edge.number + step in ops for edge in edges for _, _, step in passes):
            raise Unalike("a layer gets no gradients, or gives none")
        spans = [(ops[a.number + step], ops[b.number + step]) for a, b, step in passes]
        bodies = list(itertools.starmap(_between, spans))
        for layer, edge in self.copies:
            if [x.requires_grad for x in (*edge.sources, *edge.made)] != wanted:
                raise Unalike("layers differ in which tensors require gradients")
            if edge.received != self.exit.received:
                raise Unalike("layers differ in which outputs get gradients")
            twins = dict(zip(map(_call_name, self.template.nodes), layer.nodes, strict=True))
            copies: dict[fx.Node, fx.Node] = {}  # Backward reads those of forward.
            for step, (span, body) in enumerate(zip(spans, bodies, strict=True)):
                _copy_span(span, body, ops[edge.number + step], copies)
                for node in body:
                    _take_origins(copies[node], twins, "fwd_" if step else "")
        for marker in itertools.chain(*spans):
            _replace(marker, marker.args[0])


def _between(first: fx.Node, last: fx.Node) -> list[fx.Node]:
    """Without the nodes that pick the results of `first`."""
    nodes, node = [], first.next
    while node is not last:
        if node.op == "output" or node.target is _OPAQUE:
            raise Unalike("the ops of layers are interleaved")
        if node not in first.users:
            nodes.append(node)
        node = node.next
    return nodes


def _copy_span(
    span: tuple[fx.Node, fx.Node],
    body: Sequence[fx.Node],
    stand_in: fx.Node,
    copies: dict[fx.Node, fx.Node],
) -> None:
    """Puts the `body` that lies between two markers in place of `stand_in`. Adds to `copies`."""

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            raise Unalike("a layer reads a tensor that is none of its inputs")
        return copies[node]

    (first, last), graph = span, stand_in.graph
    for item in first.users:
        copies[item] = _alike(item, stand_in.args[0][item.args[1]])
    with graph.inserting_before(stand_in):
        for node in body:
            copies[node] = graph.node_copy(node, copy_of)
    _replace(stand_in, list(map(copy_of, last.args[0])))


def _replace(opaque: fx.Node, results: Sequence[fx.Node]) -> None:
    for item in list(opaque.users):
        item.replace_all_uses_with(_alike(item, results[item.args[1]]))
        opaque.graph.erase_node(item)
    opaque.graph.erase_node(opaque)


def _alike(old: fx.Node, new: fx.Node) -> fx.Node:
    """`new`, once it is known that the ops that were traced for `old` suit it."""
    x, y = (
        (*_layout_of(each), each.storage_offset(), each.is_conj(), each.is_neg())
        for each in map(example, (old, new))
    )
    if x != y:
        raise Unalike("layers differ in how a tensor is laid out")
    return new


def _call_name(node: fx.Node, prefix: str = "") -> str | None:
    """The name that the node of Dynamo's that it is, or comes from, had when it was made."""
    calls = node.meta.get(prefix + "source_fn_stack")
    return calls[-1][0] if calls else None


def _take_origins(copy: fx.Node, twins: dict[str | None, fx.Node], prefix: str) -> None:
    """`twins` has a layer's nodes in Dynamo's graph, by the names of the template's."""
    if (call := _call_name(copy, prefix)) and (twin := twins.get(call)):
        copy.meta.update({prefix + name: twin.meta.get(name) for name in _ORIGINS})
        copy.meta["stack_trace"] = twin.meta.get("stack_trace")


class Repeats:
    """The layers of one of Dynamo's graphs that need no tracing. False if there are none."""

    def __init__(self, sets: Sequence[Sequence[Layer]] = ()) -> None:
        self._families = list(map(_Family, sets))

    @classmethod
    def of(cls, module: fx.GraphModule) -> Repeats:
        if len(module.graph.nodes) < _FEWEST_NODES_SAVED:
            return cls()
        sets = alike_layers(module.graph, _FEWEST_LAYERS)
        return cls([x for x in sets if (len(x) - 2) * len(x[0].nodes) >= _FEWEST_NODES_SAVED])

    def __bool__(self) -> bool:
        return bool(self._families)

    @contextlib.contextmanager
    def left_out(self, module: fx.GraphModule) -> Iterator[None]:
        """Gives the module the graph to trace, for a while."""
        if not self:
            yield
            return
        whole = module.graph
        module.graph = self._shortened(whole)
        try:
            yield
        finally:
            module.graph = whole

    def expand(self, traced: fx.Graph) -> None:
        """Makes a graph that AOTAutograd has traced whole, unless it is already."""
        if ops := {x.args[1]: x for x in traced.find_nodes(op="call_function", target=_OPAQUE)}:
            for family in self._families:
                family.expand(ops)
            traced.eliminate_dead_code()

    def _shortened(self, whole: fx.Graph) -> fx.Graph:
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}

        def call(function: Any, sources: Iterable[fx.Node], results: Sequence[fx.Node]) -> Any:
            made = graph.call_function(function, tuple(sources))
            items = (graph.call_function(operator.getitem, (made, i)) for i in range(len(results)))
            return dict(zip(results, items, strict=True))

        templates = {x.template.nodes[0]: x for x in self._families}
        stand_ins = {x.nodes[0]: (x, edge) for each in self._families for x, edge in each.copies}
        done: set[fx.Node] = set()
        for node in whole.nodes:
            if node in templates:
                family = templates[node]
                layer = family.template
                inner = call(
                    family.entry.apply, map(copies.__getitem__, layer.inputs), layer.inputs
                )
                for each in layer.nodes:
                    inner[each] = graph.node_copy(each, inner.__getitem__)
                copies |= call(family.leave_template, map(inner.get, layer.outputs), layer.outputs)
                done.update(layer.nodes)
            elif node in stand_ins:
                layer, edge = stand_ins[node]
                copies |= call(edge.apply, map(copies.__getitem__, layer.inputs), layer.outputs)
                done.update(layer.nodes)
            elif node not in done:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                if hasattr(node, "_dynamo_source"):
                    copies[node]._dynamo_source = node._dynamo_source
        return graph
