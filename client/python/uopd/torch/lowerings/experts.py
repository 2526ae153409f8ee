"""Grouped matrix products, which mixtures of experts use: each run of rows has its own weights."""

from __future__ import annotations

from typing import Any

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr
from uopd.torch.lowerings.indexing import add_rows, take_rows
from uopd.torch.lowerings.matmul import product, transposed
from uopd.torch.lowerings.reductions import scan
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size, constants
from uopd.v1.graph_pb2 import Node

_TALLEST_TILE = 128
_SYMBOLIC_TILE = 32


class _Tiles:
    """Deals the rows into tiles of one height, each within one group, to multiply as one batch.

    Each group wastes less than a tile, so the batch's size does not depend on the data.
    """

    def __init__(self, ends: Expr, rows: Size) -> None:
        graph, ends, (self._groups,) = ends.graph, ends.to(torch.int64), constants(ends.shape)
        height = _SYMBOLIC_TILE
        if isinstance(rows, int):
            height = min(1 << max((rows // self._groups).bit_length() - 2, 0), _TALLEST_TILE)
        starts = movement.place(ends, 0, 1, self._groups)
        counts = (ends - starts + (height - 1)) // height
        last_tiles = scan(counts, Node.ADD, 0)
        shifts = ((last_tiles - counts) * height - starts).stored()  # From a row to its slot.

        tile = graph.iota(movement.ceil_div(rows, height) + self._groups - 1)
        self._owners = _rank(last_tiles, tile)
        owners, slot = self._owners.unsqueeze(-1), tile.unsqueeze(-1) * height + graph.iota(height)
        source = slot - take_rows(shifts, owners)
        self._sources = (source < take_rows(ends, owners)).where(source, -1).stored()
        group = _rank(ends, row := graph.iota(rows))
        self._slots = (group < self._groups).where(row + take_rows(shifts, group), -1).stored()

    def times(self, x: Expr, weights: Expr) -> Expr:
        """Each row by its group's matrix. Those after the last group give zeros."""
        tiles = product(take_rows(x, self._sources), take_rows(weights, self._owners))
        return take_rows(tiles.merge_axes(0, 2), self._slots)

    def inner(self, a: Expr, b: Expr) -> Expr:
        """For each group, its rows of `a`, transposed, by its rows of `b`."""
        tiles = product(transposed(take_rows(a, self._sources)), take_rows(b, self._sources))
        return add_rows(tiles, self._owners, self._groups)


def _rank(ends: Expr, x: Expr) -> Expr:
    return (ends <= x.unsqueeze(-1)).to(torch.int64).sum([-1]).reshape(x.shape).stored()


@lowers(aten._grouped_mm, "transformers::grouped_mm_fallback")
def grouped_matmul(
    op: Call, a: Expr, b: Expr, ends: Expr | None, bias: Expr | None = None, out_dtype: Any = None
) -> Expr:
    if bias is not None:
        raise UnsupportedError("with a bias")
    if ends is None:
        return product(a, b)
    if a.rank == b.rank:
        return _Tiles(ends, b.shape[0]).inner(transposed(a), b)
    if a.rank == 2:
        return _Tiles(ends, a.shape[0]).times(a, b)
    return transposed(_Tiles(ends, b.shape[1]).times(transposed(b), transposed(a)))


@lowers("transformers::grouped_mm_fallback_backward")
def grouped_matmul_backward(op: Call, x: Expr, weights: Expr, ends: Expr, grad: Expr) -> list[Expr]:
    tiles = _Tiles(ends, x.shape[0])
    return [tiles.times(grad, transposed(weights)), tiles.inner(x, grad)]
