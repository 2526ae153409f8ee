"""A translation's program, and the passing of PyTorch's tensors to it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

import uopd
from uopd.errors import GraphError
from uopd.torch import movement
from uopd.torch.sizes import Bounds, Symbol, substitute
from uopd.torch.threads import pytorch_threads
from uopd.torch.translate import Layout, Translation


class _Slot(NamedTuple):
    """A Layout for one call's sizes."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    buffer_strides: tuple[int, ...]
    buffer_elements: int
    is_in_place: bool

    def new_buffer(self) -> torch.Tensor:
        buffer = torch.empty(self.buffer_elements, dtype=self.dtype, device="cpu")
        return buffer.as_strided_(self.shape, self.buffer_strides)

    def new_tensor(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")


def _slot(layout: Layout, values: Mapping[Symbol, int]) -> _Slot:
    shape, strides = (
        tuple(substitute(size, values) for size in sizes)
        for sizes in (layout.shape, layout.strides)
    )
    in_place = not layout.buffer_elements or (
        strides == layout.buffer_strides and movement.span(shape, strides) == layout.buffer_elements
    )
    return _Slot(
        layout.dtype, shape, strides, layout.buffer_strides, layout.buffer_elements, in_place
    )


def _copy(source: torch.Tensor, destination: torch.Tensor) -> torch.Tensor:
    """Into a tensor whose elements may share memory, as those of an expanded one do."""
    once = tuple(slice(None if stride else 1) for stride in destination.stride())
    destination[once].copy_(source.detach()[once])
    return destination


class Variant:
    """One program, for the sizes within some bounds. Thread-safe."""

    def __init__(self, translation: Translation, bounds: Bounds) -> None:
        self._inputs, self._outputs = translation.inputs, translation.outputs
        self._mutated, self._faults = translation.mutated, translation.faults
        self._variables, self._signs = translation.variables, translation.signs
        self._is_random = translation.is_random
        self._bounds = {
            symbol: (low, high)
            for symbol, (low, high) in bounds.items()
            if low == high or symbol in self._variables
        }
        layouts = [each for each in self._inputs + self._outputs if each.buffer_elements]
        self._bytes = [
            8,
            *[x.buffer_elements * x.dtype.itemsize for x in layouts],
            len(self._faults),
        ]
        self._program = None
        if translation.graph is not None:
            self._program = uopd.default_client().compile(
                translation.graph, threads=pytorch_threads()
            )

    def covers(self, values: Mapping[Symbol, int]) -> bool:
        return all(low <= values[s] <= high for s, (low, high) in self._bounds.items()) and all(
            (substitute(size, values) < 0) == negative for size, negative in self._signs.items()
        )

    def bind(self, values: Mapping[Symbol, int]) -> functools.partial[list[torch.Tensor]]:
        """A function from the input tensors to the outputs, for sizes that this covers."""
        inputs, outputs = ([_slot(x, values) for x in xs] for xs in (self._inputs, self._outputs))
        return functools.partial(self._run, inputs, outputs, [values[s] for s in self._variables])

    def _run(
        self,
        input_slots: list[_Slot],
        output_slots: list[_Slot],
        variables: list[int],
        inputs: Sequence[torch.Tensor],
    ) -> list[torch.Tensor]:
        buffers = list(inputs)
        for i, (x, slot) in enumerate(zip(inputs, input_slots, strict=True)):
            if x.shape != slot.shape or x.dtype != slot.dtype:
                raise GraphError(
                    f"got a {x.dtype} tensor of shape {tuple(x.shape)}, "
                    f"where tracing saw {slot.dtype} of shape {slot.shape}"
                )
            if slot.buffer_elements and not (slot.is_in_place and x.stride() == slot.strides):
                buffers[i] = _copy(x, slot.new_buffer())
        outputs = [s.new_tensor() if s.is_in_place else s.new_buffer() for s in output_slots]
        slots = input_slots + output_slots
        try:
            self._launch(buffers + outputs, slots, variables)
        except GraphError:
            # Nothing has run. A written input may overlap another, or an input be misaligned.
            for i, slot in enumerate(input_slots):
                if slot.buffer_elements and (i in self._mutated or _is_misaligned(buffers[i])):
                    buffers[i] = _copy(inputs[i], slot.new_buffer())
            self._launch(buffers + outputs, slots, variables)
        for i in self._mutated:
            if buffers[i] is not inputs[i]:
                inputs[i].data.copy_(buffers[i])
        return [
            x if slot.is_in_place else _copy(x, slot.new_tensor())
            for x, slot in zip(outputs, output_slots, strict=True)
        ]

    def _launch(
        self, tensors: list[torch.Tensor], slots: list[_Slot], variables: list[int]
    ) -> None:
        if self._program is None:
            return
        seed, flags = ctypes.c_int64(), ctypes.create_string_buffer(len(self._faults))
        if self._is_random:
            seed.value = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
        addresses = [x.data_ptr() for x, s in zip(tensors, slots, strict=True) if s.buffer_elements]
        addresses = [ctypes.addressof(seed), *addresses, ctypes.addressof(flags)]
        count = len(self._program.parameters)  # Those after the last that it uses are left off.
        self._program.run(addresses[:count], self._bytes[:count], variables)
        for (error, message), flag in zip(self._faults, flags.raw, strict=True):
            if flag:
                raise error(message)


def _is_misaligned(x: torch.Tensor) -> bool:
    return x.data_ptr() % x.element_size() != 0
