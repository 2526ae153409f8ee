"""Stands in for tinygrad's CPU device. It needs no C compiler unless a graph falls back."""

from __future__ import annotations

import functools
import platform
import time
import weakref
from collections.abc import Sequence
from typing import Any

from tinygrad.device import BufferSpec, Compiled, Device, TinyELF
from tinygrad.renderer.cstyle import ClangRenderer

from uopd import client
from uopd import device as gpu
from uopd.runtime import Program
from uopd.session import RemoteProgram, Session
from uopd.tinygrad.arguments import is_ours, ordinal
from uopd.tinygrad.memory import DistantAllocator, LocalAllocator, Region
from uopd.v1.graph_pb2 import Graph

# A program's binary, as tinygrad sees it, is this and the graph. So a pickled TinyJit runs on any
# machine that can reach a daemon.
_MAGIC = b"uopd.v1.Graph\n"
_by_binary: weakref.WeakValueDictionary[bytes, Executable] = weakref.WeakValueDictionary()


@functools.cache
def _home() -> Session | gpu.Device | None:
    """Where buffers are, unless in this process's memory."""
    daemon = client.default()
    if daemon.settings.on_worker:
        return daemon.open_session()
    devices = daemon.settings.devices or daemon.settings.device
    return None if devices == "cpu" else gpu.Device(devices)


class Executable:
    """A compiled graph, callable as tinygrad calls a kernel."""

    def __init__(self, graph: Graph) -> None:
        daemon, home = client.default(), _home()
        self.program: Program | RemoteProgram | gpu.DeviceProgram
        # tinygrad's sigmoid, tanh and gelu gradients rely on this rewrite to stay finite.
        if isinstance(home, Session):
            self.program = daemon.compile_for(home, graph, stable_sigmoid=True)
        elif home:
            self.program = daemon.compile_on(home, graph, stable_sigmoid=True)
        else:
            self.program = daemon.compile(graph, stable_sigmoid=True)
        self.binary = _MAGIC + graph.SerializeToString()
        _by_binary[self.binary] = self

    def bind(self, regions: Sequence[Region]) -> Any:
        return self.program.bind([r.va_addr for r in regions], [r.size for r in regions])

    def __call__(
        self, *regions: Region, vals: Sequence[int] = (), wait: bool = False, **launch: object
    ) -> float | None:
        start = time.perf_counter()
        self.bind(regions).run(vals)
        return time.perf_counter() - start if wait else None


class _StagedKernel:
    """Runs a kernel of tinygrad's own here, on copies of a worker's or a GPU's buffers."""

    def __init__(self, device: UopdDevice, kernel: Any) -> None:
        self._remote, self._local, self._kernel = device.allocator, LocalAllocator(device), kernel

    def __call__(self, *regions: Region, **launch: object) -> float | None:
        copies = {region: self._local.alloc(region.size) for region in regions}
        try:
            views = {region: self._local._as_buffer(copy) for region, copy in copies.items()}
            for region, view in views.items():
                self._remote._copyout(view, region)
            before = {region: bytes(view) for region, view in views.items()}
            seconds = self._kernel(*(copies[region] for region in regions), **launch)
            for region, view in views.items():
                # Regions may overlap, so one that was only read must not be written back.
                if bytes(view) != before[region]:
                    self._remote._copyin(region, view)
            return seconds
        finally:
            for copy in copies.values():
                self._local.free(copy, copy.size, BufferSpec())


class UopdDevice(Compiled):
    def __init__(self, name: str) -> None:
        home = _home()
        allocator = DistantAllocator(self, home, ordinal(name)) if home else LocalAllocator(self)
        machine = platform.machine().replace("aarch64", "arm64")
        super().__init__(name, allocator, [ClangRenderer], None, arch=f"{machine},native")

    def runtime(self, elf: TinyELF) -> Any:
        if elf.lib.startswith(_MAGIC):
            return _by_binary.get(elf.lib) or Executable(Graph.FromString(elf.lib[len(_MAGIC) :]))

        from tinygrad.runtime.ops_cpu import CPUProgram

        kernel = CPUProgram(self, elf)
        return _StagedKernel(self, kernel) if _home() else kernel


def install() -> None:
    tinygrads = Device.get_class
    Device.get_class = lambda name: UopdDevice if is_ours(name) else tinygrads(name)
