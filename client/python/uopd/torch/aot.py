"""Turns one of Dynamo's graphs into compiled forward and backward graphs, with AOTAutograd."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._functorch._aot_autograd import graph_compile
from torch._guards import TracingContext
from torch._logging._internal import trace_log
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from uopd.torch import autocast, dry_run, overlap
from uopd.torch.checkpoints import partition_saving_draws
from uopd.torch.compiled_graph import BackwardGraph, CompiledGraph
from uopd.torch.decompositions import decompositions, own_decompositions_first, unrolled_recurrence
from uopd.torch.logits import save_less_for_losses
from uopd.torch.options import current_options
from uopd.torch.origins import Sources
from uopd.torch.recompute import recompute_scores
from uopd.torch.rematerialize import rematerialize
from uopd.torch.repeats import Repeats, Unalike
from uopd.torch.stages import mark_activations
from uopd.torch.traces.store import log
from uopd.torch.traces.trace import Compiled, Trace, taking_entry
from uopd.torch.tracing import trace_like_eager
from uopd.torch.unused_outputs import UnusedOutputs, has_only_built_in_gradients, prunable_outputs

Function = Callable[..., Any]

# Eager does not count what these write, or what is written through their results, as a new version.
_UNVERSIONED = (torch.batch_norm, torch.nn.functional.batch_norm, torch._C._autograd._get_data_attr)


class Traced(NamedTuple):
    function: Function  # It takes the arguments of Dynamo's graph.
    trace: Trace


def trace_graph(module: fx.GraphModule, inputs: Sequence[Any], keeps_entry: bool) -> Traced:
    """With `keeps_entry`, the trace also gets what `load_trace` needs."""
    if repeats := Repeats.of(module):
        try:
            return _trace_graph(module, inputs, keeps_entry, repeats)
        except RestartAnalysis:
            raise
        except Exception as cause:  # noqa: BLE001 - If the graph is at fault, it is raised again.
            log.info("each of a graph's alike layers is traced: %s", cause)
    return _trace_graph(module, inputs, keeps_entry, Repeats())


def _trace_graph(
    module: fx.GraphModule, inputs: Sequence[Any], keeps_entry: bool, repeats: Repeats
) -> Traced:
    tracer, sources = _Tracer(module, inputs, keeps_entry, repeats), Sources(module)
    # DDP first calls the function on fake tensors, which only AOTAutograd's own can take.
    gets_fakes = getattr(TracingContext.try_get(), "fakify_first_call", False)
    with unrolled_recurrence(module), own_decompositions_first(), repeats.left_out(module):
        function, is_accepted = trace_like_eager(tracer.run, module, inputs)
    if not is_accepted and repeats:
        raise Unalike("eager rejects a call")
    sources.link(tracer.trace.forward, tracer.trace.backward)
    if not is_accepted:
        tracer.trace.entry = None
    if not gets_fakes and not tracer.has_subclasses and not tracer.trace.needs_wrappers():
        return load_trace(tracer.trace, overlap.held_by(module))
    return Traced(function, tracer.trace)


def load_trace(trace: Trace, held: Sequence[torch.Tensor]) -> Traced:
    """What `trace_graph` returned in the trace's process. `held` are the module's own tensors."""
    assert trace.forward is not None
    forward, backward = CompiledGraph(trace.forward, (), trace.returned), None
    if trace.backward is not None:
        unused = UnusedOutputs(trace.backward, trace.prunable)
        backward = BackwardGraph(trace.backward, (), unused, trace.has_own_autocast)
    if not trace.needs_wrappers():  # They cost several times as much as a small program's run.
        return Traced(functools.partial(forward.unboxed, *held) if held else forward.unboxed, trace)
    wrapped = trace.wrapped(forward, backward)

    def function(*args: Any) -> Any:
        return wrapped([*held, *args])

    return Traced(unused.watch(function) if backward else function, trace)


def _printing_only_for_logs() -> contextlib.AbstractContextManager[Any]:
    """AOTAutograd turns both graphs into text in any case, which is a tenth of its time."""
    if graph_compile.aot_graphs_log.isEnabledFor(logging.INFO) or trace_log.handlers:
        return contextlib.nullcontext()
    return mock.patch.object(graph_compile, "_log_fw_bw_graphs", lambda *_: (None, None))


class _Tracer:
    def __init__(
        self, module: fx.GraphModule, inputs: Sequence[Any], keeps_entry: bool, repeats: Repeats
    ) -> None:
        tensors = [*overlap.held_by(module), *filter(torch.is_tensor, inputs)]
        could_record = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        self.trace = Trace(autocast.is_set_by_a_custom_backward(module), could_record)
        self._keeps_entry, self._repeats = keeps_entry, repeats
        held = len(overlap.held_by(module))
        self._input_count = held + len(inputs)
        self.has_subclasses = any(map(is_traceable_wrapper_subclass, inputs))
        self._unversioned = {
            i
            for i, node in enumerate(module.graph.find_nodes(op="placeholder"), held)
            if all(user.target in _UNVERSIONED for user in node.users)
        }
        self._unused: UnusedOutputs | None = None
        self._may_prune = has_only_built_in_gradients(module) and not self.has_subclasses

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Function:
        backend = aot_autograd(
            fw_compiler=self._compile_forward,
            bw_compiler=self._compile_backward,
            partition_fn=self._partition,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
        # Making a BackwardGraph compiles nothing, so PyTorch need not put it off. PyTorch's own cache
        # stays off, as its keys lack what this backend adds to tracing.
        settings = {"force_non_lazy_backward_lowering": True, "force_autograd_cache": False}
        with (
            autocast.for_forward_only(module),
            torch._functorch.config.patch(settings),
            _printing_only_for_logs(),
            taking_entry(module, self.trace) if self._keeps_entry else contextlib.nullcontext(),
        ):
            function = backend(module, inputs)
        return self._unused.watch(function) if self._unused else function

    def _partition(self, joint: fx.GraphModule, *args: Any, **options: Any) -> Any:
        self._repeats.expand(joint.graph)
        save_less_for_losses(joint, is_linear=self._may_prune)
        recompute_scores(joint)
        rematerialize(joint)
        mark_activations(joint.graph)
        forward, backward = partition_saving_draws(joint, *args, **options)
        if self._may_prune:
            self.trace.prunable = prunable_outputs(joint, backward)
        return forward, backward

    def _compile_forward(self, forward: fx.GraphModule, inputs: Any) -> Compiled:
        self._repeats.expand(forward.graph)  # For inference, which has no joint graph.
        trace = self.trace
        trace.forward = forward
        if metadata := getattr(TracingContext.try_get(), "fw_metadata", None):
            trace.mutated = [i for i, each in enumerate(metadata.input_info) if each.mutates_data]
            if self.has_subclasses:  # The positions are those of their inner tensors.
                trace.mutated = list(range(self._input_count)) if trace.mutated else []
            elif len(metadata.input_info) != self._input_count:
                trace.mutated = None
            else:
                versioned = metadata.mutated_graph_handled_indices_seen_by_autograd
                versioned[:] = [i for i in versioned if i not in self._unversioned]
            # No program overwrites a saved activation, so PyTorch need not forbid `retain_graph`.
            metadata.bw_donated_idxs = []
            # PyTorch would hide that an output is a view by giving it a new version counter. A write
            # to it would then change a saved tensor unnoticed. Partitions return no views.
            metadata.unsafe_view_out_indices, metadata.num_unsafe_view_outputs = [], 0
            trace.returned = metadata.num_forward + len(metadata.tokens)
        self._forward = CompiledGraph(forward, inputs, trace.returned)
        return Compiled(self._forward)

    def _compile_backward(self, backward: fx.GraphModule, inputs: Any) -> Compiled:
        trace = self.trace
        trace.backward, self._unused = backward, UnusedOutputs(backward, trace.prunable)
        compiled = BackwardGraph(backward, inputs, self._unused, trace.has_own_autocast)
        # A graph that had to be traced has seldom been compiled. Tuning must precede a job's request.
        is_usual = not dry_run.current.get() and not current_options().tune_seconds
        if is_usual and compiled.is_worth_preparing():
            self._forward.while_compiling = compiled.prepare
        return Compiled(compiled)
