"""Translates a kernel written by hand in tinygrad's UOps (`Tensor.custom_kernel`)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tinygrad.dtype import AddrSpace, DType, dtypes
from tinygrad.schedule.multi import multi_pm
from tinygrad.uop.ops import AxisType, GroupOp, Ops, UOp, graph_rewrite

from uopd.errors import UnsupportedError
from uopd.graph import Value
from uopd.tinygrad import invalid
from uopd.tinygrad.scope import Scope, Translation
from uopd.tinygrad.steps import Step, each
from uopd.tinygrad.vocabulary import ALU, SCALAR_TYPES, working_type
from uopd.v1 import graph_pb2 as pb
from uopd.v1.graph_pb2 import Node

_SCALAR_OPS = frozenset((*ALU, Ops.WHERE, Ops.CAST, Ops.BITCAST, Ops.CONST))


def _unsupported(u: UOp) -> UnsupportedError:
    return UnsupportedError(f"this use of {u.op.name} in a custom kernel is not supported")


def _flat_index(indices: Sequence[UOp], shape: Sequence[int]) -> UOp:
    flat = UOp.const(0)
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat


def _source_indices(view: UOp, indices: list[UOp]) -> list[UOp]:
    """Where an element of a view is in the view's source."""
    shape = view.src[0].shape
    if view.op is Ops.RESHAPE:
        flat = _flat_index(indices, view.shape)
        if len(shape) == 1:
            return [flat]
        return [flat // math.prod(shape[i + 1 :]) % size for i, size in enumerate(shape)]
    if view.op is Ops.PERMUTE:
        return [indices[view.arg.index(axis)] for axis in range(len(shape))]
    if view.op is Ops.SHRINK:
        return [index + start for index, (start, _) in zip(indices, view.marg, strict=True)]
    if view.op is Ops.EXPAND:
        return indices[len(view.marg) :]
    if view.op is Ops.FLIP:
        return [
            n - 1 - i if flip else i for i, n, flip in zip(indices, shape, view.arg, strict=True)
        ]
    raise _unsupported(view)


class KernelScope(Scope):
    """Values here are scalars, and buffers are reached by loads and stores."""

    def __init__(self, shared: Translation, overlap: bool) -> None:
        super().__init__(shared)
        self._overlap = overlap  # Whether any arguments are the same buffer.
        self._declared: dict[UOp, Value] = {}  # Ranges and buffers.

    @classmethod
    def body_of(cls, shared: Translation, sink: UOp, overlap: bool) -> Step[Value]:
        if any(u.op is Ops.UNSHARD for u in sink.toposort()):
            sink = graph_rewrite(sink, multi_pm)  # Makes each thread's fragment a plain buffer.
        return shared.builder.node(Node.SINK, (yield from cls(shared, overlap).effects(sink.src)))

    def handler(self, u: UOp) -> Callable[..., Value | Step[Value]] | None:
        if u.shape:
            raise _unsupported(u)
        if u.op in _SCALAR_OPS:
            return super().handler(u)
        if u.op is Ops.RANGE:
            return KernelScope._range
        return KernelScope._reduce_ranges if u.op is Ops.REDUCE else KernelScope._load

    def effect(self, u: UOp) -> Step[list[Value]]:
        build = self.builder
        if u.op in (Ops.GROUP, Ops.SINK):
            return (yield from self.effects(u.src))
        if u.op is Ops.AFTER:
            return (yield from self.effects(u.src[1:]))
        if u.op is Ops.RANGE:
            return [(yield from self._loop(u))]
        if u.op is Ops.END:
            group = build.node(Node.GROUP, (yield from self.effects(u.src[:1])))
            return [build.node(Node.END, [group, *(yield from each(map(self._loop, u.src[1:])))])]
        if u.op is Ops.STORE:
            target, source, *gates = u.src
            value = yield from self.value(source, target.dtype)
            conditions = [*(yield from each(map(self.value, gates)))]
            conditions += filter(None, [(yield from invalid.valid(self, source))])
            return [build.node(Node.STORE, [(yield from self._address(target, conditions)), value])]
        if u.op in (Ops.PARAM, Ops.BUFFER, Ops.NOOP):
            return []
        if u.op in GroupOp.Movement:
            return (yield from self.effects(u.src[:1]))
        raise _unsupported(u)

    def _loop(self, u: UOp) -> Step[Value]:
        if u.op is not Ops.RANGE or u.dtype is dtypes.void:
            raise _unsupported(u)
        return self.value(u, dtypes.weakint)

    def _range(self, u: UOp, dtype: DType) -> Step[Value]:
        if u.arg[-1] is AxisType.DEVICE:
            raise _unsupported(u)
        if u not in self._declared:
            end = yield from self.value(u.src[0], dtypes.weakint)
            kind = pb.Range.REDUCE if u.arg[-1] is AxisType.REDUCE else pb.Range.LOOP
            about = pb.Range(id=len(self._declared), type=kind)
            self._declared[u] = self.builder.node(Node.RANGE, [end], pb.INDEX, range=about)
        return self._declared[u]

    def _reduce_ranges(self, u: UOp, dtype: DType) -> Step[Value]:
        if u.arg[1]:
            raise _unsupported(u)
        x = yield from self.value(u.src[0], working_type(u.dtype, dtype))
        sources = [x, *(yield from each(map(self._loop, u.src[1:])))]
        return self.builder.node(Node.REDUCE, sources, x.dtype, reduce=pb.Reduce(op=ALU[u.arg[0]]))

    def _load(self, u: UOp, dtype: DType) -> Step[Value]:
        if u.op is Ops.LOAD and len(u.src) != 1:
            raise _unsupported(u)
        address = yield from self._address(u.src[0] if u.op is Ops.LOAD else u, [])
        return self.builder.node(Node.LOAD, [address], address.dtype)

    def _address(self, view: UOp, conditions: list[Value]) -> Step[Value]:
        build = self.builder
        indices: list[UOp] = []
        effects: list[Value] = []
        if view.shape:
            raise _unsupported(view)
        while view.op not in (Ops.PARAM, Ops.BUFFER):
            if view.op is Ops.INDEX:
                indices = [index.cast(dtypes.weakint) for index in view.src[1:]] + indices
            elif view.op is Ops.AFTER:
                effects += yield from self.effects(view.src[1:])
            elif view.op in GroupOp.Movement:
                indices = _source_indices(view, indices)
            else:
                raise _unsupported(view)
            view = view.src[0]
        flat = _flat_index(indices, view.shape)
        index = yield from self.value(flat, dtypes.weakint)
        if gate := (yield from invalid.valid(self, flat)):
            conditions = [*conditions, gate]
        while len(conditions) > 1:
            conditions = [build.elementwise(Node.AND, *conditions[:2]), *conditions[2:]]
        buffer = build.after(self._buffer(view), effects)
        return build.node(Node.INDEX, [buffer, index, *conditions], buffer.dtype)

    def _buffer(self, u: UOp) -> Value:
        if u not in self._declared:
            if u.arg.addrspace is AddrSpace.ALU:
                raise _unsupported(u)
            local = Node.DEFINE_REG if u.arg.addrspace is AddrSpace.REG else Node.DEFINE_LOCAL
            op, slot = (
                (Node.PARAM, u.arg.slot) if u.op is Ops.PARAM else (local, len(self._declared))
            )
            dtype, about = SCALAR_TYPES[u.dtype], pb.Param(slot=slot, size=u.max_numel())
            about.alias_group = int(self._overlap and op == Node.PARAM)
            self._declared[u] = self.builder.node(op, [], dtype, dtype=dtype, param=about)
        return self._declared[u]
