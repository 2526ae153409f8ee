"""Lets a call write to its argument, where nothing else reads the old value.

AOTAutograd makes each graph a pure function. So a custom op that updates a cache would get a copy of
the whole cache, and the result would be copied back.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2_dense
from torch._higher_order_ops.triton_kernel_wrap import (
    triton_kernel_wrapper_functional,
    triton_kernel_wrapper_mutation,
)

from uopd.torch.lowerings import find_lowering
from uopd.torch.nodes import base_of, example, is_mutation, is_number, is_view, items_of
from uopd.torch.sizes import unwrap


@fx.node.has_side_effect
def call_custom_op(
    op: Any, copied: tuple[int, ...], offsets: tuple[tuple[str, int, int], ...], /, **options: Any
) -> Any:
    """Each of `offsets` names a view's offset, with its base's position and traced offset.

    The trace has the view's place in its storage, but another call's base may lie elsewhere in that.
    """
    for name, base, traced in offsets:
        options[name] += options["_all_bases"][base].storage_offset() - traced
    return auto_functionalized_v2_dense(op, copied, **options)


@fx.node.has_side_effect
def launch_triton_kernel(tensors_to_clone: list[str], tensor_bases: Any = None, **call: Any) -> Any:
    triton_kernel_wrapper_mutation(**call)
    return {name: call["kwargs"][name] for name in tensors_to_clone}


def write_in_place(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if node.target is torch.ops.higher_order.auto_functionalized_v2:
            _rewrite_custom_op(node)
        elif node.target is triton_kernel_wrapper_functional:
            _rewrite_triton_kernel(node)
        elif isinstance(node.target, torch._ops.OpOverload):
            is_sum = node.target.name() == "_c10d_functional::all_reduce"
            if is_sum and _is_temporary(node.args[0]) and example(node.args[0]).is_contiguous():
                node.target = torch.ops._c10d_functional.all_reduce_.default


def _rewrite_custom_op(node: fx.Node) -> None:
    bases = node.kwargs.get("_all_bases")
    if not bases or not isinstance(node.args[0], torch._ops.OpOverload):
        return
    first = len(example(node)) - len(bases)  # The new values follow the op's own results.
    copied = []
    for i, base in enumerate(bases):
        if base is not None and _may_overwrite(base, node, first + i):
            _drop_copy_into(base)
        else:
            copied.append(i)
    offsets = []
    for name in node.kwargs:
        position = node.kwargs.get(name.removesuffix("_storage_offset") + "_base_index")
        if name.endswith("_storage_offset") and position is not None:
            traced = unwrap(example(bases[position]).storage_offset())
            if isinstance(traced, int):  # The graph computes a symbolic one for each call.
                offsets.append((name, position, traced))
    node.target, node.args = call_custom_op, (node.args[0], tuple(copied), tuple(offsets))


def _rewrite_triton_kernel(node: fx.Node) -> None:
    written = {name: node.kwargs["kwargs"][name] for name in node.kwargs["tensors_to_clone"]}
    if all(not is_view(x) and _may_overwrite(x, node, name) for name, x in written.items()):
        for x in written.values():
            _drop_copy_into(x)
        node.target = launch_triton_kernel


def _readers(node: fx.Node) -> list[fx.Node]:
    """Its users, but for those that take only a size."""
    return [x for x in node.users if not (is_number(x) and "sym_" in str(x.target))]


def _is_temporary(node: fx.Node) -> bool:
    """Whether it is the result of one of our ops, or a view of that, with only one reader."""
    while len(_readers(node)) == 1 and is_view(node) and node.target is not operator.getitem:
        node = node.all_input_nodes[0]
    return len(_readers(node)) == 1 and not is_view(node) and bool(find_lowering(node.target))


def _may_overwrite(tensor: fx.Node, call: fx.Node, result: int | str) -> bool:
    """Whether it is a temporary, or an input that will get this result of the call in any case."""
    if tensor.op != "placeholder":
        return _is_temporary(tensor)
    others = [x for x in _readers(tensor) if x is not call]
    if len(others) != 1 or not is_mutation(others[0]) or others[0].args[0] is not tensor:
        return False
    new = others[0].args[1]
    is_kept = new in map(base_of, call.graph.output_node().all_input_nodes)
    return new in items_of(call) and new.args[1] == result and not is_kept


def _drop_copy_into(tensor: fx.Node) -> None:
    for copy in [x for x in tensor.users if is_mutation(x)]:
        copy.replace_all_uses_with(tensor)
        tensor.graph.erase_node(copy)
