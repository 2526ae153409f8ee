"""Allocates large CPU tensors on transparent huge pages.

malloc takes a large block fresh from the kernel each time. With 4 KiB pages, the page faults then
cost several times as much as writing the tensor. Most Linux systems give huge pages only on request.
"""

from __future__ import annotations

import ctypes
import mmap

import torch

_HUGE_PAGE_BYTES = 2 << 20
LEAST_BYTES = 2 * _HUGE_PAGE_BYTES  # A block of this size holds a huge page wherever it starts.

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Like `torch.empty_strided`. Only pages wholly inside the tensor are huge, so none is wasted."""
    x: torch.Tensor = torch._C._dynamo.guards._empty_strided_cpu(shape, strides, dtype)
    if (size := x.untyped_storage().nbytes()) >= LEAST_BYTES:
        head = -x.data_ptr() % _HUGE_PAGE_BYTES
        length = (size - head) // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
        # Failure is harmless, since small pages work too.
        _madvise(x.data_ptr() + head, length, mmap.MADV_HUGEPAGE)
    return x
