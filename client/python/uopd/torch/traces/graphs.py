"""Shares the trace of one of Dynamo's graphs."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from torch import fx
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState

from uopd.torch import dry_run, overlap
from uopd.torch.aot import Traced, load_trace, trace_graph
from uopd.torch.origins import Sources
from uopd.torch.traces import pickling, sharding, store
from uopd.torch.traces.key import key_of

# In place of a trace: the float inputs that Dynamo must treat as constants, in a new graph.
_Restart = frozenset[str]


def find_or_trace(module: fx.GraphModule, inputs: Sequence[Any], keeps_entry: bool) -> Traced:
    """What `trace_graph` returns, or has returned in another process."""
    # A dry run guesses at what a GPU would do, so a job must not get its traces.
    if not store.is_enabled() or dry_run.current.get():
        return trace_graph(module, inputs, keeps_entry)
    try:
        key = key_of(module, inputs)
    except store.Uncacheable as cause:
        store.log.info("a trace is not cached: %s", cause)
        return trace_graph(module, inputs, keeps_entry)

    def make() -> Traced | _Restart:
        try:
            return trace_graph(module, inputs, keeps_entry=True)
        except TensorifyScalarRestartAnalysis:
            return frozenset(TensorifyState.force_specializations)

    def dump(made: Traced | _Restart) -> bytes:
        if isinstance(made, frozenset):
            return pickle.dumps(made)
        made.trace.check_complete()
        if key.has_meshes:
            for graph in filter(None, (made.trace.forward, made.trace.backward)):
                sharding.check_ops_of(graph)
        known = len(key.surroundings.devices), len(key.surroundings.groups)
        data = pickling.dumps(made.trace, key.surroundings)
        if known != (len(key.surroundings.devices), len(key.surroundings.groups)):
            raise store.Uncacheable(
                "the trace has a device or a group that the graph does not name"
            )
        return pickle.dumps((key.guards.added(), data))

    def load(data: bytes) -> Traced | _Restart:
        if isinstance(stored := pickle.loads(data), frozenset):
            return stored
        key.guards.adopt(stored[0])
        trace = pickling.loads(stored[1], key.surroundings)
        Sources(module).attach(trace.forward, trace.backward)
        return load_trace(trace, overlap.held_by(module))

    nodes = sum(len(each.graph.nodes) for each in module.modules())
    result = store.find_or_make(key.digest, nodes, load, make, dump)
    if isinstance(result, frozenset):
        TensorifyState.force_specializations.update(result)
        raise TensorifyScalarRestartAnalysis
    return result
