"""Cuts a realization around a custom kernel that is machine code already, which tinygrad runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad.uop.ops import Ops, UOp

from uopd.errors import UnsupportedError


class PrecompiledCallError(UnsupportedError):
    """Stops a translation at a CALL of a PROGRAM."""

    def __init__(self, call: UOp) -> None:
        super().__init__("this use of a precompiled custom kernel is not supported")
        self.call = call


class Cut(NamedTuple):
    before: UOp
    call: UOp
    after: UOp
    arguments: list[UOp]  # Of both bodies.


def _whole_buffer(u: UOp) -> UOp | None:
    while u.op in (Ops.RESHAPE, Ops.AFTER):
        u = u.src[0]
    return u if u.op is Ops.PARAM else None


def _nodes(u: UOp) -> dict[UOp, None]:
    return u.toposort(enter_calls=False)


def cut_around(error: PrecompiledCallError, body: UOp, given: Sequence[UOp]) -> Cut:
    """Raises `error` unless all that follows the call can do with what the call leaves."""
    call, arguments = error.call, list(given)

    def parameter(buffer: UOp, like: UOp) -> UOp:
        arguments.append(buffer)
        return buffer.param_like(len(arguments) - 1).reshape(like.shape)

    ready, buffers = [], {}
    for operand in call.src[1:]:
        if not isinstance(operand.device, str) or operand.shape != operand.max_shape:
            raise error
        if (param := _whole_buffer(operand)) is not None:
            buffers[operand] = arguments[param.arg.slot]
            ready.append(operand)
        elif operand not in buffers:
            buffers[operand] = UOp.new_buffer(operand.device, operand.max_numel(), operand.dtype)
            copy = parameter(buffers[operand], operand)
            ready.append(copy.after(copy.store(operand)))
    before = UOp.sink(*ready)
    done = _nodes(before)

    # Results are read through new slots, so any use of an old one wants contents that are gone.
    results = {
        u: parameter(buffers[u.src[0]], u)
        for u in _nodes(body)
        if u.op is Ops.AFTER and u.src[1:] == (call,) and u.src[0] in buffers
    }
    after = UOp.sink(*(u for u in body.src if u not in done)).substitute(results)
    changed = {call, *map(_whole_buffer, call.src[1:])}
    changed |= {u for u in done if u.op in (Ops.STORE, Ops.CALL)}
    for effect in [u for u in done if u.op is Ops.AFTER and not u.is_bound_var]:
        while effect.op not in (Ops.PARAM, Ops.BUFFER) and effect.src:
            effect = effect.src[0]
        changed.add(effect)
    if not changed.isdisjoint(_nodes(after)):
        raise error
    run = call.replace(src=(call.src[0], *(buffers[operand] for operand in call.src[1:])))
    return Cut(before, run, after, arguments)
