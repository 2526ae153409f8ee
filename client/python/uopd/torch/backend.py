"""The function that torch.compile calls."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.exc import SkipFrame
from torch.autograd import forward_ad

from uopd.torch import dry_run, overlap, pieces
from uopd.torch.compiled_graph import warn_of_eager
from uopd.torch.flex import replace_flex_attention
from uopd.torch.options import Options, current_options, parse_options
from uopd.torch.traces.graphs import find_or_trace
from uopd.torch.tracing import check_dynamo_for

Function = Callable[..., Any]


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
    try:
        compiled, trace = find_or_trace(module, overlap.separated(example_inputs), False)
    except RuntimeError as error:
        # Tracing objects to some writes that eager allows, or refuses only once backward runs.
        if not re.search("modified (by an )?inplace", str(error)):
            raise
        return _with_writes_in_eager(module, chosen)
    mutated = trace.mutated
    if mutated is None:
        return _with_writes_in_eager(module, chosen)
    # The fake tensors of a dry run have no addresses.
    input_count = len(overlap.held_by(module)) + len(example_inputs)
    may_overlap = mutated and input_count > 1 and not dry_run.current.get()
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
