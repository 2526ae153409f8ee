"""Pickles FX graphs with their traced values, for a process with other devices and process groups.

PyTorch's GraphPickler keeps a whole ShapeEnv and a fake tensor for each node. Here the graphs get a
ShapeEnv of their own, and nodes whose results are laid out alike share one fake tensor.
"""

from __future__ import annotations

import contextlib
import contextvars
import enum
import functools
import io
import operator
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._library.fake_class_registry import FakeScriptObject
from torch._subclasses import FakeTensor, FakeTensorMode
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from uopd.torch.nodes import expected_value
from uopd.torch.sizes import SYMBOLIC, Symbol
from uopd.torch.traces import sharding
from uopd.torch.traces.description import Surroundings, group_argument, position_in
from uopd.torch.traces.store import Uncacheable

# Of a node's `meta`, these entries are kept, and those with a value of one of these types.
_KEPT_ENTRIES = ("val", "unbacked_bindings")
_KEPT_TYPES = (bool, int, str, enum.Enum, torch._ops.OpOverload)


def dumps(value: Any, surroundings: Surroundings) -> bytes:
    """Adds the devices and groups that `surroundings` lacks. Raises Uncacheable."""
    file = io.BytesIO()
    try:
        with unset_fake_temporarily():
            _Pickler(file, surroundings).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise Uncacheable(f"it cannot be pickled: {error}") from error
    return file.getvalue()


def loads(data: bytes, surroundings: Surroundings) -> Any:
    """Runs code that `data` names, so that must come from this process's own identity."""
    token = _loading.set(_Loading(surroundings))
    try:
        with unset_fake_temporarily():
            return pickle.loads(data)
    finally:
        _loading.reset(token)


class _Group(NamedTuple):
    name: str


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, surroundings: Surroundings) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._surroundings = surroundings

    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, fx.Node):
            args: list[Any] = list(x.args)
            if (i := group_argument(x)) is not None:
                args[i] = _Group(args[i])
            return _node, (x.graph, x.op, x.target, tuple(args), x.kwargs, x.name, _meta_of(x))
        if isinstance(x, torch.Tensor):
            return _reduce_tensor(x)
        if isinstance(x, SYMBOLIC):
            env, expression = x.node.shape_env, x.node.expr
            symbols = {
                symbol: (env.var_to_range[symbol], env.backed_var_to_val.get(symbol))
                for symbol in expression.free_symbols
            }
            return _number, (type(x), expression, x.node.pytype, x.node.hint, symbols)
        if isinstance(x, torch.device) and x.index is not None:
            return _device, (position_in(self._surroundings.devices, x),)
        if isinstance(x, _Group):
            return _group, (position_in(self._surroundings.groups, x.name),)
        if isinstance(x, torch._ops.HigherOrderOperator):
            return _op, (f"{x.namespace}.{x.name()}",)
        if isinstance(x, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return _op, (str(x),)
        if isinstance(x, types.FunctionType) and _is_exported(x):
            return x.__name__
        if isinstance(x, fx.Graph):
            return fx.Graph, ()
        if isinstance(x, fx.GraphModule):
            # Each node adds itself to the graph as it is loaded, after those that it refers to.
            nodes = list(x.graph.nodes)
            names = [node.target for node in nodes if node.op in ("get_attr", "call_module")]
            return _module, (x.graph, nodes, {name: operator.attrgetter(name)(x) for name in names})
        sharding.check_storable(x)
        return NotImplemented


def _is_exported(function: types.FunctionType) -> bool:
    """Pickle goes by the qualified name, which for such as `F.max_pool2d` is that of a closure."""
    return getattr(sys.modules.get(function.__module__), function.__name__, None) is function


def _meta_of(node: fx.Node) -> dict[str, Any]:
    meta = {
        name: value
        for name, value in node.meta.items()
        if name in _KEPT_ENTRIES or (isinstance(value, _KEPT_TYPES) and name != "stack_trace")
    }
    if isinstance(meta.get("val"), FakeScriptObject):  # Such as a mesh, which each call passes.
        del meta["val"]
    if origins := node.meta.get("fwd_source_fn_stack"):
        meta["fwd_source_fn_stack"] = [(name, None) for name, _ in origins]
    return meta


def _reduce_tensor(x: torch.Tensor) -> Any:
    if type(x) not in (FakeTensor, torch.Tensor) or x.layout != torch.strided or x.is_nested:
        raise Uncacheable(f"a tensor is sparse, nested or a {type(x).__name__}")
    if isinstance(x, FakeTensor):
        layout = tuple(x.shape), x.stride(), x.storage_offset()
        return _fake_tensor, (*layout, x.dtype, x.device, x.is_conj(), x.is_neg())
    return NotImplemented if x.is_cpu else (_on_device, (x.cpu(), x.device))


class _Loading:
    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.numbers: dict[Any, Any] = {}
        self.tensors: dict[Any, torch.Tensor] = {}

    @functools.cached_property
    def mode(self) -> Any:
        return FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)


_loading: contextvars.ContextVar[_Loading] = contextvars.ContextVar("loading")


def _device(position: int) -> torch.device:
    return _loading.get().surroundings.devices[position]


def _group(position: int) -> str:
    return _loading.get().surroundings.groups[position]


def _op(path: str) -> Any:
    return operator.attrgetter(path)(torch.ops)


def _on_device(x: torch.Tensor, device: torch.device) -> torch.Tensor:
    return x.to(device)


def _node(
    graph: fx.Graph, op: str, target: Any, args: Any, options: Any, name: str, meta: dict[str, Any]
) -> fx.Node:
    node = graph.create_node(op, target, args, options, name)
    node.meta = meta
    return node


def _module(graph: fx.Graph, nodes: Sequence[fx.Node], held: dict[str, Any]) -> fx.GraphModule:
    return _LazyGraphModule(held, graph)  # Its Python code is seldom needed.


def _number(kind: Any, formula: Any, pytype: type, hint: Any, symbols: dict[Symbol, Any]) -> Any:
    loading = _loading.get()
    if (kind, formula) not in loading.numbers:
        env = loading.mode.shape_env
        for symbol, (known, value) in symbols.items():
            env.var_to_range[symbol] = known
            env.backed_var_to_val.update({} if value is None else {symbol: value})
        loading.numbers[kind, formula] = kind(SymNode(formula, env, pytype, hint))
    return loading.numbers[kind, formula]


def _fake_tensor(
    shape: Any, strides: Any, offset: Any, dtype: Any, device: Any, is_conj: bool, is_neg: bool
) -> torch.Tensor:
    loading = _loading.get()
    sizes = [x if isinstance(x, int) else x.node.expr for x in (*shape, *strides, offset)]
    if (key := (*sizes, dtype, device, is_conj, is_neg)) not in loading.tensors:
        # The meta device is many times faster than fake tensors, but takes no size that data decides.
        is_known = None not in map(expected_value, (*shape, *strides, offset))
        mode = contextlib.nullcontext() if is_known else loading.mode
        with mode, loading.mode.shape_env.suppress_guards(), torch.inference_mode(False):
            where = "meta" if is_known else device
            x = torch.empty_strided(shape, strides, dtype=dtype, device=where)
            if sizes[-1] != 0:
                length = offset + x.untyped_storage().nbytes() // dtype.itemsize
                x = x.new_empty([length]).as_strided(shape, strides, offset)
            x = FakeTensor(loading.mode, x, device) if is_known else x
        torch._C._set_conj(x, is_conj)
        torch._C._set_neg(x, is_neg)
        loading.tensors[key] = x
    return loading.tensors[key]
