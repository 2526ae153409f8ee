"""The backend's part of the files that let a process skip Dynamo too.

PyTorch writes them for `torch.compile(...).aot_compile` and for its precompile cache. They name the
classes here and the functions of traces/pickling.py, so later versions must keep those names.
"""

from __future__ import annotations

import dataclasses
import functools
import pickle
from collections.abc import Callable
from typing import Any

from torch import fx
from torch._dynamo.aot_compile_types import SerializableCallable
from torch._dynamo.precompile_context import BackendCacheArtifact, PrecompileContext

from uopd.torch import unusual_calls
from uopd.torch.aot import load_trace
from uopd.torch.options import current_options, parse_options
from uopd.torch.origins import Sources
from uopd.torch.overlap import OverlapCheck, held_by
from uopd.torch.traces import pickling, sharding
from uopd.torch.traces.description import Surroundings, versions
from uopd.torch.traces.store import Uncacheable, log
from uopd.torch.traces.trace import Trace

Function = Callable[..., Any]


def is_wanted(module: fx.GraphModule) -> bool:
    """Whether PyTorch will save the function that the backend makes of one of Dynamo's graphs."""
    return getattr(module, "_backend_id", None) is not None


def saveable(
    function: Function, module: fx.GraphModule, trace: Trace | None, overlaps: OverlapCheck | None
) -> Function:
    """`function` in a form that PyTorch can save. If it has none, PyTorch reports that."""
    try:
        data = dumps(module, trace, overlaps)
    except Uncacheable as cause:
        log.warning("uopd: a graph cannot be precompiled: %s", cause)
        return function
    PrecompileContext.record_artifact(Artifact(module._backend_id, data))
    return Precompiled(function, data)


def dumps(module: fx.GraphModule, trace: Trace | None, overlaps: OverlapCheck | None) -> bytes:
    """One of Dynamo's graphs, with its trace if that can be saved. Raises Uncacheable."""
    if held_by(module):
        raise Uncacheable("the graph holds tensors of its own, as an optimizer's does")
    surroundings = Surroundings()
    saved: dict[str, Any] = {"versions": versions(), "trace": None}
    saved["options"] = dataclasses.asdict(current_options())
    saved["graph"] = pickling.dumps(module, surroundings)
    try:
        if sharding.has_dtensors(module):
            raise Uncacheable("a trace of DTensors suits only one position in their mesh")
        if trace:
            trace.check_complete()
            saved["trace"] = pickling.dumps((trace, overlaps, Sources(module)), surroundings)
    except Uncacheable as cause:
        log.info("a precompiled graph will be traced again: %s", cause)
    return pickle.dumps(saved | {"surroundings": dataclasses.asdict(surroundings)})


def loads(data: bytes) -> Function:
    saved = pickle.loads(data)
    options = parse_options(None, saved["options"])
    surroundings = Surroundings(**saved["surroundings"])  # Dynamo guards the devices.
    module = functools.cache(lambda: pickling.loads(saved["graph"], surroundings))
    if saved["trace"] is None or saved["versions"] != versions():
        return unusual_calls.compiler(options)(module())
    trace, overlaps, sources = pickling.loads(saved["trace"], surroundings)
    sources.attach(trace.forward, trace.backward)
    with options.applied():
        return unusual_calls.diverting(load_trace(trace, ()).function, module, overlaps, options)


class Precompiled(SerializableCallable):
    """For `aot_compile`."""

    def __init__(self, function: Function, data: bytes) -> None:
        self._function, self._data = function, data

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    @classmethod
    def serialize_compile_artifacts(cls, precompiled: Precompiled) -> bytes:
        return precompiled._data

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> Precompiled:
        return cls(loads(data), data)


class Artifact(BackendCacheArtifact):
    """For the precompile cache."""

    def after_deserialization(self) -> Function:
        return loads(self.content)
