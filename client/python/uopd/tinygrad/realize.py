"""Stands in for tinygrad's scheduler: each realization becomes one call of a uopd program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import tinygrad.tensor
from tinygrad.engine.realize import capturing
from tinygrad.helpers import CAPTURING
from tinygrad.renderer import Estimates
from tinygrad.schedule import create_linear_with_vars as tinygrads_schedule
from tinygrad.uop.ops import KernelInfo, Ops, ProgramInfo, UOp

from uopd.errors import SessionLostError, SettingsError, UnavailableError, UopdError
from uopd.fallback import fall_back
from uopd.runtime import Program
from uopd.tinygrad.arguments import Argument, Wiring, is_ours
from uopd.tinygrad.device import Executable
from uopd.tinygrad.outage import outages
from uopd.tinygrad.precompiled import PrecompiledCallError, cut_around
from uopd.tinygrad.translate import translate


@dataclass(frozen=True, eq=False)
class _Plan:
    wiring: Wiring
    executable: Executable | None


@functools.lru_cache(maxsize=1024)
def _plan(body: UOp, alias_groups: tuple[tuple[int, int], ...]) -> _Plan:
    """UOps are interned and bodies name no buffers, so a repeated computation is one look-up."""
    graph, wiring = translate(body, dict(alias_groups))
    if graph is None:
        return _Plan(wiring, None)
    if outages.is_daemon_away:
        raise _Offline
    return _Plan(wiring, Executable(graph))


class _Offline(Exception):
    pass


@functools.lru_cache(maxsize=1024)
def _program(executable: Executable, variables: tuple[UOp, ...]) -> UOp:
    """What tinygrad takes for one kernel, already compiled."""
    program = executable.program
    launches = program.launches if isinstance(program, Program) else []
    traffic = sum(launch.bytes_accessed for launch in launches)
    estimates = Estimates(sum(launch.flops for launch in launches), traffic, traffic)
    info = ProgramInfo(
        "uopd",
        local_size=(1, 1, 1),
        vars=variables,
        globals=tuple(range(len(program.parameters))),
        outs=tuple(i for i, parameter in enumerate(program.parameters) if parameter.written),
        ins=tuple(i for i, parameter in enumerate(program.parameters) if parameter.read),
    )
    parts = (
        UOp(Ops.SINK, arg=KernelInfo("uopd", estimates=estimates)),
        UOp(Ops.LINEAR),
        UOp(Ops.SOURCE, arg=""),
        UOp(Ops.BINARY, arg=executable.binary),
    )
    return UOp(Ops.PROGRAM, src=parts, arg=info)


def _alias_groups(arguments: Sequence[UOp]) -> tuple[tuple[int, int], ...]:
    """(slot, group) for each argument that overlaps another, which only views can bring about."""
    roots = {u.buf_uop for u in arguments if u.op in (Ops.SHRINK, Ops.BITCAST)}
    spans: dict[UOp, list[tuple[int, int, int]]] = {root: [] for root in roots}
    for slot, argument in enumerate(arguments if roots else ()):
        if argument.buf_uop in roots:
            buffer = (
                argument.mselect(0) if isinstance(argument.device, tuple) else argument
            ).buffer
            spans[argument.buf_uop].append((buffer.offset, buffer.offset + buffer.nbytes, slot))
    groups: list[list[int]] = []
    for views in spans.values():
        reach = -1
        for start, end, slot in sorted(views):
            if start >= reach:
                groups.append([])
            groups[-1].append(slot)
            reach = max(reach, end)
    overlapping = sorted(sorted(group) for group in groups if len(group) > 1)
    return tuple((slot, number) for number, group in enumerate(overlapping, 1) for slot in group)


def _copy(destination: UOp, source: UOp) -> UOp:
    transfer = UOp(Ops.COPY, src=(source.param_like(1),), arg=destination.device)
    return UOp(Ops.CALL, src=(transfer, destination, source))


def _bind(plan: _Plan, arguments: Sequence[UOp], values: dict[str, int]) -> tuple[UOp, ...]:
    variables = []
    for source in plan.wiring.variables:
        variable = arguments[source] if isinstance(source, int) else source
        if variable.is_bound_var:
            variable, value = variable.unbind()
            if (other := values.setdefault(variable.expr, value)) != value:
                raise RuntimeError(f"bind mismatch on {variable.expr}, {other} != {value}")
        variables.append(variable)
    return tuple(variables)


def _calls(plan: _Plan, arguments: Sequence[UOp], variables: tuple[UOp, ...]) -> list[UOp]:
    before = [_copy(arguments[to], arguments[source]) for to, source in plan.wiring.copies]
    if plan.executable is None:
        return before
    buffers, after = [], []
    parameters = plan.executable.program.parameters
    for source, parameter in zip(plan.wiring.parameters, parameters, strict=True):
        if isinstance(source, Argument):
            buffer = arguments[source.slot]
            buffer = buffer if source.lane is None else buffer.mselect(source.lane)
        else:
            buffer = UOp.new_buffer(source.device, source.max_numel(), source.dtype)
        if not is_ours(buffer.device):  # A file, or Python's or numpy's memory.
            home, buffer = buffer, UOp.new_buffer("CPU", buffer.max_numel(), buffer.dtype)
            before += [_copy(buffer, home)] if parameter.read else []
            after += [_copy(home, buffer)] if parameter.written else []
        buffers.append(buffer)
    return [*before, UOp(Ops.CALL, src=(_program(plan.executable, variables), *buffers)), *after]


def _linearize(body: UOp, arguments: Sequence[UOp], values: dict[str, int]) -> list[UOp]:
    """Adds the values of the calls' variables to `values`."""
    try:
        plan = _plan(body, _alias_groups(arguments))
    except PrecompiledCallError as error:
        if _alias_groups(arguments):
            raise
        before, call, after, arguments = cut_around(error, body, arguments)
        return [*_linearize(before, arguments, values), call, *_linearize(after, arguments, values)]
    return _calls(plan, arguments, _bind(plan, arguments, values))


def schedule(call: UOp) -> tuple[UOp, dict[str, int]]:
    """CALL(body, arguments...) to a LINEAR of calls, and the values of their variables."""
    body, *arguments = call.src
    values: dict[str, int] = {}
    try:
        linear = UOp(Ops.LINEAR, src=tuple(_linearize(body, arguments, values)))
    except _Offline:
        outages.note_missed_graph()
        return tinygrads_schedule(call)
    except (SessionLostError, SettingsError):
        raise
    except UopdError as error:
        fall_back(error)
        if isinstance(error, UnavailableError):
            outages.note_missed_graph()
        return tinygrads_schedule(call)
    if capturing and CAPTURING:
        capturing[0].add_linear(linear, values)
        return UOp(Ops.LINEAR), values
    return linear, values


def install() -> None:
    tinygrad.tensor.create_linear_with_vars = schedule
