"""Notes what Dynamo reads, while it traces a frame, without making a guard."""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import importlib.metadata
import importlib.util
import re
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

from torch._dynamo import variables
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.variables import builder, functions, lists, misc
from torch._guards import Source

from uopd.torch.frames.checklist import Query
from uopd.torch.frames.portraits import is_settled_by_versions
from uopd.torch.traces.store import Uncacheable

# PyTorch's functions that answer from the state of their process, and change none.
_ASKS = re.compile(r"(^|_)(is|are|has|get|current|count|enabled|available|version)(_|$)")
_LOOKS_FOR_PACKAGES = (importlib.util.find_spec, importlib.metadata.version)


class Readings:
    def __init__(self) -> None:
        self.refusal: str | None = None  # Why the frame cannot be shared.
        self.queries: list[Query] = []
        # With the attempt that read each. If an object has several, Dynamo may guard only the first.
        self.sources: dict[Source, OutputGraph] = {}
        self.identified: dict[Source, None] = {}
        self.iterated: dict[Source, None] = {}
        self.names: set[str] = set()  # Texts that may have named an attribute.
        self.ids: set[int] = set()  # What the traced code's calls of `id` gave.
        self.sourceless: dict[int, Any] = {}  # By id. No guard can lead to these, or into them.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Dynamo has no hooks for these. It traces one frame at a time, under its own lock."""
        sets = variables.sets  # Older releases lack it.
        spies: list[tuple[Any, str, Callable[..., None]]] = [
            (builder.VariableBuilder, "__call__", self._after_source),
            (builder.SourcelessBuilder, "create", self._after_sourceless),
            (variables.UserDefinedObjectVariable, "__init__", self._after_object),
            (variables.ConstantVariable, "__init__", self._after_constant),
            (variables.PythonModuleVariable, "tp_getattro_impl", self._after_module_attribute),
            (variables.TorchInGraphFunctionVariable, "call_function", self._after_call),
            (variables.SkipFunctionVariable, "call_function", self._after_call),
            (variables.PolyfilledFunctionVariable, "call_function", self._after_polyfill),
            (misc.ComptimeVariable, "call_function", self._after_comptime),
            (variables.UserDefinedClassVariable, "call_function", self._after_class_call),
            (variables.BuiltinVariable, "call_function", self._after_builtin_call),
            (variables.VariableTracker, "get_id", self._after_id),
            (sets.BaseSetVariable, "tp_iter_impl", self._after_iteration),
            (sets.BaseSetVariable, "unpack_var_sequence", self._after_iteration),
            (sets.SetVariable, "as_python_constant", self._after_iteration),
            (sets.FrozensetVariable, "as_python_constant", self._after_iteration),
            (sets.BaseSetVariable, "tp_repr_impl", self._after_iteration),
            (sets.SetVariable, "call_method", self._after_set_method),
            (lists.BaseListVariable, "call_method", self._after_list_method),
            (lists.BaseListVariable, "list_extend", self._after_extension),
            (functions, "invoke_and_store_as_constant", self._after_constant_call),
        ]
        with contextlib.ExitStack() as stack:
            for each in spies:
                stack.enter_context(self.following(*each))
            yield

    def following(self, owner: Any, name: str, spy: Callable[..., None]) -> Any:
        """A context in which `spy` gets the arguments of each call of that function, once it ends."""
        function = getattr(owner, name)

        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            try:
                return function(*args, **options)
            finally:  # The traced code may catch an error, which is then an answer too.
                try:
                    spy(*args, **options)
                except Exception as cause:  # noqa: BLE001 - No fault of a spy's may change the trace.
                    self.refuse(cause)

        return mock.patch.object(owner, name, call)

    def refuse(self, cause: Exception) -> None:
        self.refusal = self.refusal or str(cause) or repr(cause)

    def _after_source(self, maker: Any, value: Any) -> None:
        self.sources[maker.source] = maker.tx.output

    def _after_sourceless(self, tx: Any, value: Any) -> None:
        is_new, self.sourceless[id(value)] = id(value) not in self.sourceless, value
        if is_new and isinstance(value, tuple | list | set | frozenset | dict):
            for each in dict.items(value) if isinstance(value, dict) else value:
                self._after_sourceless(tx, each)

    def _after_object(self, variable: Any, *args: Any, **options: Any) -> None:
        if not variable.source:
            self.sourceless[id(variable.value)] = variable.value

    def _after_constant(self, variable: Any, value: Any = None, **options: Any) -> None:
        if type(value) is str and value.isidentifier():
            self.names.add(value)

    def _after_module_attribute(self, module: Any, tx: Any, name: str) -> None:
        if not module.source:
            self._ask(getattr, module.value, name)
        elif name not in vars(module.value):
            self._ask(hasattr, module.value, name)

    def _after_call(self, called: Any, tx: Any, args: Sequence[Any], kwargs: Any) -> None:
        function = called.value
        if isinstance(called, variables.SkipFunctionVariable):
            asks = any(function is each for each in _LOOKS_FOR_PACKAGES)
        else:
            asks = bool(_ASKS.search(getattr(function, "__name__", "")))
        if asks and _are_constant(args, kwargs):
            self._ask_with_constants(function, args, kwargs)
        elif str(getattr(function, "__module__", "")).startswith("torch.distributed"):
            raise Uncacheable(f"it calls {function.__name__}")

    def _after_polyfill(self, called: Any, tx: Any, args: Sequence[Any], kwargs: Any) -> None:
        """With constant arguments, Dynamo calls the function itself."""
        is_pure = (
            is_settled_by_versions(called.polyfill_fn.__code__) and called.fn.__module__ != "sys"
        )
        if called.can_constant_fold_through() and not is_pure and _are_constant(args, kwargs):
            self._ask_with_constants(called.fn, args, kwargs)

    def _after_comptime(self, *args: Any) -> None:
        raise Uncacheable("it runs code while it is traced, with comptime")

    def _after_class_call(self, called: Any, tx: Any, args: Sequence[Any], kwargs: Any) -> None:
        if isinstance(called.value, enum.EnumMeta):
            self._ask_with_constants(called.value, args, kwargs)

    def _after_constant_call(
        self, tx: Any, function: Any, name: str, args: Any, named: Any
    ) -> None:
        """Of a function that is marked with `assume_constant_result`."""
        self._ask_with_constants(function, args, named)

    def _after_builtin_call(self, called: Any, tx: Any, args: Sequence[Any], kwargs: Any) -> None:
        """Dynamo has Python itself compare classes, which may run a metaclass's code."""
        if called.fn is not isinstance and called.fn is not issubclass:
            return
        for base in _classes_in(args[1].as_python_constant()):
            for hook in (type(base).__instancecheck__, type(base).__subclasscheck__):
                if hasattr(hook, "__code__") and not is_settled_by_versions(hook.__code__):
                    raise Uncacheable(f"{hook.__qualname__} decides what is a {base.__name__}")
            if isinstance(base, abc.ABCMeta):
                is_class = called.fn is issubclass
                kind = args[0].as_python_constant() if is_class else args[0].python_type()
                self._ask(issubclass, kind, base)

    def _after_id(self, variable: Any, tx: Any) -> None:
        if variable.source:  # Dynamo lets no other object's id out of a trace.
            self.ids.add(id(tx.output.resolve_source_value(variable.source)))
            if isinstance(variable, variables.UserDefinedObjectVariable):
                self.identified[variable.source] = None

    def _after_iteration(self, items: Any, *args: Any) -> None:
        if items.source:
            self.iterated[items.source] = None

    def _after_set_method(self, items: Any, tx: Any, name: str, *args: Any, **named: Any) -> None:
        if name == "pop":
            self._after_iteration(items)

    def _after_list_method(self, items: Any, tx: Any, name: str, args: Any, kwargs: Any) -> None:
        if name == "extend":
            self._after_extension(items, tx, args, kwargs)

    def _after_extension(self, items: Any, tx: Any, args: Sequence[Any], kwargs: Any) -> None:
        if isinstance(args[0], variables.sets.BaseSetVariable):
            self._after_iteration(args[0])

    def _ask_with_constants(self, function: Any, args: Sequence[Any], named: Any) -> None:
        if not _are_constant(args, named):
            raise Uncacheable(f"the result of {function.__name__} is taken for a constant")
        options = {name: x.as_python_constant() for name, x in named.items()}
        self._ask(function, *[x.as_python_constant() for x in args], **options)

    def _ask(self, function: Any, /, *args: Any, **options: Any) -> None:
        if (query := Query(function, args, options)) not in self.queries:
            self.queries.append(query)


def _are_constant(args: Sequence[Any], named: dict[str, Any]) -> bool:
    return all(x.is_python_constant() for x in (*args, *named.values()))


def _classes_in(kinds: Any) -> list[Any]:
    """`kinds` is the second argument of `isinstance`."""
    origin = typing.get_origin(kinds)
    if origin in (typing.Union, types.UnionType):
        kinds = typing.get_args(kinds)
    if isinstance(kinds, tuple):
        return [kind for each in kinds for kind in _classes_in(each)]
    return [origin or kinds]
