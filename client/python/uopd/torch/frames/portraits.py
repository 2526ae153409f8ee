"""Describes Python's objects in terms that mean the same in another process."""

from __future__ import annotations

import enum
import functools
import hashlib
import logging
import re
import types
import typing
from collections.abc import Collection, Sequence
from typing import Any

import torch

from uopd.torch.traces import bodies
from uopd.torch.traces.store import Uncacheable

# Their `repr` shows all of their value.
LITERALS = frozenset(
    [
        *(type(None), type(Ellipsis), type(NotImplemented), bool, int, float, complex, str, bytes),
        *(range, torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format),
    ]
)
_KNOWN_BY_TEXT = (
    *(torch._ops.OpOverload, torch._ops.OpOverloadPacket, torch._ops.HigherOrderOperator),
    *(torch.finfo, torch.iinfo, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType),
)
_DRAWN_ELSEWHERE = (
    *(type, types.FunctionType, types.ModuleType, torch.Tensor, logging.Logger),
    *_KNOWN_BY_TEXT,
)
_IS_IMMUTABLE = 1 << 8  # Among a type's flags.
_LARGEST_SKETCH = 64  # Of a container.
# Dynamo adds the first to each parameter that it meets. The second is a function's address.
_IDLE_MARKS = ("_dynamo_static_input_type", "_torchdynamo_wrapper_id")


class Portraits:
    """Its methods return nested lists, whose `repr` differs if the objects differ.

    Of attributes, these count: special methods, Dynamo's marks, and those with one of the `names`.
    """

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self.codes: set[types.CodeType] = set()  # Those that have been described.
        self._numbers: dict[int, int] = {}
        self._drawn: set[int] = set()
        self._alive: list[Any] = []  # So that no id is used again.

    def whole(self, x: Any) -> Any:
        """For an object that tracing took for a constant. Raises Uncacheable if it has hidden state."""
        return self._describe(x, is_whole=True)

    def sketch(self, x: Any) -> Any:
        """For one whose parts, where tracing read them, are described by themselves."""
        return self._describe(x, is_whole=False)

    def outline(self, x: Any) -> Any:
        """For any object that tracing has met. Dynamo may glance at it and make no guard.

        It does so to see that a module has no hooks, for one.
        """
        is_instance = type(x).__dictoffset__ and not isinstance(x, _DRAWN_ELSEWHERE)
        attributes = object.__getattribute__(x, "__dict__") if is_instance else {}
        glances = [(name, _glance(value)) for name, value in attributes.items()]
        return self._number(x), self.sketch(type(x)), _glance(x), glances

    def tensor(self, x: torch.Tensor, sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
        """`sizes` and `strides` are those of the trace, with None for each that is symbolic."""
        shape = [n if m is not None else -magnitude(n) for n, m in zip(x.shape, sizes, strict=True)]
        steps = [n for n, m in zip(x.stride(), strides, strict=True) if m is not None]
        is_trained = x.is_leaf and x.requires_grad
        autograd = x.requires_grad, x.is_leaf, is_trained and x.grad_dtype
        kind = x.dtype, x.device, torch._C._dispatch_keys(x).raw_repr()
        return kind, shape, steps, autograd, self._attributes(x)

    def _number(self, x: Any) -> int | None:
        """Tells which objects are one."""
        if type(x) in LITERALS or type(x) is tuple:
            return None
        self._alive.append(x)
        return self._numbers.setdefault(id(x), len(self._numbers))

    def _describe(self, x: Any, is_whole: bool) -> Any:
        kind = type(x)
        if kind in LITERALS:
            return x
        if kind in (tuple, list, set, frozenset, dict, slice):
            return self._container(x, is_whole)
        if isinstance(x, types.FunctionType | types.CodeType | type):
            number = self._number(x)
            if id(x) in self._drawn:
                return "again", number
            self._drawn.add(id(x))
            if isinstance(x, types.CodeType):
                self.codes.update(bodies.with_nested(x))
                return code_digest(x)
            return self._class(x) if isinstance(x, type) else self._function(x)
        parts = _parts_of(x)
        if parts is None and is_whole:
            raise Uncacheable(f"tracing takes a {kind.__qualname__} for a constant")
        return self.sketch(kind), self._describe(parts, is_whole)

    def _container(self, x: Any, is_whole: bool) -> Any:
        kind = type(x)
        items = (x.start, x.stop, x.step) if kind is slice else x.items() if kind is dict else x
        if not is_whole and len(items) > _LARGEST_SKETCH:
            return kind.__name__
        if kind in (
            set,
            frozenset,
        ):  # The order of the items, and so of their numbers, is by chance.
            alone = (Portraits(self._names)._describe(each, is_whole) for each in items)
            return kind.__name__, sorted(map(repr, alone))
        return kind.__name__, [self._describe(each, is_whole) for each in items]

    def _function(self, x: types.FunctionType) -> Any:
        cells = [bodies.contents_of(cell) for cell in x.__closure__ or ()]
        parts = x.__code__, x.__defaults__, x.__kwdefaults__, cells
        return (
            x.__globals__.get("__name__"),
            x.__qualname__,
            self.sketch(parts),
            self._attributes(x),
        )

    def _class(self, x: type) -> Any:
        if x.__flags__ & _IS_IMMUTABLE:
            return x.__module__, x.__qualname__
        return (
            x.__module__,
            x.__qualname__,
            self._attributes(x),
            self.sketch((type(x), *x.__bases__)),
        )

    def _attributes(self, x: Any) -> list[tuple[str, Any]]:
        return [
            (name, self.sketch(value))
            for name, value in list(vars(x).items())
            if name in self._names or "dynamo" in name or (name[:2] == "__" and callable(value))
            if name not in _IDLE_MARKS
        ]


def _glance(x: Any) -> Any:
    """Numbers and texts are left out, as many differ between jobs, and Dynamo guards all it uses."""
    if isinstance(x, dict) and "__name__" not in dict.keys(x):  # Dynamo adds to a module's globals.
        keys = dict.keys(x)
        return len(keys) > _LARGEST_SKETCH or [k if type(k) is str else None for k in keys]
    if isinstance(x, list | tuple | set | frozenset):
        return min(len(x), _LARGEST_SKETCH)
    return x if type(x) is bool else type(x).__name__


def _parts_of(x: Any) -> Any:
    """What settles an object's behaviour, besides its class. None if that is not known."""
    if isinstance(x, types.ModuleType):
        return x.__name__
    if isinstance(x, _KNOWN_BY_TEXT):
        return str(x)
    if isinstance(x, types.BuiltinFunctionType):
        is_free = x.__self__ is None or isinstance(x.__self__, types.ModuleType | type)
        return (x.__module__, x.__qualname__) if is_free or _is_bound_by_pybind(x) else None
    if isinstance(x, types.MethodType):
        return x.__func__, x.__self__
    if isinstance(x, staticmethod | classmethod | functools._lru_cache_wrapper):
        return x.__wrapped__
    if isinstance(x, property):
        return x.fget, x.fset, x.fdel
    if isinstance(x, functools.cached_property):
        return x.func
    if isinstance(x, functools.partial | functools.partialmethod):
        return x.func, x.args, x.keywords
    if isinstance(x, enum.Enum):
        return x.name, x.value
    if isinstance(x, logging.Logger):
        return x.name, x.getEffectiveLevel()
    if isinstance(x, re.Pattern):
        return x.pattern, x.flags
    if type(x).__module__ == "typing" or isinstance(x, types.GenericAlias | types.UnionType):
        return repr(x), typing.get_args(x)
    return () if _is_a_marker(x) else None


def _is_a_marker(x: Any) -> bool:
    """An object with no state, such as `dataclasses.MISSING`."""
    kind = type(x)
    is_plain = kind.__bases__ == (object,) and kind.__basicsize__ == Portraits.__basicsize__
    return kind is object or (is_plain and getattr(x, "__dict__", None) == {})


def _is_bound_by_pybind(x: types.BuiltinFunctionType) -> bool:
    return type(x.__self__).__name__.startswith(("PyCapsule", "pybind11"))


def magnitude(size: int) -> int:
    """A symbolic size's first value decides what is saved, so a toy run's trace suits no real job."""
    return max(size - 1, 63).bit_length()


def code_digest(code: types.CodeType) -> bytes:
    """With its file and its lines, as a stored frame has those of its ops."""
    digest = hashlib.sha256()
    for each in bodies.with_nested(code):
        place = each.co_filename, each.co_firstlineno, each.co_linetable
        text = repr(Portraits(()).whole([place, bodies.code_parts(each)]))
        digest.update(text.encode(errors="backslashreplace"))
    return digest.digest()
