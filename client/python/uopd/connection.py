"""Finds a daemon that answers, and waits for one that is away."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

import grpc

from uopd import credentials, trust, user_daemon
from uopd.errors import CompilerKilledError, UnavailableError, UopdError
from uopd.link import Link, to_error
from uopd.settings import Settings

T = TypeVar("T")

_log = logging.getLogger("uopd")

# The limit on a new link's first answer shrinks between these, so that a silent daemon has had
# its last chance within _SILENCE_SECONDS.
_LONGEST_GREETING, _SHORTEST_GREETING = 5.0, 2.0
_SILENCE_SECONDS = 9.0
_MENTION_SECONDS = 0.05
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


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
    """Keeps a link to whichever of several equivalent daemons answers. Thread-safe.

    It remembers no failure: every call tries every address at once.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        for address in self._addresses():
            trust.check_address(address)
        credentials.check_token_is_protected(settings)
        self._link: Link | None = None
        self._answered = self._has_tried = False
        _connections.add(self)

    def retry(self, attempt: Callable[[Link], T], for_session: bool = False) -> T:
        """Runs `attempt`, which must be safe to repeat, until a daemon answers or time is up.

        `for_session` gives it a new link that nothing else uses.
        """
        first, silent_since = 0, time.monotonic()
        if link := self._link:
            if link.address in self._settings.addresses:
                first = self._settings.addresses.index(link.address)
            if not for_session:
                try:
                    return attempt(link)
                except grpc.RpcError as error:
                    self._drop(link, error)
                first += 1

        first_failure, pause = None, _FIRST_PAUSE
        while True:
            addresses = self._addresses()
            addresses = addresses[first:] + addresses[:first]
            causes, untrusted, silent = [], 0, 0
            kill = None
            for address in addresses:
                link = None
                try:
                    link = self._connect(address, silent_since, for_session)
                    return attempt(link)
                except trust.UntrustedError as error:
                    untrusted += 1
                    causes.append(f"{address} ({error})")
                except OSError as error:
                    silent_since = time.monotonic()
                    causes.append(f"{address} ({error.strerror or error})")
                except grpc.RpcError as error:
                    self._drop(link, error)
                    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                        silent += 1
                        causes.append(f"{address} (it is silent)")
                        continue
                    if "compiler process was killed" in error.details():
                        kill = error.details()
                    # A call that fails after the greeting may have been given up for silence.
                    if link is None:
                        silent_since = time.monotonic()
                    causes.append(f"{address} ({error.details()})")
            now = time.monotonic()
            first_failure = first_failure or now
            left = first_failure + self._patience() - now
            if silent == len(addresses):
                last_chance = silent_since + self._settings.silence_seconds - _SHORTEST_GREETING
                left = min(left, last_chance - now)
            if left <= 0 and kill:
                raise CompilerKilledError(kill)
            if left <= 0 or untrusted == len(addresses):
                raise UnavailableError(f"no daemon answered at {', '.join(causes)}")
            # The jitter keeps a job's ranks from returning to a restarted daemon in step.
            time.sleep(min(left, pause * _jitter.uniform(0.5, 1.0)))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def try_once(self, attempt: Callable[[Link], T]) -> T | None:
        """For a call that only saves work. None if it fails; it never waits for a daemon to return.

        Only the process's first such call may connect. After that, `retry` keeps up the link.
        """
        if self._link is None and not self._has_tried:
            self._has_tried, start = True, time.monotonic()
            for address in self._addresses():
                with contextlib.suppress(trust.UntrustedError, OSError, grpc.RpcError, UopdError):
                    self._connect(address, start)
                    break
        if link := self._link:
            try:
                return attempt(link)
            except grpc.RpcError as error:
                _log.info("a call to %s failed: %s", link.address, error.details())
                if _is_transient(error) and self._link is link:
                    self._link = None
        return None

    def mention(self, method: str, request: bytes) -> None:
        """Makes a call that nothing depends on, if there is a daemon that answers at once."""
        if link := self._link:
            with contextlib.suppress(grpc.RpcError):
                link.call(method, request, timeout=_MENTION_SECONDS)

    def _addresses(self) -> tuple[str, ...]:
        # The per-user daemon moves if XDG_RUNTIME_DIR is removed, as when its user logs out.
        return self._settings.addresses or (user_daemon.address(),)

    def _patience(self) -> float:
        settings = self._settings
        return settings.retry_seconds if self._answered else settings.first_retry_seconds

    def _connect(self, address: str, silent_since: float, for_session: bool = False) -> Link:
        left = silent_since + _SILENCE_SECONDS - time.monotonic()
        if not self._settings.addresses and user_daemon.ensure_running():
            left = _LONGEST_GREETING
        link = Link(address, self._settings, holds_session=for_session)
        link.call("Ping", b"", timeout=min(max(left, _SHORTEST_GREETING), _LONGEST_GREETING))
        self._answered = True
        if not for_session:
            self._link = link
        return link

    def _drop(self, link: Link | None, error: grpc.RpcError) -> None:
        """Gives up a link that has failed, or raises the error if another try would not help."""
        if not _is_transient(error):
            raise to_error(error) from None
        if self._link is link:
            self._link = None


_jitter = random.SystemRandom()  # Leaves the program's own random numbers alone.
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _leave_links_to_parent() -> None:
    for connection in _connections:
        connection._link, connection._has_tried = None, False


os.register_at_fork(after_in_child=_leave_links_to_parent)
