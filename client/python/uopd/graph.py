"""Builds tensor-level graphs in the daemon's wire format.

    g = GraphBuilder()
    out, a, b = (g.parameter(FLOAT32, (2, 3)) for _ in range(3))
    graph = g.build(g.assign(out, g.elementwise(Node.ADD, a, b)))

Ops and element types are those of `uopd.v1.graph_pb2`. The builder tracks types and shapes, and
raises GraphError where they visibly disagree; the daemon checks the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from uopd.errors import GraphError
from uopd.v1 import graph_pb2 as pb
from uopd.v1.graph_pb2 import Graph, Node, ScalarType

ITEM_BYTES: dict[ScalarType, int] = {
    **dict.fromkeys((pb.BOOL, pb.INT8, pb.UINT8), 1),
    **dict.fromkeys((pb.FLOAT8_E4M3, pb.FLOAT8_E5M2, pb.FLOAT8_E4M3_FNUZ, pb.FLOAT8_E5M2_FNUZ), 1),
    **dict.fromkeys((pb.INT16, pb.UINT16, pb.FLOAT16, pb.BFLOAT16), 2),
    **dict.fromkeys((pb.INT32, pb.UINT32, pb.FLOAT32), 4),
    **dict.fromkeys((pb.INT64, pb.UINT64, pb.INDEX, pb.FLOAT64), 8),
}
_UNSIGNED = frozenset((pb.UINT8, pb.UINT16, pb.UINT32, pb.UINT64))
_SIGNED = frozenset((pb.INT8, pb.INT16, pb.INT32, pb.INT64, pb.INDEX))
_COMPARISONS = frozenset((Node.CMPLT, Node.CMPLE, Node.CMPEQ, Node.CMPNE, Node.CMPGT, Node.CMPGE))


class Value:
    """A node of one builder's graph. Equal scalar expressions are the same object."""

    __slots__ = ("dtype", "index", "shape")

    def __init__(self, index: int, dtype: ScalarType, shape: Shape) -> None:
        self.index = index
        self.dtype = dtype
        self.shape = shape

    def __repr__(self) -> str:
        return f"%{self.index}"


# A dimension is a number, or an INDEX scalar computed from variables.
Dim: TypeAlias = int | Value
Shape: TypeAlias = tuple[Dim, ...]


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    """By numpy's rules."""
    if len(a) < len(b):
        a, b = b, a
    lead = len(a) - len(b)
    result = list(a[:lead])
    for x, y in zip(a[lead:], b, strict=True):
        if x != y and x != 1 and y != 1:
            raise GraphError(f"shapes {a} and {b} do not broadcast")
        result.append(y if x == 1 else x)
    return tuple(result)


class GraphBuilder:
    """Collects the nodes of one graph."""

    def __init__(self) -> None:
        self._graph = Graph()
        self._append = self._graph.nodes.add
        self._nodes = 0
        self._parameters = 0
        self._variables = 0
        self._scratch = 0
        self._scalars: dict[tuple[Any, ...], Value] = {}

    @property
    def node_count(self) -> int:
        """Also the index that the next node gets."""
        return self._nodes

    def build(self, *effects: Value) -> Graph:
        """Finishes the graph, whose work is these assignments."""
        self._append(op=Node.SINK, src=[effect.index for effect in effects])
        return self._graph

    def parameter(
        self, dtype: ScalarType, shape: Sequence[int], alias_group: int = 0, device: int = 0
    ) -> Value:
        """The program's next buffer argument, row-major, with its contents at entry.

        A buffer that is written may overlap only buffers of the same nonzero `alias_group`.
        Parameters with the same `device` must be given buffers that are on one device.
        """
        about = pb.Param(slot=self._parameters, alias_group=alias_group, device=device)
        self._parameters += 1
        return self._buffer(Node.PARAM, dtype, shape, about)

    def scratch(self, dtype: ScalarType, shape: Sequence[int]) -> Value:
        """Storage of the program's own, with no initial contents."""
        self._scratch += 1
        return self._buffer(Node.ALLOC, dtype, shape, pb.Param(slot=self._scratch - 1))

    def variable(self, low: int, high: int) -> Value:
        """The program's next integer argument, within inclusive bounds."""
        self._variables += 1
        bounds = pb.Var(min=low, max=high, slot=self._variables - 1)
        self._append(op=Node.DEFINE_VAR, var=bounds)
        return self._last(pb.INDEX, ())

    def constant(self, value: float, dtype: ScalarType) -> Value:
        """A scalar. Integers wrap into the type's range; floats round to it."""
        if dtype == pb.BOOL:
            field, value = "bool_value", bool(value)
        elif dtype in _UNSIGNED:
            field, value = "uint_value", int(value) % (1 << 8 * ITEM_BYTES[dtype])
        elif dtype in _SIGNED:
            half = 1 << 8 * ITEM_BYTES[dtype] - 1
            field, value = "int_value", (int(value) + half) % (2 * half) - half
        else:
            field, value = "float_value", float(value)
        key = (dtype, repr(value))  # Tells -0.0 from 0.0, and matches NaN with NaN.
        if (known := self._scalars.get(key)) is None:
            setattr(self._append(op=Node.CONST, dtype=dtype), field, value)
            known = self._scalars[key] = self._last(dtype, ())
        return known

    def iota(self, length: Dim, dtype: ScalarType = pb.INDEX) -> Value:
        """0, 1, ..., length - 1."""
        self._append(op=Node.IOTA, dtype=dtype, src=[self._dimension(length).index])
        return self._last(dtype, (length,))

    def elementwise(self, op: Node.Op, *operands: Value) -> Value:
        """Arithmetic, a comparison or WHERE. Shapes broadcast; element types must agree."""
        dtype, shape = operands[-1].dtype, operands[0].shape
        for operand in operands[op == Node.WHERE :]:
            if operand.dtype != dtype:
                names = ", ".join(ScalarType.Name(x.dtype) for x in operands)
                raise GraphError(f"{Node.Op.Name(op)} has operands of different types: {names}")
            if operand.shape and operand.shape != shape:
                shape = broadcast_shapes(shape, operand.shape)
        if op in _COMPARISONS:
            dtype = pb.BOOL
        sources = [operand.index for operand in operands]
        if shape:
            self._append(op=op, src=sources)
            return self._last(dtype, shape)
        return self._scalar(op, dtype, sources)

    def cast(self, x: Value, dtype: ScalarType) -> Value:
        if x.dtype == dtype:
            return x
        if not x.shape:
            return self._scalar(Node.CAST, dtype, [x.index])
        self._append(op=Node.CAST, dtype=dtype, src=(x.index,))
        return self._last(dtype, x.shape)

    def bitcast(self, x: Value, dtype: ScalarType) -> Value:
        """Between types of different sizes, rescales the last axis."""
        if x.dtype == dtype:
            return x
        shape, old, new = x.shape, ITEM_BYTES[x.dtype], ITEM_BYTES[dtype]
        if old != new:
            if not shape or not isinstance(last := shape[-1], int) or last * old % new:
                raise GraphError(f"shape {shape} does not divide into {new}-byte elements")
            shape = (*shape[:-1], last * old // new)
        self._append(op=Node.BITCAST, dtype=dtype, src=(x.index,))
        return self._last(dtype, shape)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        shape = tuple(shape)
        return x if shape == x.shape else self._move(Node.RESHAPE, x, (), shape)

    def expand(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Broadcasts to `shape` by numpy's rules."""
        shape = tuple(shape)
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        return x if shape == x.shape else self._move(Node.EXPAND, x, (), shape)

    def permute(self, x: Value, axes: Sequence[int]) -> Value:
        """The result's axis i is the input's axis `axes[i]`."""
        self._append(op=Node.PERMUTE, src=(x.index,), ints=axes)
        return self._last(x.dtype, tuple([x.shape[axis] for axis in axes]))

    def pad(self, x: Value, offsets: Sequence[Dim], shape: Sequence[Dim]) -> Value:
        """Places `x` at `offsets` in zeros of `shape`."""
        return self._move(Node.PAD, x, tuple(offsets), tuple(shape))

    def shrink(self, x: Value, offsets: Sequence[Dim], shape: Sequence[Dim]) -> Value:
        """The part of `x` that starts at `offsets` and has `shape`."""
        return self._move(Node.SHRINK, x, tuple(offsets), tuple(shape))

    def flip(self, x: Value, axes: Sequence[int]) -> Value:
        flags = [int(axis in axes) for axis in range(len(x.shape))]
        self._append(op=Node.FLIP, src=(x.index,), ints=flags)
        return self._last(x.dtype, x.shape)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """The parts' lengths along `axis` must be numbers."""
        length = 0
        for part in parts:
            if not isinstance(extent := part.shape[axis], int):
                raise GraphError(f"cannot concatenate along axis {axis} of shape {part.shape}")
            length += extent
        self._append(op=Node.CONCAT, src=[part.index for part in parts], int_value=axis)
        shape = parts[0].shape
        return self._last(parts[0].dtype, (*shape[:axis], length, *shape[axis + 1 :]))

    def reduce(self, op: Node.Op, x: Value, axes: Sequence[int]) -> Value:
        """By ADD, MUL or MAX. The reduced axes remain, with size 1."""
        self._append(
            op=Node.REDUCE_AXIS, src=(x.index,), reduce=pb.Reduce(op=op, axes=sorted(axes))
        )
        return self._last(x.dtype, tuple([1 if i in axes else d for i, d in enumerate(x.shape)]))

    def contiguous(self, x: Value) -> Value:
        """Asks that `x` be stored rather than recomputed."""
        self._append(op=Node.CONTIGUOUS, src=(x.index,))
        return self._last(x.dtype, x.shape)

    def assign(self, destination: Value, value: Value) -> Value:
        """Writes to a buffer or a view of one, and is that view afterwards."""
        value = self.expand(value, destination.shape)
        self._append(op=Node.ASSIGN, src=(destination.index, value.index))
        return self._last(destination.dtype, destination.shape)

    def after(self, view: Value, effects: Sequence[Value]) -> Value:
        """What a buffer, or a view of one, holds once the assignments have happened."""
        if not effects:
            return view
        self._append(op=Node.AFTER, src=[view.index, *(effect.index for effect in effects)])
        return self._last(view.dtype, view.shape)

    def copy(self, x: Value, devices: Sequence[int]) -> Value:
        """The value on the first device of `x`, on each of `devices`."""
        return self._like(x, Node.COPY, [x, self._devices(devices)])

    def stack(self, parts: Sequence[Value]) -> Value:
        """One tensor whose device i has the value of `parts[i]`. Ops apply on each device."""
        return self._like(parts[0], Node.MSTACK, parts)

    def select(self, x: Value, index: int) -> Value:
        """The value on one of the devices of `x`."""
        return self._like(x, Node.MSELECT, [x], int_value=index)

    def split(self, x: Value, axis: int) -> Value:
        """The whole of which each device of `x` gives, and keeps, one equal slice along `axis`."""
        return self._like(x, Node.MULTI, [x], int_value=axis)

    def allreduce(self, op: Node.Op, x: Value, devices: Sequence[int]) -> Value:
        """The values on the devices of `x`, combined by ADD, MUL or MAX, on each of `devices`."""
        return self._like(x, Node.ALLREDUCE, [x, self._devices(devices)], reduce=pb.Reduce(op=op))

    def node(
        self, op: Node.Op, sources: Sequence[Value], result: ScalarType = pb.VOID, **fields: Any
    ) -> Value:
        """Any node, such as a kernel-level one. It is taken for a scalar of type `result`."""
        self._append(op=op, src=[source.index for source in sources], **fields)
        return self._last(result, ())

    def _devices(self, numbers: Sequence[int]) -> Value:
        return self.node(Node.DEVICE, [], text=",".join(f"device:{i}" for i in numbers))

    def _like(self, x: Value, op: Node.Op, sources: Sequence[Value], **fields: Any) -> Value:
        self._append(op=op, src=[source.index for source in sources], **fields)
        return self._last(x.dtype, x.shape)

    def _last(self, dtype: ScalarType, shape: Shape) -> Value:
        self._nodes += 1
        return Value(self._nodes - 1, dtype, shape)

    def _scalar(self, op: Node.Op, dtype: ScalarType, sources: list[int]) -> Value:
        key = (op, dtype, *sources)
        if (known := self._scalars.get(key)) is None:
            self._append(op=op, dtype=dtype, src=sources)
            known = self._scalars[key] = self._last(dtype, ())
        return known

    def _buffer(
        self, op: Node.Op, dtype: ScalarType, shape: Sequence[int], about: pb.Param
    ) -> Value:
        about.size = size = math.prod(shape)
        self._append(op=op, dtype=dtype, param=about)
        return self.reshape(self._last(dtype, (size,)), shape)

    def _dimension(self, dim: Dim) -> Value:
        return dim if isinstance(dim, Value) else self.constant(dim, pb.INDEX)

    def _move(self, op: Node.Op, x: Value, offsets: Shape, shape: Shape) -> Value:
        if Value in map(type, offsets + shape):
            sources = [self._dimension(dim).index for dim in offsets + shape]
            self._append(op=op, src=[x.index, *sources])
        else:
            self._append(op=op, src=(x.index,), offsets=offsets, dims=shape)
        return self._last(x.dtype, shape)
