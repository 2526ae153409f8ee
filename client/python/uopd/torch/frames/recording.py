"""Watches Dynamo trace a frame, and makes its checklist."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import hashlib
import importlib.metadata
import importlib.util
import re
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

from torch import fx
from torch._dynamo import convert_frame, guards
from torch._dynamo import source as sources
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.variables import (
    SkipFunctionVariable,
    TorchInGraphFunctionVariable,
    UserDefinedObjectVariable,
    VariableTracker,
    functions,
)
from torch._guards import ChainedSource, Guard, Source

from uopd.torch.frames import pickles
from uopd.torch.frames.checklist import Check, Checklist, Query
from uopd.torch.traces import bodies
from uopd.torch.traces.key import TraceKey, key_of
from uopd.torch.traces.store import Uncacheable

# PyTorch's functions that answer from the state of their process, and change none.
_ASKS = re.compile(r"(^|_)(is|are|has|get|current|count|enabled|available|version)(_|$)")
_LOOKS_FOR_PACKAGES = (importlib.util.find_spec, importlib.metadata.version)
# Dynamo goes straight to a module's `forward` unless these have been replaced.
_SKIPPED_METHODS = ("_call_impl", "_wrapped_call_impl", "_compiled_call_impl")
_ROOTS = (sources.LocalSource, sources.GlobalSource, sources.ImportSource)

current: contextvars.ContextVar[Recording | None] = contextvars.ContextVar("frame", default=None)


class _Graph(NamedTuple):
    name: str | None  # Of the global that the frame's new code calls.
    key: TraceKey
    data: bytes


class Recording:
    def __init__(self) -> None:
        self._graphs: list[_Graph] = []
        self._queries: list[Query] = []
        self._refusal: str | None = None
        self._checklist: Checklist | None = None
        self._kept: dict[str, Any] = {}
        self._ids: set[int] = set()  # What the traced code's calls of `id` gave.
        self._identified: dict[Source, None] = {}
        self.codes: list[types.CodeType] = []  # All that Dynamo has stepped through.

    def result(self) -> tuple[Checklist, str, bytes]:
        """With the compiled graph's name and bytes. Raises Uncacheable."""
        if self._refusal or not self._checklist:
            raise Uncacheable(self._refusal or "Dynamo has skipped it")
        return self._checklist, str(self._graphs[0].name), self._graphs[0].data

    def check_no_address_in(self, data: bytes) -> None:
        """Code may tell objects apart by their ids, but no id may outlast the trace."""
        for number in self._ids:
            texts = f"{number}".encode(), f"{number:x}".encode()
            if any(x in data for x in (*texts, number.to_bytes(8, "little").rstrip(b"\0"))):
                raise Uncacheable("it keeps a result of id(), which differs between processes")

    def add_graph(
        self, module: fx.GraphModule, inputs: Sequence[Any], dump: Callable[[], bytes]
    ) -> None:
        """The backend calls this with each of Dynamo's graphs that it has traced."""
        with self._noting_refusal():
            key = key_of(module, inputs)
            if not key.is_plain:
                raise Uncacheable("its graph has a custom op, a collective or a view of storage")
            self._graphs.append(_Graph(module.meta.get("backend_id"), key, dump()))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Dynamo has no hooks for these. It traces one frame at a time, under its own lock."""
        spies: list[tuple[Any, str, Callable[..., None]]] = [
            (convert_frame.DynamoOutput, "build_guards", self._after_guards),
            (TorchInGraphFunctionVariable, "call_function", self._after_call),
            (SkipFunctionVariable, "call_function", self._after_call),
            (VariableTracker, "get_id", self._after_id),
            (functions, "invoke_and_store_as_constant", self._after_constant_call),
        ]
        with contextlib.ExitStack() as stack:
            stack.callback(current.reset, current.set(self))
            for owner, name, spy in spies:
                followed = self._followed_by(getattr(owner, name), spy)
                stack.enter_context(mock.patch.object(owner, name, followed))
            keep = self._naming_alike(OutputGraph.install_global_by_id)
            stack.enter_context(mock.patch.object(OutputGraph, "install_global_by_id", keep))
            yield

    def _naming_alike(self, install: Callable[..., str]) -> Callable[..., str]:
        """Dynamo names a global for its object's address. A class can have one name everywhere."""

        def keep(output: Any, prefix: str, value: Any) -> str:
            with contextlib.suppress(Uncacheable):
                if isinstance(value, pickles.BY_NAME):
                    name = f"__uopd_{hashlib.sha256(pickles.dumps(value)).hexdigest()[:16]}"
                    if output.global_scope.setdefault(name, value) is value:
                        self._kept[name] = value
                        return name
            return install(output, prefix, value)

        return keep

    def _followed_by(self, function: Callable[..., Any], spy: Callable[..., None]) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            result = function(*args, **options)
            with self._noting_refusal():
                spy(*args, **options)
            return result

        return call

    @contextlib.contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except Uncacheable as cause:
            self._refusal = self._refusal or str(cause)

    def _after_call(self, called: Any, tx: Any, args: Sequence[Any], kwargs: Any) -> None:
        function = called.value
        if isinstance(called, SkipFunctionVariable):
            asks = any(function is each for each in _LOOKS_FOR_PACKAGES)
        else:
            asks = bool(_ASKS.search(getattr(function, "__name__", "")))
        if asks and all(x.is_python_constant() for x in (*args, *kwargs.values())):
            self._add_query(function, args, kwargs)
        elif str(getattr(function, "__module__", "")).startswith("torch.distributed"):
            raise Uncacheable(f"it calls {function.__name__}")

    def _after_id(self, variable: Any, tx: Any) -> None:
        if variable.source:  # Dynamo lets no other object's id out of a trace.
            self._ids.add(id(tx.output.resolve_source_value(variable.source)))
            if isinstance(variable, UserDefinedObjectVariable):
                self._identified[variable.source] = None

    def _after_constant_call(
        self, tx: Any, function: Any, name: str, args: Any, named: Any
    ) -> None:
        """Of a function that is marked with `assume_constant_result`."""
        if not all(x.is_python_constant() for x in (*args, *named.values())):
            raise Uncacheable(f"the result of {name} is taken for a constant")
        self._add_query(function, args, named)

    def _add_query(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> None:
        values = tuple(x.as_python_constant() for x in args)
        query = Query(
            function, values, {name: x.as_python_constant() for name, x in options.items()}
        )
        if query not in self._queries:
            self._queries.append(query)

    def _after_guards(self, traced: Any, *args: Any, **options: Any) -> None:
        output = traced.tracer_output.output_graph
        self._check_shareable(output)
        self.codes = list({id(code): code for code in output.traced_code}.values())
        listed = sorted(output.guards, key=Guard.sort_key)
        guarded = {guard.originating_source for guard in listed}
        key = self._graphs[0].key
        self._checklist = Checklist(
            checks=list(map(_check_of, listed)),
            unguarded=[
                x for x in output.variable_tracker_cache if x not in guarded and _is_read(x)
            ],
            identified=list(self._identified),
            ordered=sorted(output.guard_on_key_order, key=lambda source: source.name),
            layouts={
                source: {name: guards.convert_to_concrete_values(x) for name, x in layout.items()}
                for source, layout in output.input_source_to_sizes_strides.items()
                if source in guarded
            },
            conditions=[
                x for guard in listed if _is_on_sizes(guard) for x in guard.code_list or ()
            ],
            queries=self._queries,
            names=sorted({*_SKIPPED_METHODS}.union(*map(_names_in, self.codes))),
            graph_names=sorted(key.names),
            devices=key.surroundings.devices,
            imports=dict(output.import_sources),
            kept=self._kept,
            builtins_name=output.name_of_builtins_dict_key_in_fglobals,
        )

    def _check_shareable(self, output: Any) -> None:
        if output.compile_subgraph_reason.graph_break:
            raise Uncacheable("it has a graph break")
        if len(self._graphs) != 1 or self._graphs[0].name not in output.installed_globals:
            raise Uncacheable("it has no graph, or one that DistributedDataParallel has split")
        known = self._graphs[0].name, output.name_of_builtins_dict_key_in_fglobals
        if others := output.installed_globals.difference(known):
            raise Uncacheable(f"Dynamo keeps an object for it, as {min(others)}")
        if output.aotautograd_guards or output.shape_env.specializations:
            raise Uncacheable("its graph is specialized on its inputs' addresses or sizes")
        if output.torch_function_subclass_inlined:
            raise Uncacheable("it has a tensor subclass")


def is_settled_by_versions(code: types.CodeType) -> bool:
    """Whether it is PyTorch's or Python's own."""
    path, paths = code.co_filename, sysconfig.get_paths()
    is_installed = path.startswith((paths["purelib"], paths["platlib"]))
    is_standard = path.startswith((paths["stdlib"], "<frozen ")) and not is_installed
    return is_standard or bodies.is_library_file(path)


def _check_of(guard: Guard) -> Check:
    source, create = guard.originating_source, guard.create_fn
    kind = guard.create_fn_name()
    if kind == "BUILTIN_MATCH" and getattr(source, "index", None) == "hash":
        raise Uncacheable("it calls hash(), whose results differ between processes")
    if getattr(create, "args", ()) or guard.inner_create_fn() is not getattr(
        guards.GuardBuilder, kind, None
    ):
        raise Uncacheable(f"Dynamo has a {kind} guard on {source.name}")
    arguments = dict(getattr(create, "keywords", {}))
    arguments.pop("value", None)  # The guarded object, which is also found at the source.
    return Check(source, kind, arguments)


def _is_on_sizes(guard: Guard) -> bool:
    return isinstance(guard.originating_source, sources.ShapeEnvSource)


def _is_read(source: Source) -> bool:
    """From the frame's surroundings. Other sources are of values that tracing has made."""
    return isinstance(source.get_base() if isinstance(source, ChainedSource) else source, _ROOTS)


def _names_in(code: types.CodeType) -> list[str]:
    texts = [x for x in code.co_consts if isinstance(x, str) and x.isidentifier()]
    return [code.co_name, *code.co_names, *texts]
