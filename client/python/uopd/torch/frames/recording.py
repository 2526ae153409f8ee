"""Watches Dynamo trace a frame, and makes its checklist."""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

from torch import fx
from torch._dynamo import convert_frame, guards
from torch._dynamo import source as sources
from torch._dynamo.output_graph import OutputGraph
from torch._guards import ChainedSource, Guard, Source

from uopd.torch.frames import pickles
from uopd.torch.frames.checklist import Check, Checklist
from uopd.torch.frames.portraits import Portraits, is_settled_by_versions
from uopd.torch.frames.readings import Readings
from uopd.torch.traces.key import TraceKey, key_of
from uopd.torch.traces.store import Uncacheable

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
        self._read = Readings()
        self._checklist: Checklist | None = None
        self._kept: dict[str, Any] = {}
        self._codes: list[types.CodeType] = []  # All that Dynamo has stepped through.

    def result(self) -> tuple[Checklist, str, bytes]:
        """With the compiled graph's name and bytes. Raises Uncacheable."""
        if self._read.refusal or not self._checklist:
            raise Uncacheable(self._read.refusal or "Dynamo has skipped it")
        return self._checklist, str(self._graphs[0].name), self._graphs[0].data

    def check_all_is_in(self, portraits: Portraits) -> None:
        """`portraits` have been made of the checklist's items."""
        for code in self._codes:
            if code not in portraits.codes and not is_settled_by_versions(code):
                raise Uncacheable(f"no guard leads to the code of {code.co_qualname}")
        for number in portraits.left_out.intersection(self._read.sourceless):
            kind = type(self._read.sourceless[number])
            raise Uncacheable(f"no guard leads into a {kind.__qualname__} that it reads")

    def check_no_address_in(self, data: bytes) -> None:
        """Code may tell objects apart by their ids, but no id may outlast the trace."""
        for number in self._read.ids:
            texts = f"{number}".encode(), f"{number:x}".encode()
            if any(x in data for x in (*texts, number.to_bytes(8, "little").rstrip(b"\0"))):
                raise Uncacheable("it keeps a result of id(), which differs between processes")

    def add_graph(
        self, module: fx.GraphModule, inputs: Sequence[Any], dump: Callable[[], bytes]
    ) -> None:
        """The backend calls this with each of Dynamo's graphs that it has traced."""
        try:
            key = key_of(module, inputs)
            if not key.is_plain:
                raise Uncacheable("its graph has a custom op, a collective or a view of storage")
            self._graphs.append(_Graph(module.meta.get("backend_id"), key, dump()))
        except Uncacheable as cause:
            self._read.refuse(cause)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        keep = self._naming_alike(OutputGraph.install_global_by_id)
        token = current.set(self)
        try:
            with (
                self._read.watching(),
                self._read.following(
                    convert_frame.DynamoOutput, "build_guards", self._after_guards
                ),
                mock.patch.object(OutputGraph, "install_global_by_id", keep),
            ):
                yield
        finally:
            current.reset(token)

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

    def _after_guards(self, traced: Any, *args: Any, **options: Any) -> None:
        output = traced.tracer_output.output_graph
        self._check_shareable(output)
        self._codes = list({id(code): code for code in output.traced_code}.values())
        listed = sorted(output.guards, key=Guard.sort_key)
        guarded = {guard.originating_source for guard in listed}
        key, read = self._graphs[0].key, self._read
        built = [source for source, attempt in read.sources.items() if attempt is output]
        met = dict.fromkeys([*output.variable_tracker_cache, *built])
        self._checklist = Checklist(
            checks=list(map(_check_of, listed)),
            unguarded=[x for x in met if x not in guarded and _is_read(x)],
            identified=list(read.identified),
            iterated=list(filter(_is_read, read.iterated)),
            ordered=sorted(output.guard_on_key_order, key=lambda source: source.name),
            layouts={
                source: {name: guards.convert_to_concrete_values(x) for name, x in layout.items()}
                for source, layout in output.input_source_to_sizes_strides.items()
                if source in guarded
            },
            conditions=[
                x for guard in listed if _is_on_sizes(guard) for x in guard.code_list or ()
            ],
            queries=read.queries,
            names=sorted(read.names.union(_SKIPPED_METHODS, *map(_names_in, self._codes))),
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


def _check_of(guard: Guard) -> Check:
    source, create = guard.originating_source, guard.create_fn
    kind = guard.create_fn_name()
    if kind == "BUILTIN_MATCH" and getattr(source, "index", None) in ("hash", "dir"):
        raise Uncacheable(f"it calls {source.index}(), whose results differ between processes")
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
