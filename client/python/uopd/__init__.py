"""The Python client of uopd, a compilation daemon for tensor graphs.

    import uopd
    uopd.enable_tinygrad()

Importing this package is quick: gRPC and the frameworks are loaded when first needed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from uopd.errors import (
    GraphError,
    SessionLostError,
    SettingsError,
    UnavailableError,
    UnsupportedError,
    UopdError,
)
from uopd.tinygrad import enable as enable_tinygrad

if TYPE_CHECKING:
    from uopd.client import Client

__all__ = [
    "GraphError",
    "SessionLostError",
    "SettingsError",
    "UnavailableError",
    "UnsupportedError",
    "UopdError",
    "default_client",
    "enable_tinygrad",
]


def default_client() -> Client:
    """The process's shared client, set up by the UOPD_* environment variables."""
    from uopd import client

    return client.default()
