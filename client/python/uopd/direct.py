"""Asks a worker on this machine to run programs, over its own socket and not through the daemon.

docs/protocol.md has the wire format, under "Direct runs".
"""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import threading
import weakref
from collections.abc import Callable

import grpc

from uopd import trust
from uopd.link import StatusError
from uopd.settings import Settings

_SIZE = struct.Struct("<I")
_CHECK_MILLISECONDS = 1000
_RECEIVE_BYTES = 4096
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class DirectLine:
    """One session's connection to its worker. Thread-safe.

    Its methods call `check` after each second of waiting. That is to raise if the session is lost,
    since only the daemon can tell a stopped worker from a long program.
    """

    def __init__(self, address: bytes, session: bytes, settings: Settings) -> None:
        self._name = b"\0uopd-worker-" + address.hex().encode() if address else b""
        self._session = session
        self._settings = settings
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def connect(self, check: Callable[[], object]) -> None:
        """For after an Execute through the daemon, from which the worker knows the session.

        If the worker is on another machine, is not a trusted user's, or has no room for the
        connection, the line stays closed for good.
        """
        with self._lock:
            if self._socket is not None or not self._name:
                return
            try:
                self._socket = socket.socket(socket.AF_UNIX)
                weakref.finalize(self, self._socket.close)
                self._socket.setblocking(False)
                self._socket.connect(self._name)
                trust.check_peer(self._socket, self._settings)
                _exchange(self._socket, self._session, check)
            except (OSError, trust.UntrustedError):
                self._name = b""
                self._hang_up()
            except BaseException:
                self._hang_up()
                raise

    def execute(self, request: bytes, check: Callable[[], object]) -> bool:
        """False, with nothing run, if the line is closed or the worker has not loaded the program.

        Raises RpcError as the daemon's Execute would.
        """
        with self._lock:
            if self._socket is None or not self._name:
                return False
            try:
                answer = _exchange(self._socket, request, check)
            except ConnectionError:
                self._hang_up()
                check()  # The daemon may know the cause.
                raise StatusError(grpc.StatusCode.ABORTED, "its worker hung up") from None
            except BaseException:
                # The answer must not be taken for the next request's. This also stops the program.
                self._hang_up()
                raise
        code = _CODES.get(answer[0], grpc.StatusCode.UNKNOWN)
        if code is not grpc.StatusCode.OK and code is not grpc.StatusCode.NOT_FOUND:
            raise StatusError(code, answer[1:].decode(errors="replace"))
        return code is grpc.StatusCode.OK

    def close(self) -> None:
        """Does not wait for a run, which the worker ends when it hears that the session has."""
        self._name = b""

    def _hang_up(self) -> None:
        if (line := self._socket) is not None:
            self._socket = None
            with line, contextlib.suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)  # A forked child may hold it open too.


def _exchange(line: socket.socket, request: bytes, check: Callable[[], object]) -> bytes:
    """Sends one frame, and returns the body of the next."""
    unsent, frame = _SIZE.pack(len(request)) + request, b""
    while True:
        with contextlib.suppress(BlockingIOError):
            unsent = unsent[line.send(unsent, socket.MSG_NOSIGNAL) :]
        if not unsent:
            break
        _await(line, select.POLLOUT, check)
    while len(frame) < _SIZE.size or len(frame) < _SIZE.size + _SIZE.unpack_from(frame)[0]:
        _await(line, select.POLLIN, check)
        if not (part := line.recv(_RECEIVE_BYTES)):
            raise ConnectionResetError
        frame += part
    return frame[_SIZE.size :]


def _await(line: socket.socket, event: int, check: Callable[[], object]) -> None:
    poller = select.poll()
    poller.register(line, event)
    while not poller.poll(_CHECK_MILLISECONDS):
        check()
