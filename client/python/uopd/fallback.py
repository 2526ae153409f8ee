"""Decides what happens when uopd cannot take a graph."""

import warnings

from uopd import settings
from uopd.errors import UopdError

_warned: set[type[UopdError]] = set()


class FallbackWarning(RuntimeWarning):
    """The framework's own compiler is doing what uopd could not."""


def fall_back(error: UopdError) -> None:
    """Returns if the caller may use the framework's own compiler; under UOPD_STRICT, raises.

    Warns once for each kind of error.
    """
    if settings.current().strict:
        raise error
    if type(error) not in _warned:
        _warned.add(type(error))
        advice = "Using the framework's own compiler; UOPD_STRICT=1 makes this an error."
        warnings.warn(f"uopd: {error}. {advice}", FallbackWarning, stacklevel=2)
