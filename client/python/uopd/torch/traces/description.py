"""Hashes graphs and values, so that processes on different hosts and devices get equal keys."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import operator
import struct
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import fx
from torch._library.custom_ops import CustomOpDef
from torch._library.fake_class_registry import FakeScriptObject
from torch._subclasses import FakeTensor

import uopd
from uopd.torch.sizes import SYMBOLIC, Symbol
from uopd.torch.traces import bodies, sharding
from uopd.torch.traces.store import Uncacheable

_LITERALS = frozenset([type(None), bool, int, str, bytes, range, type(Ellipsis)])
_NAMED = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)
_OWN_NAMESPACES = ("aten", "prims")
# Their gradients and shapes depend on their group's size, and not on the rank within it.
_COLLECTIVES = (
    "all_reduce",
    "all_gather_into_tensor",
    "reduce_scatter_tensor",
    "all_to_all_single",
)
_COLLECTIVE_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
# All that these run is in their arguments. Others keep functions or kernels in tables of the process.
_HIGHER_ORDER_OPS = (
    *("tag_activation_checkpoint", "autograd_function_apply", "invoke_subgraph"),
    *("cond", "while_loop", "scan", "map_impl", "wrap_with_autocast", "wrap_with_set_grad_enabled"),
)
_LARGEST_CONSTANT = 1 << 24  # In bytes.


@dataclasses.dataclass
class Surroundings:
    """A process's devices and process groups. Keys and entries have only positions in these lists."""

    devices: list[torch.device] = dataclasses.field(default_factory=list)
    groups: list[str] = dataclasses.field(default_factory=list)


def position_in(known: list[Any], value: Any) -> int:
    if value not in known:
        known.append(value)
    return known.index(value)


def group_argument(node: fx.Node) -> int | None:
    """Which of a collective's positional arguments names its process group."""
    op = node.target.default if _is_collective_packet(node.target) else node.target
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in _COLLECTIVE_NAMESPACES:
        return None
    names = [argument.name for argument in op._schema.arguments[: len(node.args)]]
    position = names.index("group_name") if "group_name" in names else None
    return position if position is not None and isinstance(node.args[position], str) else None


def _is_collective_packet(target: Any) -> bool:
    is_packet = isinstance(target, torch._ops.OpOverloadPacket)
    return is_packet and target._qualified_op_name.startswith("_c10d_functional")


@functools.cache
def versions() -> str:
    """Of all the code that makes and reads entries. Ours goes by its text, so edits count."""
    sources = hashlib.sha256()
    for path in sorted(Path(uopd.__file__).parent.rglob("*.py")):
        sources.update(hashlib.sha256(path.read_bytes()).digest())
    libraries = torch.__version__, torch.version.git_version, sympy.__version__
    return " ".join([sources.hexdigest(), *libraries, sys.implementation.cache_tag])


# Unlike `str`, this shows each symbol's assumptions and all of a float's digits. Both are slow.
_text_of = functools.lru_cache(4096, typed=True)(sympy.srepr)


class Description:
    """Values are added in order. One of a kind that it does not know raises Uncacheable."""

    def __init__(self) -> None:
        self.surroundings = Surroundings()
        self.symbols: set[Symbol] = set()  # Those that have been mentioned.
        self.names: set[str] = set()  # Likewise, of ops, methods, and what functions refer to.
        self.meshes: list[Any] = []
        self.has_foreign_code = False  # A custom op, or a function of the user's.
        self._hash = hashlib.sha256()
        self._positions: dict[fx.Node, int] = {}
        self._functions: dict[int, tuple[int, Any]] = {}  # By id. The reference keeps the id taken.
        self.add(versions(), torch.compiler.config.cache_key_tag)

    def key(self) -> bytes:
        return self._hash.digest()

    def add(self, *values: Any) -> None:
        try:
            self._write(self._plain(values))
        except RecursionError:
            raise Uncacheable("a value holds itself") from None

    def add_examples(self, *examples: Any) -> None:
        """Tensors count by their layout, not by their values."""
        self._write(self._example(examples))

    def add_nodes(self, nodes: Iterable[fx.Node], example: str, as_inputs: bool = False) -> None:
        """`example` is the entry of a node's `meta` with its traced value. Names do not count."""
        for node in nodes:
            self._positions[node] = len(self._positions)
            call = () if as_inputs or node.op == "placeholder" else self._call(node)
            self._write((node.op, call, self._example(node.meta.get(example))))

    def add_module(self, module: torch.nn.Module) -> None:
        """One of Dynamo's graphs, with the bodies of its checkpoints, branches and the like."""
        for name, each in module.named_modules(remove_duplicate=False):
            if not isinstance(each, fx.GraphModule):
                raise Uncacheable(f"the graph holds a {type(each).__name__}")
            held = {*dict(each.named_parameters()), *dict(each.named_buffers())}
            rules = [each.meta.get(x) for x in ("_checkpoint_context_fn", "nested_region_config")]
            self.add(name, rules)
            self.add_nodes(each.graph.nodes, "example_value")
            self.add([(x.meta.get("custom"), x.meta.get("recompute")) for x in each.graph.nodes])
            for node in each.graph.find_nodes(op="get_attr"):
                value = operator.attrgetter(node.target)(each)
                is_input = each is module and node.target in held
                self.add(None if is_input or isinstance(value, fx.GraphModule) else value)

    def _write(self, plain: Any) -> None:
        self._hash.update(repr(plain).encode(errors="backslashreplace"))

    def _call(self, node: fx.Node) -> Any:
        args = list(node.args)
        if node.op == "call_method":
            self.names.add(node.target)
            if isinstance(getattr(args[0], "meta", {}).get("example_value"), FakeScriptObject):
                raise Uncacheable(f"the graph calls an object's {node.target}")
        if (i := group_argument(node)) is not None:
            group = torch.distributed.distributed_c10d._resolve_process_group(args[i])
            args[i] = position_in(self.surroundings.groups, args[i]), group.size()
        try:
            return self._plain((node.target, args, node.kwargs))
        except RecursionError:
            raise Uncacheable(f"{node.target} refers to a value that holds itself") from None

    def _example(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [self._example(each) for each in x]
        if not isinstance(x, torch.Tensor):
            if (mesh := sharding.as_mesh(x)) is not None:
                return self._mesh(mesh)
            return self._plain(x) if isinstance(x, (*SYMBOLIC, int, float)) else type(x).__name__
        if type(x) not in (FakeTensor, torch.Tensor, torch.nn.Parameter):
            if not sharding.is_dtensor(x):
                raise Uncacheable(f"a tensor is a {type(x).__name__}")
            layout = self._plain(sharding.layout_parts(x))
            return layout, x.requires_grad, self._example([x.device_mesh, sharding.local_part(x)])
        if x.layout != torch.strided or x.is_nested or x.is_quantized:
            raise Uncacheable("a tensor is sparse, nested or quantized")
        sizes = (*x.shape, *x.stride())
        flags = x.requires_grad, x.is_conj(), x.is_neg()
        layout = self._plain(sizes) if x._has_symbolic_sizes_strides else ["tuple", *sizes]
        return x.dtype, self._plain(x.device), flags, layout

    def _mesh(self, mesh: Any) -> Any:
        """By identity, as tracing takes one mesh's place in a graph for another's if they are one."""
        for i, known in enumerate(self.meshes):
            if known is mesh:
                return "mesh", i
        parts, equal = sharding.mesh_parts(mesh), [known == mesh for known in self.meshes]
        self.meshes.append(mesh)
        names = [group.group_name for group in mesh.get_all_groups()]
        return "mesh", parts, equal, [position_in(self.surroundings.groups, x) for x in names]

    def _plain(self, x: Any) -> Any:
        """Nested lists whose `repr` differs for values that differ."""
        kind = type(x)
        if kind in _LITERALS or kind in _NAMED:
            return x
        if kind is fx.Node:
            return "node", self._positions[x]
        if kind in (tuple, list, fx.immutable_collections.immutable_list, torch.Size):
            return ["list" if isinstance(x, list) else "tuple", *map(self._plain, x)]
        if kind in (dict, fx.immutable_collections.immutable_dict):
            return ["dict", *map(self._plain, x.items())]
        if kind is float or kind is complex:
            return kind.__name__, struct.pack("2d", x.real, x.imag)
        if kind is torch.device:
            index = None if x.index is None else position_in(self.surroundings.devices, x)
            return "device", x.type, index
        if kind in SYMBOLIC:
            expression = x.node.expr
            return int(expression) if expression.is_Integer else self._plain(expression)
        if isinstance(x, sympy.Basic):
            self.symbols |= x.free_symbols
            return "formula", _text_of(x)
        if kind is slice:
            return "slice", self._plain((x.start, x.stop, x.step))
        if kind in (set, frozenset):
            return "set", sorted(repr(self._plain(each)) for each in x)
        if isinstance(x, enum.Enum) and bodies.is_versioned(kind.__module__):
            return "enum", kind.__qualname__, x.name
        if isinstance(x, torch.Tensor):
            return "tensor", self._example(x), _digest_of_values(x)
        if sharding.is_placement(x):
            return sharding.placement_parts(x)
        if id(x) not in self._functions:
            self._functions[id(x)] = len(self._functions), x
            return "function", self._function(x)
        return "again", self._functions[id(x)][0]

    def _function(self, x: Any) -> Any:
        self.names.add(str(getattr(x, "__name__", "")))
        if sharding.is_from_local(x):
            return "from_local"
        if isinstance(x, torch._ops.HigherOrderOperator) and x.name() in _HIGHER_ORDER_OPS:
            return x.name()
        if isinstance(x, CustomOpDef):
            return self._plain(x._opoverload)
        if isinstance(x, torch._ops.OpOverloadPacket):
            if x._qualified_op_name.partition("::")[0] in _OWN_NAMESPACES:
                return str(x)
            return self._plain([getattr(x, name) for name in x.overloads()])
        if isinstance(x, torch._ops.OpOverload):
            is_collective = x.namespace in _COLLECTIVE_NAMESPACES
            is_alike = x._opname.removesuffix("_coalesced") in (
                *_COLLECTIVES,
                "wait_tensor",
                "wait_tensors",
            )
            if x.namespace in _OWN_NAMESPACES or (is_collective and is_alike):
                return str(x)
            self.has_foreign_code = True
            return self._plain(bodies.custom_op_parts(x))
        if type(x) is functools.partial:
            return "partial", self._plain((x.func, x.args, x.keywords))
        if isinstance(x, types.FunctionType):
            if not bodies.is_library_code(x):
                self.has_foreign_code = True
                self.names |= bodies.names_in(x)
                return self._plain(bodies.function_parts(x))
            self.names |= bodies.names_reached_by(x)
        if isinstance(x, types.ModuleType) and bodies.is_versioned(x.__name__):
            return "module", x.__name__
        if getattr(x, "__objclass__", None) is torch._C.TensorBase:
            return "method", x.__name__
        if isinstance(x, types.FunctionType | types.BuiltinFunctionType | type):
            # A closure has state that its name does not settle, unless its module exports it.
            home = sys.modules.get(x.__module__)
            is_named = not getattr(x, "__closure__", None) or getattr(home, x.__name__, None) is x
            if bodies.is_versioned(x.__module__) and is_named and not bodies.reads_state(x):
                # Lambdas share a name.
                line = x.__code__.co_firstlineno if isinstance(x, types.FunctionType) else None
                return x.__module__, x.__qualname__, x.__name__, line
        name = getattr(x, "__qualname__", None) or getattr(x, "__name__", type(x).__qualname__)
        raise Uncacheable(f"the graph refers to {name}, whose behaviour no key can hold")


def _digest_of_values(x: torch.Tensor) -> bytes:
    if isinstance(x, FakeTensor) or x.is_meta or x.nbytes > _LARGEST_CONSTANT:
        raise Uncacheable("a constant tensor is large, or has no values")
    values = x.detach().cpu().resolve_conj().resolve_neg().flatten()
    dense = values.clone(memory_format=torch.contiguous_format)
    return hashlib.sha256(dense.view(torch.uint8).numpy()).digest()
