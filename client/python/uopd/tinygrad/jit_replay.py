"""Makes a replay of TinyJit one native call for each program, with arguments prepared once.

tinygrad would look up each buffer at every step, which takes longer than a small model's step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tinygrad.engine import jit
from tinygrad.engine.realize import estimate_uop, get_runtime, run_linear
from tinygrad.helpers import DEBUG, PROFILE, GlobalCounters
from tinygrad.uop.ops import Ops, UOp

from uopd.tinygrad.arguments import is_ours
from uopd.tinygrad.device import Executable
from uopd.tinygrad.memory import Region


def _root(u: UOp) -> UOp:
    while u.op not in (Ops.BUFFER, Ops.PARAM) and u.src:
        u = u.src[0]
    return u


def _region(u: UOp) -> Region:
    return u.buffer.ensure_allocated()._buf


def _with_inputs(argument: UOp, inputs: list[UOp]) -> UOp:
    """A captured call's argument, in which a PARAM stands for the input in its slot."""
    if argument.op is Ops.PARAM:
        return inputs[argument.arg.slot]
    if (root := _root(argument)).op is Ops.PARAM:
        return argument.substitute({root: inputs[root.arg.slot]})
    return argument


class PreparedCall:
    """One captured call of a uopd program."""

    def __init__(self, call: UOp, executable: Executable, inputs: list[UOp]) -> None:
        self._info, self._estimates = call.src[0].arg, estimate_uop(call)
        # (position, argument, whether it is written) for arguments that are inputs or their views.
        self._inputs: list[tuple[int, UOp, bool]] = []
        self._written: set[Region] = set()  # The allocations of the other, written arguments.
        regions, outs = [], set(self._info.outs)
        for position, argument in enumerate(call.src[1:]):
            regions.append(region := _region(_with_inputs(argument, inputs)))
            if _root(argument).op is Ops.PARAM:
                self._inputs.append((position, argument, position in outs))
            else:
                region.watch()
                if position in outs:
                    self._written.add(region.base or region)
        self.call = executable.bind(regions)

    def __call__(self, inputs: list[UOp], values: dict[str, int]) -> None:
        copies = []  # Keeps them allocated until the program has run.
        for position, argument, is_written in self._inputs:
            region = _region(given := _with_inputs(argument, inputs))
            if (region.base or region) in self._written and not is_written:
                # The program was compiled for an input that is apart from what it writes.
                copies.append(jit._copy_input(given))
                region = _region(copies[-1])
            self.call.replace(position, region.va_addr, region.size)
        self.call.run(self._info.vals(values) if self._info.vars else ())
        GlobalCounters.kernel_count += 1
        GlobalCounters.global_ops += self._estimates.ops
        GlobalCounters.global_mem += self._estimates.mem


def _run_by_tinygrad(call: UOp, inputs: list[UOp], values: dict[str, int]) -> None:
    # tinygrad finds the inputs under some views only, and not under a BITCAST.
    arguments = [
        u if u.is_bound_var or u.op is Ops.MSTACK else _with_inputs(u, inputs) for u in call.src[1:]
    ]
    linear = UOp(Ops.LINEAR, src=(call.replace(src=(call.src[0], *arguments)),))
    run_linear(linear, values, input_uops=inputs, jit=True)


def _prepare(call: UOp, inputs: list[UOp]) -> Callable[[list[UOp], dict[str, int]], None]:
    if call.src[0].op is Ops.PROGRAM and is_ours(device := call.src[1].device):
        runtime = get_runtime(device, call.src[0])
        if isinstance(runtime, Executable):
            return PreparedCall(call, runtime, inputs)
    return functools.partial(_run_by_tinygrad, call)  # A copy, or a kernel of tinygrad's own.


def _replay(captured: Any, inputs: list[UOp], values: dict[str, int]) -> Any:
    if DEBUG.value or PROFILE.value:
        for call in captured.linear.src:
            _run_by_tinygrad(call, inputs, values)
        return captured.ret
    if captured.__dict__.get("uopd_prepared_at") != (frees := Region.watched_frees):
        captured.uopd_calls = [_prepare(call, inputs) for call in captured.linear.src]
        captured.uopd_prepared_at = frees
    for call in captured.uopd_calls:
        call(inputs, values)
    return captured.ret


def install() -> None:
    jit.CapturedJit.__call__ = _replay
