"""Waits for an absent daemon in the background, while tinygrad's own compiler takes new graphs."""

from __future__ import annotations

import threading
import time

from uopd import client
from uopd.errors import UnavailableError, UopdError

_POLL_SECONDS = 1.0
_LONGEST_FIRST_PAUSE = 60.0


class Outages:
    def __init__(self) -> None:
        self.graphs_missed = 0  # How many graphs have gone to tinygrad for want of a daemon.
        self._first_pause = _POLL_SECONDS
        self._waiter: threading.Thread | None = None

    @property
    def is_daemon_away(self) -> bool:
        """False in the child of a fork, which lacks the thread and so finds out for itself."""
        return self._waiter is not None and self._waiter.is_alive()

    def note_missed_graph(self) -> None:
        self.graphs_missed += 1
        if not self.is_daemon_away:
            self._waiter = threading.Thread(
                target=_wait_for_daemon, args=(self._first_pause,), name="uopd-retry", daemon=True
            )
            self._waiter.start()
            # A daemon may answer and still fail each compile, as when its queue is full.
            self._first_pause = min(2 * self._first_pause, _LONGEST_FIRST_PAUSE)


def _wait_for_daemon(pause: float) -> None:
    while True:
        time.sleep(pause)
        try:
            client.default().stats()
        except UnavailableError:
            pause = _POLL_SECONDS
            continue
        except UopdError:
            pass  # A refusal is an answer too.
        return


outages = Outages()
