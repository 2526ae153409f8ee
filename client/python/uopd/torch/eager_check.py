"""Holds each traced call to what eager PyTorch does: its results' strides, and its errors."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.source import TensorPropertySource
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._pytree import tree_map_only

from uopd.torch import movement, probe
from uopd.torch.probe import CPU, CannotProbe, Outcome, Probe, StandIn, storage_of, tensors_in

# A larger call is first tried scaled down, and above the second limit is never run as it is.
_SMALL_BYTES = 1 << 18
_LARGEST_BYTES = 1 << 24
# The largest number in each type that an integer argument may well overflow.
_NARROW_TYPES = {
    **{x: torch.iinfo(x).max for x in (torch.uint8, torch.int8, torch.int16, torch.int32)},
    torch.float16: int(torch.finfo(torch.float16).max),
}

_MODULES = (
    *("_operator", "torch", "torch.functional", "torch.nn.functional", "torch._tensor"),
    *("torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft"),
    *("torch.signal.windows.windows", "torch.masked._ops", "torch.nn.init"),
)
# These need what a stand-in lacks: its tensor's storage or history, or values that fit together.
_NOT_PROBED = re.compile(
    r"as_strided.*|resize.*|set_|detach_|requires_grad_|backward|pin_memory|share_memory_|cuda"
    r"|repeat_interleave|_?segment_reduce|ctc_loss|linalg_tensor(inv|solve)"
)
_CHANGES_LAYOUT = re.compile(r"(t|transpose|swapaxes|swapdims|squeeze|unsqueeze)_")
# Private ops and the recurrent layers trust their sizes to fit together, and crash otherwise.
_NOT_SCALED = re.compile(r"_(?!_|foreach_).*|lstm|gru|rnn_.*")
# Tracing asks the GPU's libraries for these ops' layouts, and to run them would load the libraries.
_NOT_ON_GPU = re.compile(r".*(conv|attention|matmul).*|.*mm|linear|einsum")
# The layouts of these ops' results are up to each device's kernels.
_DIFFERS_BY_DEVICE = re.compile(
    rf"{_NOT_ON_GPU.pattern}|.*(norm|pool|interpolate|sample|pad|shuffle|dropout).*"
)


def name_of(function: Any) -> str:
    return getattr(function, "__name__", "").partition(".")[0]


def is_checked(function: Any) -> bool:
    """Whether it is one of PyTorch's own ops, which have no effect but on their arguments."""
    if isinstance(function, torch._ops.OpOverloadPacket):
        is_own = function._qualified_op_name.startswith("aten::")
    elif isinstance(function, torch._ops.OpOverload):
        is_own = function.namespace == "aten"
    else:
        is_method = getattr(function, "__objclass__", None) is torch._C.TensorBase
        is_own = is_method or getattr(function, "__module__", None) in _MODULES
    return is_own and not _NOT_PROBED.fullmatch(name_of(function))


def checked_function(node: fx.Node) -> Any:
    """None unless the node calls an op that is checked."""
    if node.op not in ("call_function", "call_method"):
        return None
    function = getattr(Tensor, node.target, None) if node.op == "call_method" else node.target
    return function if is_checked(function) else None


def check_call(
    function: Any, args: Sequence[Any], options: Mapping[str, Any], trace: Callable[[], Any]
) -> tuple[Any, str | None]:
    """Returns what `trace` makes of the call, with eager's strides, and eager's error if any.

    The error may be due to the stand-ins' values. Only a real call can settle that.
    """
    if function is operator.getitem and not isinstance(args[0], Tensor):
        return trace(), None
    inputs = tensors_in([*args, *options.values()])
    try:
        call = probe.describe_call(function, args, options)
    except CannotProbe:
        return trace(), None
    results = tensors_in(traced := trace())
    writes = function is operator.setitem or any(y is x for y in results for x in inputs)
    writes |= name_of(function).startswith("_foreach_") and name_of(function).endswith("_")
    if not results and not writes:
        return traced, None
    _guard_integers([*args, *options.values()], [*inputs, *results])
    try:
        if writes and not _CHANGES_LAYOUT.fullmatch(name_of(function)):
            for x, before in zip(inputs, call.inputs, strict=True):
                _restore_strides(x, before)
        layouts = list(map(_as_recorded, results))
    except CannotProbe:
        return traced, None
    with torch._C.DisableTorchFunction():
        storages = set(map(storage_of, inputs))
        are_views = [storage_of(y) in storages for y in results]
    if all(are_views) and not writes and _bytes(call.inputs) > _SMALL_BYTES:
        return traced, None  # Tracing runs eager's own code for views.
    strides, error = _ask_eager(call if writes else probe.separated(call), layouts, are_views)
    if not any(strides):
        return traced, error
    wanted = iter(strides)
    return tree_map_only(Tensor, lambda y: _with_strides(y, next(wanted)), traced), error


def eager_error(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> str | None:
    """Eager's error for a call that tracing has rejected, if eager rejects it too."""
    try:
        call = probe.describe_call(function, args, options)
    except CannotProbe:
        return None
    if _bytes(call.inputs) > _LARGEST_BYTES and _can_scale(function):
        call = probe.scaled_down(call)
    return probe.run(call, False).error if _bytes(call.inputs) <= _LARGEST_BYTES else None


def _guard_integers(arguments: Sequence[Any], tensors: Sequence[Tensor]) -> None:
    """Has Dynamo trace again, and so check again, if an integer changes sign or outgrows a type."""
    for number in filter(_depends_on_an_integer_input, arguments):
        bool(number < 0)
        for largest in {_NARROW_TYPES[x.dtype] for x in tensors if x.dtype in _NARROW_TYPES}:
            bool(abs(number) > largest)


def _depends_on_an_integer_input(value: Any) -> bool:
    """Not on tensors' sizes alone, whose ranges the user may have declared."""
    if not isinstance(value, torch.SymInt):
        return False
    sources = value.node.shape_env.var_to_sources
    return any(
        not any(isinstance(source, TensorPropertySource) for source in sources.get(symbol, ()))
        for symbol in value.node.expr.free_symbols
    )


def _as_recorded(x: Tensor) -> StandIn:
    """A tensor that AOTAutograd has written to reports its old strides, not those in its graph."""
    with torch._C.DisableTorchFunction():
        return probe.describe_tensor(x.from_functional() if isinstance(x, FunctionalTensor) else x)


def _restore_strides(x: Tensor, before: StandIn) -> None:
    """AOTAutograd replaces an in-place op by one that makes a new tensor, in that op's layout."""
    if not isinstance(x, FunctionalTensor):
        return
    now = _as_recorded(x)
    if now.shape == before.shape and now.strides != before.strides and 0 not in now.shape:
        x.replace_(_with_strides(x.detach(), before.strides).from_functional())
        x.commit_update()
        torch._sync(x)


def _can_scale(function: Any) -> bool:
    is_op = isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return not is_op and not _NOT_SCALED.fullmatch(name_of(function))


def _bytes(tensors: Sequence[StandIn]) -> int:
    return sum(max(x.end, math.prod(x.shape) * x.dtype.itemsize) for x in tensors)


def _versions(call: Probe, layouts: Sequence[StandIn]) -> Iterator[Probe]:
    """The forms of the call that are cheap enough to run, the cheapest first."""
    size = _bytes([*call.inputs, *layouts])
    overlaps = call != probe.separated(call)  # Scaling would lose that.
    if size > (_LARGEST_BYTES if overlaps else _SMALL_BYTES) and _can_scale(call.function):
        # Channels and heads must often divide into groups, or fit a weight's other sizes.
        channels = {n for x in call.inputs for n in x.shape[1:2]}
        weights = {n for x in call.inputs[1:] for n in x.shape}
        for kept in ((), channels, channels | weights):
            small = probe.scaled_down(call, kept)
            if small != call and _bytes_when_scaled(call, small, layouts) <= _LARGEST_BYTES:
                yield small
    if size <= _LARGEST_BYTES:
        yield call


def _bytes_when_scaled(call: Probe, small: Probe, results: Sequence[StandIn]) -> int:
    """An estimate. A result's size that no input has, such as a count of repeats, stays large."""
    scales = {
        old: new
        for x, y in zip(call.inputs, small.inputs, strict=True)
        for old, new in zip(x.shape, y.shape, strict=True)
    }
    made = (math.prod(scales.get(n, n) for n in y.shape) * y.dtype.itemsize for y in results)
    return _bytes(small.inputs) + sum(made)


def _ask_eager(
    call: Probe, layouts: Sequence[StandIn], are_views: Sequence[bool]
) -> tuple[list[tuple[int, ...] | None], str | None]:
    """The strides of each result that tracing has wrong, and the error.

    A scaled-down call that agrees with tracing settles it. Otherwise the next larger one runs.
    """
    strides: list[tuple[int, ...] | None] = []
    error = None
    devices = {x.device for x in (*call.inputs, *layouts) if x.shape or x.device != CPU}
    if len(devices) > 1:
        return strides, error
    for version in _versions(call, layouts):
        outcome, is_exact = probe.run(version, False), version is call
        if outcome.error and not is_exact and not probe.is_consistent(version):
            continue
        if devices - {CPU}:
            outcome = _on_gpu(version, layouts, outcome)
        if outcome.error:
            error = outcome.error
            continue
        if len(outcome.results) != len(layouts):
            return [], None
        error, strides = None, []
        for traced, is_view, eager in zip(layouts, are_views, outcome.results, strict=True):
            wanted = eager and (is_exact or not is_view) and _strides_like(eager, traced.shape)
            strides.append(wanted if wanted and (is_view or wanted != traced.strides) else None)
        if not any(strides):
            break
    return strides, error


def _on_gpu(call: Probe, layouts: Sequence[StandIn], on_cpu: Outcome) -> Outcome:
    """The GPU is spared the valid calls in which every tensor is contiguous, which are most."""
    if not torch.cuda.is_available():  # A dry run. The CPU's answer is the best guess at the GPU's.
        is_alike = not _DIFFERS_BY_DEVICE.fullmatch(name_of(call.function))
        return on_cpu if is_alike and not on_cpu.error else Outcome(())
    if on_cpu.error:
        return probe.run(call, True)
    tensors = [x for x in (*call.inputs, *layouts, *on_cpu.results) if x is not None]
    if all(x.strides == movement.dense_strides(x.shape, range(len(x.shape))) for x in tensors):
        return Outcome(())
    return Outcome(()) if _NOT_ON_GPU.fullmatch(name_of(call.function)) else probe.run(call, True)


def _strides_like(model: StandIn, shape: Sequence[Any]) -> tuple[Any, ...] | None:
    """For a tensor of `shape` that is laid out as `model` is, or as nearly as can be told."""
    if len(shape) != len(model.shape) or 0 in model.shape:
        return None
    if all(isinstance(size, int) for size in shape) and tuple(shape) == model.shape:
        return model.strides
    strides, stride = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda i: (model.strides[i], model.shape[i], -i)):
        if model.strides[axis]:
            strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def _with_strides(y: Tensor, strides: tuple[int, ...] | None) -> Tensor:
    """A copy. `strides` are for its present sizes, which may be symbolic."""
    if strides is None:
        return y
    wanted = _strides_like(probe.describe_tensor(y)._replace(strides=strides), y.shape)
    assert wanted is not None
    once = tuple(slice(None if stride else 1) for stride in strides)
    is_expanded = not all(strides)
    source = y[once] if is_expanded else y
    copy = torch.empty_strided(source.shape, wanted, dtype=y.dtype, device=y.device).copy_(source)
    return copy.expand(y.shape) if is_expanded else copy
