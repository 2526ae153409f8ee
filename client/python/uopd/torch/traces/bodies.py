"""What the user's functions and custom ops can do to a trace, as values for its key.

Tracing runs such code, so the key holds its bytecode and all that it refers to. Code that can reach
anything else, such as an object, a file or its process's rank, is uncacheable.
"""

from __future__ import annotations

import dis
import os
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS

import uopd
from uopd.torch.traces.store import Uncacheable

# The key has these packages' versions, which settle what their functions do.
_PACKAGES = ("torch", "uopd", "builtins", "math", "operator", "_operator")
_FOLDERS = tuple(os.path.dirname(str(package.__file__)) + os.sep for package in (torch, uopd))
# The parts of PyTorch whose functions answer from the state of their process.
_STATEFUL = {"distributed", "_distributed_c10d", "_dynamo", "cuda", "accelerator", "backends"}
_ESCAPES = {"open", "eval", "exec", "globals", "vars", "getattr", "__import__", "id", "hash"}


def is_versioned(module: str | None) -> bool:
    parts = (module or "").split(".")
    return parts[0] in _PACKAGES and _STATEFUL.isdisjoint(parts)


def is_library_code(function: types.FunctionType) -> bool:
    """By its file, as a user's wrapper may have taken the name of a function of PyTorch's."""
    return function.__code__.co_filename.startswith(_FOLDERS)


def function_parts(function: types.FunctionType) -> list[Any]:
    codes = list(_with_nested(function.__code__))
    names = {name for code in codes for name in code.co_names}
    steps = [step for code in codes for step in dis.get_instructions(code)]
    if names & (_STATEFUL | _ESCAPES) or any(x.opname == "IMPORT_NAME" for x in steps):
        raise Uncacheable(f"{function.__qualname__} may read the state of its process")
    loaded = sorted({x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    return [
        list(map(_code_parts, codes)),
        (function.__defaults__, function.__kwdefaults__, vars(function)),
        [cell.cell_contents for cell in function.__closure__ or ()],
        {name: function.__globals__[name] for name in loaded if name in function.__globals__},
        _ops_named_by(names) if "ops" in names else [],
    ]


def custom_op_parts(op: Any) -> list[Any]:
    """Its kernels are left out: a trace only calls them."""
    definition = OPDEFS.get(op._name)
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    if definition is None or is_composite or op.py_kernels or op.python_key_table:
        raise Uncacheable(f"{op} is not a plain torch.library.custom_op")
    hooks = "abstract_fn setup_context_fn backward_fn vmap_fn torch_dispatch_fns"
    rules = [getattr(definition, f"_{name}") for name in hooks.split()]
    casts = {name: value for name, value in vars(definition).items() if "autocast" in name}
    return [str(op._schema), list(map(str, op.tags)), rules, casts]


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


def _code_parts(code: types.CodeType) -> list[Any]:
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
