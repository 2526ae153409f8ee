"""Runs a traced call in eager PyTorch, on stand-ins for its tensors, to see what tracing cannot.

Tracing runs PyTorch's meta kernels and decompositions. These skip many of the checks that the real
kernels make, and often give results other strides. A probe runs the real kernel instead.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from uopd.torch.movement import span
from uopd.torch.sizes import SYMBOLIC

CPU = torch.device("cpu")
_DEVICE_TYPES = ("cpu", "cuda")
_NUMBERS = (bool, int, float, complex)
_SETTINGS = (str, type(None), type(...), torch.dtype, torch.layout, torch.memory_format)
# Sizes up to this stay as they are in a scaled-down call: kernels treat such sizes specially.
_LARGEST_KEPT = 8


class CannotProbe(Exception):
    """The call has an argument that nothing can stand in for."""


class StandIn(NamedTuple):
    """A tensor without its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool = False
    storage: int = 0  # Stand-ins with the same number share memory.
    offset: int = 0

    @property
    def end(self) -> int:
        """The bytes of its storage up to its last element."""
        return (self.offset + span(self.shape, self.strides)) * self.dtype.itemsize


class _Group(NamedTuple):
    """A list, a tuple or a slice of arguments, in a form that can be hashed."""

    kind: type
    items: tuple[Any, ...]


class _Number(NamedTuple):
    """Keeps 1, 1.0 and True apart in a cache's key."""

    kind: type
    value: Any


class Probe(NamedTuple):
    """A call, with all that can change its outcome but for its tensors' values."""

    function: Callable[..., Any]
    args: _Group
    names: tuple[str, ...]  # Of the last arguments, which are passed by keyword.
    inputs: tuple[StandIn, ...]
    is_grad_enabled: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    libraries: tuple[bool, ...]  # Process-wide switches, which only tell probes apart.


class Outcome(NamedTuple):
    results: tuple[StandIn | None, ...]  # None for a result that shares memory with an input.
    error: str | None = None


def current_value(number: Any) -> Any:
    """Of a symbolic number, in the call being traced. Reading it adds no guard."""
    if not isinstance(number, SYMBOLIC):
        return number
    if number.node.hint is None:
        raise CannotProbe
    return number.node.pytype(number.node.hint)


def describe_tensor(x: Tensor) -> StandIn:
    is_plain = x.layout == torch.strided and x.device.type in _DEVICE_TYPES
    if not is_plain or x.is_nested or x.is_quantized or x.is_conj() or x.is_neg():
        raise CannotProbe
    if is_traceable_wrapper_subclass(x) or is_functorch_wrapped_tensor(x):
        raise CannotProbe
    shape, strides = (tuple(map(current_value, sizes)) for sizes in (x.shape, x.stride()))
    return StandIn(shape, strides, x.dtype, x.device, x.requires_grad)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [x for item in value for x in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def storage_of(x: Tensor) -> int:
    return x.untyped_storage()._cdata


def describe_call(function: Callable[..., Any], args: Any, options: Mapping[str, Any]) -> Probe:
    """Its stand-ins overlap as their tensors do."""
    inputs: list[StandIn] = []
    storages: dict[int, int] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Tensor):
            x, offset = describe_tensor(value), current_value(value.storage_offset())
            storage = storages.setdefault(storage_of(value), len(inputs))
            inputs.append(x._replace(storage=storage, offset=offset))
            return StandIn
        if isinstance(value, slice):
            return _Group(slice, tuple(map(describe, (value.start, value.stop, value.step))))
        if isinstance(value, list | tuple):
            return _Group(list if isinstance(value, list) else tuple, tuple(map(describe, value)))
        if isinstance(value := current_value(value), _NUMBERS):
            return _Number(type(value), value)
        if isinstance(value, (*_SETTINGS, torch.device)):
            return value
        raise CannotProbe

    with torch._C.DisableTorchFunction():  # Tracing's modes would see each attribute that is read.
        described = describe((*args, *options.values()))
    starts: dict[int, int] = {}
    for x in inputs:
        starts[x.storage] = min(x.offset, starts.get(x.storage, x.offset))
    autocast = filter(torch.is_autocast_enabled, _DEVICE_TYPES)
    backends = torch.backends
    return Probe(
        function,
        described,
        tuple(options),
        tuple(x._replace(offset=x.offset - starts[x.storage]) for x in inputs),
        torch.is_grad_enabled(),
        tuple((kind, torch.get_autocast_dtype(kind)) for kind in autocast),
        (backends.mkldnn.enabled, backends.cudnn.enabled, backends.cuda.flash_sdp_enabled()),
    )


def separated(probe: Probe) -> Probe:
    """The call with no memory shared between its tensors."""
    inputs = tuple(x._replace(storage=i, offset=0) for i, x in enumerate(probe.inputs))
    return probe._replace(inputs=inputs)


def _integers_in(value: Any) -> list[int]:
    if isinstance(value, _Group):
        return [n for item in value.items for n in _integers_in(item)]
    return [value.value] if isinstance(value, _Number) and value.kind is int else []


def scaled_down(probe: Probe, kept: Collection[int] = ()) -> Probe:
    """The call with small sizes in place of its large ones, also where they are arguments.

    Equal sizes stay equal and keep their order, and so do the strides of each tensor. Sums and
    products of sizes do not hold, so eager may reject this call though it accepts the original.
    """
    large = {size for x in probe.inputs for size in x.shape if size > _LARGEST_KEPT} - {*kept}
    others = {n for n in _integers_in(probe.args) if n not in large}
    small, length = {}, _LARGEST_KEPT
    for size in sorted(large):
        length += 1
        # A shift that became a multiple of its axis's length would be no shift at all.
        while any(n % length == 0 and n % size != 0 for n in others):
            length += 1
        small[size] = length

    def scale_argument(value: Any) -> Any:
        if isinstance(value, _Group):
            return _Group(value.kind, tuple(map(scale_argument, value.items)))
        if isinstance(value, _Number) and value.kind is int:
            return _Number(int, small.get(value.value, value.value))
        return value

    def scale_tensor(x: StandIn) -> StandIn:
        shape, strides = tuple(small.get(size, size) for size in x.shape), [0] * len(x.shape)
        old_end = new_end = stride = 1
        for old, size, axis in sorted(zip(x.strides, x.shape, range(len(shape)), strict=True)):
            if old >= old_end:  # Otherwise it overlaps the axis within it.
                stride = new_end if old == old_end else 2 * new_end
                old_end, new_end = old * size, stride * shape[axis]
            strides[axis] = stride if old else 0
        return x._replace(shape=shape, strides=tuple(strides))

    inputs = tuple(map(scale_tensor, separated(probe).inputs))
    return probe._replace(args=scale_argument(probe.args), inputs=inputs)


@functools.lru_cache(4096)
def run(probe: Probe, on_gpu: bool) -> Outcome:
    """Unless `on_gpu`, the CPU stands in for every device."""
    return _in_new_thread(_run_with_valid_values, probe, on_gpu)


def is_consistent(probe: Probe) -> bool:
    """Whether PyTorch's meta kernels accept the call. They check how its sizes fit together."""
    try:
        _in_new_thread(_call, probe, _halves_and_zeros, torch.device("meta"))
    except Exception:  # noqa: BLE001
        return False
    return True


def _in_new_thread(function: Callable[..., Outcome], *args: Any) -> Outcome:
    """A new thread has none of the modes, hooks and dispatch keys that tracing set in this one."""
    with ThreadPoolExecutor(1) as thread, warnings.catch_warnings(action="ignore"):
        return thread.submit(function, *args).result()


def _run_with_valid_values(probe: Probe, on_gpu: bool) -> Outcome:
    """Tries two sets of values, as an op may refuse one: a divisor of 0, or a singular matrix.

    The CPU picks the set for a GPU too, because a failed assertion there ends the process.
    """
    fill, outcome = _halves_and_zeros, _outcome(probe, _halves_and_zeros, CPU)
    if outcome.error and not (other := _outcome(probe, _identities_and_ones, CPU)).error:
        fill, outcome = _identities_and_ones, other
    return _outcome(probe, fill, None) if on_gpu else outcome


def _outcome(probe: Probe, fill: Callable[[Tensor], None], device: torch.device | None) -> Outcome:
    try:
        return _call(probe, fill, device)
    except Exception as error:  # noqa: BLE001
        is_elsewhere = device is not None and _gpus(probe)
        if isinstance(error, NotImplementedError) and (is_elsewhere or _lacks_kernel(error)):
            return Outcome(())  # This device cannot answer for the call.
        return Outcome((), f"{type(error).__name__}: {error}")


def _lacks_kernel(error: NotImplementedError) -> bool:
    """Whether the op has no kernel for the device at all, and not just none for a type."""
    return str(error).startswith("Could not run")


def _halves_and_zeros(x: Tensor) -> None:
    """Valid as probabilities, as indices and as masks."""
    x.fill_(0.5 if x.is_floating_point() or x.is_complex() else 0)


def _identities_and_ones(x: Tensor) -> None:
    if x.dim() > 1 and (x.is_floating_point() or x.is_complex()):
        x.fill_(0).diagonal(0, -2, -1).fill_(1)
    else:
        x.fill_(1)


def _gpus(probe: Probe) -> set[torch.device]:
    return {x.device for x in probe.inputs} - {CPU}


def _call(probe: Probe, fill: Callable[[Tensor], None], device: torch.device | None) -> Outcome:
    """On `device`, or if that is None, with each tensor on its own."""
    inputs = _allocate(probe.inputs, fill, device)
    storages, unused = set(map(storage_of, inputs)), iter(inputs)

    def argument(value: Any) -> Any:
        if isinstance(value, _Group):
            items = list(map(argument, value.items))
            return slice(*items) if value.kind is slice else value.kind(items)
        if isinstance(value, _Number):
            return value.value
        if isinstance(value, torch.device):
            return device or value
        return next(unused) if value is StandIn else value

    args = argument(probe.args)
    positional = len(args) - len(probe.names)
    options = dict(zip(probe.names, args[positional:], strict=True))
    if "device" in options and device:
        options["device"] = device
    with _settings_of(probe, on_gpu=device is None):
        results = tensors_in(probe.function(*args[:positional], **options))
    return Outcome(
        tuple(
            StandIn(tuple(y.shape), y.stride(), y.dtype, y.device)
            if y.layout == torch.strided and storage_of(y) not in storages
            else None
            for y in results
        )
    )


def _allocate(
    stand_ins: tuple[StandIn, ...], fill: Callable[[Tensor], None], device: torch.device | None
) -> list[Tensor]:
    lengths: dict[int, int] = {}
    for x in stand_ins:
        lengths[x.storage] = max(x.end, lengths.get(x.storage, 0))
    storages: dict[int, torch.UntypedStorage] = {}
    tensors, leaf = [], torch.empty((), requires_grad=True)
    for x in stand_ins:
        place = device or x.device
        if x.storage not in storages:
            storages[x.storage] = torch.UntypedStorage(lengths[x.storage], device=place)
        tensor = torch.empty(0, dtype=x.dtype, device=place)
        fill(tensor.set_(storages[x.storage], x.offset, x.shape, x.strides))
        tensors.append(_Computed.apply(tensor, leaf) if x.requires_grad else tensor)
    return tensors


class _Computed(torch.autograd.Function):
    """Makes a tensor require a gradient without being a leaf, which no op could write to."""

    @staticmethod
    def forward(context: Any, x: Tensor, leaf: Tensor) -> Tensor:
        context.mark_dirty(x)
        return x


@contextlib.contextmanager
def _settings_of(probe: Probe, on_gpu: bool) -> Iterator[None]:
    """Also restores the random generators afterwards."""
    gpus = _gpus(probe)
    with torch.random.fork_rng(gpus if on_gpu else ()), contextlib.ExitStack() as settings:
        settings.enter_context(torch.set_grad_enabled(probe.is_grad_enabled))
        for kind, dtype in probe.autocast:
            if kind == ("cuda" if gpus else "cpu"):
                settings.enter_context(torch.autocast(kind if on_gpu else "cpu", dtype))
        yield
