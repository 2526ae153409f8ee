"""Calls of compiled graphs on fake tensors. They compile each program, and note what it would cost."""

from __future__ import annotations

import collections
import contextvars
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

import uopd
from uopd import runtime, settings
from uopd.torch.placement import Place
from uopd.torch.report import KernelRow, Report
from uopd.torch.segment import Segment
from uopd.torch.sizes import Bounds, Symbol
from uopd.torch.translate import Translation
from uopd.torch.variant import Function, Variant


@dataclass
class _Allocation:
    bytes: int
    is_gradient: bool = False


class DryRun:
    """The programs that one call has launched so far, and the tensors that were alive at each."""

    def __init__(self, target: str, device: torch.device) -> None:
        self._target, self._device = target, device
        self.has_run_backward = False
        self._rows: dict[bytes, KernelRow] = collections.defaultdict(lambda: KernelRow("", 0, 0, 0))
        self._alive: weakref.WeakKeyDictionary[torch.UntypedStorage, _Allocation]
        self._alive = weakref.WeakKeyDictionary()
        self._moments: list[tuple[int, list[_Allocation]]] = []  # With the arena's bytes.

    def target_for(self, device: torch.device) -> str:
        """A GPU's job may also have programs for its host."""
        if device.type == self._device.type:
            return self._target
        return settings.current().target_like(runtime.host_target())

    def note_run(
        self, program: runtime.Description, device: torch.device, outputs: Sequence[torch.Tensor]
    ) -> None:
        for launch in program.launches:
            row = self._rows[key := program.kernel_keys[launch.kernel]]
            flops, accessed = row.flops + launch.flops, row.bytes_accessed + launch.bytes_accessed
            self._rows[key] = KernelRow(launch.name, row.launches + 1, flops, accessed)
        if device.type == self._device.type:
            for storage in map(torch.Tensor.untyped_storage, outputs):
                self._alive[storage] = _Allocation(storage.nbytes())
            self._moments.append((program.arena_bytes, list(self._alive.values())))

    def note_gradients(self, gradients: Iterable[object], of_inputs: bool = True) -> None:
        """What one backward graph returns and another then takes is an activation's gradient."""
        self.has_run_backward = True
        for x in gradients:
            if isinstance(x, torch.Tensor) and x.untyped_storage() in self._alive:
                self._alive[x.untyped_storage()].is_gradient = of_inputs

    def report(self) -> Report:
        rows = sorted(self._rows.values(), key=lambda row: -row.bytes_accessed)
        totals = [
            arena + sum(x.bytes for x in alive if not x.is_gradient)
            for arena, alive in self._moments
        ]
        return Report(
            target=self._target,
            flops=sum(row.flops for row in rows),
            bytes_accessed=sum(row.bytes_accessed for row in rows),
            peak_bytes=max(totals, default=0),
            launches=sum(row.launches for row in rows),
            kernels=len(rows),
            by_kernel=tuple(rows),
        )


# Set while `compile_ahead` calls the user's function.
current: contextvars.ContextVar[DryRun | None] = contextvars.ContextVar("dry_run", default=None)


class DrySegment(Segment):
    """Asks for the program that a Segment would. It never leaves its nodes to eager."""

    def _find_function(self, key: tuple[int, ...]) -> Function:
        values = dict(zip(self._ranges, key, strict=True))
        variant = next((each for each in self._variants if each.covers(values)), None)
        if variant is None:
            with unset_fake_temporarily():
                ready, self._translated = self._translated, None
                translated = ready[1:] if ready and ready[0] == key else self._translate(values)
                self._variants.append(variant := self._compile(values, *translated))
        return variant.bind(values)

    def _variant(self, translation: Translation, bounds: Bounds) -> Variant:
        return _DryVariant(translation, bounds, self._place)


class _DryVariant(Variant):
    def __init__(self, translation: Translation, bounds: Bounds, place: Place) -> None:
        super().__init__(translation, bounds, place, launcher=None)
        run = current.get()
        assert run is not None
        self._run, self._program = run, runtime.Description(0, [], {})
        if translation.graph is not None:
            target, tf32 = run.target_for(place.device), bool(place.tf32)
            self._program = uopd.default_client().describe(translation.graph, target, tf32)
        self.arena_bytes = self._program.arena_bytes

    def bind(self, values: Mapping[Symbol, int]) -> Function:
        allocate_outputs = super().bind(values)
        variables = [0] * len(self.by_value) + [values[symbol] for symbol in self.variables]
        program = self._program._replace(arena_bytes=self._program.arena_bytes_for(variables))

        def run(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            outputs = allocate_outputs(inputs)
            self._run.note_run(program, self.device, outputs)
            return outputs

        return run
