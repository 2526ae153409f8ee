"""The functions that AOTAutograd calls in place of its forward and backward ATen graphs."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._pytree import tree_leaves

from uopd import settings
from uopd.errors import UnsupportedError, UopdError
from uopd.fallback import FallbackWarning
from uopd.torch import autocast, dry_run
from uopd.torch.calls import bodies_of, is_call
from uopd.torch.collectives import overlap_collectives, waiting_on_error
from uopd.torch.in_place import write_in_place
from uopd.torch.launch import precompile_in_background
from uopd.torch.nodes import example, expected_value, is_number, is_tangent, tensors_of
from uopd.torch.options import current_options
from uopd.torch.partition import Partition, Roles, Symbols, has_values_in_memory
from uopd.torch.phases import Phases, split_into_phases
from uopd.torch.placement import (
    device_of,
    follows_tf32_settings,
    is_pinning,
    is_transfer,
    move_scalars_to_their_users,
    tf32_settings,
)
from uopd.torch.stages import in_stages
from uopd.torch.translate import UnsupportedNode, check_supported
from uopd.torch.unused_outputs import UnusedOutputs

_FEWEST_NODES_TO_PREPARE = 200

_eager_ops: collections.Counter[str] = collections.Counter()


def eager_ops() -> dict[str, int]:
    """For each op that uopd has left to eager PyTorch, how many of it the graphs so far held."""
    return dict(_eager_ops)


def warn_of_eager(cause: str) -> None:
    """For a use of PyTorch that only eager gets right. Under UOPD_STRICT, raises instead."""
    if settings.current().strict:
        raise UnsupportedError(f"{cause}, which only eager PyTorch supports")
    advice = "A graph runs in eager PyTorch; UOPD_STRICT=1 makes this an error."
    warnings.warn(f"uopd: {cause}. {advice}", FallbackWarning, stacklevel=2)


class CompiledGraph:
    """An ATen graph. It compiles on its first call, when sizes are known.

    The user gets the first `returned` of its outputs, by default all. A call may empty its list of
    arguments, so as to free each after its last use.
    """

    def __init__(
        self, module: fx.GraphModule, example_inputs: Any, returned: int | None = None
    ) -> None:
        self._boxed_call = True  # AOTAutograd then passes one list.
        self._module = module
        outputs = module.graph.output_node().args[0]
        shown = tree_leaves(outputs[:returned] if returned is not None else outputs)
        self._returned = {node for node in shown if isinstance(node, fx.Node)}
        self._may_use_tf32 = any(map(follows_tf32_settings, module.graph.nodes))
        self._options = current_options()
        self._lock = threading.Lock()
        self._functions: dict[Any, Callable[..., Any]] = {}  # By PyTorch's TF32 settings.
        self._prepared: dict[Any, Partition] = {}  # Likewise.
        # The first call runs this while the daemon compiles the graph.
        self.while_compiling: Callable[[], None] | None = None

    def __call__(self, arguments: list[Any]) -> Any:
        key = self._may_use_tf32 and tf32_settings()
        if key not in self._functions:
            with self._lock:
                if key not in self._functions:
                    with unset_fake_temporarily(), self._options.applied():
                        function = self._function(arguments, self._prepared.pop(key, None))
                        self._functions[key] = waiting_on_error(self._module.graph, function)
        return self._functions[key](arguments)

    def unboxed(self, *arguments: Any) -> Any:
        """As a plain function. After the first call, it costs one Python frame less than a wrapper."""
        function = self._functions.get(self._may_use_tf32 and tf32_settings(), self)
        return function([*arguments])

    def prepare(self) -> None:
        """Has the daemon start on the programs for the sizes that were traced.

        A graph with an op that is left to eager waits for its first call, which reports that op.
        """
        with self._lock, self._options.applied(), contextlib.suppress(UopdError):
            if len(self._phases()) == 1:
                partition = self._partition(None)
                self._prepared[self._may_use_tf32 and tf32_settings()] = partition
                _start_compiling(partition)

    def _function(
        self, arguments: list[Any], prepared: Partition | None
    ) -> Callable[[list[Any]], Any]:
        if prepared and all(map(has_values_in_memory, filter(torch.is_tensor, arguments))):
            return prepared.function()
        if len(phases := self._phases()) != 1:
            return Phases(
                self._module, phases, self._returned, lambda x, n: CompiledGraph(x, (), n)
            )
        partition = self._partition(arguments)
        if work := self.while_compiling:
            self.while_compiling = None
            _start_compiling(partition)
            work()
        return partition.function()

    def _phases(self) -> Sequence[Sequence[fx.Node]]:
        write_in_place(self._module.graph)
        overlap_collectives(self._module.graph)
        return split_into_phases(self._module.graph)

    def _partition(self, arguments: list[Any] | None) -> Partition:
        """With no `arguments`, it is for the traced sizes, and leaves nothing to eager."""
        module, stages = in_stages(self._module, may_copy=not self._returned)
        graph = module.graph
        symbols, compiled = Symbols(graph), set()
        for node in graph.nodes:
            if _is_tensor_op(node) and not _is_for_pytorch(node, symbols):
                try:
                    if not all(map(symbols.determine, (node, *node.all_input_nodes))):
                        raise UnsupportedNode(node, "with sizes or numbers that depend on data")
                    check_supported(node)
                    if device_of(node) is None:
                        raise UnsupportedNode(node, "across devices")
                    compiled.add(node)
                except UnsupportedNode as error:
                    _leave_to_eager(error, is_forbidden=arguments is None)
        move_scalars_to_their_users(graph, compiled)
        # Dynamo guards the kind of each input, but nothing guards that of a gradient.
        inputs = graph.find_nodes(op="placeholder")
        given = list(map(example, inputs)) if arguments is None else arguments
        suspect = {
            node
            for node, x in zip(inputs, given, strict=True)
            if isinstance(x, torch.Tensor) and (is_tangent(node) or not has_values_in_memory(x))
        }
        compile_body = functools.cache(lambda body: CompiledGraph(body, ()))  # Layers share one.
        bodies = {
            source: compile_body(body)
            for node in graph.nodes
            for source, body in bodies_of(node).items()
        }
        roles = Roles(compiled, set(), suspect, self._returned, stages, bodies)
        traced = tuple(map(expected_value, symbols.numbers.values()))
        values = traced if arguments is None else symbols.read(*arguments)
        while True:
            partition = Partition(module, symbols, roles)
            try:
                sums = [x for each in partition.segments for x in each.prepare(values).contractions]
            except UnsupportedNode as error:
                _leave_to_eager(error, is_forbidden=arguments is None)
                compiled.remove(error.node)
                continue
            if all(map(follows_tf32_settings, sums)):
                return partition
            roles.exact.update(node for node in sums if not follows_tf32_settings(node))


class BackwardGraph:
    """Compiled for each autocast setting, and each set of missing gradients, that it meets."""

    def __init__(
        self,
        module: fx.GraphModule,
        example_inputs: Any,
        unused: UnusedOutputs,
        has_own_autocast: bool,
    ) -> None:
        self._boxed_call = True
        self._module, self._unused, self._has_own_autocast = module, unused, has_own_autocast
        self._options = current_options()
        inputs = module.graph.find_nodes(op="placeholder")
        # The token that orders a backward graph's effects is named as a gradient, but passed as None.
        self._tangents = [
            i
            for i, node in enumerate(inputs)
            if is_tangent(node) and tensors_of(node) and "token" not in node.name
        ]
        self._graphs: dict[tuple[frozenset[str], autocast.Settings], CompiledGraph] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        key = self._unused.missing(), autocast.current_settings()
        if not all(map(torch._C._has_storage, map(arguments.__getitem__, self._tangents))):
            warn_of_eager("gradients are batched")
            with torch._C._DisableAutocast():
                return self._module_for(*key)(*arguments)
        if run := dry_run.current.get():
            run.note_gradients(map(arguments.__getitem__, self._tangents), of_inputs=False)
        gradients = self._graph_for(key)(arguments)
        if run:
            run.note_gradients(gradients)
        return gradients

    def is_worth_preparing(self) -> bool:
        """Whether it takes long to compile, and its sizes are known before forward has run."""
        graph = self._module.graph
        is_sized = None not in map(expected_value, Symbols(graph).numbers.values())
        return len(graph.nodes) >= _FEWEST_NODES_TO_PREPARE and is_sized

    def prepare(self) -> None:
        """Has the daemon start on the likeliest variant."""
        self._graph_for((self._unused.likely_missing(), ())).prepare()

    def _graph_for(self, key: tuple[frozenset[str], autocast.Settings]) -> CompiledGraph:
        if key not in self._graphs:
            with self._options.applied():
                self._graphs[key] = CompiledGraph(self._module_for(*key), (), returned=0)
        return self._graphs[key]

    def _module_for(self, missing: frozenset[str], casts: autocast.Settings) -> fx.GraphModule:
        module = self._unused.backward_without(missing) if missing else self._module
        return autocast.with_casts(module, casts, self._has_own_autocast) if casts else module


def _is_for_pytorch(node: fx.Node, symbols: Symbols) -> bool:
    """Whether it runs between programs by design, and not for want of a lowering."""
    finds_a_size = not symbols.determine(node) and all(map(symbols.determine, node.all_input_nodes))
    return finds_a_size or is_call(node) or is_transfer(node) or is_pinning(node)


def _is_tensor_op(node: fx.Node) -> bool:
    """Not the picking of a result, nor arithmetic or a check on sizes."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    return not is_number(node) and any(map(tensors_of, (node, *node.all_input_nodes)))


def _start_compiling(partition: Partition) -> None:
    precompile_in_background([each for x in partition.segments for each in x.prepared()])


def _leave_to_eager(error: UnsupportedNode, is_forbidden: bool) -> None:
    if is_forbidden or settings.current().strict:
        raise error
    name = str(error.node.target)
    _eager_ops[name] += 1
    if _eager_ops[name] == 1:
        advice = "It runs in eager PyTorch; UOPD_STRICT=1 makes this an error."
        warnings.warn(f"uopd: {error}. {advice}", FallbackWarning, stacklevel=2)
