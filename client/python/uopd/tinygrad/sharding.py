"""Tensors on several of tinygrad's CPU devices, which to uopd are all one.

A sharded tensor is read as the concatenation of its shards, computed on whole, and cut up again
when stored. Below an UNSHARD, each device has its own value: that of the scope for its lane.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tinygrad.dtype import DType
from tinygrad.uop.ops import Ops, UOp

from uopd.errors import UnsupportedError
from uopd.graph import Value
from uopd.tinygrad.steps import Step, each
from uopd.v1.graph_pb2 import Node

if TYPE_CHECKING:
    from uopd.tinygrad.scope import Scope

_ALLREDUCE = {Ops.ADD: Node.ADD, Ops.MUL: Node.MUL, Ops.MAX: Node.MAX}


def lanes(scope: Scope, u: UOp) -> list[Scope]:
    if u.op is Ops.UNSHARD and not isinstance(u.device, tuple):
        return [scope.in_lane(lane) for lane in range(u.src[1].vmax + 1)]
    return [scope.in_lane(lane) for lane in range(len(u.device))]


def unshard(scope: Scope, u: UOp, dtype: DType) -> Step[Value]:
    if len(u.arg) != 1:
        raise UnsupportedError("sharding along several axes is not supported")
    shards = yield from each(lane.value(u.src[0], dtype) for lane in lanes(scope, u))
    return scope.builder.concat(shards, u.arg[0])


def stack(scope: Scope, u: UOp, dtype: DType) -> Step[Value]:
    return scope.in_lane(0).value(u.src[scope.lane], dtype)


def select(scope: Scope, u: UOp, dtype: DType) -> Step[Value]:
    if u.src[0].axis is not None:
        raise UnsupportedError("selecting one device of a sharded tensor is not supported")
    return scope.in_lane(u.arg).value(u.src[0], dtype)


def allreduce(scope: Scope, u: UOp, dtype: DType) -> Step[Value]:
    total, *rest = yield from each(lane.value(u.src[0], dtype) for lane in lanes(scope, u.src[0]))
    for part in rest:
        total = scope.builder.elementwise(_ALLREDUCE[u.arg[0]], total, part)
    return total


def gather(scope: Scope, view: UOp) -> Step[Value]:
    """The contents of a view of sharded storage."""
    shards = yield from each(shard_of(lane, view) for lane in lanes(scope, view))
    return scope.builder.concat(shards, view.axis)


def shard_of(scope: Scope, view: UOp) -> Step[Value]:
    """The part of a view of storage that is on the scope's lane, itself as a view."""
    build = scope.builder
    if view.op is Ops.PARAM and (passed := scope.passed_as(view)):
        return (yield shard_of(*passed))
    if view.op is Ops.UNSHARD:
        return (yield from scope.value(view.src[0]))
    if view.axis is None:
        return (yield from scope.value(view))
    below = yield shard_of(scope, view.src[0])
    if view.op is Ops.AFTER:
        return build.after(below, (yield from scope.effects(view.src[1:])))
    if view.op in (Ops.DETACH, Ops.CONTIGUOUS_BACKWARD):
        return below
    if view.op is Ops.PERMUTE:
        return build.permute(below, view.arg)
    shape = yield from scope.dimensions(view.shard_shape)
    if view.op is Ops.RESHAPE:
        return build.reshape(below, shape)
    if view.op is Ops.SHRINK:
        return build.shrink(below, (yield from scope.dimensions(view.src[1].as_shape)), shape)
    raise UnsupportedError(f"writing through {view.op.name} of a sharded tensor is not supported")


def cut(scope: Scope, like: UOp, whole: Value) -> Step[Value]:
    """The lane's part of a value, if it were sharded as `like` is."""
    if like.axis is None:
        return whole
    whole = scope.builder.expand(whole, (yield from scope.dimensions(like.shape)))
    offsets = [0] * len(whole.shape)
    offsets[like.axis] = scope.lane * like.shard_shape[like.axis]
    starts = yield from scope.dimensions(offsets)
    return scope.builder.shrink(whole, starts, (yield from scope.dimensions(like.shard_shape)))


def store(scope: Scope, target: UOp, source: UOp) -> Step[list[Value]]:
    build, axis, effects = scope.builder, target.axis, []
    if axis is None:
        _check_whole(target)
    # What is computed from whole tensors is the same on every device, so compute it once.
    once = axis is not None or (scope.depends_on_shards(source) and not source.ranges)
    for lane in lanes(scope, target):
        value = yield from (scope.in_lane(0) if once else lane).value(source, target.dtype)
        destination = yield from shard_of(lane, target)
        effects.append(build.assign(destination, (yield from cut(lane, target, value))))
    return effects


def _check_whole(target: UOp) -> None:
    while target.op not in (Ops.PARAM, Ops.BUFFER):
        if (target := target.src[0]).axis is not None:
            raise UnsupportedError("writing to part of a sharded axis is not supported")
