"""Puts the adapter's parts in place of tinygrad's."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path

import tinygrad

from uopd.errors import UnsupportedError
from uopd.fallback import fall_back

# Releases keep the same hooks but change what ops mean, so another could give wrong results.
SUPPORTED_VERSION = "0.14.0"


def _version() -> str:
    """That of the imported copy, which may be a checkout and not the installed release."""
    beside = Path(tinygrad.__file__).parent.parent
    if (project := beside / "pyproject.toml").is_file():
        pattern = r'^name\s*=\s*"tinygrad"\s+version\s*=\s*"(.+)"'
        if found := re.search(pattern, project.read_text(errors="replace"), re.MULTILINE):
            return found[1]
    for metadata in beside.glob("tinygrad-*.dist-info"):
        return metadata.stem.removeprefix("tinygrad-")
    return "of unknown version"


def _check() -> None:
    if (version := _version()) != SUPPORTED_VERSION:
        raise UnsupportedError(f"tinygrad {version} is not supported, only {SUPPORTED_VERSION}")
    if (device := tinygrad.helpers.DEV.device) not in ("", "CPU"):
        raise UnsupportedError(f"DEV={device} is tinygrad's own; choose with UOPD_DEVICE instead")
    if any(name.partition(":")[0] == "CPU" for name in tinygrad.Device._opened_devices):
        raise UnsupportedError("call uopd.enable_tinygrad() before tinygrad opens its CPU device")


@functools.cache
def install() -> None:
    try:
        _check()
    except UnsupportedError as error:
        fall_back(error)
        return

    from uopd.tinygrad import device, jit, jit_replay, outline, realize

    if not tinygrad.helpers.DEV.device:
        # As tinygrad does once it has chosen, so that subprocesses agree.
        tinygrad.helpers.DEV.value = os.environ["DEV"] = "CPU"
    device.install()
    outline.install()
    realize.install()
    jit.install()
    jit_replay.install()
