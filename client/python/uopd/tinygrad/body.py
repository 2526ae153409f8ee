"""What the translation of one node may ask of the body that holds it.

`sharding`, `movement` and `invalid` are written against this class, and `scope` implements it.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Self

from tinygrad.dtype import DType
from tinygrad.uop.ops import GroupOp, Ops, UOp

from uopd.graph import GraphBuilder, Shape, Value
from uopd.tinygrad.steps import Step

VIEWS = frozenset((*GroupOp.Movement, Ops.BITCAST, Ops.DETACH, Ops.UNSHARD))


class Body(abc.ABC):
    """The top-level body, or a function's at one call."""

    def __init__(
        self,
        builder: GraphBuilder,
        devices: Callable[[str | tuple[str, ...]], list[int]],
        caller: Self | None,
        arguments: Sequence[UOp],
    ) -> None:
        self.builder = builder
        self.devices = devices  # From tinygrad's names to the graph's numbers.
        self.validity: dict[UOp, Value | None] = {}  # The results of `invalid.valid`.
        self._caller = caller
        self._arguments = arguments

    @abc.abstractmethod
    def value(self, u: UOp, dtype: DType | None = None) -> Step[Value]:
        """`u` as a `dtype`; by default its own."""

    @abc.abstractmethod
    def dimensions(self, sizes: Sequence[int | UOp]) -> Step[Shape]:
        """The sizes, each as a number if it is constant."""

    @abc.abstractmethod
    def shape(self, u: UOp) -> Step[Shape]:
        """The dimensions in a movement op's shape operand."""

    @abc.abstractmethod
    def callee(self, call: UOp) -> Self:
        """The body of the function that `call` calls."""

    def passed_as(self, param: UOp) -> tuple[Self, UOp] | None:
        """The argument of a function's parameter."""
        if self._caller is None or param.arg.slot < 0:
            return None
        return self._caller, self._arguments[param.arg.slot]

    def result_of(self, get: UOp) -> tuple[Self, UOp]:
        """The node that a GETTUPLE picks, and its body."""
        source = get.src[0]
        if source.op is Ops.FUNCTION:
            return self.callee(source), source.src[0].src[get.arg]
        return self, source.src[get.arg]

    def storage(self, view: UOp) -> UOp | None:
        """The buffer that `view` is a view of, or None if it is a computed value."""
        while view.op in VIEWS or view.op is Ops.AFTER:
            view = view.src[0]
        if view.op is Ops.PARAM and (passed := self.passed_as(view)):
            return passed[0].storage(passed[1])
        return view if view.op in (Ops.PARAM, Ops.BUFFER) else None
