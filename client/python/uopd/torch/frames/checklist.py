"""All that Dynamo has read while it traced a frame, as items that any process can look up."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._dynamo import guards, output_graph
from torch._dynamo.symbolic_convert import TensorifyState
from torch._guards import ChainedSource, Guard, GuardsSet, Source
from torch.fx.experimental.symbolic_shapes import _ShapeGuardsHelper
from torch.utils._ordered_set import OrderedSet

from uopd.torch.frames.portraits import Portraits, globals_of
from uopd.torch.traces.description import Description
from uopd.torch.traces.guards import magnitude
from uopd.torch.traces.key import add_surroundings
from uopd.torch.traces.store import Uncacheable

# Guards by what another process must find at their source, besides an object of the same class.
_ON_VALUES = frozenset(
    [
        "CONSTANT_MATCH",
        "CONSTANT_SUBCLASS_MATCH",
        "EQUALS_MATCH",
        "BOOL_MATCH",
        "NONE_MATCH",
        "ID_MATCH",
        "BUILTIN_MATCH",
        "CLASS_MATCH",
        "CLOSURE_MATCH",
        "FUNCTION_MATCH",
        "MODULE_MATCH",
    ]
)
_ON_KEYS = frozenset(
    ["DICT_KEYS_MATCH", "MAPPING_KEYS_CHECK", "ORDERED_DICT_KEYS_MATCH", "ORDERED_DICT_ORDER_MATCH"]
)
_ON_LENGTHS = frozenset(["SEQUENCE_LENGTH", "EMPTY_NN_MODULE_HOOKS_DICT"])
# These hold all that they assume in their arguments, so it is enough that they pass.
_SELF_CONTAINED = frozenset(
    [
        "TYPE_MATCH",
        "DICT_CONTAINS",
        "DICT_NOT_CONTAINS",
        "SET_CONTAINS",
        "SET_NOT_CONTAINS",
        "NOT_NONE_MATCH",
        "NOT_PRESENT_IN_GENERIC_DICT",
        "DUPLICATE_INPUT",
        "NO_TANGENT_MATCH",
    ]
)
# A frame's key has this state.
_ON_THE_PROCESS = frozenset(
    [
        "GLOBAL_STATE",
        "GRAD_MODE",
        "DETERMINISTIC_ALGORITHMS",
        "DEFAULT_DEVICE",
        "TORCH_FUNCTION_STATE",
        "DUAL_LEVEL",
        "FUNCTORCH_STACK_MATCH",
        "AUTOGRAD_SAVED_TENSORS_HOOKS",
        "FX_ANNOTATION",
        "SHAPE_ENV",
    ]
)


class Scope(NamedTuple):
    """Of a frame that is about to run."""

    code: types.CodeType
    locals: dict[str, Any]
    globals: dict[str, Any]


class Check(NamedTuple):
    """One of Dynamo's guards, without the object that it was made on."""

    source: Source
    kind: str
    arguments: dict[str, Any]


class Query(NamedTuple):
    """A call whose result tracing took for a constant, as of `torch.distributed.get_rank`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]


@dataclasses.dataclass
class Checklist:
    checks: list[Check]
    unguarded: list[Source]  # What Dynamo has read, and trusts not to change.
    identified: list[Source]  # Objects whose identity it guards only because `id` was called.
    ordered: list[Source]  # Dictionaries whose order matters.
    iterated: list[Source]  # Likewise, sets.
    layouts: dict[Source, dict[str, list[int | None]]]  # Tensors' sizes and strides, where fixed.
    conditions: list[str]  # On symbolic sizes.
    queries: list[Query]
    names: list[str]  # All that the traced code mentions.
    graph_names: list[str]  # Likewise, the graph's ops.
    devices: list[torch.device]
    imports: dict[str, str]  # Modules, by the names that Dynamo gives them among the globals.
    kept: dict[str, Any]  # Likewise, classes and functions.
    builtins_name: str  # Likewise, the name of the dictionary of built-in functions.

    def added_globals(self, scope: Scope) -> dict[str, Any]:
        added = {alias: importlib.import_module(name) for alias, name in self.imports.items()}
        return (
            added | self.kept | {self.builtins_name: output_graph.get_builtins_dict(scope.globals)}
        )

    def findings(self, scope: Scope, portraits: Portraits) -> bytes:
        """A digest of what this process has at each item. Raises whatever looking one up does."""
        read = _Reader(scope.locals, scope.globals | self.added_globals(scope))
        found = [self._finding(check, read, portraits) for check in self.checks]
        found += [portraits.sketch(read(source)) for source in self.unguarded]
        found += [portraits.whole(list(read(source))) for source in self.ordered + self.iterated]
        found += map(portraits.outline, read.values.values())
        found += [_answer(query, portraits) for query in self.queries]
        found += map(portraits.whole, self.kept.values())
        found.append(globals_of(scope.code, scope.globals))
        about = Description()
        about.names.update(self.graph_names)
        about.add(self.devices)
        # Tracing leaves the floats that it has fixed here. The frame's key has those from before.
        with mock.patch.object(TensorifyState, "force_specializations", set()):
            add_surroundings(about)
        return hashlib.sha256(about.key() + ascii(found).encode()).digest()

    def _finding(self, check: Check, read: _Reader, portraits: Portraits) -> Any:
        if check.kind in _ON_THE_PROCESS:
            return None
        value = read(check.source)
        if check.kind == "ID_MATCH" and check.source in self.identified:
            return None
        if check.kind in _ON_VALUES:
            return portraits.whole(value)
        if check.kind in _ON_KEYS:
            return portraits.whole(list(value))
        if check.kind in _ON_LENGTHS:
            return len(value)
        if check.kind in _SELF_CONTAINED:
            return magnitude(value) if type(value) is int else None
        if check.kind == "HASATTR":
            return hasattr(value, check.arguments["attr"])
        if check.kind == "TENSOR_MATCH" and check.source in self.layouts:
            layout = self.layouts[check.source]
            return portraits.tensor(value, layout["size"], layout["stride"])
        raise Uncacheable(f"Dynamo has a {check.kind} guard on {check.source.name}")

    def guards_on(self, scope: Scope, earlier: Collection[Any]) -> Any:
        """Dynamo's guards, on this process's objects. `earlier` are the frame's cache entries."""
        state = output_graph.OutputGraphGuardsState(
            local_scope=scope.locals,
            global_scope=scope.globals,
            torch_function_mode_stack=[],
            guard_on_key_order=set(self.ordered),
            input_source_to_sizes_strides=self.layouts,
            dual_level=-1,
            functorch_layers=[],
            current_device=None,
            global_state_guard=torch._C._dynamo.guards.GlobalStateGuard(),
            _guards=GuardsSet(OrderedSet(map(_guard_of, self.checks))),
            _aotautograd_guards=[],
            skip_guards_check=True,
            name_of_builtins_dict_key_in_fglobals=self.builtins_name,
        )
        conditions = _ShapeGuardsHelper(self.conditions)
        sizes = guards.ShapeCodeParts(conditions, conditions, None, True, [])
        graph = output_graph.OutputGraphCommon(state)
        manager = guards.CheckFunctionManager(scope.code, graph, earlier, shape_code_parts=sizes)
        return manager.guard_manager


def _guard_of(check: Check) -> Guard:
    create = getattr(guards.GuardBuilder, check.kind)
    return Guard(check.source, functools.partial(create, **check.arguments))


def _answer(query: Query, portraits: Portraits) -> Any:
    try:
        result = query.function(*query.args, **query.options)
    except Exception as error:  # noqa: BLE001 - The traced code may have caught it.
        return portraits.whole((type(error), str(error)))
    is_a_record = type(result).__name__.endswith(("DeviceProperties", "ModuleSpec"))
    return getattr(result, "origin", repr(result)) if is_a_record else portraits.whole(result)


class _Reader:
    """Evaluates sources, each once. Most share their last step, so that is compiled only once too."""

    def __init__(self, local: dict[str, Any], module: dict[str, Any]) -> None:
        self._scope = guards._get_closure_vars() | {"L": local, "G": module}
        self.values: dict[Source, Any] = {}
        self._steps: dict[str, Callable[[Any], Any]] = {}

    def __call__(self, source: Source) -> Any:
        if source not in self.values:
            is_chained = isinstance(source, ChainedSource)
            text = source._name_template.format("base") if is_chained else source.name
            if text not in self._steps:
                self._steps[text] = eval(f"lambda base: {text}", self._scope)
            self.values[source] = self._steps[text](self(source.base) if is_chained else None)
        return self.values[source]
