"""What torch.compile's `mode` and `options` ask of the backend."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from uopd.errors import SettingsError

_LONGEST_SEARCH = 24 * 3600


@dataclasses.dataclass(frozen=True)
class Options:
    tune_seconds: float = 0.0  # For each program, before it is loaded.
    cache_traces: bool = True
    skip_dynamo: bool = False

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Graphs and segments keep the options that are current when they are made."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_DEFAULT, _TUNED = Options(), Options(tune_seconds=30.0)
_current = contextvars.ContextVar("options", default=_DEFAULT)
current_options = _current.get

# The runtime replays each CUDA program as a graph in every mode.
_MODES = {
    "default": _DEFAULT,
    "reduce-overhead": _DEFAULT,
    "max-autotune": _TUNED,
    "max-autotune-no-cudagraphs": _TUNED,
}


def parse_options(mode: str | None, options: Mapping[str, Any] | None) -> Options:
    if (mode or "default") not in _MODES:
        raise SettingsError(f"uopd has no mode {mode!r}; use one of {', '.join(_MODES)}")
    names = [field.name for field in dataclasses.fields(Options)]
    for name in options or ():
        if name not in names:
            raise SettingsError(f"uopd has no option {name!r}; use one of {', '.join(names)}")
    parsed = dataclasses.replace(_MODES[mode or "default"], **options or {})
    seconds = parsed.tune_seconds
    if type(seconds) not in (int, float) or not 0 <= seconds <= _LONGEST_SEARCH:
        raise SettingsError(f"tune_seconds is {seconds!r}; use a number, 0 to {_LONGEST_SEARCH}")
    for name in ("cache_traces", "skip_dynamo"):
        if not isinstance(value := getattr(parsed, name), bool):
            raise SettingsError(f"{name} is {value!r}; use True or False")
    return parsed
