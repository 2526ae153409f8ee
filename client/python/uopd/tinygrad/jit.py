"""Makes each call of a TinyJit compute from its own arguments, or raise JitError.

tinygrad replays a capture with other buffers in place of the inputs' buffers. Where that is not
the same as calling the function, it returns results for the captured arguments, and says nothing.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import tinygrad.tensor
from tinygrad.engine import jit
from tinygrad.engine.jit import JitError
from tinygrad.helpers import JIT
from tinygrad.nn.state import get_parameters
from tinygrad.tensor import Tensor
from tinygrad.uop.ops import Ops, UOp

from uopd.tinygrad.jit_inputs import Inputs, Path, held_by, root_of, whole_buffers
from uopd.tinygrad.outage import outages

_tinygrads_call = jit._TinyJit.__call__
_tinygrads_reduce = jit.CapturedJit.__reduce__


@dataclass
class _Signature:
    """What a replay relies on, beyond what tinygrad checks. It is pickled with the capture."""

    layout: dict[Path, Any]
    # Buffers that each replay overwrites, where the function itself would have made new ones.
    outputs: set[UOp]
    # The results that are inputs or views of them: each one's value, and the slots of its buffers.
    aliases: dict[Tensor, tuple[UOp, dict[UOp, int]]] = field(default_factory=dict)


@dataclass
class _History:
    """What earlier calls in this process have shown about the function."""

    # The first call's inputs and buffers. The function may reach any of them without being passed
    # it, as a global or an attribute, and a capture cannot tell that from the use of an argument.
    reachable: weakref.WeakSet[UOp] = field(default_factory=weakref.WeakSet)
    # By slot, the captured inputs among them. If one is replaced, the function is captured again.
    ambiguous: dict[int, weakref.ref[UOp]] = field(default_factory=dict)
    # The captured arguments that hold tensors in their attributes.
    objects: dict[Path, Any] = field(default_factory=dict)
    # The types of whole buffers that the capture is known to fit.
    checked: list[tuple[Any, ...]] | None = None
    # Whether the capture holds tinygrad's kernels only because no daemon answered.
    awaits_daemon: bool = False

    def replaced(self, roots: list[UOp]) -> list[UOp]:
        """The ambiguous inputs that still exist, and that `roots` has others in place of."""
        return [
            root
            for slot, reference in self.ambiguous.items()
            if (root := reference()) is not None and root is not roots[slot]
        ]


def _call(self: Any, *args: Any, **kwargs: Any) -> Any:
    if not JIT.value:
        return _tinygrads_call(self, *args, **kwargs)
    if self.cnt == 0 or "uopd_history" not in self.__dict__:
        self.uopd_history = _History()
    history: _History = self.uopd_history
    whole = None if kwargs else whole_buffers(args)
    if whole and whole[1] == history.checked and not history.replaced(whole[0]):
        return _replay(self, whole[0], whole[0], {})

    inputs = Inputs(args, kwargs)
    history.checked = None
    if self.cnt == 0:
        with _noting_buffers(history.reachable):
            result = _tinygrads_call(self, *args, **kwargs)
        history.reachable -= {root_of(t.uop) for t in get_parameters(result)}
        history.reachable |= inputs.roots
        return result
    if self.cnt == 1:
        return _capture(self, inputs, [], args, kwargs)

    captured = self.captured
    if captured.__dict__.get("uopd_signature") is None:  # Unpickled from a file that has none.
        captured.uopd_signature = _Signature(inputs.layout, captured._written_uops)
    _check(captured, history, inputs)
    replaced = history.replaced(inputs.roots)
    if replaced or (history.awaits_daemon and not outages.is_daemon_away):
        self.cnt = 1
        return _capture(self, inputs, replaced, args, kwargs)
    if whole and whole[0] == inputs.buffers and not inputs.values and not history.awaits_daemon:
        history.checked = whole[1]
    return _replay(self, inputs.buffers, inputs.owners, inputs.values)


def _replay(self: Any, buffers: list[UOp], owners: list[UOp], values: dict[str, int]) -> Any:
    signature: _Signature = self.captured.uopd_signature
    if not signature.outputs.isdisjoint(owners):  # An input is about to be overwritten.
        buffers = [
            jit._copy_input(buffer) if owner in signature.outputs else buffer
            for buffer, owner in zip(buffers, owners, strict=True)
        ]
    result = self.captured(buffers, values)
    self.cnt += 1
    return _with_current_aliases(result, signature, buffers) if signature.aliases else result


@contextlib.contextmanager
def _noting_buffers(buffers: weakref.WeakSet[UOp]) -> Iterator[None]:
    """Adds the arguments of each realization to `buffers`."""
    schedule = tinygrad.tensor.create_linear_with_vars

    def noting(call: UOp) -> Any:
        buffers.update(argument.buf_uop for argument in call.src[1:])
        return schedule(call)

    tinygrad.tensor.create_linear_with_vars = noting
    try:
        yield
    finally:
        tinygrad.tensor.create_linear_with_vars = schedule


def _capture(
    self: Any, inputs: Inputs, replaced: list[UOp], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`replaced` are the ambiguous inputs of an earlier capture that this call does not pass."""
    originals = [tensor.uop for tensor, _ in inputs.slices]
    first_new_buffer, graphs_missed = next(UOp.unique_num), outages.graphs_missed
    try:
        for tensor, view in inputs.slices:
            tensor.uop = view
        result = _tinygrads_call(self, *args, **kwargs)
        aliases = _aliases(result, inputs.buffers)
    finally:
        for (tensor, view), original in zip(inputs.slices, originals, strict=True):
            if tensor.uop is view:
                tensor.uop = original
    used = {u for u in self.captured.linear.toposort(enter_calls=False) if u.op is Ops.BUFFER}
    outputs = {u for u in used if u.arg.slot > first_new_buffer}
    self.captured.uopd_signature = _Signature(inputs.layout, outputs, aliases)

    history: _History = self.uopd_history
    history.awaits_daemon = outages.graphs_missed != graphs_missed
    history.reachable -= set(replaced) - used
    history.ambiguous = {
        slot: weakref.ref(root)
        for slot, root in enumerate(inputs.roots)
        if root in history.reachable
    }
    history.objects = {path: x for path, x in inputs.objects.items() if held_by(x)}
    return result


def _check(captured: Any, history: _History, inputs: Inputs) -> None:
    """Raises unless the arguments differ from the captured ones only in their buffers."""
    if captured.expected_names != inputs.names:
        raise JitError(f"args mismatch in JIT: {captured.expected_names} != {inputs.names}")
    layout = captured.uopd_signature.layout
    if layout != inputs.layout:
        path = next(p for p in (*layout, *inputs.layout) if layout.get(p) != inputs.layout.get(p))
        raise JitError(
            f"args mismatch in JIT: {_name(path)} differs from the captured call's in its size, "
            "its sharding, its place among the arguments or the memory that it shares"
        )
    if captured.expected_input_info != inputs.views:
        raise JitError(
            "args mismatch in JIT (pass a slice as x[i:j].contiguous()): "
            f"{captured.expected_input_info} != {inputs.views}"
        )
    for path, earlier in history.objects.items():
        if (given := inputs.objects.get(path)) is not earlier and held_by(given) != held_by(
            earlier
        ):
            raise JitError(
                f"args mismatch in JIT: {_name(path)} holds other tensors than the captured "
                f"{type(earlier).__name__}. Pass them directly or in a tuple, list or dict, or "
                "make a TinyJit for each object"
            )


def _name(path: Path) -> str:
    return f"argument {path[0]!r}" + "".join(f"[{key!r}]" for key in path[1:])


def _aliases(result: Any, buffers: list[UOp]) -> dict[Tensor, tuple[UOp, dict[UOp, int]]]:
    slots = {buffer: slot for slot, buffer in enumerate(buffers)}
    return {
        tensor: (tensor.uop, found)
        for tensor in get_parameters(result)
        if (found := {u: slots[u] for u in tensor.uop.toposort() if u in slots})
    }


def _with_current_aliases(result: Any, signature: _Signature, buffers: list[UOp]) -> Any:
    """The captured result, with views of this call's inputs for those of the captured inputs."""
    if isinstance(result, dict):
        return {key: _with_current_aliases(x, signature, buffers) for key, x in result.items()}
    if isinstance(result, (tuple, list)):
        make = getattr(result, "_make", type(result))  # A named tuple has `_make`.
        return make([_with_current_aliases(x, signature, buffers) for x in result])
    if (alias := signature.aliases.get(result)) is None:
        return result
    value, slots = alias
    current = value.substitute({u: buffers[slot] for u, slot in slots.items()}, walk=True)
    return result if current is result.uop else Tensor(current)


def _prepare_inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    inputs = Inputs(args, kwargs)
    return inputs.buffers, inputs.values, inputs.names, inputs.views


def _buffers_under(argument: UOp) -> list[UOp]:
    """For `prune=True`. tinygrad does not look under views, and so prunes calls that read inputs."""
    return [u for u in argument.toposort() if u.op is Ops.BUFFER and not u.is_variable]


def _reduce(captured: Any) -> tuple[Any, ...]:
    state = {"uopd_signature": captured.__dict__.get("uopd_signature")}
    return *_tinygrads_reduce(captured), state


def install() -> None:
    jit._TinyJit.__call__ = _call
    jit._prepare_jit_inputs = _prepare_inputs
    jit._collect_bufs = _buffers_under
    jit.CapturedJit.__reduce__ = _reduce
