"""Describes Python's objects in terms that mean the same in another process."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import hashlib
import logging
import re
import sysconfig
import threading
import types
import typing
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from uopd.torch.traces import bodies
from uopd.torch.traces.guards import magnitude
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
# Among a type's flags. The second tells if `match` takes it for a sequence or a mapping.
_IS_IMMUTABLE, _IS_A_COLLECTION = 1 << 8, 3 << 5
_PATHS = sysconfig.get_paths()
_LARGEST_SKETCH = 64  # Of a container.
# Dynamo adds the first to each parameter that it meets. The second is a function's address.
_IDLE_MARKS = ("_dynamo_static_input_type", "_torchdynamo_wrapper_id")
# Python's own code reads these of a class, or Dynamo does in its place.
_TABLES = ("__dataclass_fields__", "__match_args__", "_fields", "_field_defaults", "_member_map_")
_FSDP_STATE = "__composable_api_state_key_"
_HOOKS = ("__class__", "__class_getitem__")
# Of a metaclass or an enum. What these have done shows in the class or its members.
_WRITERS = ("__new__", "__init__", "__init_subclass__", "__prepare__", "__setattr__", "__delattr__")
_HARMLESS_NAMES = frozenset(
    [
        *("name", "value", "_name_", "_value_", "__name__", "__qualname__", "__class__"),
        *("str", "int", "float", "bool", "repr", "type", "isinstance", "NotImplemented"),
        *("lower", "upper", "format"),
    ]
)
_LABELS = ("__name__", "__module__", "__doc__", "__annotations__")  # Of a function.
# Dynamo reads these of a tensor with no guard. They count only if the code mentions them.
_TENSOR_FACTS: dict[str, Callable[[torch.Tensor], Any]] = {
    "_base": lambda x: x._base is not None and (x._base.shape, x._base.stride(), x._base.dtype),
    "_version": lambda x: x.is_inference() or x._version,
    "grad_fn": lambda x: type(x.grad_fn).__name__,
    "output_nr": lambda x: x.output_nr,
    "retains_grad": lambda x: x.retains_grad,
    "storage_offset": lambda x: x.storage_offset(),
    "untyped_storage": lambda x: x.untyped_storage().nbytes(),
}


class Portraits:
    """Its methods return nested lists, whose `repr` differs if the objects differ.

    Of attributes, these count: special methods, Dynamo's marks, and those with one of the `names`.
    """

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self.codes: set[types.CodeType] = set()  # Those that have been described.
        # The ids of objects whose sketch does not show their state.
        self.left_out: set[int] = set()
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
        glances = [(_lasting(name), _glance(y)) for name, y in _state_of(x).items()]
        return self._number(x), self.sketch(type(x)), _glance(x), glances

    def tensor(self, x: torch.Tensor, sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
        """`sizes` and `strides` are those of the trace, with None for each that is symbolic."""
        shape = [n if m is not None else -magnitude(n) for n, m in zip(x.shape, sizes, strict=True)]
        steps = [n for n, m in zip(x.stride(), strides, strict=True) if m is not None]
        is_trained = x.is_leaf and x.requires_grad
        autograd = x.requires_grad, x.is_leaf, is_trained and x.grad_dtype
        kind = x.dtype, x.device, torch._C._dispatch_keys(x).raw_repr()
        facts = [read(x) for name, read in _TENSOR_FACTS.items() if name in self._names]
        return kind, shape, steps, autograd, facts, self._attributes(x)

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
        if parts is None:
            self.left_out.add(id(x))
        return self.sketch(kind), self._describe(parts, is_whole) if parts else self._number(x)

    def _container(self, x: Any, is_whole: bool) -> Any:
        kind = type(x)
        items = (x.start, x.stop, x.step) if kind is slice else x.items() if kind is dict else x
        if not is_whole and len(items) > _LARGEST_SKETCH:
            self.left_out.add(id(x))
            return kind.__name__
        # The order of a set's items, and so of their numbers, is by chance.
        if kind in (set, frozenset):
            alone = (Portraits(self._names)._describe(each, is_whole) for each in items)
            return kind.__name__, sorted(map(repr, alone))
        return kind.__name__, [self._describe(each, is_whole) for each in items]

    def _function(self, x: types.FunctionType) -> Any:
        cells = [bodies.contents_of(cell) for cell in x.__closure__ or ()]
        parts = x.__code__, x.__defaults__, x.__kwdefaults__, cells
        home = x.__globals__.get("__name__"), globals_of(x.__code__, x.__globals__)
        labels = [getattr(x, name) for name in _LABELS if name in self._names]
        return home, x.__qualname__, self.sketch((*parts, labels)), self._attributes(x)

    def _class(self, x: type) -> Any:
        name = x.__module__, x.__qualname__
        as_a_tree = self.sketch(tuple(pytree.SUPPORTED_NODES.get(x, ())))
        if x.__flags__ & _IS_IMMUTABLE:
            return name, as_a_tree
        family = self.sketch((type(x), *x.__bases__)), x.__flags__ & _IS_A_COLLECTION
        return name, as_a_tree, self._attributes(x), family, self._globals_of_hooks(x)

    def _globals_of_hooks(self, x: type) -> Any:
        """Dynamo has Python run some special methods, and so does not see what they read."""
        is_native = issubclass(x, enum.Enum | type)
        names = [name for name in vars(x) if name[:2] == "__"] if is_native else _HOOKS
        members = [vars(x).get(name) for name in names if name not in _WRITERS]
        hooks = [getattr(each, "__func__", getattr(each, "fget", each)) for each in members]
        return [
            _constants_read_by(hook)
            for hook in hooks
            if isinstance(hook, types.FunctionType) and not is_settled_by_versions(hook.__code__)
        ]

    def _attributes(self, x: Any) -> list[Any]:
        """Of those that do not count, it has the names. Python adds special ones when asked."""
        return [
            (name, self.sketch(value)) if self._counts(name, value) else name
            for name, value in list(vars(x).items())
            if name not in _IDLE_MARKS and (name[:2] != "__" or self._counts(name, value))
        ]

    def _counts(self, name: str, value: Any) -> bool:
        is_method = name[:2] == "__" and (callable(value) or name in _HOOKS)
        return is_method or name in self._names or name in _TABLES or "dynamo" in name


def globals_of(code: types.CodeType, module: dict[str, Any]) -> list[str]:
    """Dynamo does not guard that a global is absent, as where the code means a built-in function."""
    return [name for each in bodies.with_nested(code) for name in each.co_names if name in module]


def _constants_read_by(hook: types.FunctionType) -> dict[str, Any]:
    """Its globals and its closure. Raises Uncacheable if it may read anything else that can differ."""
    names = bodies.names_in(hook)
    read = {name: hook.__globals__[name] for name in sorted(names) if name in hook.__globals__}
    for name, cell in zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True):
        read |= {} if name == "__class__" else {name: cell.cell_contents}
    if names - read.keys() - _HARMLESS_NAMES or not LITERALS.issuperset(map(type, read.values())):
        raise Uncacheable(f"Dynamo does not see what {hook.__qualname__} reads")
    return read


def _state_of(x: Any) -> dict[str, Any]:
    """An instance's own attributes. It runs none of the class's code."""
    if isinstance(x, _DRAWN_ELSEWHERE):
        return {}
    if isinstance(x, threading.local):
        return threading.local.__getattribute__(x, "__dict__")
    state = dict(object.__getattribute__(x, "__dict__")) if type(x).__dictoffset__ else {}
    for kind in type(x).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    state[name] = slot.__get__(x)
    return state


def _lasting(name: Any) -> Any:
    """FSDP ends the names of its attributes with a random text."""
    return _FSDP_STATE if type(name) is str and name.startswith(_FSDP_STATE) else name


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
    if isinstance(x, property | types.DynamicClassAttribute):
        return x.fget, x.fset, x.fdel
    if isinstance(x, functools.cached_property):
        return x.func
    if isinstance(x, functools.partial | functools.partialmethod):
        return x.func, x.args, x.keywords
    if isinstance(x, enum.Enum):
        return {name: value for name, value in vars(x).items() if name != "__objclass__"}
    if isinstance(x, dataclasses.Field):
        parts = {name: getattr(x, name) for name in x.__slots__}
        return parts | {"_field_type": repr(parts["_field_type"])}
    if isinstance(x, types.MappingProxyType):
        return dict(x)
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


def is_settled_by_versions(code: types.CodeType) -> bool:
    """Whether it is PyTorch's or Python's own."""
    path = code.co_filename
    is_installed = path.startswith((_PATHS["purelib"], _PATHS["platlib"]))
    is_standard = path.startswith((_PATHS["stdlib"], "<frozen ")) and not is_installed
    return is_standard or bodies.is_library_file(path)


def code_digest(code: types.CodeType) -> bytes:
    """With its file and its lines, as a stored frame has those of its ops."""
    digest = hashlib.sha256()
    for each in bodies.with_nested(code):
        place = each.co_filename, each.co_firstlineno, each.co_linetable
        text = repr(Portraits(()).whole([place, bodies.code_parts(each)]))
        digest.update(text.encode(errors="backslashreplace"))
    return digest.digest()
