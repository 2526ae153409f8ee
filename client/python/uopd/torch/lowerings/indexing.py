"""Gathers and scatters.

Each compares indices with an iota and reduces. The compiler turns the sum over the iota into a
load, and the sum or the maximum over the indices into a scatter.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.expr import Expr, Operand, broadcast
from uopd.torch.lowerings.reductions import scan, vector_norm
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import Size, normalize
from uopd.v1.graph_pb2 import Node

_UNSIGNED_TYPES = {x.itemsize: x for x in (torch.uint8, torch.uint16, torch.uint32, torch.uint64)}


def checked(
    index: Expr, length: Size, wrap: bool = False, error: type[Exception] = IndexError
) -> Expr:
    index = index.to(torch.int64)
    if wrap:
        index = (index < 0).where(index + length, index)
    index.graph.refuse((index < 0) | (index >= length), error, "index out of range")
    return index


def _matches(index: Expr, length: Size) -> Expr:
    return index.graph.iota(length).eq(index.unsqueeze(-1))


def take_along(x: Expr, index: Expr, dim: int) -> Expr:
    """x[..., index[..., i, ...], ...], where the other axes broadcast. Zero if out of range."""
    axis = x.axis(dim)
    terms = _matches(index, x.shape[axis]).where(x.move_axis(axis, -1).unsqueeze(axis), 0)
    return terms.sum([-1]).reshape(terms.shape[:-1])


def take_rows(table: Expr, index: Expr) -> Expr:
    """table[index], for an index of any shape."""
    index = index.reshape((*index.shape, *[1] * (table.rank - 1)))
    terms = _matches(index, table.shape[0]).where(table.move_axis(0, -1), 0)
    return terms.sum([-1]).reshape(terms.shape[:-1])


def combine_along(
    values: Expr, index: Expr, dim: int, length: Size, how: Node.Op = Node.ADD
) -> Expr:
    """The transpose of `take_along`."""
    axis, terms = index.axis(dim), _ascending_bits(values) if how == Node.MAX else values
    terms = _matches(index, length).where(terms.unsqueeze(-1), int(how == Node.MUL))
    combined = terms.reduce(how, [axis]).split_axis(axis, ()).move_axis(-1, axis)
    return _from_ascending_bits(combined, values.dtype) if how == Node.MAX else combined


def _ascending_bits(x: Expr) -> Expr:
    """Unsigned integers in the order of `x`, with NaN last. The compiler scatters their maximum."""
    if not x.dtype.is_signed:
        return x
    bits, sign = x.bitcast(_UNSIGNED_TYPES[x.dtype.itemsize]), 1 << 8 * x.dtype.itemsize - 1
    if not x.dtype.is_floating_point:
        return bits ^ sign
    return x.isnan().where(-1, (bits >= sign).where(~bits, bits ^ sign))


def _from_ascending_bits(bits: Expr, dtype: torch.dtype) -> Expr:
    """Zero becomes the least value."""
    sign = 1 << 8 * dtype.itemsize - 1
    if not dtype.is_floating_point:
        return (bits ^ sign).bitcast(dtype) if dtype.is_signed else bits
    return bits.eq(0).where(-math.inf, (bits >= sign).where(bits ^ sign, ~bits).bitcast(dtype))


def add_rows(values: Expr, index: Expr, length: Size) -> Expr:
    """The transpose of `take_rows`."""
    axes, row = range(index.rank), values.shape[index.rank :]
    matches = _matches(index.reshape((*index.shape, *[1] * len(row))), length)
    sums = matches.where(values.unsqueeze(-1), 0).sum(axes)
    return sums.reshape((*row, length)).move_axis(-1, 0)


def put_along(x: Expr, values: Expr, index: Expr, dim: int) -> Expr:
    """Of the values with one index, the last stays."""
    turn = x.graph.positions(index.shape, dim)
    last = combine_along(turn, index, dim, x.shape[dim], Node.MAX)
    return (last >= 0).where(take_along(values, last, dim), x)


def _at_least_vectors(*tensors: Expr) -> list[Expr]:
    return [x if x.shape else x.reshape([1]) for x in tensors]


def _corner(x: Expr, shape: Sequence[Size], whole_dim: int | None = None) -> Expr:
    shape = list(shape)
    if whole_dim is not None:
        shape[whole_dim] = x.shape[whole_dim]
    return x.shrink([0] * x.rank, shape)


@lowers(aten.embedding)
def embedding(op: Call, table: Expr, index: Expr, *args: Any) -> Expr:
    return take_rows(table, checked(index, table.shape[0]))


@lowers(aten.embedding_dense_backward)
def embedding_backward(
    op: Call, grad: Expr, index: Expr, rows: Size, padding_index: Size, by_frequency: bool
) -> Expr:
    grad, index = grad.widen(), index.to(torch.int64)
    total = add_rows(grad, index, rows)
    if by_frequency:
        counts = add_rows(op.graph.full(index.shape, 1, grad.dtype), index, rows)
        total /= counts.maximum(1).unsqueeze(-1)
    if padding_index == -1:
        return total
    return op.graph.positions(total.shape, 0).eq(padding_index).where(0, total)


@lowers(aten.index_select)
def index_select(op: Call, x: Expr, dim: int, index: Expr) -> Expr:
    (x,) = _at_least_vectors(x)
    return take_along(x, checked(index, x.shape[dim]).along(dim, x.rank), dim)


@lowers(aten.gather)
def gather(op: Call, x: Expr, dim: int, index: Expr, sparse_grad: bool = False) -> Expr:
    x, index = _at_least_vectors(x, index)
    index = checked(index, x.shape[dim], error=RuntimeError)
    return take_along(_corner(x, index.shape, dim), index, dim)


@lowers(aten.scatter_reduce)
def scatter_reduce(
    op: Call,
    x: Expr,
    dim: int,
    index: Expr,
    source: Operand,
    reduce: str | None,
    include_self: bool = True,
) -> Expr:
    if 0 in index.shape:
        return x
    x, index = _at_least_vectors(x.widen(), index)
    index = checked(index, x.shape[dim], error=RuntimeError)
    source = x.like(source)
    source = _corner(source, index.shape) if source.shape else source.expand(index.shape)
    old = _corner(x, index.shape, dim)
    if reduce is None:
        new = put_along(old, source, index, dim)
    else:
        new = _scatter_combined(old, source, index, dim, reduce, include_self)
    if old.shape == x.shape:
        return new
    offsets = [0] * x.rank
    reached = op.graph.full(old.shape, True, torch.bool).pad(offsets, x.shape)
    return reached.where(new.pad(offsets, x.shape), x)


def _scatter_combined(
    old: Expr, source: Expr, index: Expr, dim: int, reduce: str, include_self: bool
) -> Expr:
    if reduce == "amin":
        old, source = old.reversed_order(), source.reversed_order()
        return _scatter_combined(old, source, index, dim, "amax", include_self).reversed_order()
    how = {"prod": Node.MUL, "multiply": Node.MUL, "amax": Node.MAX}.get(reduce, Node.ADD)
    new = combine_along(source, index, dim, old.shape[dim], how)
    counts = combine_along(old.graph.full(index.shape, 1, torch.int64), index, dim, old.shape[dim])
    if include_self:
        new, counts = new.apply(how, old), counts + 1
    if reduce == "mean":
        new = new.apply(Node.FDIV if new.dtype.is_floating_point else Node.DIV, new.like(counts))
    return new if include_self else (counts > 0).where(new, old)


@lowers(aten.scatter)
def scatter(
    op: Call, x: Expr, dim: int, index: Expr, source: Operand, reduce: str | None = None
) -> Expr:
    return scatter_reduce(op, x, dim, index, source, reduce)


@lowers(aten.scatter_add)
def scatter_add(op: Call, x: Expr, dim: int, index: Expr, source: Expr) -> Expr:
    return scatter_reduce(op, x, dim, index, source, "sum")


@lowers(aten.index_reduce)
def index_reduce(
    op: Call, x: Expr, dim: int, index: Expr, source: Expr, reduce: str, include_self: bool = True
) -> Expr:
    (source,) = _at_least_vectors(source)
    index = index.along(dim, source.rank).expand(source.shape)
    return scatter_reduce(op, x, dim, index, source, reduce, include_self)


class _Subscript(NamedTuple):
    """Advanced indexing, as one index into the rows of a table."""

    order: list[int]  # The tensor's axes, with the indexed ones first.
    table: Expr
    rows: Expr
    result_axes: list[int]  # From (index..., row...) to the order of PyTorch's result.


def _subscript(x: Expr, indices: Sequence[Expr | None], check: bool = True) -> _Subscript:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype in (torch.bool, torch.uint8) for each in given.values()):
        raise UnsupportedError("with a mask for an index")
    index = x.graph.full(broadcast(*[each.shape for each in given.values()]), 0, torch.int64)
    for axis, each in given.items():
        length, each = x.shape[axis], each.to(torch.int64)
        each = checked(each, length, wrap=True) if check else (each < 0).where(each + length, each)
        index = index * length + each
    order = [*given, *[axis for axis in range(x.rank) if axis not in given]]
    table = x.permute(order).merge_axes(0, len(given))
    adjacent = max(given) - min(given) + 1 == len(given)
    row = list(range(index.rank, index.rank + table.rank - 1))
    split = min(given) if adjacent else 0
    return _Subscript(order, table, index, [*row[:split], *range(index.rank), *row[split:]])


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@lowers(aten.index.Tensor)
def index_(op: Call, x: Expr, indices: Sequence[Expr | None], check: bool = True) -> Expr:
    subscript = _subscript(x, indices, check)
    return take_rows(subscript.table, subscript.rows).permute(subscript.result_axes)


@lowers(aten._unsafe_index)
def unchecked_index(op: Call, x: Expr, indices: Sequence[Expr | None]) -> Expr:
    return index_(op, x, indices, check=False)


@lowers(aten.index_put, aten._unsafe_index_put)
def index_put(
    op: Call, x: Expr, indices: Sequence[Expr | None], values: Expr, accumulate: bool
) -> Expr:
    x, (*lead, mask) = x.widen(), indices
    values = values.to(x.dtype)
    if mask and mask.dtype == torch.bool and not any(lead):
        trailing = x.rank - len(lead) - mask.rank
        row = values.shape[max(values.rank - trailing, 0) :]
        if values.numel == normalize(math.prod(row)):  # The same for all that the mask selects.
            mask, values = mask.reshape((*mask.shape, *[1] * trailing)), values.reshape(row)
            return mask.where(x + values if accumulate else values, x)
        return _put_by_mask(x, len(lead), mask, values, accumulate)
    order, table, index, result_axes = _subscript(x, indices)
    shape = (*index.shape, *table.shape[1:])
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :])
    values = values.expand([shape[axis] for axis in result_axes]).permute(_inverse(result_axes))
    if accumulate:
        table += add_rows(values, index, table.shape[0])
    else:
        rows = values.reshape((index.numel, *table.shape[1:]))
        table = put_along(table, rows, index.along(0, table.rank), 0)
    return table.reshape([x.shape[axis] for axis in order]).permute(_inverse(order))


def _put_by_mask(x: Expr, first: int, mask: Expr, values: Expr, accumulate: bool) -> Expr:
    """For a mask of the axes from `first` on. `values` has a row for each element that it selects."""
    table = x.merge_axes(first, mask.rank)
    values = values.reshape(([1] * table.rank + list(values.shape))[-table.rank :])
    flags, rows = mask.along(first, table.rank), values.shape[first]
    counts = flags.to(torch.int64)
    is_repeated = counts.like(rows).eq(1)
    mismatch = counts.sum([first]).ne(rows) & ~is_repeated
    x.graph.refuse(
        mismatch, RuntimeError, "shape mismatch: the mask selects another number of values"
    )
    turn = is_repeated.where(0, scan(counts, Node.ADD, first) - 1)
    values = take_along(values, turn, first)
    return flags.where(table + values if accumulate else values, table).reshape(x.shape)


@lowers(aten.masked_scatter)
def masked_scatter(op: Call, x: Expr, mask: Expr, source: Expr) -> Expr:
    flags = mask.expand(op.shape).reshape([math.prod(op.shape)]).to(torch.int64)
    turn = scan(flags, Node.ADD, 0).reshape(op.shape) - 1
    op.graph.refuse(
        turn >= source.numel, RuntimeError, "the mask selects more than the source holds"
    )
    return mask.where(take_rows(source.reshape([source.numel]), turn), x)


@lowers(aten.masked_scatter_backward)
def masked_scatter_backward(op: Call, grad: Expr, mask: Expr, shape: Any) -> Expr:
    mask = mask.expand(grad.shape).reshape([grad.numel])
    turn = mask.where(scan(mask.to(torch.int64), Node.ADD, 0) - 1, -1)
    return add_rows(grad.widen().reshape(mask.shape), turn, math.prod(op.shape))


@lowers(aten.nonzero_static.default)
def nonzero_static(op: Call, x: Expr, size: Size, fill_value: int = -1) -> Expr:
    if 0 in x.shape:
        return op.graph.full(op.shape, fill_value, op.dtype)
    flags = x.to(torch.bool).reshape([x.numel])
    turn = flags.where(scan(flags.to(torch.int64), Node.ADD, 0) - 1, -1)
    places = [op.graph.positions(x.shape, axis).expand(x.shape) for axis in range(x.rank)]
    rows = movement.concat([each.reshape([x.numel, 1]) for each in places], 1)
    found = add_rows(rows + 1, turn, size)
    return found.eq(0).where(fill_value, found - 1)


@lowers(aten.put)
def put(op: Call, x: Expr, index: Expr, values: Expr, accumulate: bool) -> Expr:
    if 0 in index.shape:
        return x
    return index_put(op, x.along(0, 1), [index.along(0, 1)], values.along(0, 1), accumulate)


@lowers(aten.embedding_renorm)
def embedding_renorm(op: Call, table: Expr, index: Expr, limit: float, order: float) -> Expr:
    index, norms = checked(index, table.shape[0], wrap=True), vector_norm(op, table, order, 1, True)
    uses = add_rows(op.graph.full(index.shape, 1, torch.int64), index, table.shape[0])
    shrunk = table.widen() * (limit / (norms + 1e-7))
    return ((uses.unsqueeze(-1) > 0) & (norms > limit)).where(shrunk, table.widen())
