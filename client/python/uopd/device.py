"""A GPU in this process. It is used as a worker's session is, so its buffers stay on it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from pathlib import Path

from uopd import runtime
from uopd.errors import SessionLostError
from uopd.session import Place


class Device:
    """Thread-safe. Drivers do not survive a fork, so in a child it raises SessionLostError."""

    def __init__(self, name: str) -> None:
        self._pid, self._handle = os.getpid(), c_void_p()
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        binaries = os.fsencode(caches / "uopd-binaries")
        self.call("uopd_open_device", name.encode(), binaries, ctypes.byref(self._handle))
        self.target: str = runtime.library().uopd_device_target(self._handle).decode()
        self.model = runtime.device_model(self._handle)

    def allocate(self, size: int, device: int = 0) -> Place:
        """`device` is which of a group holds it, modulo how many there are."""
        return Place(DeviceBuffer(self, size, device))

    def upload(self, place: Place, data: memoryview) -> None:
        kind = ctypes.c_char * data.nbytes
        source = kind.from_buffer_copy(data) if data.readonly else kind.from_buffer(data)
        self._transfer("uopd_write", place, source)

    def download(self, place: Place, into: memoryview) -> None:
        self._transfer("uopd_read", place, (ctypes.c_char * into.nbytes).from_buffer(into))

    def load(self, serialized: bytes) -> DeviceProgram:
        self.check_process()
        return DeviceProgram(self, runtime.Program(serialized, device=self._handle))

    def call(self, function: str, *arguments: object) -> None:
        self.check_process()
        if code := getattr(runtime.library(), function)(*arguments):
            raise runtime.failure(code)

    def check_process(self) -> None:
        if self._pid != os.getpid():
            raise SessionLostError("buffers on a GPU cannot be used in the child of a fork")

    def _transfer(self, function: str, place: Place, host: ctypes.Array[ctypes.c_char]) -> None:
        self.call(function, place.buffer.handle, c_int64(place.offset), host, c_int64(len(host)))


class DeviceBuffer:
    """Freed when dropped."""

    def __init__(self, device: Device, size: int, member: int) -> None:
        self.handle, self._pid = c_void_p(), os.getpid()
        self._release, self._getpid = runtime.library().uopd_release, os.getpid
        where = device._handle, ctypes.c_uint32(member)
        device.call("uopd_allocate_on", *where, c_int64(size), ctypes.byref(self.handle))
        self.address: int = runtime.library().uopd_address(self.handle) or 0

    def __del__(self) -> None:
        if self._pid == self._getpid():
            self._release(self.handle)


class DeviceProgram:
    def __init__(self, device: Device, loaded: runtime.Program) -> None:
        self.device, self.loaded, self.parameters = device, loaded, loaded.parameters

    def bind(self, places: Sequence[Place], sizes: Sequence[int]) -> DeviceCall:
        """Prepares for many runs on the same buffers. Sizes are in bytes."""
        return DeviceCall(self, places, sizes)


class DeviceCall:
    """A program with its buffers, which the caller keeps alive."""

    def __init__(
        self, program: DeviceProgram, places: Sequence[Place], sizes: Sequence[int]
    ) -> None:
        self._device = program.device
        self._call = program.loaded.bind([p.buffer.address + p.offset for p in places], sizes)

    def replace(self, position: int, place: Place, size: int) -> None:
        self._call.replace(position, place.buffer.address + place.offset, size)

    def run(self, variables: Sequence[int] = ()) -> None:
        self._device.check_process()
        self._call.run(variables)
