"""What the user's functions and custom ops can do to a trace, as values for its key.

Tracing runs such code, so the key holds its bytecode and all that it refers to. Code that can reach
anything else, such as an object, a file or its process's rank, is uncacheable.
"""

from __future__ import annotations

import dis
import functools
import os
import types
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch._higher_order_ops.effects import has_effects
from torch._library.custom_ops import OPDEFS

import uopd
from uopd.torch.traces.store import Uncacheable

# Keys that list PyTorch's private state are complete only for the release that they were written for.
KNOWN_RELEASE = "2.16"
IS_KNOWN_RELEASE = torch.__version__.startswith(f"{KNOWN_RELEASE}.")
# The key has these packages' versions, which settle what their functions do.
_PACKAGES = ("torch", "uopd", "builtins", "math", "operator", "_operator")
_FOLDERS = tuple(os.path.dirname(str(package.__file__)) + os.sep for package in (torch, uopd))
# The parts of PyTorch whose functions answer from the state of their process.
_STATEFUL = {
    *("distributed", "_distributed_c10d", "_dynamo", "_inductor", "backends", "hub"),
    *("accelerator", "cuda", "mps", "mtia", "xpu"),
}
# Single functions that do so, of PyTorch's or built in.
_READS_STATE = {
    *("seed", "initial_seed", "get_rng_state", "Generator", "default_generator", "get_worker_info"),
    *("get_num_threads", "get_num_interop_threads", "get_device", "load", "from_file", "open"),
}
# Names that lead to what the bytecode does not show. A device's `index` is often the rank.
_ESCAPES = {
    *("eval", "exec", "globals", "vars", "getattr", "__import__", "id", "hash", "input"),
    *("_C", "os", "sys", "index"),
}


def is_versioned(module: str | None) -> bool:
    parts = (module or "").split(".")
    if parts[:2] == ["torch", "ops"]:  # Any package can add ops.
        return parts[2:] in (["aten"], ["prims"])
    return parts[0] in _PACKAGES and _STATEFUL.isdisjoint(parts) and parts[-1] != "config"


def reads_state(function: Any) -> bool:
    return function.__name__ in _READS_STATE


def is_library_code(function: types.FunctionType) -> bool:
    """By its file, as a user's wrapper may have taken the name of a function of PyTorch's."""
    return is_library_file(function.__code__.co_filename)


def is_library_file(path: str) -> bool:
    return path.startswith(_FOLDERS)


def function_parts(function: types.FunctionType) -> list[Any]:
    codes = list(with_nested(function.__code__))
    names = names_in(function)
    steps = [step for code in codes for step in dis.get_instructions(code)]
    imports = any(x.opname == "IMPORT_NAME" for x in steps)
    if imports or names & (_STATEFUL | _READS_STATE | _ESCAPES):
        raise Uncacheable(f"{function.__qualname__} may read the state of its process")
    loaded = sorted({x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    return [
        list(map(code_parts, codes)),
        (function.__defaults__, function.__kwdefaults__, vars(function)),
        list(map(contents_of, function.__closure__ or ())),
        {name: function.__globals__[name] for name in loaded if name in function.__globals__},
        _ops_named_by(names) if "ops" in names else [],
    ]


def contents_of(cell: types.CellType) -> list[Any]:
    """Empty if the closure's variable has yet to be assigned."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def names_in(function: types.FunctionType) -> set[str]:
    """The globals and attributes that its code mentions."""
    return {name for code in with_nested(function.__code__) for name in code.co_names}


@functools.cache
def names_reached_by(function: types.FunctionType) -> frozenset[str]:
    """What one of PyTorch's functions mentions, with those of its module that it calls or wraps."""
    found, pending = {function}, [function]
    while pending:
        each = pending.pop()
        near = [each.__globals__.get(name) for name in names_in(each)]
        near = [x for x in near if getattr(x, "__module__", None) == each.__module__]
        near += [x for cell in each.__closure__ or () for x in contents_of(cell)]
        pending += {x for x in near if isinstance(x, types.FunctionType)} - found
        found.update(pending)
    return frozenset().union(*map(names_in, found))


def replacements(names: Collection[str]) -> dict[tuple[str, str], Any]:
    """What the process has put in place of PyTorch's functions with these names, or of any method.

    Dynamo does not look into a tensor's methods, nor into functions such as the one behind
    nn.MultiheadAttention. Tracing then calls whatever it finds under each name.
    """
    methods = [
        x for x in vars(torch.Tensor) if x.startswith("__") or x in vars(torch._C.TensorBase)
    ]
    return {
        (owner.__name__, name): x
        for owner in (torch, torch.nn.functional, torch.Tensor)
        for name in sorted({*names, *methods})
        if _is_foreign(x := vars(owner).get(name))
    }


def _is_foreign(x: Any) -> bool:
    if isinstance(x, types.FunctionType):
        return not is_library_code(x)
    return isinstance(x, functools.partial | functools.partialmethod | types.MethodType)


def custom_op_parts(op: Any) -> list[Any]:
    """Its kernels are left out: a trace only calls them."""
    definition = OPDEFS.get(op._name)
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    if definition is None or is_composite or op.py_kernels or op.python_key_table:
        raise Uncacheable(f"{op} is not a plain torch.library.custom_op")
    hooks = "abstract_fn setup_context_fn backward_fn vmap_fn torch_dispatch_fns"
    rules = [getattr(definition, f"_{name}") for name in hooks.split()]
    casts = {name: value for name, value in vars(definition).items() if "autocast" in name}
    is_kept_unused = has_effects(op), op in torch.fx.node._side_effectful_functions
    return [str(op._schema), list(map(str, op.tags)), rules, casts, is_kept_unused]


def with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_nested(constant)


def code_parts(code: types.CodeType) -> list[Any]:
    """Without its file and line numbers."""
    constants = [None if isinstance(x, types.CodeType) else x for x in code.co_consts]
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return [code.co_code, getattr(code, "co_exceptiontable", b""), constants, signature, names]


def _ops_named_by(names: set[str]) -> list[Any]:
    """Those that code with these names could spell as `torch.ops.space.name`."""
    known = {tuple(x.partition(".")[0].split("::")) for x in torch._C._dispatch_get_all_op_names()}
    found = sorted(parts for parts in known if names.issuperset(parts))
    return [getattr(getattr(torch.ops, space), name) for space, name in found]
