"""Allocators for tinygrad's buffers: in this process's memory, or on a worker or a GPU."""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

from tinygrad.device import Allocator, BufferSpec
from tinygrad.helpers import to_mv

from uopd.device import Device
from uopd.errors import UnsupportedError
from uopd.session import Place, Session

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.aligned_alloc.argtypes = (ctypes.c_size_t, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_libc.free.argtypes = (ctypes.c_void_p,)


class Region:
    """What a tinygrad Buffer holds. tinygrad's own kernels read `va_addr` too."""

    __slots__ = ("base", "size", "va_addr", "watched")

    # How many watched regions have been freed. Prepared calls are stale once this changes.
    watched_frees = 0

    def __init__(self, va_addr: Any, size: int, base: Region | None = None) -> None:
        self.va_addr = va_addr  # An address, or a Place on a worker or a GPU.
        self.size = size
        self.base = base
        self.watched = False

    def watch(self) -> None:
        (self.base or self).watched = True


class _RegionAllocator(Allocator):
    def _free(self, region: Region, options: BufferSpec) -> None:
        type(region).watched_frees += region.watched

    def _map(self, region: object) -> Region:
        """A program takes the buffers of CPU, CPU:1 and so on where they are."""
        if not isinstance(region, Region):
            raise UnsupportedError("cannot use another tinygrad device's memory in place")
        return region


class LocalAllocator(_RegionAllocator):
    """malloc already reuses freed memory, and unlike a cache of sizes also gives it back."""

    _release = _libc.free  # Still here when buffers are freed at exit.

    def _alloc(self, size: int, options: BufferSpec) -> Region:
        if options.external_ptr is not None:
            return Region(options.external_ptr, size)
        alignment = _HUGE_PAGE if size >= _HUGE_PAGE else _ALIGNMENT
        address = _libc.aligned_alloc(alignment, size + -size % _ALIGNMENT) if size < 2**62 else 0
        if not address:
            raise MemoryError
        if size >= _HUGE_PAGE:
            _libc.madvise(address, size - size % _HUGE_PAGE, mmap.MADV_HUGEPAGE)
        if options.zero:
            ctypes.memset(address, 0, size)
        return Region(address, size)

    def _free(self, region: Region, options: BufferSpec) -> None:
        super()._free(region, options)
        if options.external_ptr is None:
            self._release(region.va_addr)

    def _offset(self, region: Region, size: int, offset: int) -> Region:
        return Region(region.va_addr + offset, size, region)

    def _as_buffer(self, region: Region) -> memoryview:
        return to_mv(region.va_addr, region.size)

    def _copyin(self, region: Region, source: memoryview) -> None:
        to_mv(region.va_addr, source.nbytes)[:] = source.cast("B")

    def _copyout(self, destination: memoryview, region: Region) -> None:
        destination.cast("B")[:] = to_mv(region.va_addr, destination.nbytes)


class DistantAllocator(_RegionAllocator):
    def __init__(self, device: Any, home: Session | Device, ordinal: int) -> None:
        super().__init__(device)
        self._ordinal = ordinal
        self._home = home

    def _alloc(self, size: int, options: BufferSpec) -> Region:
        if options.external_ptr is not None:
            raise UnsupportedError("a worker or a GPU cannot use this process's memory in place")
        region = Region(self._home.allocate(size, self._ordinal), size)
        if options.zero:
            self._copyin(region, memoryview(bytes(size)))
        return region

    def _offset(self, region: Region, size: int, offset: int) -> Region:
        return Region(Place(region.va_addr.buffer, region.va_addr.offset + offset), size, region)

    def _copyin(self, region: Region, source: memoryview) -> None:
        self._home.upload(region.va_addr, source)

    def _copyout(self, destination: memoryview, region: Region) -> None:
        self._home.download(region.va_addr, destination)
