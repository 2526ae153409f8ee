"""A translation's program, and the passing of PyTorch's tensors to it."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from uopd.errors import GraphError
from uopd.runtime import Submitter
from uopd.torch import huge_pages, movement, unrolled
from uopd.torch.launch import Launcher
from uopd.torch.placement import Place
from uopd.torch.sizes import Bounds, Symbol, substitute
from uopd.torch.translate import Layout, Translation

Function = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]

_assert_layout = torch._C._dynamo.guards.assert_size_stride
_address = torch.Tensor.data_ptr
_kind = operator.attrgetter("dtype", "is_cpu")
_FEW_TENSORS = 8
_BITS = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}


class _Slot(NamedTuple):
    """A Layout for one call's sizes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    buffer_strides: tuple[int, ...]
    extent: int  # The bytes of the buffer that matter to the program.
    reach: int  # Those that it may read, if it is an input.

    @property
    def is_in_place(self) -> bool:
        return not self.extent or self.strides == self.buffer_strides


def _slot(layout: Layout, values: Mapping[Symbol, int], has_empty_axis: bool = True) -> _Slot:
    shape, strides, buffer_strides = (
        tuple([substitute(size, values) for size in sizes])
        for sizes in (layout.shape, layout.strides, layout.buffer_strides)
    )
    elements = movement.span(shape, buffer_strides) if layout.buffer_elements else 0
    extent, reach = (count * layout.dtype.itemsize for count in (elements, layout.buffer_elements))
    if not has_empty_axis and layout.is_shrunk and extent:
        reach = extent
    return _Slot(shape, strides, layout.dtype, buffer_strides, extent, reach)


def _has_room(x: torch.Tensor, slot: _Slot) -> bool:
    return x.untyped_storage().nbytes() - int(x.storage_offset()) * x.element_size() >= slot.reach


def with_strides(x: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    return _copy(x, torch.empty_strided(x.shape, strides, dtype=x.dtype, device=x.device))


def _copy(x: torch.Tensor, copy: torch.Tensor) -> torch.Tensor:
    """Into a tensor whose elements may share memory, as those of an expanded one do."""
    once = tuple(slice(None if stride else 1) for stride in copy.stride())
    copy[once].copy_(x.detach()[once])
    return copy


class Variant:
    """One program, for the sizes within some bounds. Thread-safe."""

    def __init__(
        self, translation: Translation, bounds: Bounds, place: Place, launcher: Launcher | None
    ) -> None:
        self.device = place.device
        self.inputs, self.outputs = translation.inputs, translation.outputs
        self.mutated, self.by_value = translation.mutated, translation.by_value
        self.variables, self._signs = translation.variables, translation.signs
        self.possibly_empty = translation.possibly_empty
        self._bounds = {
            symbol: (low, high)
            for symbol, (low, high) in bounds.items()
            if low == high or symbol in self.variables
        }
        self.launcher = launcher  # None if there is nothing to compute.
        self.arena_bytes = self.launcher.program.arena_bytes if self.launcher else 0

    def covers(self, values: Mapping[Symbol, int]) -> bool:
        bounds = self._bounds.items()
        return all(low <= substitute(s, values) <= high for s, (low, high) in bounds) and all(
            (substitute(size, values) < 0) == negative for size, negative in self._signs.items()
        )

    def bind(self, values: Mapping[Symbol, int]) -> Function:
        """From the input tensors to the outputs, for sizes that this covers."""
        if self.launcher is None:
            slots = [_slot(layout, values) for layout in self.outputs]
            return lambda inputs: [
                torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device=self.device)
                for x in slots
            ]
        binding = _Binding(self, values)
        if self.device.type != "cpu":
            return binding.run_on_gpu
        return binding.unrolled() if binding.is_simple else binding.run


class _Binding:
    """A variant with one set of sizes.

    A GPU's step can take less time than Python needs to loop over its tensors. So `run` leaves every
    loop to `map` and functions written in C, and all that is unusual to `_run_with_copies`.
    """

    def __init__(self, variant: Variant, values: Mapping[Symbol, int]) -> None:
        assert variant.launcher is not None
        self._variant, self._launcher, self._ordinal = (
            variant,
            variant.launcher,
            variant.device.index,
        )
        # A load that the compiler has taken out of a loop runs even if the loop is empty.
        has_empty_axis = any(substitute(length, values) <= 0 for length in variant.possibly_empty)
        inputs = self._inputs = [_slot(x, values, has_empty_axis) for x in variant.inputs]
        outputs = self._outputs = [_slot(layout, values) for layout in variant.outputs]
        self._is_in_place = all(slot.is_in_place for slot in inputs + outputs)
        self._short = [i for i, slot in enumerate(inputs) if 0 < slot.extent < slot.reach]
        # An empty tensor has no address, so the program gets other memory in its place.
        self._stand_ins = [
            (i, (slot.reach // slot.dtype.itemsize if i < len(inputs) else 1,), slot.dtype)
            for i, slot in enumerate(inputs + outputs)
            if slot.reach and not slot.extent
        ]
        self._shapes, self._strides = [x.shape for x in inputs], [x.strides for x in inputs]
        on_cpu = variant.device.type == "cpu"
        self._kinds = [(x.dtype, on_cpu or i in variant.by_value) for i, x in enumerate(inputs)]
        self._allocations = (
            [x.shape for x in outputs],
            [x.buffer_strides if x.extent else x.strides for x in outputs],
            [x.dtype for x in outputs],
        )
        is_large = on_cpu and any(x.extent >= huge_pages.LEAST_BYTES for x in outputs)
        self._allocate = huge_pages.allocate if is_large else self._launcher.allocate
        self._scalars = [(i, _BITS[inputs[i].dtype.itemsize]) for i in variant.by_value]
        self._sizes = [values[symbol] for symbol in variant.variables]
        is_few = len(inputs) + len(outputs) <= _FEW_TENSORS
        is_direct = self._is_in_place and not self._short and not self._stand_ins
        self.is_simple = is_few and is_direct and self._launcher.is_plain
        self._submitter = Submitter(
            self._launcher.program,
            [*[slot.extent for slot in inputs + outputs], 8, self._launcher.flag_count],
            len(self._scalars) + len(self._sizes),
        )

    def run_on_gpu(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if torch._C._cuda_getDevice() == self._ordinal:
            return self.run(inputs)
        with torch.cuda.device(self._ordinal):
            return self.run(inputs)

    def unrolled(self) -> Function:
        """A faster `run`, for a simple binding on the CPU."""
        inputs = [(x.shape, x.strides, x.dtype) for x in self._inputs]
        outputs = list(zip(*self._allocations, strict=True))
        parts = self._allocate, self._submitter.submit, self._sizes, self._run_with_copies
        return unrolled.binder(len(inputs), len(outputs))(inputs, outputs, *parts)

    def run(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        try:
            list(map(_assert_layout, inputs, self._shapes, self._strides))
            is_usual = self._is_in_place and list(map(_kind, inputs)) == self._kinds
        except AssertionError:
            is_usual = False
        if is_usual:
            try:
                return self._run_padded(inputs) if self._short else self._launch(inputs)
            except GraphError:
                pass  # Nothing has run. A written input may overlap, or a GPU's be misaligned.
        return self._run_with_copies(inputs)

    def _launch(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        outputs = list(map(self._allocate, *self._allocations))
        buffers = [*inputs, *outputs]
        for i, shape, dtype in self._stand_ins:
            buffers[i] = self._launcher.allocate(shape, (1,), dtype)
        addresses, variables = list(map(_address, buffers)), self._sizes
        if self._scalars:
            variables = [c.from_address(addresses[i]).value for i, c in self._scalars] + variables
        self._launcher.launch(self._submitter, addresses, variables)
        return outputs

    def _run_padded(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return self._launch_copying(
            inputs, [i for i in self._short if not _has_room(inputs[i], self._inputs[i])]
        )

    def _run_with_copies(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        variant, inputs, copied = self._variant, list(inputs), []
        for i, (x, slot) in enumerate(zip(inputs, self._inputs, strict=True)):
            if x.shape != slot.shape or x.dtype != slot.dtype:
                raise GraphError(
                    f"got a {x.dtype} tensor of shape {tuple(x.shape)}, "
                    f"where tracing saw {slot.dtype} of shape {slot.shape}"
                )
            is_aligned = x.is_cpu or x.data_ptr() % x.element_size() == 0
            is_placed = x.device == variant.device and is_aligned
            is_laid_out = x.stride() == slot.buffer_strides and _has_room(x, slot)
            if i in variant.by_value:
                inputs[i] = x.cpu()
            elif slot.extent and (i in variant.mutated or not is_placed or not is_laid_out):
                copied.append(i)
        return [
            x if slot.is_in_place else with_strides(x, slot.strides)
            for x, slot in zip(self._launch_copying(inputs, copied), self._outputs, strict=True)
        ]

    def _launch_copying(
        self, inputs: Sequence[torch.Tensor], copied: list[int]
    ) -> list[torch.Tensor]:
        buffers = list(inputs)
        for i in copied:
            slot = self._inputs[i]
            room = self._launcher.allocate((slot.reach // slot.dtype.itemsize,), (1,), slot.dtype)
            buffers[i] = _copy(inputs[i], room.as_strided(slot.shape, slot.buffer_strides))
        outputs = self._launch(buffers)
        for i in self._variant.mutated:
            if buffers[i] is not inputs[i]:
                inputs[i].data.copy_(buffers[i])
        return outputs
