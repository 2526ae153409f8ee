"""The table of lowerings.

A lowering takes a Call and then the op's arguments, with tensors as Exprs and with the defaults of
positional ones filled in. It returns an Expr for each result, in any element type and in any shape
with the right elements in the right order. It may raise UnsupportedError.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch

from uopd.torch.expr import Graph
from uopd.torch.sizes import Size

aten = torch.ops.aten


class Result(NamedTuple):
    shape: tuple[Size, ...]
    dtype: torch.dtype


class Call(NamedTuple):
    """What PyTorch has inferred about one use of an op."""

    graph: Graph
    results: list[Any]  # A Result for each, or None where it is not wanted.

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.results[0].shape

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype


Lowering: TypeAlias = Callable[..., Any]
_L = TypeVar("_L", bound=Lowering)

# By overload, such as aten.max.dim, or for all other overloads of a name, such as aten.max.
# Another library's op, which may not be defined yet, is entered by its qualified name.
LOWERINGS: dict[Any, Lowering] = {}


def lowers(*ops: Any) -> Callable[[_L], _L]:
    def register(lowering: _L) -> _L:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register


def find_lowering(op: Any) -> Lowering | None:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return None
    return LOWERINGS.get(op) or LOWERINGS.get(op.overloadpacket) or LOWERINGS.get(op.name())
