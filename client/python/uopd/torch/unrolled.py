"""A CPU program's call with its loops over tensors unrolled. With few tensors, they cost the most."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from uopd.errors import GraphError

_SOURCE = """
def bind(inputs, outputs, allocate, submit, sizes, otherwise):
    [{input_layouts}], [{output_layouts}] = inputs, outputs

    def run(tensors):
        [{tensors}] = tensors
        try:
            {assertions}
        except AssertionError:
            return otherwise(tensors)
        if not ({kinds}):
            return otherwise(tensors)
        results = [{allocations}]
        try:
            submit(({addresses}, 0, 0), sizes)  # It has no seed and no checks.
        except GraphError:  # Nothing has run. A written input may overlap another.
            return otherwise(tensors)
        return results

    return run
"""


@functools.cache
def binder(input_count: int, output_count: int) -> Callable[..., Any]:
    """Returns `bind`. Its `inputs` and `outputs` have each tensor's shape, strides and type."""
    xs, ys = [f"x{i}" for i in range(input_count)], [f"y{i}" for i in range(output_count)]
    layouts = {name: f"({name}_shape, {name}_strides, {name}_dtype)" for name in xs + ys}
    source = _SOURCE.format(
        input_layouts=", ".join(layouts[x] for x in xs),
        output_layouts=", ".join(layouts[y] for y in ys),
        tensors=", ".join(xs),
        assertions="; ".join(f"assert_layout({x}, {x}_shape, {x}_strides)" for x in xs) or "pass",
        kinds=" and ".join(f"{x}.dtype is {x}_dtype and {x}.is_cpu" for x in xs) or "True",
        allocations=", ".join(f"{y} := allocate{layouts[y]}" for y in ys),
        addresses=", ".join(f"{name}.data_ptr()" for name in xs + ys),
    )
    scope = {"assert_layout": torch._C._dynamo.guards.assert_size_stride, "GraphError": GraphError}
    exec(compile(source, "<uopd unrolled call>", "exec"), scope)  # noqa: S102
    return scope["bind"]
