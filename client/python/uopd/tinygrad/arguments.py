"""Relates the parameters of a uopd graph to the arguments of tinygrad's call, which slots index."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tinygrad.dtype import AddrSpace, dtypes
from tinygrad.uop.ops import Ops, UOp

from uopd.errors import UnsupportedError
from uopd.graph import GraphBuilder, Value
from uopd.tinygrad.vocabulary import SCALAR_TYPES

_HOST_DEVICES = ("NPY", "PYTHON", "DISK")


def is_ours(device: object) -> bool:
    """Whether the device's buffers are uopd's."""
    return isinstance(device, str) and device.partition(":")[0] == "CPU"


def ordinal(device: str) -> int:
    """1 for CPU:1."""
    number = device.partition(":")[2]
    return int(number) if number.isdecimal() else 0


def unshaped(u: UOp) -> UOp:
    while u.op is Ops.RESHAPE:
        u = u.src[0]
    return u


class Argument(NamedTuple):
    slot: int
    lane: int | None  # Which of its devices, if it has several.


@dataclass
class Wiring:
    # For each of the graph's parameters, its argument, or the COPY to a file that it stands for.
    parameters: list[Argument | UOp] = field(default_factory=list)
    # For each of its variables, the slot, or the variable itself if the call does not pass it.
    variables: list[int | UOp] = field(default_factory=list)
    # (destination, source) slots of whole-buffer copies between devices, to do before the graph.
    copies: list[tuple[int, int]] = field(default_factory=list)


class Arguments:
    """Adds parameters to a graph as they are met. Copies to `in_order` slots stay in the graph."""

    def __init__(
        self, builder: GraphBuilder, alias_groups: Mapping[int, int], in_order: set[int]
    ) -> None:
        self.wiring = Wiring()
        self._builder = builder
        self._alias_groups = alias_groups
        self._in_order = in_order
        self._buffers: dict[int, Value] = {}
        self._devices: dict[int, int] = {}  # By ordinal.
        self._variables: dict[int | UOp, Value] = {}
        self._read_at_entry: set[int] = set()

    def misordered(self) -> set[int]:
        """Slots whose copy cannot go first after all, as something needs what it overwrites."""
        written = [destination for destination, _ in self.wiring.copies]
        return {slot for slot in written if slot in self._read_at_entry or written.count(slot) > 1}

    def devices(self, device: str | tuple[str, ...]) -> list[int]:
        """The graph's numbers for tinygrad's devices. Files and host memory are staged on CPU."""
        names = [device] if isinstance(device, str) else device
        ordinals = [ordinal(name) if is_ours(name) else 0 for name in names]
        return [self._devices.setdefault(each, len(self._devices)) for each in ordinals]

    def parameter(self, param: UOp, at_entry: bool = True) -> Value:
        slot, device = param.arg.slot, param.arg.device
        if param.arg.addrspace is AddrSpace.ALU:
            return self.variable(param, slot if slot >= 0 else param)
        if at_entry:
            self._read_at_entry.add(slot)
        if slot not in self._buffers:
            if isinstance(device, tuple):
                parts = [self._buffer(param, name, lane) for lane, name in enumerate(device)]
                self._buffers[slot] = self._builder.stack(parts)
            else:
                self._buffers[slot] = self._buffer(param, device, None)
        return self._buffers[slot]

    def _buffer(self, param: UOp, device: str, lane: int | None) -> Value:
        if not is_ours(device) and not device.startswith(_HOST_DEVICES):
            raise UnsupportedError(f"tinygrad's {device} device is not supported")
        build, dtype = self._builder, SCALAR_TYPES[param.dtype]
        if 0 in param.shape:
            return build.expand(build.constant(0, dtype), param.shape)
        self.wiring.parameters.append(Argument(param.arg.slot, lane))
        if group := self._alias_groups.get(param.arg.slot, 0):
            group += (lane or 0) * len(self._alias_groups)  # Each device's buffers are apart.
        return build.parameter(dtype, param.shape, group, *self.devices(device))

    def variable(self, declaration: UOp, source: int | UOp) -> Value:
        if source not in self._variables:
            if dtypes.is_float(declaration.dtype):
                raise UnsupportedError("variables must be integers")
            self.wiring.variables.append(source)
            self._variables[source] = self._builder.variable(*map(int, declaration.arg.vmin_vmax))
        return self._variables[source]

    def copy_first(self, store: UOp) -> bool:
        """Takes on a STORE that only moves a whole buffer between devices."""
        if (copy := unshaped(store.src[1])).op is not Ops.COPY:
            return False
        destination, source = unshaped(store.src[0]), unshaped(copy.src[0])
        for end in (destination, source):
            if end.op is not Ops.PARAM or isinstance(end.arg.device, tuple):
                return False
        if destination.arg.slot in self._in_order:
            return False
        self._read_at_entry.add(source.arg.slot)
        if 0 not in destination.shape:
            self.wiring.copies.append((destination.arg.slot, source.arg.slot))
        return True

    def write_file(self, copy: UOp, value: Value) -> Value:
        self.wiring.parameters.append(copy)
        staged = self._builder.parameter(value.dtype, copy.max_shape, 0, *self.devices(copy.device))
        return self._builder.assign(staged, value)
