"""The calls that a trace does not suit, though Dynamo's guards pass them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad

from uopd.torch import pieces
from uopd.torch.compiled_graph import warn_of_eager
from uopd.torch.options import Options
from uopd.torch.overlap import OverlapCheck

Function = Callable[..., Any]


def diverting(
    traced: Function,
    module: Callable[[], fx.GraphModule],
    overlaps: OverlapCheck | None,
    options: Options,
) -> Function:
    """Calls `traced` if it can, and otherwise runs Dynamo's graph, which `module` gives."""
    for_overlaps = functools.cache(lambda: with_writes_in_eager(module(), options))

    def run(*args: Any) -> Any:
        if forward_ad._current_level >= 0 and any(map(_is_dual, args)):
            warn_of_eager("an input has a forward-mode gradient")
            return module().forward(*args)
        return for_overlaps()(*args) if overlaps and overlaps(args) else traced(*args)

    return run


def with_writes_in_eager(module: fx.GraphModule, options: Options) -> Function:
    if any(map(pieces.is_in_place, module.graph.nodes)):
        return pieces.Pieces(module, pieces.is_in_place, compiler(options))
    warn_of_eager("an op writes to a tensor that overlaps another, or that is saved for backward")
    return module.forward


def compiler(options: Options) -> Callable[[fx.GraphModule], Function]:
    """torch.compile for this backend and these options."""
    from uopd.torch.backend import compile_graph  # It imports this module.

    chosen = dataclasses.asdict(options) | {"skip_dynamo": False}  # FX's code has no lasting file.
    return functools.partial(torch.compile, backend=compile_graph, options=chosen)


def _is_dual(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None
