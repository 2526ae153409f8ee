"""Buffers that stay on a worker, and programs that run there."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import grpc

from uopd.direct import DirectLine
from uopd.errors import GraphError, SessionLostError, UopdError
from uopd.link import Link, to_error
from uopd.runtime import Parameter
from uopd.v1 import daemon_pb2 as pb

_CHUNK_BYTES = 1 << 20  # Small enough for each of gRPC's copies to stay in cache.
_SPARE_BYTES = 256 << 20  # Of dropped buffers, kept for reuse.
_LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.ABORTED)


class RemoteBuffer:
    """Memory on a worker, with unspecified contents at first. Freed when dropped."""

    __slots__ = ("device", "id", "session", "size")

    def __init__(self, session: Session, size: int, device: int = 0) -> None:
        self.device = device
        self.session = session
        self.size = size
        self.id = 0  # Allocated on first use, in one call with its neighbours.

    def __del__(self) -> None:
        # The collector can run in the middle of anything, so this makes no call and takes no lock.
        if self.id:
            self.session._dropped.append((self.id, self.size, self.device))


class Place(NamedTuple):
    """A byte's position on a worker or a GPU: the counterpart of an address."""

    buffer: Any  # A RemoteBuffer or a DeviceBuffer.
    offset: int = 0


class Session:
    """Its buffers last until it is closed, the process exits, or the worker or daemon dies.

    After that every call raises SessionLostError. No call is ever repeated. Thread-safe.
    """

    def __init__(self, link: Link, device: str) -> None:
        self._link = link
        self._pid = os.getpid()
        request = pb.OpenSessionRequest(device=device).SerializeToString()
        self._stream, first = link.open_session(request)
        self._end = weakref.finalize(self, _end, link, self._stream, self._pid)
        self._end.atexit = False
        about = pb.Session.FromString(first)
        address = dict(self._stream.initial_metadata()).get("uopd-direct-bin", b"")
        self._direct = DirectLine(address, about.id, link.settings)
        self.id: bytes = about.id
        self.target: str = about.target
        self.device_model: str = about.device_model
        self._chunk = min(about.max_chunk_bytes, _CHUNK_BYTES)
        self._lock = threading.Lock()
        self._dropped: collections.deque[tuple[int, int, int]] = collections.deque()
        self._spare: dict[tuple[int, int], list[int]] = {}  # By size and device.
        self._spare_bytes = 0

    def close(self) -> None:
        self._direct.close()
        self._end()

    def allocate(self, size: int, device: int = 0) -> Place:
        """`device` is which of the worker's holds it, modulo how many it has."""
        return Place(RemoteBuffer(self, size, device))

    def upload(self, place: Place, data: memoryview) -> None:
        (buffer,) = self._ids([place])
        data = data.cast("B")
        for start in range(0, len(data), self._chunk):
            chunk, offset = bytes(data[start : start + self._chunk]), place.offset + start
            request = pb.UploadRequest(session=self.id, buffer=buffer, offset=offset, data=chunk)
            self._call("Upload", request.SerializeToString())

    def download(self, place: Place, into: memoryview) -> None:
        (buffer,) = self._ids([place])
        into = into.cast("B")
        for start in range(0, len(into), self._chunk):
            size, offset = min(self._chunk, len(into) - start), place.offset + start
            request = pb.DownloadRequest(session=self.id, buffer=buffer, offset=offset, size=size)
            response = self._call("Download", request.SerializeToString())
            into[start : start + size] = pb.DownloadResponse.FromString(response).data

    def _ids(self, places: Sequence[Place]) -> list[int]:
        self._check_process()
        if any(place.buffer.session is not self for place in places):
            raise GraphError("a buffer belongs to another session")
        with self._lock:
            while self._dropped:
                number, size, device = self._dropped.popleft()
                self._spare.setdefault((size, device), []).append(number)
                self._spare_bytes += size
            missing = []
            for buffer in dict.fromkeys(place.buffer for place in places if not place.buffer.id):
                if spare := self._spare.get((buffer.size, buffer.device)):
                    buffer.id = spare.pop()
                    self._spare_bytes -= buffer.size
                else:
                    missing.append(buffer)
            if self._spare_bytes > (0 if missing else _SPARE_BYTES):
                self._free_spares()
            if missing:
                request = pb.AllocateRequest(session=self.id, sizes=[b.size for b in missing])
                request.devices.extend(buffer.device for buffer in missing)
                response = self._call("Allocate", request.SerializeToString())
                numbers = pb.AllocateResponse.FromString(response).buffers
                for buffer, number in zip(missing, numbers, strict=True):
                    buffer.id = number
        return [place.buffer.id for place in places]

    def _free_spares(self) -> None:
        numbers = [number for spare in self._spare.values() for number in spare]
        self._spare, self._spare_bytes = {}, 0
        self._call("Free", pb.FreeRequest(session=self.id, buffers=numbers).SerializeToString())

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise SessionLostError("buffers on a worker cannot be used in the child of a fork")

    def _call(self, method: str, request: bytes) -> bytes:
        self._check_process()
        try:
            return self._link.call(method, request)
        except grpc.RpcError as error:
            if method == "Execute" and error.code() == grpc.StatusCode.NOT_FOUND:
                raise _Evicted(error.details()) from None
            raise self._to_error(error) from None

    def _execute(self, request: bytes) -> None:
        self._check_process()
        try:
            if self._direct.execute(request, self._check_session):
                return
        except grpc.RpcError as error:
            raise self._to_error(error) from None
        self._call("Execute", request)
        self._direct.connect(self._check_session)

    def _check_session(self) -> None:
        """Frees nothing, but fails if the daemon has given up on the worker."""
        self._call("Free", pb.FreeRequest(session=self.id).SerializeToString())

    def _to_error(self, error: grpc.RpcError) -> UopdError:
        if error.code() not in _LOST:
            return to_error(error)
        return SessionLostError(f"the session at {self._link.address} is lost: {error.details()}")


def _end(link: Link, stream: Any, pid: int) -> None:
    if pid == os.getpid():
        link.close("it was closed")
        # gRPC keeps the connection until the stream's end is read, which cancelling would prevent.
        with contextlib.suppress(grpc.RpcError):
            next(stream, None)


class _Evicted(GraphError):
    """The daemon no longer has the program, which did not run."""


class RemoteProgram:
    """A program that runs on a session's worker. Made by `Client.compile_for`."""

    def __init__(self, session: Session, compile_request: bytes) -> None:
        self.session = session
        self._request = compile_request
        response = self._compile()
        self.miss = response.miss
        self.parameters = [
            Parameter(p.bytes, p.dtype, p.read, p.written) for p in response.signature.parameters
        ]

    def bind(self, places: Sequence[Place], sizes: Sequence[int]) -> RemoteCall:
        """Prepares for many runs on the same buffers. Sizes are in bytes."""
        return RemoteCall(self, places, sizes)

    def run(
        self, places: Sequence[Place], sizes: Sequence[int], variables: Sequence[int] = ()
    ) -> None:
        RemoteCall(self, places, sizes).run(variables)

    def _compile(self) -> pb.CompileResponse:
        response = pb.CompileResponse.FromString(self.session._call("Compile", self._request))
        self.key: bytes = response.key
        return response


class RemoteCall:
    """A program with its buffers, which the caller keeps alive."""

    def __init__(
        self, program: RemoteProgram, places: Sequence[Place], sizes: Sequence[int]
    ) -> None:
        self.program = program
        self._request = pb.ExecuteRequest(
            session=program.session.id,
            key=program.key,
            buffers=program.session._ids(places),
            offsets=[place.offset for place in places],
            sizes=sizes,
        )

    def replace(self, position: int, place: Place, size: int) -> None:
        request = self._request
        request.buffers[position] = place.buffer.id or self.program.session._ids([place])[0]
        request.offsets[position], request.sizes[position] = place.offset, size

    def run(self, variables: Sequence[int] = ()) -> None:
        self._request.variables[:] = variables
        request = self._request.SerializeToString()
        try:
            self.program.session._execute(request)
        except _Evicted:
            self._request.key = self.program._compile().key  # It may have been tuned since.
            self.program.session._execute(self._request.SerializeToString())
