"""Translates the tensor-level nodes of one body."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinygrad.dtype import AddrSpace, DType, Invalid, dtypes, least_upper_dtype
from tinygrad.uop.ops import GroupOp, KernelInfo, Ops, UOp, exec_alu

from uopd.errors import UnsupportedError
from uopd.graph import Dim, GraphBuilder, Shape, Value
from uopd.tinygrad import invalid, movement, sharding
from uopd.tinygrad.arguments import Arguments, unshaped
from uopd.tinygrad.body import VIEWS, Body
from uopd.tinygrad.precompiled import PrecompiledCallError
from uopd.tinygrad.steps import Step, each
from uopd.tinygrad.vocabulary import ALU, SCALAR_TYPES, WEAK, working_type
from uopd.v1.graph_pb2 import BOOL, Node


@dataclass
class Translation:
    """What all the scopes of one graph share."""

    builder: GraphBuilder
    arguments: Arguments
    kernel_body: Callable[[Translation, UOp, bool], Step[Value]]
    saw_invalid: bool = False


class Scope(Body):
    """Translates each node of a body once, by the table of handlers below."""

    def __init__(
        self, shared: Translation, caller: Scope | None = None, arguments: Sequence[UOp] = ()
    ) -> None:
        super().__init__(shared.builder, shared.arguments.devices, caller, arguments)
        self._shared = shared
        self._values: dict[UOp | tuple[UOp, DType], Value] = {}
        self._effects: dict[UOp, list[Value]] = {}
        self._numbers: dict[UOp, float | None] = {}
        self._copies: dict[UOp, Value] = {}
        self._copied_first: set[UOp] = set()
        self._callees: dict[UOp, Scope] = {}
        self._shapes: dict[UOp, Shape] = {}

    def value(self, u: UOp, dtype: DType | None = None) -> Step[Value]:
        if dtype is None:
            dtype = working_type(u.dtype, u.dtype)
        weak = u.dtype in WEAK
        key = (u, dtype) if weak else u
        if (value := self._values.get(key)) is None:
            if weak and (number := (yield self._number(u))) is not None:
                value = self._constant(number, dtype)
            elif (handler := self.handler(u)) is None:
                raise UnsupportedError(f"tinygrad's {u.op.name} op is not supported")
            else:
                made = handler(self, u, dtype if weak else u.dtype)
                value = made if isinstance(made, Value) else (yield made)
            self._values[key] = value
        return self.builder.cast(value, SCALAR_TYPES[dtype])

    def effects(self, nodes: Sequence[UOp]) -> Step[list[Value]]:
        """The assignments that the nodes stand for."""
        known = self._effects
        found: dict[Value, None] = {}
        for u in nodes:
            if u not in known:
                known[u] = yield self.effect(u)
            found.update(dict.fromkeys(known[u]))
        return list(found)

    def dimensions(self, sizes: Sequence[int | UOp]) -> Step[Shape]:
        dims: list[Dim] = []
        for size in sizes:
            number = size if isinstance(size, int) else (yield self._number(size))
            dims.append((yield from self.value(size, dtypes.weakint)) if number is None else number)
        return tuple(dims)

    def handler(self, u: UOp) -> Callable[..., Value | Step[Value]] | None:
        return _HANDLERS.get(u.op)

    def effect(self, u: UOp) -> Step[list[Value]]:
        if u.op is Ops.STORE:
            return (yield from self._store(u))
        if u.op is Ops.AFTER:
            if u.is_bound_var:
                return []
            # An assignment's destination already orders it after earlier ones.
            own = yield from self.effects(u.src[1:])
            return own or (yield from self.effects(u.src[:1]))
        if u.op is Ops.CALL:
            body = u.src[0]
            if body.op is Ops.PROGRAM and not self._caller:
                raise PrecompiledCallError(u)
            if body.op is not Ops.SINK:
                raise UnsupportedError(f"calling a {body.op.name} is not supported")
            if isinstance(body.arg, KernelInfo):
                return (yield from self._call_kernel(u))
            return (yield from self.callee(u).effects(body.src))
        if u.op is Ops.COPY and str(u.arg).startswith("DISK"):
            return [self._shared.arguments.write_file(u, (yield from self.value(u)))]
        if u.op in VIEWS:
            return (yield from self.effects(u.src[:1]))
        if u.op is Ops.PARAM and (passed := self.passed_as(u)):
            return (yield from passed[0].effects(passed[1:]))
        return []

    def _store(self, u: UOp) -> Step[list[Value]]:
        build = self.builder
        if len(u.src) != 2:
            raise UnsupportedError("gated stores are not supported")
        if not self._caller and self._shared.arguments.copy_first(u):
            self._copied_first.add(u)
            return []
        target, source = u.src
        if self.storage(target) is None or invalid.is_blank_broadcast(target, source):
            return []
        value = yield from self.value(source, target.dtype)
        mask = (yield from invalid.valid(self, source)) if self._shared.saw_invalid else None
        if 0 in value.shape or (mask and mask is build.constant(False, BOOL)):
            return []
        if mask:
            value = build.elementwise(Node.WHERE, mask, value, (yield from self.value(target)))
        while target.op is Ops.BITCAST:
            value = build.expand(value, (yield from self.value(target)).shape)
            target = target.src[0]
            value = build.bitcast(value, SCALAR_TYPES[target.dtype])
        destination = yield from self.value(target)
        return [] if 0 in destination.shape else [build.assign(destination, value)]

    def _call_kernel(self, call: UOp) -> Step[list[Value]]:
        stored = [root for root in map(self.storage, call.src[1:]) if root is not None]
        overlap = len(set(stored)) < len(stored)
        body = yield from self._shared.kernel_body(self._shared, call.src[0], overlap)
        buffers = yield from each(map(self._kernel_argument, call.src[1:]))
        return [self.builder.node(Node.KERNEL, [body, *buffers])]

    def _shards(self, u: UOp) -> Step[Value]:
        """What each device holds of `u`."""
        x = yield from self.value(u)
        if not sharding.is_split(u):
            return x
        return sharding.shards_of(self.builder, x, u.axis, len(u.device))

    def _kernel_argument(self, u: UOp) -> Step[Value]:
        """Each device's part of `u` as a buffer: its own if it is all of one, or else a copy."""
        root = u
        while root.op in (Ops.RESHAPE, Ops.AFTER, Ops.UNSHARD):
            root = root.src[0]
        if root.op is Ops.PARAM and (passed := self.passed_as(root)) and root is u:
            return (yield passed[0]._kernel_argument(passed[1]))
        if root.op in (Ops.PARAM, Ops.BUFFER) and self.storage(root) is not None:
            return (yield from self._shards(u))
        if u.op is Ops.AFTER and u.src[1].op is Ops.CALL:
            before = yield self._kernel_argument(u.src[0])
            return self.builder.after(before, (yield from self.effects(u.src[1:])))
        if u not in self._copies:
            scratch = sharding.scratch(self, u, working_type(u.dtype, u.dtype), u.max_shard_shape)
            self._copies[u] = self.builder.assign(scratch, (yield from self._shards(u)))
        return self._copies[u]

    def _after(self, u: UOp, dtype: DType) -> Step[Value]:
        view, first = u.src[:2]
        if view.op is Ops.BUFFER and u.is_bound_var:
            return self._shared.arguments.variable(view, u)
        stores_view = len(u.src) == 2 and first.op is Ops.STORE and first.src[0] is view
        storage = self.storage(view)
        if stores_view and storage is None:
            return (yield from self.value(first.src[1], dtype))
        effects = yield from self.effects(u.src[1:])
        if first.op is Ops.CALL and isinstance(first.src[0].arg, KernelInfo):
            written = self.builder.after((yield from self._kernel_argument(view)), effects)
            if not sharding.is_split(view):
                return written
            return sharding.joined(self.builder, written, view.axis, len(view.device))
        if stores_view and first in self._copied_first:
            copied = self._shared.arguments.parameter(unshaped(view), at_entry=False)
            return self.builder.reshape(copied, view.shape)
        if stores_view and effects and view.op is not Ops.BITCAST:
            return effects[0]
        return self.builder.after((yield from self.value(view)), effects)

    def callee(self, call: UOp) -> Scope:
        if call not in self._callees:
            self._callees[call] = Scope(self._shared, self, call.src[1:])
        return self._callees[call]

    def _get_tuple(self, u: UOp, dtype: DType) -> Step[Value]:
        scope, result = self.result_of(u)
        return scope.value(result, dtype)

    def _param(self, u: UOp, dtype: DType) -> Value | Step[Value]:
        if not (passed := self.passed_as(u)):
            return self._shared.arguments.parameter(u)
        caller, argument = passed
        if u.arg.addrspace is not AddrSpace.ALU:
            slot = u.arg.slot
            if u.max_shape != argument.max_shape:
                raise TypeError(f"arg {slot} shape mismatch: {u.shape} != {argument.shape}")
            if u.dtype != argument.dtype:
                raise TypeError(f"arg {slot} dtype mismatch: {u.dtype} != {argument.dtype}")
        return caller.value(argument, dtype)

    def _local_buffer(self, u: UOp, dtype: DType) -> Value:
        if u.is_variable:
            return self._shared.arguments.variable(u, u)
        return sharding.scratch(self, u, dtype, u.shape)

    def _constant(self, number: float, dtype: DType) -> Value:
        if isinstance(number, float) and not math.isfinite(number) and not dtypes.is_float(dtype):
            return self.builder.cast(self._constant(number, dtypes.float64), SCALAR_TYPES[dtype])
        return self.builder.constant(number, SCALAR_TYPES[dtype])

    def _const(self, u: UOp, dtype: DType) -> Value:
        self._shared.saw_invalid |= u.arg is Invalid
        return self._constant(0 if u.arg is Invalid else u.arg, dtype)

    def _number(self, u: UOp) -> Step[float | None]:
        """The value of a scalar expression of weak constants, which tinygrad computes in Python."""
        if u.op is Ops.CONST:
            return u.arg if u.dtype in WEAK else None
        if u.dtype not in WEAK or not (u.op in ALU or u.op is Ops.CAST):
            return None
        if u not in self._numbers:
            operands = []
            for source in u.src:
                operands.append((yield self._number(source)))
            if None in operands:
                self._numbers[u] = None
            elif u.op is Ops.CAST:
                self._numbers[u] = u.dtype.const(operands[0])
            else:
                self._numbers[u] = u.dtype.const(exec_alu(u.op, u.dtype, operands, False))
        return self._numbers[u]

    def _alu(self, u: UOp, dtype: DType) -> Step[Value]:
        own = u.dtype
        if u.op in GroupOp.Comparison:
            own = dtype = least_upper_dtype(u.src[0].dtype, u.src[1].dtype)
        dtype = working_type(own, dtype)
        operands = []
        for source in u.src:
            operands.append((yield from self.value(source, dtype)))
        if u.op is Ops.TRUNC and not dtypes.is_float(dtype):
            return operands[0]
        if dtype is dtypes.bool and all(source.base.is_invalid for source in u.src):
            # Invalid is a bool whatever is done to it, and only the result's shape matters.
            return self.builder.elementwise(Node.OR, operands[0], operands[-1])
        return self.builder.elementwise(ALU[u.op], *operands)

    def _where(self, u: UOp, dtype: DType) -> Step[Value]:
        condition = yield from self.value(u.src[0])
        if_true = yield from self.value(u.src[1], dtype)
        if_false = yield from self.value(u.src[2], dtype)
        return self.builder.elementwise(Node.WHERE, condition, if_true, if_false)

    def _cast(self, u: UOp, dtype: DType) -> Step[Value]:
        # A weak cast fixes only the kind of number; a consumer of that kind gives the width.
        same_kind = dtypes.is_float(u.dtype) == dtypes.is_float(dtype) and dtype is not dtypes.bool
        return self.value(u.src[0], dtype if same_kind else working_type(u.dtype, dtype))

    def _bitcast(self, u: UOp, dtype: DType) -> Step[Value]:
        return self.builder.bitcast((yield from self.value(u.src[0])), SCALAR_TYPES[dtype])

    def _same(self, u: UOp, dtype: DType) -> Step[Value]:
        return self.value(u.src[0], dtype)

    def _contiguous(self, u: UOp, dtype: DType) -> Step[Value]:
        value = yield from self.value(u.src[0], dtype)
        return value if u.dtype in WEAK or not value.shape else self.builder.contiguous(value)

    def shape(self, u: UOp) -> Step[Shape]:
        if (shape := self._shapes.get(u)) is None:
            shape = self._shapes[u] = yield from self.dimensions(u.as_shape)
        return shape

    def _move(self, u: UOp, dtype: DType) -> Step[Value]:
        return (yield from movement.move(self, u, (yield from self.value(u.src[0], dtype))))

    def _stack(self, u: UOp, dtype: DType) -> Step[Value]:
        return movement.stack(
            self.builder, (yield from each(self.value(part, dtype) for part in u.src))
        )

    def _reduce(self, u: UOp, dtype: DType) -> Step[Value]:
        x = yield from self.value(u.src[0], working_type(u.dtype, dtype))
        return movement.reduce(self.builder, ALU[u.arg[0]], x, u.arg[1])


_HANDLERS: dict[Ops, Callable[[Scope, UOp, DType], Value | Step[Value]]] = {
    **dict.fromkeys(ALU, Scope._alu),
    **dict.fromkeys(GroupOp.Movement, Scope._move),
    Ops.AFTER: Scope._after,
    Ops.ALLREDUCE: sharding.allreduce,
    Ops.BITCAST: Scope._bitcast,
    Ops.BUFFER: Scope._local_buffer,
    Ops.CAST: Scope._cast,
    Ops.CONST: Scope._const,
    Ops.CONTIGUOUS: Scope._contiguous,
    Ops.CONTIGUOUS_BACKWARD: Scope._same,
    Ops.COPY: sharding.copy,
    Ops.DETACH: Scope._same,
    Ops.GETTUPLE: Scope._get_tuple,
    Ops.MSELECT: sharding.select,
    Ops.MSTACK: sharding.stack,
    Ops.PARAM: Scope._param,
    Ops.RANGE: sharding.device_number,
    Ops.REDUCE: Scope._reduce,
    Ops.STACK: Scope._stack,
    Ops.UNSHARD: sharding.unshard,
    Ops.WHERE: Scope._where,
}
