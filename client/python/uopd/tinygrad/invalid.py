"""Tracks tinygrad's Invalid constant, which marks elements that a store leaves alone."""

from __future__ import annotations

from tinygrad.dtype import Invalid
from tinygrad.uop.ops import GroupOp, Ops, UOp

from uopd.errors import UnsupportedError
from uopd.graph import Value
from uopd.tinygrad import movement
from uopd.tinygrad.body import Body
from uopd.tinygrad.steps import Step, each
from uopd.v1.graph_pb2 import BOOL, Node


def valid(body: Body, u: UOp) -> Step[Value | None]:
    """Where `u` is valid, or None if everywhere."""
    if u not in body.validity:
        body.validity[u] = yield _valid(body, u)
    return body.validity[u]


def is_blank_broadcast(target: UOp, source: UOp) -> bool:
    """Whether a store is of `Tensor.invalids` through an EXPAND, where it can only do nothing."""
    while target.op in GroupOp.Movement and target.op is not Ops.EXPAND:
        target = target.src[0]
    if target.op is not Ops.EXPAND or (made := source.base).op is not Ops.AFTER:
        return False
    return all(
        u.op is Ops.STORE and u.src[0] is made.src[0] and u.src[1].base.is_invalid
        for u in made.src[1:]
    )


def _valid(body: Body, u: UOp) -> Step[Value | None]:
    build = body.builder
    nowhere, everywhere = build.constant(False, BOOL), build.constant(True, BOOL)
    if u.op is Ops.CONST:
        return nowhere if u.arg is Invalid else None
    if u.op is Ops.GETTUPLE:
        return (yield from valid(*body.result_of(u)))
    if u.op is Ops.PARAM and (passed := body.passed_as(u)):
        return (yield from valid(*passed))
    if u.op in (Ops.PARAM, Ops.BUFFER, Ops.AFTER, Ops.INDEX, Ops.LOAD, Ops.RANGE):
        return None
    sources = u.src[:1] if u.op in GroupOp.Movement else u.src
    masks = yield from each(valid(body, source) for source in sources)
    if not any(masks):
        return None
    if u.op is Ops.WHERE:
        condition = yield from body.value(u.src[0])
        arms = (mask or everywhere for mask in masks[1:])
        masks = [masks[0], build.elementwise(Node.WHERE, condition, *arms)]
    if nowhere in masks and u.op not in (Ops.PAD, Ops.STACK):
        return nowhere
    if u.op in (Ops.UNSHARD, Ops.MSTACK, Ops.MSELECT, Ops.ALLREDUCE):
        raise UnsupportedError("sharding a partly Invalid tensor is not supported")
    if u.op in GroupOp.Movement or u.op in (Ops.STACK, Ops.REDUCE):
        # Padding is valid and filled with zeros, so it is the holes that move.
        shape = (yield from body.value(u.src[0])).shape
        holes = [build.expand(build.elementwise(Node.NOT, m or everywhere), shape) for m in masks]
        if u.op is Ops.STACK:
            moved = movement.stack(build, holes)
        elif u.op is Ops.REDUCE:
            moved = movement.reduce(build, Node.MAX, holes[0], u.arg[1])
        else:
            moved = yield from movement.move(body, u, holes[0])
        return build.elementwise(Node.NOT, moved)
    mask, *others = filter(None, masks)
    for other in others:
        mask = build.elementwise(Node.AND, mask, other)
    return mask
