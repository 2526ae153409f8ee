"""The function that torch.compile calls."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import SkipFrame
from torch._guards import TracingContext
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from uopd.torch import autocast, dry_run, overlap, pieces
from uopd.torch.checkpoints import partition_saving_draws
from uopd.torch.compiled_graph import BackwardGraph, CompiledGraph, warn_of_eager
from uopd.torch.decompositions import decompositions, own_decompositions_first, unrolled_recurrence
from uopd.torch.flex import replace_flex_attention
from uopd.torch.logits import save_less_for_losses
from uopd.torch.options import Options, current_options, parse_options
from uopd.torch.recompute import recompute_scores
from uopd.torch.rematerialize import rematerialize
from uopd.torch.stages import mark_activations
from uopd.torch.tracing import check_dynamo_for, trace_like_eager
from uopd.torch.unused_outputs import UnusedOutputs, has_only_built_in_gradients

Function = Callable[..., Any]

# Eager does not count what these write, or what is written through their results, as a new version.
_UNVERSIONED = (torch.batch_norm, torch.nn.functional.batch_norm, torch._C._autograd._get_data_attr)


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Any:
    """The backend. Its keywords are those of torch.compile; `name` changes nothing."""
    with parse_options(mode, options).applied():
        return _compile(module, example_inputs)


def _compile(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    chosen = current_options()
    replace_flex_attention(module)
    if pieces.has_streams_in_a_subgraph(module):
        warn_of_eager("a checkpoint or an autograd.Function uses streams or pinned memory")
        raise SkipFrame
    if any(pieces.needs_eager(x) or pieces.stream_of(x) is not None for x in module.graph.nodes):
        return pieces.Pieces(module, pieces.needs_eager, _compiler(chosen))
    tracer = _Tracer(module, example_inputs)
    try:
        with unrolled_recurrence(module), own_decompositions_first():
            compiled = trace_like_eager(tracer.trace, module, overlap.separated(example_inputs))
    except RuntimeError as error:
        # Tracing objects to some writes that eager allows, or refuses only once backward runs.
        if not re.search("modified (by an )?inplace", str(error)):
            raise
        return _with_writes_in_eager(module, chosen)
    mutated = tracer.mutated
    if mutated is None:
        return _with_writes_in_eager(module, chosen)
    # The fake tensors of a dry run have no addresses.
    may_overlap = mutated and tracer.input_count > 1 and not dry_run.current.get()
    overlaps = overlap.OverlapCheck(module, example_inputs, mutated) if may_overlap else None
    for_overlaps = functools.cache(lambda: _with_writes_in_eager(module, chosen))

    def run(*args: Any) -> Any:
        if forward_ad._current_level >= 0 and any(map(_is_dual, args)):
            warn_of_eager("an input has a forward-mode gradient")
            return module.forward(*args)
        return for_overlaps()(*args) if overlaps and overlaps(args) else compiled(*args)

    return run


check_dynamo_for(compile_graph)


def _is_dual(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None


def _compiler(chosen: Options) -> Callable[[fx.GraphModule], Function]:
    """torch.compile for this backend and these options."""
    options = dataclasses.asdict(chosen)
    return functools.partial(torch.compile, backend=compile_graph, options=options)


def _with_writes_in_eager(module: fx.GraphModule, chosen: Options) -> Function:
    if any(map(pieces.is_in_place, module.graph.nodes)):
        return pieces.Pieces(module, pieces.is_in_place, _compiler(chosen))
    warn_of_eager("an op writes to a tensor that overlaps another, or that is saved for backward")
    return module.forward


class _Tracer:
    """Runs AOTAutograd on one of Dynamo's graphs."""

    def __init__(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> None:
        # Positions among the module's own tensors and then its arguments. None if AOTAutograd has
        # merged some of the former because they overlap, which a later call need not do.
        self.mutated: list[int] | None = []
        held = len(overlap.held_by(module))
        self.input_count = held + len(example_inputs)
        self._has_subclasses = any(map(is_traceable_wrapper_subclass, example_inputs))
        self._unversioned = {
            i
            for i, node in enumerate(module.graph.find_nodes(op="placeholder"), held)
            if all(user.target in _UNVERSIONED for user in node.users)
        }
        self._unused = UnusedOutputs()
        self._may_prune = has_only_built_in_gradients(module) and not self._has_subclasses
        self._has_own_autocast = autocast.is_set_by_a_custom_backward(module)

    def trace(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Function:
        backend = aot_autograd(
            fw_compiler=self._compile_forward,
            bw_compiler=functools.partial(
                BackwardGraph, unused=self._unused, has_own_autocast=self._has_own_autocast
            ),
            partition_fn=self._partition,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
        # Making a BackwardGraph compiles nothing, so PyTorch need not put it off.
        at_once = torch._functorch.config.patch(force_non_lazy_backward_lowering=True)
        with autocast.for_forward_only(module), at_once:
            return self._unused.watch(backend(module, example_inputs))

    def _partition(self, joint: fx.GraphModule, *args: Any, **options: Any) -> Any:
        save_less_for_losses(joint, is_linear=self._may_prune)
        recompute_scores(joint)
        rematerialize(joint)
        mark_activations(joint.graph)
        forward, backward = partition_saving_draws(joint, *args, **options)
        if self._may_prune:
            self._unused.prepare(joint, backward)
        return forward, backward

    def _compile_forward(self, forward: fx.GraphModule, inputs: Any) -> CompiledGraph:
        if not (metadata := getattr(TracingContext.try_get(), "fw_metadata", None)):
            return CompiledGraph(forward, inputs)
        self.mutated = [i for i, each in enumerate(metadata.input_info) if each.mutates_data]
        if self._has_subclasses:  # The positions are those of their inner tensors.
            self.mutated = list(range(self.input_count)) if self.mutated else []
        elif len(metadata.input_info) != self.input_count:
            self.mutated = None
        else:
            versioned = metadata.mutated_graph_handled_indices_seen_by_autograd
            versioned[:] = [i for i in versioned if i not in self._unversioned]
        # No program overwrites a saved activation, so PyTorch need not forbid `retain_graph`.
        metadata.bw_donated_idxs = []
        # PyTorch would hide that an output is a view by giving it a new version counter. A write
        # to it would then change a saved tensor unnoticed. Partitions return no views.
        metadata.unsafe_view_out_indices, metadata.num_unsafe_view_outputs = [], 0
        return CompiledGraph(forward, inputs, returned=metadata.num_forward + len(metadata.tokens))
