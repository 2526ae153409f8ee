"""Makes a replay of TinyJit one native call for each program, with arguments prepared once.

tinygrad would rewrite each input's graph and look up each buffer at every step, which takes longer
than the whole step of a small model.
"""

from __future__ import annotations

from typing import Any

from tinygrad.engine import jit
from tinygrad.engine.realize import estimate_uop, get_runtime, run_linear
from tinygrad.helpers import DEBUG, PROFILE, GlobalCounters
from tinygrad.tensor import Tensor
from tinygrad.uop.ops import Ops, UOp, buffers

from uopd.tinygrad.arguments import is_ours
from uopd.tinygrad.device import Executable
from uopd.tinygrad.memory import Region

_tinygrads_prepare_inputs = jit._prepare_jit_inputs
_tinygrads_replay = jit.CapturedJit.__call__

_MAX_INPUT_KINDS = 1024
_input_kinds: dict[tuple[Any, ...], Any] = {}


def _prepare_inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Remembers how tinygrad describes inputs that are whole buffers of a fixed shape."""
    bases, kinds = [], []
    for argument in args:
        if type(argument) is not Tensor:
            break
        view = argument.uop
        base, shape = view.src if view.op is Ops.RESHAPE else (view, None)
        if base.op is not Ops.BUFFER or (buffer := buffers.get(base)) is None:
            break
        if not buffer.is_allocated():
            break
        bases.append(base)
        kinds.append((shape, base.src[0], base.dtype, base.arg.device))
    if kwargs or len(set(bases)) != len(args):
        return _tinygrads_prepare_inputs(args, kwargs)
    if (known := _input_kinds.get(key := tuple(kinds))) is not None:
        return bases, {}, *known
    prepared = _tinygrads_prepare_inputs(args, kwargs)
    if not prepared[1]:
        if len(_input_kinds) == _MAX_INPUT_KINDS:
            _input_kinds.clear()
        _input_kinds[key] = prepared[2:]
    return prepared


def _root(u: UOp) -> UOp:
    while u.op not in (Ops.BUFFER, Ops.PARAM):
        u = u.src[0]
    return u


def _region(u: UOp) -> Region:
    return u.buffer.ensure_allocated()._buf


class PreparedCall:
    """One captured call of a uopd program."""

    def __init__(self, call: UOp, executable: Executable, inputs: list[UOp]) -> None:
        self._info, self._estimates = call.src[0].arg, estimate_uop(call)
        # (position, the input's slot, the argument) for arguments that are inputs or their views.
        self._inputs: list[tuple[int, int, UOp]] = []
        regions = []
        for position, argument in enumerate(call.src[1:]):
            if (root := _root(argument)).op is Ops.PARAM:
                self._inputs.append((position, root.arg.slot, argument))
                regions.append(self._input(argument, inputs[root.arg.slot]))
            else:
                regions.append(_region(argument))
                regions[-1].watch()
        self.call = executable.bind(regions)

    @staticmethod
    def _input(argument: UOp, buffer: UOp) -> Region:
        if argument.op is Ops.PARAM:
            return _region(buffer)
        return _region(argument.substitute({_root(argument): buffer}))

    def __call__(self, inputs: list[UOp], values: dict[str, int]) -> None:
        for position, slot, argument in self._inputs:
            region = self._input(argument, inputs[slot])
            self.call.replace(position, region.va_addr, region.size)
        self.call.run(self._info.vals(values) if self._info.vars else ())
        GlobalCounters.kernel_count += 1
        GlobalCounters.global_ops += self._estimates.ops
        GlobalCounters.global_mem += self._estimates.mem


class _OtherCall:
    """A copy, or a kernel of tinygrad's own."""

    def __init__(self, call: UOp) -> None:
        self._linear = UOp(Ops.LINEAR, src=(call,))

    def __call__(self, inputs: list[UOp], values: dict[str, int]) -> None:
        run_linear(self._linear, values, input_uops=inputs, jit=True)


def _prepare(call: UOp, inputs: list[UOp]) -> PreparedCall | _OtherCall:
    if call.src[0].op is Ops.PROGRAM and is_ours(device := call.src[1].device):
        runtime = get_runtime(device, call.src[0])
        if isinstance(runtime, Executable):
            return PreparedCall(call, runtime, inputs)
    return _OtherCall(call)


def _replay(captured: Any, inputs: list[UOp], values: dict[str, int]) -> Any:
    if DEBUG.value or PROFILE.value:
        return _tinygrads_replay(captured, inputs, values)
    # A step's input may be the last step's output, which is about to be overwritten.
    overwritten = captured._written_uops
    inputs = [jit._copy_input(u) if u in overwritten else u for u in inputs]
    if captured.__dict__.get("uopd_prepared_at") != (frees := Region.watched_frees):
        captured.uopd_calls = [_prepare(call, inputs) for call in captured.linear.src]
        captured.uopd_prepared_at = frees
    for call in captured.uopd_calls:
        call(inputs, values)
    return captured.ret


def install() -> None:
    jit._prepare_jit_inputs = _prepare_inputs
    jit.CapturedJit.__call__ = _replay
