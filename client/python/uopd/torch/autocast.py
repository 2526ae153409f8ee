"""Autocast in backward graphs.

Eager runs a backward pass under the autocast settings of the call to `backward`. AOTAutograd assumes
those of the forward call. So a backward graph is traced with autocast off, and its products get casts
when it is called under autocast.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import TypeAlias

import torch
from torch import fx
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast

from uopd.torch.joint_parts import is_tagged_forward
from uopd.torch.nodes import aten, example

Settings: TypeAlias = tuple[tuple[str, torch.dtype], ...]  # The kinds of device that it is on for.

# Of the ops that autocast gives 16-bit arguments, those that gradient formulas call.
_PRODUCTS = (aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.addbmm, aten.convolution)
_CAST_OPS = {"cpu": _PRODUCTS, "cuda": (*_PRODUCTS, aten.mv, aten.addmv)}


def current_settings() -> Settings:
    if not torch._C._is_any_autocast_enabled():
        return ()
    kinds = filter(torch.is_autocast_enabled, torch._C._autocast_supported_devices())
    return tuple((kind, torch.get_autocast_dtype(kind)) for kind in kinds)


@contextlib.contextmanager
def for_forward_only(module: fx.GraphModule) -> Iterator[None]:
    """Moves the caller's autocast into one of Dynamo's graphs while it is traced.

    `backward_pass_autocast="off"` would give the same graphs, but AOTAutograd would then switch
    autocast off around the backward graph, which could no longer see its caller's settings.
    """
    settings, graph, added = current_settings(), module.graph, []
    if not settings:
        yield
        return
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for kind, dtype in settings:
        with graph.inserting_before(first):
            added.append(graph.call_function(_enter_autocast, (kind, dtype, True, None)))
    for entered in added[::-1]:
        with graph.inserting_before(graph.output_node()):
            added.append(graph.call_function(_exit_autocast, (entered,)))
    module.recompile()
    depth = _nesting()
    try:
        with torch._C._DisableAutocast():
            yield
    finally:
        while _nesting() > depth:  # Tracing failed within the graph, and skipped its exits.
            torch.autocast_decrement_nesting()
        for node in reversed(added):
            graph.erase_node(node)
        module.recompile()


def _nesting() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def is_set_by_a_custom_backward(module: fx.GraphModule) -> bool:
    """Whether one of Dynamo's graphs has an autograd.Function with `custom_bwd` or the like."""
    bodies = [body for name, body in module.named_modules() if "bwd_body" in name]
    return any(node.target is _enter_autocast for body in bodies for node in body.graph.nodes)


def with_casts(
    backward: fx.GraphModule, settings: Settings, skips_custom_functions: bool
) -> fx.GraphModule:
    """A copy of a backward graph, for calls under autocast. Gradients keep their types."""
    graph, dtypes = copy.deepcopy(backward.graph), dict(settings)
    for node in list(graph.nodes):
        if not _follows_the_caller(node) or (skips_custom_functions and _is_custom(node)):
            continue
        result = example(node)
        dtype = dtypes.get(result.device.type, result.dtype)
        if result.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            continue
        if dtype != result.dtype:
            with graph.inserting_before(node):
                for source in node.all_input_nodes:
                    if isinstance(example(source), torch.Tensor):
                        node.replace_input_with(source, _cast(source, dtype))
            users = list(node.users)
            with graph.inserting_after(node):
                restored = _cast(node, result.dtype)
            node.meta["val"] = _example_as(result, dtype)
            for user in users:
                user.replace_input_with(node, restored)
    return fx.GraphModule(backward, graph)


def _follows_the_caller(node: fx.Node) -> bool:
    """Not so an op that a checkpoint recomputes, nor part of a larger op that was decomposed."""
    result, ops = example(node), (node.target, node.meta.get("original_aten", node.target))
    if not isinstance(result, torch.Tensor) or is_tagged_forward(node):
        return False
    cast_ops = _CAST_OPS.get(result.device.type, ())
    return all(getattr(op, "overloadpacket", None) in cast_ops for op in ops)


def _is_custom(node: fx.Node) -> bool:
    """The gradient of a built-in op names the forward call that it comes from."""
    origins = node.meta.get("fwd_source_fn_stack")
    return not origins or any("autograd_function_apply" in name for name, _ in origins)


def _cast(node: fx.Node, dtype: torch.dtype) -> fx.Node:
    cast = node.graph.call_function(aten._to_copy.default, (node,), {"dtype": dtype})
    cast.meta["val"] = _example_as(example(node), dtype)
    return cast


def _example_as(value: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    with value.fake_mode:
        return torch.empty_like(value, dtype=dtype)
