"""Cuts one of Dynamo's graphs into pieces that are compiled separately, as graph breaks would.

AOTAutograd turns a graph into a pure function. That loses which stream an op runs on, which memory a
result is in, and the effect of a write on tensors that overlap it. The calls for which these matter
run in eager PyTorch, in their order, between the pieces.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo import graph_bytecode_inputs as external
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.autograd.grad_mode import _enter_inference_mode, _exit_inference_mode

_EXITS = {_enter_autocast: _exit_autocast, _enter_inference_mode: _exit_inference_mode}
_MODE_CHANGES = (*_EXITS, *_EXITS.values(), torch._C._set_grad_enabled)
_WAITS = (torch.cuda.synchronize, torch.accelerator.synchronize)
_OPERATORS = "setitem iadd isub imul itruediv ifloordiv imod ipow iand ior ixor ilshift irshift"
_IN_PLACE_OPERATORS = [getattr(operator, name) for name in _OPERATORS.split()]


def is_in_place(node: fx.Node) -> bool:
    """Whether a node of Dynamo's visibly writes to an argument. `batch_norm`, for one, does not."""
    if node.op not in ("call_function", "call_method"):
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target._schema.is_mutable
    if isinstance(node.target, torch._ops.OpOverloadPacket) and hasattr(node.target, "default"):
        return node.target.default._schema.is_mutable
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    is_marked = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    is_asked = node.kwargs.get("out") is not None or _has_inplace_set(node)
    return is_marked or is_asked or node.target in _IN_PLACE_OPERATORS


def _has_inplace_set(node: fx.Node) -> bool:
    """Modules such as nn.LeakyReLU pass `inplace` by position."""
    names = inspect.signature(node.target).parameters if inspect.isfunction(node.target) else ()
    return bool((dict(zip(names, node.args, strict=False)) | node.kwargs).get("inplace"))


def _orders_or_pins(node: fx.Node) -> bool:
    """Whether a node of Dynamo's handles a stream or an event, or allocates pinned memory."""
    values = [each.meta.get("example_value") for each in (node, *node.all_input_nodes)]
    return node.op.startswith("call_") and (
        any(isinstance(value, torch.Stream | torch.Event) for value in values)
        or str(node.target).startswith("streams.")
        or node.target in _WAITS
        or bool(node.kwargs.get("pin_memory"))
    )


def stream_of(node: fx.Node) -> int | None:
    """Dynamo's index of the stream in the enclosing `with`, if there is one."""
    return node.meta.get("custom", {}).get("stream")


def needs_eager(node: fx.Node) -> bool:
    """Whether a node of Dynamo's means something that no trace keeps."""
    return _orders_or_pins(node) or _reads_at_an_offset(node)


def _reads_at_an_offset(node: fx.Node) -> bool:
    """Such an `as_strided` depends on where its input lies in its storage, which nothing guards."""
    if node.target not in ("as_strided", torch.as_strided) or not node.all_input_nodes:
        return False
    if (*node.args[3:], node.kwargs.get("storage_offset"))[0] is None:
        return False
    viewed = node.all_input_nodes[0].meta.get("example_value")
    inputs = [x.meta.get("example_value") for x in node.graph.find_nodes(op="placeholder")]
    return any(torch.is_tensor(x) and torch._C._is_alias_of(x, viewed) for x in inputs)


def has_streams_in_a_subgraph(module: fx.GraphModule) -> bool:
    """Or pinned memory. The body of a checkpoint or of an autograd.Function cannot be cut."""
    for name, body in module.named_modules():
        if name and isinstance(body, fx.GraphModule):
            uses = module.graph.find_nodes(op="get_attr", target=name.partition(".")[0])
            around = {None, *[stream_of(caller) for each in uses for caller in each.users]}
            if any(_orders_or_pins(x) or stream_of(x) not in around for x in body.graph.nodes):
                return True
    return False


class _Piece(NamedTuple):
    function: Callable[..., Any]
    inputs: list[fx.Node]
    outputs: list[fx.Node]


class Pieces:
    """Runs `module`: the nodes that `is_cut` accepts in eager, and those between with `compiler`."""

    def __init__(
        self, module: fx.GraphModule, is_cut: Callable[[fx.Node], bool], compiler: Any
    ) -> None:
        self._module, self._compiler = module, compiler
        self._inputs = module.graph.find_nodes(op="placeholder")
        self._calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
        self._eager = {x for x in self._calls if x.target in _MODE_CHANGES or is_cut(x)}
        self._uses_streams = any(
            _orders_or_pins(x) or stream_of(x) is not None for x in self._calls
        )

    @functools.cached_property
    def _steps(self) -> list[tuple[int | None, fx.Node | _Piece]]:
        """Made in the first call, as Dynamo will not trace a module made while it compiles."""
        attributes = [node for node in self._module.graph.nodes if node.op == "get_attr"]
        steps: list[tuple[int | None, fx.Node | _Piece]] = [(None, node) for node in attributes]
        runs = itertools.groupby(self._calls, lambda node: (stream_of(node), node in self._eager))
        for (stream, is_eager), run in runs:
            nodes = list(run)
            if is_eager:
                steps += [(stream, node) for node in nodes]
            else:
                steps.append((stream, _extract(self._module, nodes, self._compiler)))
        return steps

    def __call__(self, *args: Any) -> Any:
        # No value is dropped before the end: its memory could be reused while a stream reads it.
        interpreter = fx.Interpreter(self._module, garbage_collect_values=False)
        values = interpreter.env = dict(zip(self._inputs, args, strict=True))
        objects = _external_objects() if self._uses_streams else []
        entered: list[fx.Node] = []
        is_grad_enabled = torch.is_grad_enabled()
        try:
            for stream, step in self._steps:
                with contextlib.nullcontext() if stream is None else _current(objects[stream]):
                    if isinstance(step, _Piece):
                        results = step.function(*[values[node] for node in step.inputs])
                        values.update(zip(step.outputs, results, strict=True))
                        if objects:  # A compiled call replaces Dynamo's table of them.
                            external.store_user_object_weakrefs(*objects)
                        continue
                    values[step] = interpreter.run_node(step)
                if step.target in _EXITS:
                    entered.append(step)
                elif step.target in _EXITS.values():
                    entered.pop()
        except BaseException:
            for node in reversed(entered):
                _EXITS[node.target](values[node])
            torch.set_grad_enabled(is_grad_enabled)
            raise
        return interpreter.run_node(self._module.graph.output_node())


def _external_objects() -> list[Any]:
    """The streams and events that this call's graph refers to by index."""
    table = external.index_to_external_object_weakref
    objects = [table[i]() for i in range(len(table))]
    return [_Expired if each is None else each for each in objects]


class _Expired:
    """Keeps the place of an entry that the graph does not use, and that nothing kept alive."""


def _current(stream: torch.Stream) -> Any:
    return torch.get_device_module(stream.device).stream(stream)


def _extract(module: fx.GraphModule, nodes: Sequence[fx.Node], compiler: Any) -> _Piece:
    graph, inside, inputs = fx.Graph(), set(nodes), []
    copies: dict[fx.Node, fx.Node] = {}
    for source in dict.fromkeys(x for node in nodes for x in node.all_input_nodes):
        if source.op == "get_attr":
            copies[source] = graph.get_attr(source.target)
        elif source not in inside:
            copies[source] = graph.placeholder(source.name)
            inputs.append(source)
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta = {}  # Dynamo traces the piece afresh, and must not see the stream.
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    graph.output(tuple(copies[node] for node in outputs))
    return _Piece(compiler(fx.GraphModule(module, graph)), inputs, outputs)
