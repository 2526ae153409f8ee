"""Reorders a graph so that matrix products run while collectives are in flight.

    a = x @ w;  b = y @ v;  r = all_reduce(a);  s = wait(r) / 2;  c = z @ u
  → a = x @ w;  r = all_reduce(a);  b = y @ v;  c = z @ u;  s = wait(r) / 2

Collectives keep their order, which all ranks must agree on. Products keep theirs too, so that few
tensors live longer than they did. Nothing moves unless it passes a product, as each move may cut a
program in two.
"""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from uopd.torch.calls import is_call, is_collective, is_wait

_PRODUCTS = re.compile(r"aten\.\w*(mm|conv|attention)\w*\.\w+")


def overlap_collectives(graph: fx.Graph) -> None:
    if not any(map(is_collective, graph.nodes)):
        return
    nodes = [x for x in graph.nodes if x.op not in ("placeholder", "output")]
    output = graph.output_node()
    for node in _wait_late(_start_early(nodes)):
        output.prepend(node)


def waiting_on_error(
    graph: fx.Graph, function: Callable[[list[Any]], Any]
) -> Callable[[list[Any]], Any]:
    """`function` runs `graph`. If it raises, this first waits for the collectives in flight.

    They would otherwise go on while the caller handles the error, and stay registered for good.
    """
    if not any(map(is_collective, graph.nodes)):
        return function

    def run(arguments: list[Any]) -> Any:
        try:
            return function(arguments)
        except Exception as error:
            # A result that has yet to be waited for is a variable of one of the failed calls.
            for frame, _ in traceback.walk_tb(error.__traceback__):
                for x in tree_leaves(list(frame.f_locals.values())):
                    if type(x) is torch.Tensor:
                        with contextlib.suppress(RuntimeError):  # The first error says more.
                            torch.ops._c10d_functional.wait_tensor(x)
            raise

    return run


def _is_product(node: fx.Node) -> bool:
    return bool(_PRODUCTS.fullmatch(str(node.target)))


def _has_effect(node: fx.Node) -> bool:
    """A custom op or a branch may hold collectives of its own."""
    return is_call(node) or node.is_impure(impure_random=False)


def _start_early(nodes: Sequence[fx.Node]) -> list[fx.Node]:
    """Moves each collective up to the last product that it needs, or to the last effect.

    A wait is an effect, so weights are gathered one layer ahead and not all at once.
    """
    ordered: list[fx.Node] = []
    floor = 0  # Nothing moves above this position.
    for node in nodes:
        if not is_collective(node):
            ordered.append(node)
            floor = len(ordered) if _has_effect(node) else floor
            continue
        needed, start = set(node.all_input_nodes), len(ordered)
        while start > floor and not (
            ordered[start - 1] in needed and _is_product(ordered[start - 1])
        ):
            start -= 1
            if ordered[start] in needed:
                needed.update(ordered[start].all_input_nodes)
        passed = [x for x in ordered[start:] if x not in needed]
        if any(map(_is_product, passed)):
            ordered[start:] = [*[x for x in ordered[start:] if x in needed], node]
            floor = len(ordered)
            ordered += passed
        else:
            ordered.append(node)
            floor = len(ordered)
    return ordered


def _wait_late(nodes: Sequence[fx.Node]) -> list[fx.Node]:
    """Moves each wait, with the cheap ops on its result, down to the first product that needs it."""
    ordered: list[fx.Node] = []
    held: dict[fx.Node, int] = {}  # Each with the length that `ordered` had at its own place.

    def release(waiting: Sequence[fx.Node]) -> None:
        places = [held.pop(x) for x in waiting]
        since = ordered[places[0] :] if places else []
        if any(_is_product(x) or is_collective(x) for x in since):
            ordered.extend(waiting)
            return
        for node, place in reversed(list(zip(waiting, places, strict=True))):
            ordered.insert(place, node)

    for node in nodes:
        needs_held = any(x in held for x in node.all_input_nodes)
        if is_wait(node) or (needs_held and not _is_product(node) and not _has_effect(node)):
            held[node] = len(ordered)
            continue
        if needs_held or (_has_effect(node) and not is_collective(node)):
            release(list(held))
        ordered.append(node)
    release(list(held))
    return ordered
