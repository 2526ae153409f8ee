"""Notices a program that keeps being compiled again over one size or constant."""

import collections
import sys
import traceback
import warnings

from uopd.v1.daemon_pb2 import Miss

# More than the distinct layer sizes of an ordinary model, each of which is initialised once.
_TOLERATED = 16
_ADVICE = {
    Miss.SHAPE: "Pad to a few sizes, or make the size symbolic",
    Miss.CONSTANT: "Keep the value in a tensor",
}
_LIBRARIES = {"uopd", "tinygrad", "torch", "contextlib", "functools"}


class RecompileWarning(RuntimeWarning):
    """One graph has been compiled many times."""


class RecompileWatch:
    """Warns once about sizes, and once about constants."""

    def __init__(self) -> None:
        self._counts = {cause: collections.Counter[int]() for cause in _ADVICE}

    def note(self, miss: Miss) -> None:
        if (counts := self._counts.get(miss.cause)) is None:
            return
        counts[miss.place] += 1
        if counts[miss.place] >= _TOLERATED and self._counts.pop(miss.cause, None) is counts:
            text = f"uopd: one graph has been recompiled {_TOLERATED} times: {miss.detail}."
            level = _level_of_user()
            warnings.warn(f"{text} {_ADVICE[miss.cause]}.", RecompileWarning, stacklevel=level)


def _level_of_user() -> int:
    """The `stacklevel` with which the caller's warning names the line that ran the graph."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    for level, frame in enumerate(frames, start=1):
        module = frame.f_globals.get("__name__")  # Code that PyTorch generates has none.
        if module and module.partition(".")[0] not in _LIBRARIES:
            return level
    return 2
