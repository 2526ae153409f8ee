"""Repeats a failed compile request in the background, so that steps run in eager and do not wait.

The background thread only has the daemon compile. Loading the program is left to the thread that
runs it, whose thread count, CUDA device and graph captures matter.
"""

from __future__ import annotations

import threading
import time
import warnings
import weakref
from collections.abc import Callable

import uopd
from uopd import settings
from uopd.client import Client
from uopd.errors import (
    CompilerKilledError,
    GraphError,
    SettingsError,
    UnavailableError,
    UnsupportedError,
    UopdError,
)
from uopd.fallback import FallbackWarning, fall_back

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE_IN_OUTAGE = 2.0
# A compile that crashes or times out may do so every time, and each attempt occupies the daemon.
_LONGEST_PAUSE = 600.0


class Retry:
    """Calls `request`, with pauses that double, while it raises errors that `persists` accepts.

    It stops early if nothing refers to it any more.
    """

    def __init__(
        self,
        request: Callable[[], None],
        persists: Callable[[UopdError], bool],
        pause: float,
        longest_pause: float,
    ) -> None:
        def repeat(owner: weakref.ref[Retry], pause: float) -> None:
            while True:
                time.sleep(min(pause, longest_pause))
                if owner() is None:
                    return
                try:
                    return request()
                except UopdError as error:
                    if not persists(error):
                        return
                pause *= 2

        self._thread = threading.Thread(
            target=repeat, args=(weakref.ref(self), pause), name="uopd-retry", daemon=True
        )
        self._thread.start()

    @property
    def is_over(self) -> bool:
        """Whether to compile again now. Also true in the child of a fork, which lacks the thread."""
        return not self._thread.is_alive()


_outages: weakref.WeakValueDictionary[Client, Retry] = weakref.WeakValueDictionary()


def current_outage() -> Retry | None:
    """The wait for a daemon that is known to be away. Other graphs join it without asking again."""
    outage = _outages.get(uopd.default_client())
    return None if outage is None or outage.is_over or settings.current().strict else outage


def retry_after(error: UopdError, request: Callable[[], None], failures: int) -> Retry | None:
    """Warns that a graph runs in eager, or raises `error` under UOPD_STRICT.

    Returns None if the same request would always fail. `failures` counts this graph's earlier ones.
    """
    if isinstance(error, SettingsError) or settings.current().strict:
        raise error
    if not _is_outage(error):
        fall_back(error)
        if not _may_pass(error):
            return None
        return Retry(request, _may_pass, _FIRST_PAUSE * 2 ** min(failures, 20), _LONGEST_PAUSE)
    if outage := current_outage():
        return outage
    advice = "New graphs run in eager PyTorch until one does; UOPD_STRICT=1 makes this an error."
    warnings.warn(f"uopd: {error}. {advice}", FallbackWarning, stacklevel=2)
    outage = Retry(request, _is_outage, _FIRST_PAUSE, _LONGEST_PAUSE_IN_OUTAGE)
    _outages[uopd.default_client()] = outage
    return outage


def _is_outage(error: UopdError) -> bool:
    return isinstance(error, UnavailableError) and not isinstance(error, CompilerKilledError)


def _may_pass(error: UopdError) -> bool:
    return not isinstance(error, GraphError | UnsupportedError | SettingsError)
