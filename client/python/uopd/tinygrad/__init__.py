"""The tinygrad adapter. All that uopd knows about tinygrad is in this package."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def enable() -> None:
    """Has the daemon compile all that tinygrad computes from now on.

    Call it before making tensors. If tinygrad is not yet imported it takes effect at the import,
    so a program can still set tinygrad's environment variables first.
    """
    if "tinygrad" in sys.modules:
        _install()
    elif _WATCHER not in sys.meta_path:
        sys.meta_path.insert(0, _WATCHER)


def _install() -> None:
    from uopd.tinygrad import install

    install.install()


class _ImportWatcher:
    """Finds tinygrad as usual, and installs the adapter once it has been imported."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "tinygrad" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _InstallingLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _InstallingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _install()


_WATCHER = _ImportWatcher()
