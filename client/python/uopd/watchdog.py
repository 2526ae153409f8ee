"""Checks on a peer once a second, but only while some call waits for it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

_PERIOD_SECONDS = 1


class Watchdog:
    """One thread watches over all the calls of one owner. Thread-safe.

    The thread ends when it finds no call waiting, so an idle owner costs nothing.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting = 0
        self._has_thread = False

    def watch(self, wait: Callable[[], bytes], check: Callable[[], None]) -> bytes:
        """Returns `wait()`. Meanwhile another thread calls `check`, which may make that fail."""
        try:
            with self._lock:
                self._waiting += 1
                if not self._has_thread:
                    threading.Thread(
                        target=self._run, args=(check,), name="uopd-watchdog", daemon=True
                    ).start()
                    self._has_thread = True
            return wait()
        finally:
            with self._lock:
                self._waiting -= 1

    def _run(self, check: Callable[[], None]) -> None:
        while True:
            time.sleep(_PERIOD_SECONDS)
            with self._lock:
                if not self._waiting:
                    self._has_thread = False
                    return
            check()
