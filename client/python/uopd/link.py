"""A gRPC channel to one daemon, which notices when that daemon falls silent."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import grpc

from uopd import credentials, trust
from uopd.errors import (
    GraphError,
    SessionLostError,
    UnavailableError,
    UnsupportedError,
    UopdError,
)
from uopd.settings import Settings
from uopd.v1.daemon_pb2 import CompileByDigestRequest
from uopd.watchdog import Watchdog

_SERVICE = "/uopd.v1.Daemon/"
# Calls have no deadline, as a compile may be long. Pings tell a busy daemon from a stopped one.
_PING_PERIOD, _PING_SECONDS = 1, 6
# gRPC's pings are made rare, not turned off, since they also set the socket's TCP_USER_TIMEOUT.
_SESSION_PING_PERIOD = 3600
_FITS_SOCKET_BYTES = 32 << 10
_DIGEST_FROM_BYTES = 16 << 10  # A smaller request costs less to send than a second round trip does.
_SEND_THE_REQUEST = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNIMPLEMENTED)
_SILENT = "it stopped answering"
_OPTIONS = (
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # A new channel must really reconnect, and not share a failed one's backoff or a parent's socket.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.keepalive_timeout_ms", 1000 * _PING_SECONDS),
    ("grpc.http2.ping_timeout_ms", 1000 * _PING_SECONDS),
    ("grpc.http2.max_pings_without_data", 0),
    # With a thread polling an open session, gRPC could not prepare for a fork.
    ("SingleThreadedUnaryStream", 1),
)
_ERRORS: dict[grpc.StatusCode, type[UopdError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: GraphError,
    grpc.StatusCode.UNIMPLEMENTED: UnsupportedError,
    grpc.StatusCode.UNAVAILABLE: UnavailableError,
    grpc.StatusCode.ABORTED: SessionLostError,
}


class StatusError(grpc.RpcError):
    """A failed call whose status does not come from gRPC."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(code, details)

    def code(self) -> grpc.StatusCode:
        return self.args[0]

    def details(self) -> str:
        return self.args[1]


class Link:
    """Calls take and return serialized messages, and raise RpcError. Thread-safe.

    Making one raises what `trust.route_to` does.

    gRPC pings as long as any stream is open, and a session's always is. So a link that
    `holds_session` does its own pinging, and only while a call waits.
    """

    def __init__(self, address: str, settings: Settings, holds_session: bool = False) -> None:
        self.address, self.settings = address, settings
        self._metadata = credentials.metadata(settings)
        self._route = trust.route_to(address, settings)
        period = _SESSION_PING_PERIOD if holds_session else _PING_PERIOD
        self._channel = _channel(self._route.target, settings, period)
        self._watchdog = Watchdog() if holds_session else None
        self._closed_because = ""
        self._methods: dict[str, Any] = {}
        _links.add(self)

    def call(self, method: str, request: bytes, timeout: float | None = None) -> bytes:
        """A large Compile is asked for by its digest, and sent only if the daemon wants it."""
        if method == "Compile" and len(request) >= _DIGEST_FROM_BYTES:
            by_digest = CompileByDigestRequest(digest=hashlib.sha256(request).digest())
            try:
                return self.call("CompileByDigest", by_digest.SerializeToString(), timeout)
            except grpc.RpcError as error:
                if error.code() not in _SEND_THE_REQUEST:
                    raise
        self._check_route()
        if len(request) > _FITS_SOCKET_BYTES and self.address.startswith("unix:"):
            response = self._wait(lambda: self._watch(self._begin(method, request, timeout)))
        else:
            stub = self._method(method)
            response = self._wait(lambda: stub(request, timeout=timeout, metadata=self._metadata))
        self._check_route()
        return response

    def stream(self, method: str, request: bytes) -> Any:
        self._check_route()
        return self._channel.unary_stream(_SERVICE + method)(request, metadata=self._metadata)

    def open(self, method: str, request: bytes, patience: float) -> tuple[Any, bytes] | None:
        """A stream and its first message, or None if that does not come within `patience` seconds.

        A deadline would end the stream too, which may last longer.
        """
        stream = self.stream(method, request)
        timer = threading.Timer(patience, stream.cancel)
        timer.start()
        try:
            return stream, self._first_message(stream)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.CANCELLED and stream.cancelled():
                return None
            raise
        finally:
            timer.cancel()
            timer.join()

    def open_session(self, request: bytes) -> tuple[Any, bytes]:
        """The OpenSession stream and its message."""
        stream = self.stream("OpenSession", request)
        return stream, self._first_message(stream)

    def close(self, cause: str) -> None:
        """Ends the connection. A session's calls, waiting or later, fail as UNAVAILABLE."""
        self._closed_because = self._closed_because or cause
        self._channel.close()

    def _first_message(self, stream: Any) -> bytes:
        """Cancels the stream if that fails."""
        try:
            message = self._wait(lambda: next(stream))
            self._check_route()
        except BaseException:
            stream.cancel()
            raise
        return message

    def _method(self, name: str) -> Any:
        if (method := self._methods.get(name)) is None:
            method = self._methods[name] = self._channel.unary_unary(_SERVICE + name)
        return method

    def _begin(self, method: str, request: bytes, timeout: float | None = None) -> grpc.Future:
        return self._method(method).future(request, timeout=timeout, metadata=self._metadata)

    def _watch(self, call: grpc.Future) -> bytes:
        """Waits for a call that may fill the socket's buffer.

        gRPC times a ping only once it is written, and a Unix socket has no time limit of its own.
        """
        try:
            while not _ends_within(call, _PING_PERIOD):
                if not self._answers_ping():
                    raise StatusError(grpc.StatusCode.UNAVAILABLE, _SILENT)
            return call.result()
        finally:
            call.cancel()

    def _wait(self, wait: Callable[[], bytes]) -> bytes:
        if self._watchdog is None:
            return wait()
        try:
            return self._watchdog.watch(wait, self._close_if_silent)
        except (grpc.RpcError, ValueError):  # gRPC raises the second for a closed channel.
            self._check_open()
            raise

    def _answers_ping(self) -> bool:
        return _ends_within(self._begin("Ping", b""), _PING_SECONDS)

    def _close_if_silent(self) -> None:
        with contextlib.suppress(ValueError):  # The channel is closed already.
            if not self._answers_ping():
                self.close(_SILENT)

    def _check_open(self) -> None:
        if self._closed_because:
            raise StatusError(grpc.StatusCode.UNAVAILABLE, self._closed_because) from None

    def _check_route(self) -> None:
        self._check_open()
        if not self._route.is_intact():
            raise StatusError(grpc.StatusCode.UNAVAILABLE, "it no longer listens")


def _ends_within(call: grpc.Future, seconds: float) -> bool:
    try:
        call.exception(seconds)
    except grpc.FutureTimeoutError:
        return False
    return True


def _channel(target: str, settings: Settings, ping_period: int) -> grpc.Channel:
    options = [*_OPTIONS, ("grpc.keepalive_time_ms", 1000 * ping_period)]
    if not settings.uses_tls:
        return grpc.insecure_channel(target, options)
    name = settings.tls_server_name
    override = [("grpc.ssl_target_name_override", name)] if name else []
    return grpc.secure_channel(target, credentials.tls(settings), [*options, *override])


def to_error(error: grpc.RpcError) -> UopdError:
    code, details = error.code(), error.details()
    if code in _ERRORS:
        return _ERRORS[code](details)
    return UopdError(f"{details} ({code.name})")


# The child of a fork must not close its parent's channels, so it keeps them for good.
_links: weakref.WeakSet[Link] = weakref.WeakSet()
_inherited: list[Link] = []
os.register_at_fork(after_in_child=lambda: _inherited.extend(_links))
