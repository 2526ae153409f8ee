"""What tracing assumes of symbolic sizes.

A key has what Dynamo knew of the symbols, and of their values only the magnitude. AOTAutograd may then
branch on a value, which adds a guard. Its trace suits only calls that pass that guard, and Dynamo must
learn of it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import sympy

from uopd.torch.sizes import Symbol
from uopd.torch.traces.store import Uncacheable, Unsuitable


def magnitude(size: int) -> int:
    """A symbolic size's first value decides what is saved, so a toy run's trace suits no real job."""
    return max(size - 1, 63).bit_length()


class SizeGuards:
    """Made before a graph with these symbols is traced."""

    def __init__(self, shape_env: Any, symbols: Collection[Symbol]) -> None:
        self._env, self._symbols = shape_env, sorted(symbols, key=str)
        self._earlier = len(shape_env.guards)
        self._ranges = [shape_env.var_to_range[symbol] for symbol in self._symbols]

    def known(self) -> list[Any]:
        conditions = [guard.expr for guard in self._env.guards[: self._earlier]]
        relevant = {str(x) for x in conditions if not x.free_symbols.isdisjoint(self._symbols)}
        return [sorted(relevant), list(map(str, self._ranges)), str(self._env.settings)]

    def magnitudes(self) -> list[int]:
        values = (self._env.backed_var_to_val.get(x, 0) for x in self._symbols if x.is_integer)
        return [magnitude(int(value)) for value in values]

    def added(self) -> list[Any]:
        conditions = [guard.expr for guard in self._env.guards[self._earlier :]]
        for symbol, before in zip(self._symbols, self._ranges, strict=True):
            now = self._env.var_to_range[symbol]
            if symbol in self._env.backed_var_to_val:
                conditions += [sympy.Ge(symbol, now.lower)] if now.lower != before.lower else []
                conditions += [sympy.Le(symbol, now.upper)] if now.upper != before.upper else []
        known = self._env.backed_var_to_val.keys() & self._symbols
        if not all(x.free_symbols <= known for x in conditions):
            raise Uncacheable("tracing assumed something of a size that the graph does not take")
        return conditions

    def adopt(self, conditions: Sequence[Any]) -> None:
        """Has Dynamo guard what another process's `added` returned. Raises Unsuitable if it fails."""
        if not all(x.xreplace(self._env.backed_var_to_val) == sympy.true for x in conditions):
            raise Unsuitable
        for condition in conditions:
            self._env.evaluate_expr(condition)
