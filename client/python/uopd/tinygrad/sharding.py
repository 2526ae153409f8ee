"""Tensors on several devices. The daemon decides what each device computes and sends.

Below an UNSHARD each device has a value of its own, and above it they share one that is split.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.dtype import DType
from tinygrad.uop.ops import AxisType, Ops, UOp

from uopd.errors import UnsupportedError
from uopd.graph import Dim, GraphBuilder, Value
from uopd.tinygrad.body import Body
from uopd.tinygrad.steps import Step, each
from uopd.tinygrad.vocabulary import ALU, SCALAR_TYPES


def is_device_range(u: UOp) -> bool:
    return u.op is Ops.RANGE and u.arg[-1] is AxisType.DEVICE


def is_split(u: UOp) -> bool:
    return isinstance(u.device, tuple) and u.axis is not None


def _along(axis: int, size: Dim, others: Sequence[Dim]) -> tuple[Dim, ...]:
    return (*others[:axis], size, *others[axis + 1 :])


def _length(x: Value, axis: int) -> int:
    if not isinstance(length := x.shape[axis], int):
        raise UnsupportedError("sharding along a symbolic axis is not supported")
    return length


def joined(build: GraphBuilder, shards: Value, axis: int, count: int) -> Value:
    """The split tensor whose slices are the devices' own values."""
    length, origin = _length(shards, axis), (0,) * len(shards.shape)
    whole = _along(axis, count * length, shards.shape)
    placed = [
        build.pad(build.select(shards, i), _along(axis, i * length, origin), whole)
        for i in range(count)
    ]
    return build.split(build.stack(placed), axis)


def shards_of(build: GraphBuilder, whole: Value, axis: int, count: int) -> Value:
    """The inverse of `joined`."""
    length, origin = _length(whole, axis) // count, (0,) * len(whole.shape)
    shape = _along(axis, length, whole.shape)
    return build.stack(
        [
            build.shrink(build.select(whole, i), _along(axis, i * length, origin), shape)
            for i in range(count)
        ]
    )


def unshard(body: Body, u: UOp, dtype: DType) -> Step[Value]:
    if len(u.arg) != 1:
        raise UnsupportedError("sharding along several axes is not supported")
    shards = yield from body.value(u.src[0], dtype)
    return joined(body.builder, shards, u.arg[0], int(u.src[1].vmax) + 1)


def window(body: Body, u: UOp, x: Value, number: UOp) -> Step[Value]:
    """A PAD or a SHRINK whose offsets depend on `number`, the device's."""
    build = body.builder
    move = build.pad if u.op is Ops.PAD else build.shrink
    shape = yield from body.dimensions(u.src[2].as_shape)
    parts = []
    for i in range(int(number.vmax) + 1):
        offsets = u.src[1].substitute({number: number.const_like(i)}).as_shape
        parts.append(move(build.select(x, i), (yield from body.dimensions(offsets)), shape))
    return build.stack(parts)


def device_number(body: Body, u: UOp, dtype: DType) -> Value:
    if not is_device_range(u):
        raise UnsupportedError("a RANGE outside a custom kernel is not supported")
    build = body.builder
    return build.stack([build.constant(i, SCALAR_TYPES[dtype]) for i in range(int(u.vmax) + 1)])


def stack(body: Body, u: UOp, dtype: DType) -> Step[Value]:
    return body.builder.stack((yield from each(body.value(part, dtype) for part in u.src)))


def select(body: Body, u: UOp, dtype: DType) -> Step[Value]:
    if is_split(u.src[0]):
        raise UnsupportedError("selecting one device of a sharded tensor is not supported")
    return body.builder.select((yield from body.value(u.src[0], dtype)), u.arg)


def allreduce(body: Body, u: UOp, dtype: DType) -> Step[Value]:
    x = yield from body.value(u.src[0], dtype)
    return body.builder.allreduce(ALU[u.arg[0]], x, body.devices(u.device))


def copy(body: Body, u: UOp, dtype: DType) -> Step[Value]:
    x, source = (yield from body.value(u.src[0], dtype)), u.src[0].device
    if isinstance(u.device, str) and (
        source is None or body.devices(source) == body.devices(u.device)
    ):
        return x
    return body.builder.copy(x, body.devices(u.device))


def scratch(body: Body, like: UOp, dtype: DType, shape: Sequence[int]) -> Value:
    """Storage on each of the devices of `like`."""
    build, parts = body.builder, []
    for device in body.devices(like.device) if like.device else (0,):
        parts.append(build.scratch(SCALAR_TYPES[dtype], shape))
        if device:  # Scratch storage is where its first value is.
            zero = build.constant(0, SCALAR_TYPES[dtype])
            parts[-1] = build.assign(parts[-1], build.copy(zero, [device]))
    return build.stack(parts) if isinstance(like.device, tuple) else parts[0]
