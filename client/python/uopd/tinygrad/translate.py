"""Translates the body of one tinygrad realization into a uopd graph, node for node.

Idioms such as arange, gather and pooling windows are left as tinygrad wrote them, for the daemon
to recognise. Graphs can be deeper than Python's stack, so each step is a generator that yields the
steps it needs first.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from tinygrad.dtype import AddrSpace, DType, Invalid, dtypes, least_upper_dtype
from tinygrad.uop.ops import GroupOp, KernelInfo, Ops, UOp, exec_alu

from uopd.errors import UnsupportedError
from uopd.graph import Dim, GraphBuilder, Shape, Value
from uopd.tinygrad.weak import SCALAR_TYPES, WEAK, working_type
from uopd.v1.graph_pb2 import BOOL, Graph, Node

T = TypeVar("T")
Step: TypeAlias = Generator[Any, Any, T]

_ALU: dict[Ops, Node.Op] = {
    Ops.NEG: Node.NEG,
    Ops.RECIPROCAL: Node.RECIP,
    Ops.SQRT: Node.SQRT,
    Ops.EXP2: Node.EXP2,
    Ops.LOG2: Node.LOG2,
    Ops.SIN: Node.SIN,
    Ops.TRUNC: Node.TRUNC,
    Ops.ADD: Node.ADD,
    Ops.SUB: Node.SUB,
    Ops.MUL: Node.MUL,
    Ops.FDIV: Node.FDIV,
    Ops.FLOORDIV: Node.DIV,
    Ops.FLOORMOD: Node.MOD,
    Ops.CDIV: Node.TRUNCDIV,
    Ops.CMOD: Node.TRUNCMOD,
    Ops.MAX: Node.MAX,
    Ops.POW: Node.POW,
    Ops.AND: Node.AND,
    Ops.OR: Node.OR,
    Ops.XOR: Node.XOR,
    Ops.SHL: Node.SHL,
    Ops.SHR: Node.SHR,
    Ops.THREEFRY: Node.THREEFRY,
    Ops.CMPLT: Node.CMPLT,
    Ops.CMPEQ: Node.CMPEQ,
    Ops.CMPNE: Node.CMPNE,
    Ops.MULACC: Node.MULACC,
}
_HOST_DEVICES = ("NPY", "PYTHON", "DISK")


def is_ours(device: object) -> bool:
    """Whether the device's buffers are uopd's."""
    return isinstance(device, str) and device.partition(":")[0] == "CPU"


@dataclass
class Translation:
    """A graph, and how it relates to the arguments of tinygrad's call. Slots index those."""

    graph: Graph | None = None  # None if the copies are all there is to do.
    # For each of the graph's parameters, its slot, or the COPY to a file that it stands for.
    parameters: list[int | UOp] = field(default_factory=list)
    # For each of its variables, the slot, or the variable itself if the call does not bind it.
    variables: list[int | UOp] = field(default_factory=list)
    # (destination, source) slots of whole-buffer copies between devices, to do before the graph.
    copies: list[tuple[int, int]] = field(default_factory=list)


def translate(body: UOp, alias_groups: Mapping[int, int]) -> Translation:
    """`body` is a SINK. Slots in one of `alias_groups` overlap."""
    # A copy can go first only if nothing needs what it overwrites, which shows only afterwards.
    in_order = set(alias_groups)
    while True:
        translator = _Translator(alias_groups, in_order)
        result = translator.run(body)
        if not translator.misordered:
            return result
        in_order |= translator.misordered


def _run(step: Step[T]) -> T:
    stack, result = [step], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as stop:
            stack.pop()
            result = stop.value
    return result  # type: ignore[return-value]


def _whole_buffer(u: UOp) -> UOp | None:
    while u.op is Ops.RESHAPE:
        u = u.src[0]
    return u if u.op is Ops.PARAM else None


def _is_storage(u: UOp) -> bool:
    while u.op in GroupOp.Movement or u.op in (Ops.AFTER, Ops.BITCAST, Ops.DETACH):
        u = u.src[0]
    return u.op in (Ops.PARAM, Ops.BUFFER)


class _Translator:
    """What the scopes of one graph share: the builder and the top-level arguments."""

    def __init__(self, alias_groups: Mapping[int, int], in_order: set[int]) -> None:
        self.builder = GraphBuilder()
        self.saw_invalid = False
        self.misordered: set[int] = set()
        self._result = Translation()
        self._alias_groups = alias_groups
        self._in_order = in_order
        self._arguments: dict[int, Value] = {}
        self._free_variables: dict[UOp, Value] = {}
        self._read_at_entry: set[int] = set()

    def run(self, body: UOp) -> Translation:
        scope = _Scope(self)
        effects = _run(scope.effects(body.src))
        destinations = [destination for destination, _ in self._result.copies]
        self.misordered = {
            slot
            for slot in destinations
            if slot in self._read_at_entry or destinations.count(slot) > 1
        }
        if effects:
            self._result.graph = self.builder.build(*effects)
        return self._result

    def argument(self, param: UOp, at_entry: bool = True) -> Value:
        slot, device = param.arg.slot, param.arg.device
        if at_entry:
            self._read_at_entry.add(slot)
        if slot in self._arguments:
            return self._arguments[slot]
        dtype = SCALAR_TYPES[working_type(param.dtype, param.dtype)]
        if param.arg.addrspace is AddrSpace.ALU:
            value = self._variable(param, slot)
        elif isinstance(device, tuple):
            raise UnsupportedError("sharded tensors are not supported")
        elif not is_ours(device) and not device.startswith(_HOST_DEVICES):
            raise UnsupportedError(f"tinygrad's {device} device is not supported")
        elif 0 in param.shape:
            value = self.builder.expand(self.builder.constant(0, dtype), param.shape)
        else:
            self._result.parameters.append(slot)
            value = self.builder.parameter(dtype, param.shape, self._alias_groups.get(slot, 0))
        self._arguments[slot] = value
        return value

    def free_variable(self, variable: UOp) -> Value:
        if variable not in self._free_variables:
            self._free_variables[variable] = self._variable(variable, variable)
        return self._free_variables[variable]

    def _variable(self, declaration: UOp, source: int | UOp) -> Value:
        if dtypes.is_float(declaration.dtype):
            raise UnsupportedError("variables must be integers")
        self._result.variables.append(source)
        return self.builder.variable(*map(int, declaration.arg.vmin_vmax))

    def copy_first(self, store: UOp) -> bool:
        """Takes on a STORE that only moves a whole buffer between devices."""
        value = store.src[1]
        while value.op is Ops.RESHAPE:
            value = value.src[0]
        if value.op is not Ops.COPY:
            return False
        destination, source = _whole_buffer(store.src[0]), _whole_buffer(value.src[0])
        if destination is None or source is None or destination.arg.slot in self._in_order:
            return False
        if isinstance(destination.arg.device, tuple) or isinstance(source.arg.device, tuple):
            return False
        self._read_at_entry.add(source.arg.slot)
        if 0 not in destination.shape:
            self._result.copies.append((destination.arg.slot, source.arg.slot))
        return True

    def write_file(self, copy: UOp, value: Value) -> Value:
        self._result.parameters.append(copy)
        return self.builder.assign(self.builder.parameter(value.dtype, copy.max_shape), value)


class _Scope:
    """The top-level body, or a function's body being inlined at one call."""

    def __init__(
        self, translator: _Translator, caller: _Scope | None = None, arguments: Sequence[UOp] = ()
    ) -> None:
        self._translator = translator
        self._builder = translator.builder
        self._caller = caller
        self._arguments = arguments
        self._values: dict[UOp | tuple[UOp, DType], Value] = {}
        self._numbers: dict[UOp, float | None] = {}
        self._shapes: dict[UOp, Shape] = {}
        self._masks: dict[UOp, Value | None] = {}
        self._effects: dict[UOp, list[Value]] = {}
        self._copied_first: set[UOp] = set()
        self._callees: dict[UOp, _Scope] = {}

    def value(self, u: UOp, dtype: DType | None = None) -> Step[Value]:
        """`u` as a `dtype`; by default its own."""
        if dtype is None:
            dtype = working_type(u.dtype, u.dtype)
        weak = u.dtype in WEAK
        key = (u, dtype) if weak else u
        if (value := self._values.get(key)) is None:
            if weak and (number := (yield self._number(u))) is not None:
                value = self._constant(number, dtype)
            elif (handler := _HANDLERS.get(u.op)) is None:
                raise UnsupportedError(f"tinygrad's {u.op.name} op is not supported")
            else:
                made = handler(self, u, dtype if weak else u.dtype)
                value = made if isinstance(made, Value) else (yield made)
            self._values[key] = value
        return self._builder.cast(value, SCALAR_TYPES[dtype])

    def effects(self, nodes: Sequence[UOp]) -> Step[list[Value]]:
        """The assignments that the nodes stand for."""
        found: dict[Value, None] = {}
        for u in nodes:
            if u not in self._effects:
                self._effects[u] = yield self._effect(u)
            found.update(dict.fromkeys(self._effects[u]))
        return list(found)

    def _effect(self, u: UOp) -> Step[list[Value]]:
        if u.op is Ops.STORE:
            return (yield from self._store(u))
        if u.op is Ops.AFTER:
            # An assignment's destination already orders it after earlier ones.
            own = yield from self.effects(u.src[1:])
            return own or (yield from self.effects(u.src[:1]))
        if u.op is Ops.CALL:
            body = u.src[0]
            if body.op is not Ops.SINK or isinstance(body.arg, KernelInfo):
                raise UnsupportedError("custom kernels are not supported")
            return (yield from self._callee(u).effects(body.src))
        if u.op is Ops.COPY:
            return [self._translator.write_file(u, (yield from self.value(u)))]
        if u.op in GroupOp.Movement or u.op is Ops.BITCAST:
            return (yield from self.effects(u.src[:1]))
        if u.op is Ops.PARAM and self._caller:
            return (yield from self._caller.effects([self._arguments[u.arg.slot]]))
        return []

    def _store(self, u: UOp) -> Step[list[Value]]:
        if len(u.src) != 2:
            raise UnsupportedError("gated stores are not supported")
        if not self._caller and self._translator.copy_first(u):
            self._copied_first.add(u)
            return []
        target, source = u.src
        value = yield from self.value(source, target.dtype)
        mask = (yield from self.mask(source)) if self._translator.saw_invalid else None
        if mask is self._builder.constant(False, BOOL) if mask else 0 in value.shape:
            return []
        if mask:
            value = self._builder.elementwise(
                Node.WHERE, mask, value, (yield from self.value(target))
            )
        while target.op is Ops.BITCAST:
            value = self._builder.expand(value, (yield from self.value(target)).shape)
            target = target.src[0]
            value = self._builder.bitcast(value, SCALAR_TYPES[target.dtype])
        destination = yield from self.value(target)
        return [] if 0 in destination.shape else [self._builder.assign(destination, value)]

    def _after(self, u: UOp, dtype: DType) -> Step[Value]:
        view, first = u.src[:2]
        if u.is_bound_var:
            return self._translator.free_variable(u)
        stores_view = len(u.src) == 2 and first.op is Ops.STORE and first.src[0] is view
        if stores_view and not self._has_storage(view):
            return (yield from self.value(first.src[1], dtype))
        effects = yield from self.effects(u.src[1:])
        if stores_view and first in self._copied_first:
            param = _whole_buffer(view)
            assert param is not None
            return self._builder.reshape(self._translator.argument(param, False), view.shape)
        if stores_view and effects and view.op is not Ops.BITCAST:
            return effects[0]
        return self._builder.after((yield from self.value(view)), effects)

    def _has_storage(self, view: UOp) -> bool:
        if not _is_storage(view):
            return False
        if self._caller and (root := view.buf_uop).op is Ops.PARAM:
            return self._caller._has_storage(self._arguments[root.arg.slot])
        return True

    def _callee(self, call: UOp) -> _Scope:
        if call not in self._callees:
            self._callees[call] = _Scope(self._translator, self, call.src[1:])
        return self._callees[call]

    def _result_of(self, get: UOp) -> tuple[_Scope, UOp]:
        source = get.src[0]
        if source.op is Ops.FUNCTION:
            return self._callee(source), source.src[0].src[get.arg]
        return self, source.src[get.arg]

    def _get_tuple(self, u: UOp, dtype: DType) -> Step[Value]:
        scope, result = self._result_of(u)
        return scope.value(result, dtype)

    def _param(self, u: UOp, dtype: DType) -> Step[Value]:
        if not self._caller:
            return self._translator.argument(u)
        argument = self._arguments[u.arg.slot]
        if u.arg.addrspace is not AddrSpace.ALU:
            if u.max_shape != argument.max_shape:
                raise TypeError(f"arg {u.arg.slot} shape mismatch: {u.shape} != {argument.shape}")
            if u.dtype != argument.dtype:
                raise TypeError(f"arg {u.arg.slot} dtype mismatch: {u.dtype} != {argument.dtype}")
        return (yield from self._caller.value(argument, dtype))

    def _local_buffer(self, u: UOp, dtype: DType) -> Value:
        if u.is_variable:
            return self._translator.free_variable(u)
        return self._builder.scratch(SCALAR_TYPES[dtype], u.shape)

    def _constant(self, number: float, dtype: DType) -> Value:
        if isinstance(number, float) and not math.isfinite(number) and not dtypes.is_float(dtype):
            return self._builder.cast(self._constant(number, dtypes.float64), SCALAR_TYPES[dtype])
        return self._builder.constant(number, SCALAR_TYPES[dtype])

    def _const(self, u: UOp, dtype: DType) -> Value:
        self._translator.saw_invalid |= u.arg is Invalid
        return self._constant(0 if u.arg is Invalid else u.arg, dtype)

    def _number(self, u: UOp) -> Step[float | None]:
        """The value of a scalar expression of weak constants, which tinygrad computes in Python."""
        if u.op is Ops.CONST:
            return u.arg if u.dtype in WEAK else None
        if u.dtype not in WEAK or not (u.op in _ALU or u.op is Ops.CAST):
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
        return self._builder.elementwise(_ALU[u.op], *operands)

    def _where(self, u: UOp, dtype: DType) -> Step[Value]:
        condition = yield from self.value(u.src[0])
        if_true = yield from self.value(u.src[1], dtype)
        if_false = yield from self.value(u.src[2], dtype)
        return self._builder.elementwise(Node.WHERE, condition, if_true, if_false)

    def _cast(self, u: UOp, dtype: DType) -> Step[Value]:
        # A weak cast fixes only the kind of number; a consumer of that kind gives the width.
        same_kind = dtypes.is_float(u.dtype) == dtypes.is_float(dtype) and dtype is not dtypes.bool
        return self.value(u.src[0], dtype if same_kind else working_type(u.dtype, dtype))

    def _bitcast(self, u: UOp, dtype: DType) -> Step[Value]:
        return self._builder.bitcast((yield from self.value(u.src[0])), SCALAR_TYPES[dtype])

    def _same(self, u: UOp, dtype: DType) -> Step[Value]:
        return self.value(u.src[0], dtype)

    def _copy(self, u: UOp, dtype: DType) -> Step[Value]:
        if isinstance(u.arg, tuple):
            raise UnsupportedError("sharded tensors are not supported")
        return self.value(u.src[0], dtype)

    def _contiguous(self, u: UOp, dtype: DType) -> Step[Value]:
        value = yield from self.value(u.src[0], dtype)
        return value if u.dtype in WEAK or not value.shape else self._builder.contiguous(value)

    def _shape(self, u: UOp) -> Step[Shape]:
        if (shape := self._shapes.get(u)) is None:
            dims: list[Dim] = []
            for dim in u.as_shape:
                dims.append(
                    dim if isinstance(dim, int) else (yield from self.value(dim, dtypes.weakint))
                )
            shape = self._shapes[u] = tuple(dims)
        return shape

    def _move(self, u: UOp, dtype: DType) -> Step[Value]:
        return (yield from self._apply_move(u, (yield from self.value(u.src[0], dtype))))

    def _apply_move(self, u: UOp, x: Value) -> Step[Value]:
        if u.op is Ops.PERMUTE:
            return self._builder.permute(x, u.arg)
        if u.op is Ops.FLIP:
            return self._builder.flip(x, [axis for axis, flipped in enumerate(u.arg) if flipped])
        first = yield from self._shape(u.src[1])
        if u.op is Ops.RESHAPE:
            return self._builder.reshape(x, first)
        if u.op is Ops.EXPAND:
            return self._builder.expand(x, first + x.shape)
        window = self._builder.pad if u.op is Ops.PAD else self._builder.shrink
        return window(x, first, (yield from self._shape(u.src[2])))

    def _stack(self, u: UOp, dtype: DType) -> Step[Value]:
        parts = []
        for source in u.src:
            parts.append((yield from self.value(source, dtype)))
        return self._apply_stack(parts)

    def _apply_stack(self, parts: Sequence[Value]) -> Value:
        return self._builder.concat([self._builder.reshape(x, (1, *x.shape)) for x in parts], 0)

    def _reduce(self, u: UOp, dtype: DType) -> Step[Value]:
        x = yield from self.value(u.src[0], working_type(u.dtype, dtype))
        return self._apply_reduce(_ALU[u.arg[0]], x, u.arg[1])

    def _apply_reduce(self, op: Node.Op, x: Value, axes: int) -> Value:
        return self._builder.reshape(self._builder.reduce(op, x, range(axes)), x.shape[axes:])

    def mask(self, u: UOp) -> Step[Value | None]:
        """Where `u` is valid, or None if everywhere. A store leaves the other elements alone."""
        if u not in self._masks:
            self._masks[u] = yield self._mask(u)
        return self._masks[u]

    def _mask(self, u: UOp) -> Step[Value | None]:
        build = self._builder
        nowhere, everywhere = build.constant(False, BOOL), build.constant(True, BOOL)
        if u.op is Ops.CONST:
            return nowhere if u.arg is Invalid else None
        if u.op is Ops.GETTUPLE:
            scope, result = self._result_of(u)
            return (yield from scope.mask(result))
        if u.op is Ops.PARAM and self._caller:
            return (yield from self._caller.mask(self._arguments[u.arg.slot]))
        if u.op in (Ops.PARAM, Ops.BUFFER, Ops.AFTER):
            return None
        masks = []
        for source in u.src[:1] if u.op in GroupOp.Movement else u.src:
            masks.append((yield from self.mask(source)))
        if not any(masks):
            return None
        if u.op is Ops.WHERE:
            condition = yield from self.value(u.src[0])
            arms = (mask or everywhere for mask in masks[1:])
            masks = [masks[0], build.elementwise(Node.WHERE, condition, *arms)]
        if nowhere in masks and u.op not in (Ops.PAD, Ops.STACK):
            return nowhere
        if u.op in GroupOp.Movement or u.op in (Ops.STACK, Ops.REDUCE):
            shape = (yield from self.value(u.src[0])).shape
            holes = [
                build.expand(build.elementwise(Node.NOT, m or everywhere), shape) for m in masks
            ]
            if u.op is Ops.STACK:
                moved = self._apply_stack(holes)
            elif u.op is Ops.REDUCE:
                moved = self._apply_reduce(Node.MAX, holes[0], u.arg[1])
            else:
                moved = yield from self._apply_move(u, holes[0])
            return build.elementwise(Node.NOT, moved)
        mask, *others = filter(None, masks)
        for other in others:
            mask = build.elementwise(Node.AND, mask, other)
        return mask


_HANDLERS: dict[Ops, Callable[[_Scope, UOp, DType], Value | Step[Value]]] = {
    **dict.fromkeys(_ALU, _Scope._alu),
    **dict.fromkeys(GroupOp.Movement, _Scope._move),
    Ops.AFTER: _Scope._after,
    Ops.BITCAST: _Scope._bitcast,
    Ops.BUFFER: _Scope._local_buffer,
    Ops.CAST: _Scope._cast,
    Ops.CONST: _Scope._const,
    Ops.CONTIGUOUS: _Scope._contiguous,
    Ops.CONTIGUOUS_BACKWARD: _Scope._same,
    Ops.COPY: _Scope._copy,
    Ops.DETACH: _Scope._same,
    Ops.GETTUPLE: _Scope._get_tuple,
    Ops.PARAM: _Scope._param,
    Ops.REDUCE: _Scope._reduce,
    Ops.STACK: _Scope._stack,
    Ops.WHERE: _Scope._where,
}
