"""Lets PyTorch trace CUDA tensors for a GPU that this machine need not have."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from uopd.errors import UnsupportedError

_TORCH = Path(torch.__file__).parent
_MOST_VIRTUAL_METHODS = 128


@contextlib.contextmanager
def as_if_on_a_gpu(capability: tuple[int, int]) -> Iterator[None]:
    """Answers what tracing asks of a GPU, and moves autocast from the CPU to it."""
    if not torch.backends.cuda.is_built():
        raise UnsupportedError("to compile ahead for a GPU, install PyTorch's CUDA build")
    original, select = torch.autocast.__init__, torch._C._select_conv_backend

    @functools.wraps(original)
    def for_gpu(self: Any, device_type: str, *args: Any, **options: Any) -> None:
        original(self, "cuda" if device_type == "cpu" else device_type, *args, **options)

    def select_convolution(*args: Any, **options: Any) -> Any:
        """The choice decides the result's layout. Every GPU that uopd compiles for has cuDNN."""
        x = args[0] if args else options["input"]
        if x.is_cuda and torch.backends.cudnn.enabled and x.numel():
            return torch._C._ConvBackend.Cudnn
        return select(*args, **options)

    with contextlib.ExitStack() as stack:
        dtype = _callers_autocast_type()
        stack.enter_context(torch.autocast("cpu", enabled=False))
        for owner, name, replacement in (
            (torch.cuda.amp.common, "amp_definitely_not_available", lambda: False),
            (torch.cuda, "is_bf16_supported", lambda including_emulation=True: True),
            (torch.cuda, "get_device_capability", lambda device=None: capability),
            (torch.autocast, "__init__", for_gpu),
            (torch._C, "_select_conv_backend", select_convolution),
        ):
            stack.enter_context(mock.patch.object(owner, name, replacement))
        stack.enter_context(torch.autocast("cuda", dtype, enabled=dtype is not None))
        if not torch.cuda.is_available():
            stack.enter_context(_with_no_primary_context())
        yield


def _callers_autocast_type() -> torch.dtype | None:
    for kind in ("cuda", "cpu"):
        if torch.is_autocast_enabled(kind):
            return torch.get_autocast_dtype(kind)
    # With no GPU, PyTorch switches CUDA's autocast off but keeps its type. The default is float16.
    if not torch.cuda.is_available() and torch.get_autocast_dtype("cuda") == torch.bfloat16:
        return torch.bfloat16
    return None


@contextlib.contextmanager
def _with_no_primary_context() -> Iterator[None]:
    """Lets autograd differentiate fake CUDA tensors on a machine with no GPU.

    Its engine asks CUDA's hooks whether device 0 has a context, and they throw because there is no
    such device. Python cannot reach that call. So the hooks get a copy of their table of virtual
    methods in which `isAvailable`, which returns false, stands in for `hasPrimaryContext`.
    """
    table_address, _, patched = _hook_tables()
    original, table_address.value = table_address.value, patched
    try:
        yield
    finally:
        table_address.value = original


@functools.cache
def _hook_tables() -> tuple[ctypes.c_void_p, Any, int]:
    """The hooks' pointer to their table; and a changed copy of the table, and what points to it."""
    header = (_TORCH / "include/ATen/detail/AcceleratorHooksInterface.h").read_text()
    methods = re.findall(r"^\s*virtual [^(]*?(~?\w+)\(", header, re.MULTILINE)
    if methods[:4] != ["~AcceleratorHooksInterface", "isBuilt", "isAvailable", "hasPrimaryContext"]:
        raise UnsupportedError(f"compile_ahead needs a GPU with PyTorch {torch.__version__}")
    get_hooks = ctypes.CDLL(str(_TORCH / "lib/libtorch_cpu.so"))["_ZN2at6detail12getCUDAHooksEv"]
    get_hooks.restype = ctypes.c_void_p
    pointer = ctypes.c_void_p.from_address(get_hooks())
    # In the Itanium C++ ABI, two words come before the methods, and a destructor takes two slots.
    prefix, is_available = 2 * ctypes.sizeof(pointer), 2 + 3
    table = (ctypes.c_void_p * _MOST_VIRTUAL_METHODS)()
    ctypes.memmove(table, (pointer.value or 0) - prefix, ctypes.sizeof(table))
    table[is_available + 1] = table[is_available]
    return pointer, table, ctypes.addressof(table) + prefix
