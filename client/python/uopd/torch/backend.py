"""The function that torch.compile calls."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.exc import SkipFrame

from uopd.torch import dry_run, overlap, pieces, precompiled, unusual_calls
from uopd.torch.aot import Traced
from uopd.torch.compiled_graph import warn_of_eager
from uopd.torch.flex import replace_flex_attention
from uopd.torch.frames import recording
from uopd.torch.frames.sharing import share_frames_for
from uopd.torch.options import current_options, parse_options
from uopd.torch.traces.graphs import find_or_trace
from uopd.torch.tracing import check_dynamo_for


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
        return pieces.Pieces(module, pieces.needs_eager, unusual_calls.compiler(chosen))
    is_saved, frame, overlaps = precompiled.is_wanted(module), recording.current.get(), None
    traced = _trace(module, example_inputs, is_saved or frame is not None)
    if traced is None:
        function = unusual_calls.with_writes_in_eager(module, chosen)
    else:
        mutated, input_count = (
            traced.trace.mutated,
            len(overlap.held_by(module)) + len(example_inputs),
        )
        # The fake tensors of a dry run have no addresses.
        if mutated and input_count > 1 and not dry_run.current.get():
            overlaps = overlap.OverlapCheck(module, example_inputs, mutated)
        function = unusual_calls.diverting(traced.function, lambda: module, overlaps, chosen)
    if frame and traced:
        dump = functools.partial(precompiled.dumps, module, traced.trace, overlaps)
        frame.add_graph(module, overlap.separated(example_inputs), dump)
    if is_saved:
        return precompiled.saveable(function, module, traced.trace if traced else None, overlaps)
    return function


def _trace(module: fx.GraphModule, example_inputs: Sequence[Any], is_saved: bool) -> Traced | None:
    """None if the graph's writes must run in eager."""
    try:
        traced = find_or_trace(module, overlap.separated(example_inputs), keeps_entry=is_saved)
    except RuntimeError as error:
        # Tracing objects to some writes that eager allows, or refuses only once backward runs.
        if not re.search("modified (by an )?inplace", str(error)):
            raise
        return None
    return None if traced.trace.mutated is None else traced


check_dynamo_for(compile_graph)
share_frames_for(compile_graph)
