"""Tensors under construction, with PyTorch's element types and symbolic sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from uopd.graph import GraphBuilder, Value
from uopd.torch.sizes import Bounds, Size, Sizes, Symbol, constants, normalize
from uopd.v1 import graph_pb2 as pb
from uopd.v1.graph_pb2 import Node

FP8_TYPES = {
    torch.float8_e4m3fn: pb.FLOAT8_E4M3,
    torch.float8_e5m2: pb.FLOAT8_E5M2,
    torch.float8_e4m3fnuz: pb.FLOAT8_E4M3_FNUZ,
    torch.float8_e5m2fnuz: pb.FLOAT8_E5M2_FNUZ,
}
WIRE_TYPES = {
    **FP8_TYPES,
    torch.bool: pb.BOOL,
    torch.int8: pb.INT8,
    torch.uint8: pb.UINT8,
    torch.int16: pb.INT16,
    torch.uint16: pb.UINT16,
    torch.int32: pb.INT32,
    torch.uint32: pb.UINT32,
    torch.int64: pb.INT64,
    torch.uint64: pb.UINT64,
    torch.float16: pb.FLOAT16,
    torch.bfloat16: pb.BFLOAT16,
    torch.float32: pb.FLOAT32,
    torch.float64: pb.FLOAT64,
}
_TORCH_TYPES = {wire: dtype for dtype, wire in WIRE_TYPES.items()}
SIGNED_TYPES = {x.itemsize: x for x in (torch.int8, torch.int16, torch.int32, torch.int64)}

# Whether eager casts too large a number to the type's largest. Releases of PyTorch differ.
_SATURATES = {
    dtype: math.isfinite(torch.tensor(1e30, device="cpu").to(dtype).item()) for dtype in FP8_TYPES
}

Operand: TypeAlias = Any  # An Expr, a Python number or a Size.


def compute_type(dtype: torch.dtype) -> torch.dtype:
    """Narrow floats are for storage: each op works in float32 and rounds its result."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def lowest(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return -math.inf
    return False if dtype == torch.bool else torch.iinfo(dtype).min


def broadcast(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    """Of sizes that differ in form, the first."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
    return tuple(result)


class Graph:
    """The graph that the lowerings add to."""

    def __init__(
        self,
        device: torch.device,
        values: Mapping[Symbol, int],
        bounds: Bounds,
        builder: GraphBuilder | None = None,
    ) -> None:
        self.device = device
        self.builder = builder or GraphBuilder()
        self.sizes = Sizes(self.builder, values, bounds)
        self.faults: dict[tuple[type[Exception], str], Expr] = {}
        self.seed = self.scalar(0, torch.uint64)
        self.random_draws = 0

    def scalar(self, number: Operand, dtype: torch.dtype) -> Expr:
        if isinstance(number, Expr):
            return number.to(dtype)
        number = normalize(number)
        if isinstance(number, int | float):
            return Expr(self, self.builder.constant(number, WIRE_TYPES[dtype]), ())
        return Expr(self, self.builder.cast(self.sizes.node(number), WIRE_TYPES[dtype]), ())

    def full(self, shape: Sequence[Size], number: Operand, dtype: torch.dtype) -> Expr:
        return self.scalar(number, dtype).expand(shape)

    def iota(self, length: Size, dtype: torch.dtype = torch.int64) -> Expr:
        value = self.builder.iota(self.sizes.length(length), pb.INT64)
        return Expr(self, value, (normalize(length),)).to(dtype)

    def positions(self, shape: Sequence[Size], axis: int) -> Expr:
        """Each element's index along an axis, in a form that broadcasts to `shape`."""
        return self.iota(shape[axis]).along(axis, len(shape))

    def refuse(self, where: Expr, error: type[Exception], message: str) -> None:
        """Has the call raise, as eager PyTorch would, if any element of `where` is true."""
        fault = where.max(range(where.rank)).reshape(())
        earlier = self.faults.get((error, message))
        self.faults[error, message] = fault if earlier is None else earlier | fault


class Expr:
    """A node of a Graph. Operators broadcast; a number takes the other operand's element type.

    Reductions keep their axes. Axes may be negative.
    """

    __slots__ = ("dtype", "graph", "shape", "value")

    def __init__(self, graph: Graph, value: Value, shape: tuple[Size, ...]) -> None:
        self.graph = graph
        self.value = value
        self.shape = shape
        self.dtype = _TORCH_TYPES[value.dtype]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return normalize(math.prod(self.shape))

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def to(self, dtype: torch.dtype) -> Expr:
        if dtype == self.dtype:
            return self
        x = _overflowing_as_eager(self.to(torch.float32), dtype) if dtype in FP8_TYPES else self
        return Expr(self.graph, self.graph.builder.cast(x.value, WIRE_TYPES[dtype]), self.shape)

    def widen(self) -> Expr:
        return self.to(compute_type(self.dtype))

    def bitcast(self, dtype: torch.dtype) -> Expr:
        shape = self.shape
        if dtype.itemsize != self.dtype.itemsize:
            shape = (*shape[:-1], constants(shape[-1:])[0] * self.dtype.itemsize // dtype.itemsize)
        return Expr(self.graph, self.graph.builder.bitcast(self.value, WIRE_TYPES[dtype]), shape)

    def stored(self) -> Expr:
        return Expr(self.graph, self.graph.builder.contiguous(self.value), self.shape)

    def apply(self, op: Node.Op, *others: Operand) -> Expr:
        rest = [x if isinstance(x, Expr) else self.like(x) for x in others]
        return _elementwise(op, self, *rest)

    def like(self, number: Operand) -> Expr:
        return self.graph.scalar(number, self.dtype)

    def where(self, chosen: Operand, otherwise: Operand) -> Expr:
        if not isinstance(chosen, Expr):
            chosen = otherwise.like(chosen)
        return _elementwise(Node.WHERE, self, chosen, chosen.like(otherwise))

    def __add__(self, other: Operand) -> Expr:
        return self.apply(Node.ADD, other)

    def __mul__(self, other: Operand) -> Expr:
        return self.apply(Node.MUL, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Operand) -> Expr:
        return self.apply(Node.SUB, other)

    def __rsub__(self, other: Operand) -> Expr:
        return self.like(other) - self

    def __truediv__(self, other: Operand) -> Expr:
        return self.apply(Node.FDIV, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Expr:
        return self.apply(Node.DIV, other)

    def __mod__(self, other: Operand) -> Expr:
        return self.apply(Node.MOD, other)

    def __neg__(self) -> Expr:
        return self.apply(Node.NEG)

    def __abs__(self) -> Expr:
        return self.apply(Node.ABS)

    def __invert__(self) -> Expr:
        return self.apply(Node.NOT)

    def __and__(self, other: Operand) -> Expr:
        return self.apply(Node.AND, other)

    def __or__(self, other: Operand) -> Expr:
        return self.apply(Node.OR, other)

    def __xor__(self, other: Operand) -> Expr:
        return self.apply(Node.XOR, other)

    def __rshift__(self, other: Operand) -> Expr:
        return self.apply(Node.SHR, other)

    def __lt__(self, other: Operand) -> Expr:
        return self.apply(Node.CMPLT, other)

    def __le__(self, other: Operand) -> Expr:
        return self.apply(Node.CMPLE, other)

    def __gt__(self, other: Operand) -> Expr:
        return self.apply(Node.CMPGT, other)

    def __ge__(self, other: Operand) -> Expr:
        return self.apply(Node.CMPGE, other)

    def eq(self, other: Operand) -> Expr:
        return self.apply(Node.CMPEQ, other)

    def ne(self, other: Operand) -> Expr:
        return self.apply(Node.CMPNE, other)

    def isnan(self) -> Expr:
        return self.ne(self)

    def reversed_order(self) -> Expr:
        """Its own inverse, which turns the least element into the greatest."""
        return -self if self.dtype.is_floating_point else ~self

    def maximum(self, other: Operand) -> Expr:
        return self.apply(Node.MAX, other)

    def minimum(self, other: Operand) -> Expr:
        return self.reversed_order().maximum(self.like(other).reversed_order()).reversed_order()

    def exp(self) -> Expr:
        return self.apply(Node.EXP)

    def log(self) -> Expr:
        return self.apply(Node.LOG)

    def sqrt(self) -> Expr:
        return self.apply(Node.SQRT)

    def rsqrt(self) -> Expr:
        return self.apply(Node.RSQRT)

    def reduce(self, op: Node.Op, dims: Iterable[int]) -> Expr:
        axes = {self.axis(dim) for dim in dims} if self.shape else set()
        axes = {axis for axis in axes if self.shape[axis] != 1}
        if not axes:
            return self
        shape = tuple([1 if axis in axes else size for axis, size in enumerate(self.shape)])
        return Expr(self.graph, self.graph.builder.reduce(op, self.value, list(axes)), shape)

    def sum(self, dims: Iterable[int]) -> Expr:
        return self.reduce(Node.ADD, dims)

    def max(self, dims: Iterable[int]) -> Expr:
        return self.reduce(Node.MAX, dims)

    def count(self, dims: Iterable[int]) -> Size:
        """How many elements a reduction over these axes combines."""
        return normalize(math.prod(self.shape[dim] for dim in dims if self.shape))

    def mean(self, dims: Sequence[int]) -> Expr:
        return self.sum(dims) / self.count(dims)

    def reshape(self, shape: Iterable[Size]) -> Expr:
        x, shape = self, tuple(map(normalize, shape))
        if _differ_in_form(self.numel, normalize(math.prod(shape))):
            # Only the axes between those that the two shapes share are flattened.
            first = _common_prefix(self.shape, shape)
            last = _common_prefix(self.shape[first:][::-1], shape[first:][::-1])
            own, wanted = (
                math.prod(each[first : len(each) - last]) for each in (self.shape, shape)
            )
            x = self.reshape((*shape[:first], own, *shape[len(shape) - last :]))
            x = x._restate(first, normalize(wanted))
        return x._move(self.graph.builder.reshape, shape)

    def expand(self, shape: Iterable[Size]) -> Expr:
        shape = tuple(map(normalize, shape))
        return self.conform(shape)._move(self.graph.builder.expand, shape)

    def conform(self, shape: Sequence[Size]) -> Expr:
        """Ready to broadcast to `shape`, whose sizes may equal its own only by PyTorch's guards."""
        x = self
        for axis in range(-min(self.rank, len(shape)), 0):
            if self.shape[axis] != 1 and _differ_in_form(self.shape[axis], shape[axis]):
                x = x._restate(axis, shape[axis])
        return x

    def _restate(self, axis: int, size: Size) -> Expr:
        """The compiler knows only sizes' forms, such as n and 2 * (n // 2), so this pads by nothing."""
        self.graph.sizes.require_equal(self.shape[axis], size)
        return self.pad_axis(axis, 0, size)

    def pad(self, offsets: Iterable[Size], shape: Iterable[Size]) -> Expr:
        return self._move(self.graph.builder.pad, shape, offsets)

    def shrink(self, offsets: Iterable[Size], shape: Iterable[Size]) -> Expr:
        return self._move(self.graph.builder.shrink, shape, offsets)

    def permute(self, dims: Iterable[int]) -> Expr:
        axes = [self.axis(dim) for dim in dims]
        if axes == sorted(axes):
            return self
        shape = tuple([self.shape[axis] for axis in axes])
        return Expr(self.graph, self.graph.builder.permute(self.value, axes), shape)

    def flip(self, dims: Iterable[int]) -> Expr:
        axes = [self.axis(dim) for dim in dims if self.shape and self.shape[dim] != 1]
        if not axes:
            return self
        return Expr(self.graph, self.graph.builder.flip(self.value, axes), self.shape)

    def move_axis(self, source: int, destination: int) -> Expr:
        axes = list(range(self.rank))
        if axes:
            axes.insert(self.axis(destination), axes.pop(source))
        return self.permute(axes)

    def split_axis(self, dim: int, sizes: Iterable[Size]) -> Expr:
        """Replaces an axis by any number of others."""
        axis = self.axis(dim)
        return self.reshape((*self.shape[:axis], *sizes, *self.shape[axis + 1 :]))

    def merge_axes(self, first: int, count: int) -> Expr:
        axis, shape = self.axis(first), self.shape
        merged = math.prod(shape[axis : axis + count])
        return self.reshape((*shape[:axis], merged, *shape[axis + count :]))

    def unsqueeze(self, dim: int) -> Expr:
        axis = dim % (self.rank + 1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def along(self, dim: int, rank: int) -> Expr:
        """A vector as one axis of a tensor of that rank."""
        return self.reshape([self.numel if axis == dim % rank else 1 for axis in range(rank)])

    def narrow(self, dim: int, start: Size, length: Size) -> Expr:
        return self.shrink(*self._on_axis(dim, start, length))

    def pad_axis(self, dim: int, before: Size, length: Size) -> Expr:
        return self.pad(*self._on_axis(dim, before, length))

    def _on_axis(self, dim: int, offset: Size, length: Size) -> tuple[list[Size], list[Size]]:
        offsets, shape = [0] * self.rank, list(self.shape)
        offsets[dim], shape[dim] = offset, length
        return offsets, shape

    def _move(self, method: Any, shape: Iterable[Size], *offsets: Iterable[Size]) -> Expr:
        shape = tuple(map(normalize, shape))
        if shape == self.shape:
            return self
        if 0 in shape:
            method, offsets, source = self.graph.builder.expand, (), self.like(0)
        elif 0 in self.shape:
            return self.like(0).expand(shape)
        else:
            source = self
        sizes = self.graph.sizes
        dims = [*[list(map(sizes.dim, each)) for each in offsets], list(map(sizes.length, shape))]
        return Expr(self.graph, method(source.value, *dims), shape)


def _elementwise(op: Node.Op, *operands: Expr) -> Expr:
    graph, shape = operands[0].graph, operands[0].shape
    for operand in operands:
        if operand.shape and operand.shape != shape:
            shape = broadcast(shape, operand.shape)
    values = [(x if x.shape == shape else x.conform(shape)).value for x in operands]
    return Expr(graph, graph.builder.elementwise(op, *values), shape)


def _overflowing_as_eager(x: Expr, dtype: torch.dtype) -> Expr:
    """Readies float32 for a cast to fp8, in which the compiler saturates every finite number."""
    info = torch.finfo(dtype)
    if _SATURATES[dtype]:
        return x.maximum(info.min).minimum(info.max)
    step = 2.0 ** math.floor(math.log2(info.max)) * (0.125 if "e4m3" in str(dtype) else 0.25)
    tie = info.max + step / 2
    overflows = abs(x) >= tie if info.max / step % 2 else abs(x) > tie
    return overflows.where(x * math.inf, x)


def _differ_in_form(a: Size, b: Size) -> bool:
    return a != b and 0 not in (a, b) and not (isinstance(a, int) and isinstance(b, int))


def _common_prefix(a: Sequence[Size], b: Sequence[Size]) -> int:
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
