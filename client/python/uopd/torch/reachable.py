"""Replaces the values that a function can reach for a while, and then undoes all changes to them.

A function finds its tensors in many places: its arguments, a module's parameters, an optimizer's
state, its closure and its globals. It may also store tensors there, as a cache does.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

_ABSENT = object()
_ATOMS = frozenset([int, float, bool, bytes, type(None)])
# Instances of these packages' classes hold the state of the process, and not that of a model.
_SKIPPED = (sys.stdlib_module_names - {"types", "argparse", "collections"}) | {"uopd", "grpc"}
_INSTALLED = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))

# From a tensor, a device or a string, and whether a module or the call's arguments hold it.
Replace = Callable[[Any, bool], Any]


@contextlib.contextmanager
def replaced(function: Any, arguments: Any, replace: Replace) -> Iterator[tuple[Any, Any]]:
    """Gives the function and the arguments to use in place of these."""
    with contextlib.ExitStack() as undo:
        walk = _Walk(replace, undo)
        arguments = walk.visit(arguments, is_owned=True)
        walk.finish()
        function = walk.visit(function, is_owned=False)
        walk.finish()
        yield function, arguments


class _Walk:
    def __init__(self, replace: Replace, undo: contextlib.ExitStack) -> None:
        self._replace, self._undo = replace, undo
        self._seen: dict[int, Any] = {}  # Keeps each object alive, so that its id stays its own.
        self._pending: list[tuple[Any, bool]] = []

    def visit(self, value: Any, is_owned: bool) -> Any:
        """The value to store in place of `value`. A mutable object is changed by `finish`."""
        if type(value) in _ATOMS:
            return value
        if isinstance(value, torch.Tensor | torch.device | str):
            return self._replace(value, is_owned)
        if isinstance(value, tuple):
            items = self._items(value, is_owned)
            if _same(items, value):
                return value
            return getattr(value, "_make", type(value))(items)
        if type(value) is functools.partial:
            parts = self._items((value.func, value.args, value.keywords), is_owned)
            is_same = parts[0] is value.func and parts[1] is value.args
            if not is_same:
                self.finish()  # The new partial copies the keywords.
            return value if is_same else functools.partial(parts[0], *parts[1], **parts[2])
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._pending.append((value, is_owned or isinstance(value, torch.nn.Module)))
        return value

    def finish(self) -> None:
        while self._pending:
            self._enter(*self._pending.pop())

    def _items(self, items: Iterable[Any], is_owned: bool) -> list[Any]:
        """A string in a sequence, or a key, is data and not a setting, so it is left alone."""
        return [x if isinstance(x, str) else self.visit(x, is_owned) for x in items]

    def _enter(self, value: Any, is_owned: bool) -> None:
        if isinstance(value, dict):
            base: Any = collections.OrderedDict
            base = base if isinstance(value, base) else dict
            keys, values = list(base.keys(value)), list(base.values(value))
            self._undo.callback(_set_entries, base, value, keys, values)
            values = [self.visit(x, is_owned) for x in values]
            _set_entries(base, value, self._items(keys, is_owned), values)
        elif isinstance(value, list | collections.deque):
            self._undo.callback(_set_items, value, list(value))
            _set_items(value, self._items(list(value), is_owned))
        if isinstance(value, types.MethodType):
            self._items((value.__self__, value.__func__), is_owned)
        elif isinstance(value, types.CellType):
            self._enter_attributes(value, ["cell_contents"], False)
        elif isinstance(value, types.FunctionType):
            self._enter_function(value)
        elif isinstance(value, type):
            self._enter_class(value)
        elif isinstance(value, types.ModuleType):
            if _is_users(getattr(value, "__dict__", {}).get("__file__")):
                self._enter_globals(vars(value), [x for x in vars(value) if x[:2] != "__"])
        elif _may_hold_tensors(value):
            self.visit(type(value), False)
            self.visit(getattr(value, "__dict__", None), is_owned)
            members = [x for kind in type(value).__mro__ for x in vars(kind).values()]
            slots = [x for x in members if isinstance(x, types.MemberDescriptorType)]
            names = [x.__name__ for x in slots if "__slots__" in vars(x.__objclass__)]
            self._enter_attributes(value, names, is_owned)

    def _enter_function(self, function: types.FunctionType) -> None:
        self._items(function.__closure__ or (), False)
        if _is_users(function.__code__.co_filename):
            self._enter_attributes(function, ["__defaults__", "__kwdefaults__"], False)
            self._enter_globals(function.__globals__, _names_in(function.__code__))

    def _enter_class(self, kind: type) -> None:
        for each in kind.__mro__:
            if _is_users(getattr(sys.modules.get(each.__module__), "__file__", "<interactive>")):
                for member in list(vars(each).values()):
                    method = getattr(member, "fget", None) if type(member) is property else member
                    is_wrapped = isinstance(method, staticmethod | classmethod)
                    if isinstance(method, types.FunctionType) or is_wrapped:
                        self.visit(getattr(method, "__func__", method), False)

    def _enter_globals(self, namespace: dict[str, Any], names: Iterable[str]) -> None:
        for name in names:
            value = namespace.get(name, _ABSENT)
            self._undo.callback(_set_global, namespace, name, value)
            _set_global(namespace, name, self.visit(value, False))

    def _enter_attributes(self, holder: Any, names: Iterable[str], is_owned: bool) -> None:
        for name in names:
            with contextlib.suppress(AttributeError, ValueError):  # An empty slot or cell.
                value = getattr(holder, name)
                self._undo.callback(object.__setattr__, holder, name, value)
                object.__setattr__(holder, name, self.visit(value, is_owned))


def _is_users(path: str | None) -> bool:
    """Whether code is the user's own. The globals of installed packages are not followed."""
    return path is not None and not path.startswith((*_INSTALLED, "<frozen"))


def _may_hold_tensors(value: Any) -> bool:
    module = type(value).__module__ or ""
    is_compiler = module.startswith("torch._") and not isinstance(value, torch.nn.Module)
    return module.partition(".")[0] not in _SKIPPED and not is_compiler


def _names_in(code: types.CodeType) -> list[str]:
    nested = [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return [*code.co_names, *[name for each in nested for name in _names_in(each)]]


def _same(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


def _set_entries(base: Any, target: dict[Any, Any], keys: list[Any], values: list[Any]) -> None:
    """By the methods of `base`, as a subclass such as transformers' outputs may forbid changes."""
    if not _same(keys, list(base.keys(target))):
        base.clear(target)
    for key, value in zip(keys, values, strict=True):
        if base.get(target, key, _ABSENT) is not value:
            base.__setitem__(target, key, value)


def _set_items(target: Any, items: list[Any]) -> None:
    if not _same(target, items):
        target.clear()
        target.extend(items)


def _set_global(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is _ABSENT:
        namespace.pop(name, None)
    elif namespace.get(name, _ABSENT) is not value:
        namespace[name] = value
