"""Chooses, for each value that backward needs, between saving it and computing it again."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

_Value = TypeVar("_Value", bound=Hashable)
_SINK = object()


class Options(NamedTuple):
    """A value's two costs: integers, or infinity for what may not be done."""

    to_save: float
    to_recompute: float
    operands: Iterable[Any] = ()  # Backward needs these too, if it recomputes the value.


def cheapest_to_recompute(
    needed: Iterable[_Value], options_of: Callable[[_Value], Options]
) -> set[_Value]:
    """The smallest set with the least total cost. Each of `needed` must cost finitely to save.

    This is a minimum cut. A value has two vertices: (value, False) if backward needs it, and
    (value, True) if backward recomputes it. The edge between them has the cost of saving, the edge
    on to the sink that of recomputing, and unbounded edges lead on to the operands.
    """
    capacity: dict[Any, dict[Any, float]] = collections.defaultdict(dict)
    starts = list(needed)
    pending, known = list(starts), set(starts)
    while pending:
        options = options_of(value := pending.pop())
        capacity[value, False][value, True] = options.to_save
        capacity[value, True][_SINK] = options.to_recompute
        for operand in options.operands:
            capacity[value, True][operand, False] = math.inf
            if operand not in known:
                known.add(operand)
                pending.append(operand)
    # A vertex that cannot reach the sink never can again, so each search stays near its start.
    cut_off: set[Any] = set()
    for value in starts:
        while (value, False) not in cut_off:
            _push_flow((value, False), capacity, cut_off)
    return {value for value, is_recomputed in cut_off if is_recomputed}


def _push_flow(start: Any, capacity: dict[Any, dict[Any, float]], cut_off: set[Any]) -> None:
    """Fills a shortest path to the sink. If there is none, adds all that it reached to `cut_off`."""
    previous, queue = {start: None}, collections.deque([start])
    while queue and _SINK not in previous:
        vertex = queue.popleft()
        for other, room in capacity[vertex].items():
            if room > 0 and other not in previous and other not in cut_off:
                previous[other] = vertex
                queue.append(other)
    if _SINK not in previous:
        cut_off.update(previous)
        return
    path, vertex = [], _SINK
    while vertex != start:
        path.append((previous[vertex], vertex))
        vertex = previous[vertex]
    flow = min(capacity[a][b] for a, b in path)
    for a, b in path:
        capacity[a][b] -= flow
        capacity[b][a] = capacity[b].get(a, 0) + flow
