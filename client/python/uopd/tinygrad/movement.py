"""Applies tinygrad's shape-changing ops to a translated value, or to its mask of Invalid."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.uop.ops import Ops, UOp

from uopd.graph import GraphBuilder, Value
from uopd.tinygrad import sharding
from uopd.tinygrad.body import Body
from uopd.tinygrad.steps import Step
from uopd.v1.graph_pb2 import Node


def move(body: Body, u: UOp, x: Value) -> Step[Value]:
    """The movement op `u`, with `x` in place of its first source."""
    build = body.builder
    if u.op is Ops.PERMUTE:
        return build.permute(x, u.arg)
    if u.op is Ops.FLIP:
        return build.flip(x, [axis for axis, flipped in enumerate(u.arg) if flipped])
    if u.op in (Ops.PAD, Ops.SHRINK):
        for number in filter(sharding.is_device_range, u.src[1].ranges):
            return (yield from sharding.window(body, u, x, number))
    first = yield from body.shape(u.src[1])
    if u.op is Ops.RESHAPE:
        return build.reshape(x, first)
    if u.op is Ops.EXPAND:
        return build.expand(x, first + x.shape)
    window = build.pad if u.op is Ops.PAD else build.shrink
    return window(x, first, (yield from body.shape(u.src[2])))


def stack(build: GraphBuilder, parts: Sequence[Value]) -> Value:
    """Joins the parts along a new first axis."""
    return build.concat([build.reshape(x, (1, *x.shape)) for x in parts], 0)


def reduce(build: GraphBuilder, op: Node.Op, x: Value, axes: int) -> Value:
    """Reduces the first `axes` axes, and drops them."""
    return build.reshape(build.reduce(op, x, range(axes)), x.shape[axes:])
