"""Reaches a daemon over gRPC: addresses, credentials, retries and forks."""

from __future__ import annotations

import contextlib
import os
import random
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import grpc

from uopd import user_daemon
from uopd.errors import (
    GraphError,
    SessionLostError,
    SettingsError,
    UnavailableError,
    UnsupportedError,
    UopdError,
)
from uopd.settings import Settings

T = TypeVar("T")

_SERVICE = "/uopd.v1.Daemon/"
_CONNECT_SECONDS = 5
_MENTION_SECONDS = 0.05
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_OPTIONS = (
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # A new channel must really reconnect, and not share a failed one's backoff or a parent's socket.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    # Notices a host that vanished in the middle of a call.
    ("grpc.keepalive_time_ms", 30_000),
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


def _read(variable: str, path: str) -> bytes | None:
    try:
        return Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf") if path else None
    except OSError as error:
        raise SettingsError(f"cannot read {variable}, {path}: {error.strerror}") from None


def _metadata(settings: Settings) -> tuple[tuple[str, str], ...]:
    if (token := _read("UOPD_TOKEN_FILE", settings.token_file)) is None:
        return ()
    token = token.strip()
    if not token or not all(0x20 < byte < 0x7F for byte in token):
        raise SettingsError(f"UOPD_TOKEN_FILE, {settings.token_file}, must hold one ASCII token")
    return (("authorization", f"Bearer {token.decode()}"),)


def _channel(address: str, settings: Settings) -> grpc.Channel:
    if not (settings.tls_ca or settings.tls_cert or settings.tls_server_name):
        return grpc.insecure_channel(address, _OPTIONS)
    credentials = grpc.ssl_channel_credentials(
        root_certificates=_read("UOPD_TLS_CA", settings.tls_ca),
        private_key=_read("UOPD_TLS_KEY", settings.tls_key),
        certificate_chain=_read("UOPD_TLS_CERT", settings.tls_cert),
    )
    name = settings.tls_server_name
    override = [("grpc.ssl_target_name_override", name)] if name else []
    return grpc.secure_channel(address, credentials, [*_OPTIONS, *override])


class Link:
    """A channel to one daemon. Calls take and return serialized messages, and raise RpcError."""

    def __init__(self, address: str, settings: Settings) -> None:
        self.address = address
        self._metadata = _metadata(settings)
        self._channel = _channel(address, settings)
        self._methods: dict[str, Any] = {}
        _links.add(self)

    def call(self, method: str, request: bytes, timeout: float | None = None) -> bytes:
        if (stub := self._methods.get(method)) is None:
            stub = self._methods[method] = self._channel.unary_unary(_SERVICE + method)
        return stub(request, timeout=timeout, metadata=self._metadata)

    def stream(self, method: str, request: bytes) -> Any:
        return self._channel.unary_stream(_SERVICE + method)(request, metadata=self._metadata)


def to_error(error: grpc.RpcError) -> UopdError:
    code, details = error.code(), error.details()
    if code in _ERRORS:
        return _ERRORS[code](details)
    return UopdError(f"{details} ({code.name})")


def _is_transient(error: grpc.RpcError) -> bool:
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return "queue" in error.details()
    # A daemon that is shutting down cancels what it has not finished.
    return error.code() in (
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.CANCELLED,
        grpc.StatusCode.DEADLINE_EXCEEDED,
    )


class Connection:
    """Keeps a link to whichever of several equivalent daemons answers. Thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._addresses = settings.addresses or (user_daemon.address(),)
        self._next = 0
        self._link: Link | None = None
        self._answered = False
        _connections.add(self)

    def retry(self, attempt: Callable[[Link], T]) -> T:
        """Runs `attempt`, which must be safe to repeat, until a daemon answers or time is up."""
        settings, deadline, pause = self._settings, None, _FIRST_PAUSE
        while True:
            causes = []
            for _ in self._addresses:
                index = self._next
                try:
                    return attempt(self._link or self._connect(self._addresses[index]))
                except grpc.RpcError as error:
                    if not _is_transient(error):
                        raise to_error(error) from None
                    causes.append(f"{self._addresses[index]} ({error.details()})")
                self._link, self._next = None, (index + 1) % len(self._addresses)
            if deadline is None:
                patience = (
                    settings.retry_seconds if self._answered else settings.first_retry_seconds
                )
                deadline = time.monotonic() + patience
            if (left := deadline - time.monotonic()) <= 0:
                raise UnavailableError(f"no daemon answered at {', '.join(causes)}")
            # The jitter keeps a job's ranks from returning to a restarted daemon in step.
            time.sleep(min(left, pause * _jitter.uniform(0.5, 1.0)))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def mention(self, method: str, request: bytes) -> None:
        """Makes a call that nothing depends on, if there is a daemon that answers at once."""
        if link := self._link:
            with contextlib.suppress(grpc.RpcError):
                link.call(method, request, timeout=_MENTION_SECONDS)

    def _connect(self, address: str) -> Link:
        if not self._settings.addresses:
            user_daemon.ensure_running()
        link = Link(address, self._settings)
        # Real calls have no deadline, as a compile may queue; this finds out a silent host.
        link.call("Ping", b"", timeout=_CONNECT_SECONDS)
        self._link, self._answered = link, True
        return link


_jitter = random.SystemRandom()  # Leaves the program's own random numbers alone.
_links: weakref.WeakSet[Link] = weakref.WeakSet()
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
_inherited: list[Link] = []


def _leave_links_to_parent() -> None:
    """The child must neither use the parent's channels nor close them."""
    _inherited.extend(_links)
    for connection in _connections:
        connection._link = None


os.register_at_fork(after_in_child=_leave_links_to_parent)
