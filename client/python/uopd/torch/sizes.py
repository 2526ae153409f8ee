"""PyTorch's symbolic sizes, as sympy expressions over bounded variables."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod
from torch.utils._sympy.symbol import SymT, symbol_is_type
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from uopd.graph import Dim, GraphBuilder, Value
from uopd.v1.graph_pb2 import INDEX, Node

Symbol: TypeAlias = Any
Size: TypeAlias = Any  # An int, or a sympy expression that is not a number.
Bounds: TypeAlias = Mapping[Symbol, tuple[int, int]]  # Also of `window_sizes`, where they meet.

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OPS = {
    sympy.Add: Node.ADD,
    sympy.Mul: Node.MUL,
    FloorDiv: Node.DIV,
    Mod: Node.MOD,
    PythonMod: Node.MOD,
    Max: Node.MAX,
    sympy.Max: Node.MAX,
}
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    FloorDiv: operator.floordiv,
    Max: max,
    Min: min,
}


class NeedsConstant(Exception):
    """Translation must start again, with these symbols fixed at their present values."""

    def __init__(self, *sizes: Size) -> None:
        super().__init__(*sizes)
        self.symbols = symbols_of(sizes)


def symbols_of(sizes: Iterable[Size]) -> set[Symbol]:
    return {symbol for size in sizes for symbol in getattr(size, "free_symbols", ())}


def depends_on_data(symbols: Iterable[Symbol]) -> bool:
    """Whether one of them is what PyTorch calls unbacked, so that no guard says anything of it."""
    return any(symbol_is_type(symbol, SymT.UNBACKED_INT) for symbol in symbols)


def constants(sizes: Iterable[Size]) -> list[int]:
    """The sizes, for a lowering that can't leave them symbolic."""
    sizes = list(sizes)
    if symbols_of(sizes):
        raise NeedsConstant(*sizes)
    return sizes


def normalize(size: Any) -> Size:
    """A Python number if there is no symbol in it, and otherwise in one canonical form."""
    if not isinstance(size, sympy.Basic):
        return size
    if size.free_symbols:
        return _expand(size)
    if size in (sympy.true, sympy.false):
        return bool(size)
    return int(size) if size.is_Integer else float(size)


@functools.lru_cache(4096)
def _expand(size: Size) -> Size:
    expanded = sympy.expand(size) if isinstance(size, sympy.Expr) else size
    return expanded if expanded.free_symbols else normalize(expanded)


def floor_div(a: Size, b: Size) -> Size:
    return (
        a // b
        if isinstance(a, int) and isinstance(b, int)
        else normalize(FloorDiv(*sympy.sympify([a, b])))
    )


def quotient(a: Size, b: Size) -> Size | None:
    """None unless it is whole for all values of the symbols."""
    ratio = sympy.cancel(sympy.sympify(a) / b)
    return normalize(ratio) if ratio.is_integer else None


def window_sizes(sizes: Iterable[Size]) -> set[Size]:
    """Quotients such as n // (n // 4), which is how PyTorch writes the 4 of `view(n // 4, 4)`.

    They seldom change, and have no useful bounds, so programs treat them as constants.
    """
    quotients = {x for size in sizes if not isinstance(size, int) for x in size.atoms(FloorDiv)}
    return {x for x in quotients if x.args[1].has(FloorDiv)}


def unwrap(number: Any) -> Size:
    """A SymInt, SymFloat or SymBool as an expression; anything else as it is."""
    return normalize(number.node.expr) if isinstance(number, SYMBOLIC) else number


def substitute(size: Size, values: Mapping[Symbol, int]) -> Size:
    if not values or not isinstance(size, sympy.Basic):
        return size
    if formula := _formula(size):
        with contextlib.suppress(KeyError):  # A symbol has no value, and stays.
            return formula(values)
    return normalize(size.xreplace({s: sympy.Integer(value) for s, value in values.items()}))


@functools.lru_cache(4096)
def _formula(size: Size) -> Callable[[Mapping[Symbol, int]], int] | None:
    """Evaluates a usual size in Python's integers. Sympy is too slow for sizes that change each step."""
    if size.is_Integer:
        number = int(size)
        return lambda values: number
    if size.is_Symbol and size.is_integer:
        return lambda values: int(values[size])
    combine = _ARITHMETIC.get(type(size))
    operands = [formula for each in size.args if (formula := _formula(each))] if combine else []
    if combine is None or len(operands) != len(size.args):
        return None
    return lambda values: functools.reduce(combine, [each(values) for each in operands])


class Sizes:
    """The symbols of one translation: constants where their bounds meet, otherwise variables."""

    def __init__(self, builder: GraphBuilder, values: Mapping[Symbol, int], bounds: Bounds) -> None:
        self._builder = builder
        self._values = values
        self._fixed = {symbol: low for symbol, (low, high) in bounds.items() if low == high}
        self._ranges = {s: ValueRanges(*ends) for s, ends in bounds.items() if s.is_Symbol}
        self._nodes: dict[Size, Value] = {}
        self.variables: list[Symbol] = []  # In the order that the program takes them.
        self.signs: dict[Size, bool] = {}  # What is_negative has answered.
        self._lengths: set[Size] = set()

    def of(self, number: Any) -> Size:
        return substitute(unwrap(number), self._fixed)

    def is_negative(self, size: Size) -> bool:
        """In the call being compiled. The program is then used only for calls that agree."""
        size = normalize(size)
        if isinstance(size, int):
            return size < 0
        return self.signs.setdefault(size, substitute(size, self._values) < 0)

    def require_equal(self, a: Size, b: Size) -> None:
        """If they are equal in the call being compiled, PyTorch has guarded or asserted that.

        Not so if they are 1, and might be broadcast. A size that depends on data never is.
        """
        value = substitute(a, self._values)
        may_broadcast = value == 1 and not depends_on_data(symbols_of((a, b)))
        if value != substitute(b, self._values) or may_broadcast:
            raise NeedsConstant(a, b)
        # Another graph may have the same nodes without that guard, and get this translation.
        self.is_negative(a - b)
        self.is_negative(b - a)

    def largest(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if not (upper := bound_sympy(size, self._ranges).upper).is_Integer:
            raise NeedsConstant(size)  # A divisor in it may be 0.
        return int(upper)

    def dim(self, size: Size) -> Dim:
        size = normalize(size)
        return size if isinstance(size, int) else self.node(size)

    def length(self, size: Size) -> Dim:
        """A `dim` that is the length of an axis."""
        if not isinstance(size := normalize(size), int):
            self._lengths.add(size)
        return self.dim(size)

    def possibly_empty(self) -> list[Size]:
        """The symbolic lengths that are not positive everywhere within the bounds."""
        return [size for size in self._lengths if bound_sympy(size, self._ranges).lower < 1]

    def node(self, size: Size) -> Value:
        size = normalize(size)
        if isinstance(size, int):
            return self._builder.constant(size, INDEX)
        if size not in self._nodes:
            self._nodes[size] = self._build(size)
        return self._nodes[size]

    def _build(self, size: Size) -> Value:
        if size.is_Symbol and size.is_integer:
            self.variables.append(size)
            return self._builder.variable(int(self._ranges[size].lower), self.largest(size))
        if isinstance(size, Min | sympy.Min):
            return self.node(-Max(*[-operand for operand in size.args]))
        op, operands = _OPS.get(type(size)), size.args
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            op, operands = Node.MUL, [size.base] * int(size.exp)
        if op is None or not all(operand.is_integer for operand in operands):
            raise NeedsConstant(size)
        return functools.reduce(
            functools.partial(self._builder.elementwise, op), map(self.node, operands)
        )
