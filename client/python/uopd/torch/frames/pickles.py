"""Pickles checklists and code. A copy would not be the object, so objects go only by their names."""

from __future__ import annotations

import _collections_abc
import builtins
import enum
import functools
import importlib
import io
import marshal
import pickle
import sys
import types
from typing import Any

from torch._guards import Source

from uopd.torch.frames.checklist import Check, Checklist, Query
from uopd.torch.frames.portraits import LITERALS
from uopd.torch.traces.store import Uncacheable

_BY_VALUE = (Check, Checklist, Query, Source, slice)
BY_NAME = (
    *(type, enum.Enum, types.FunctionType, types.BuiltinFunctionType),
    *(types.ModuleType, functools._lru_cache_wrapper),
)
# Python's classes that are not where their names say, such as `generator`.
_UNNAMED = {
    x.__name__: x
    for home in (types, _collections_abc)
    for x in vars(home).values()
    if isinstance(x, type) and x.__module__ == "builtins" and not hasattr(builtins, x.__name__)
}


def dumps(value: Any) -> bytes:
    """Raises Uncacheable."""
    file = io.BytesIO()
    try:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise Uncacheable(f"it cannot be pickled: {error}") from error
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, types.CodeType):
            return _code, (marshal.dumps(x.replace(co_consts=())), x.co_consts)
        if isinstance(x, types.ModuleType) and sys.modules.get(x.__name__) is x:
            return importlib.import_module, (x.__name__,)
        if isinstance(x, types.BuiltinFunctionType):  # Pickle cannot name one that pybind11 made.
            home, name = sys.modules.get(x.__module__), x.__name__
            if getattr(home, name, None) is x and x is not getattr:
                return getattr, (home, name)
        if isinstance(x, type) and _UNNAMED.get(x.__name__) is x:
            return _unnamed, (x.__name__,)
        if type(x) in LITERALS or isinstance(x, _BY_VALUE + BY_NAME):
            return NotImplemented
        raise Uncacheable(f"it refers to a {type(x).__qualname__}")


def _unnamed(name: str) -> type:
    return _UNNAMED[name]


def _code(data: bytes, constants: tuple[Any, ...]) -> types.CodeType:
    return marshal.loads(data).replace(co_consts=constants)
