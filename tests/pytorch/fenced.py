"""Tensors that end where unmapped memory begins, so that touching a byte too many is a crash."""

import contextlib
import ctypes
import mmap
from unittest import mock

import torch

from uopd.torch.launch import CpuLauncher
from uopd.torch.movement import span

_FENCE_BYTES = 1 << 26


def allocate(shape, strides, dtype):
    size = span(shape, strides) * dtype.itemsize
    if not size:
        return torch.empty_strided(shape, strides, dtype=dtype)
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, end + _FENCE_BYTES, mmap.MAP_PRIVATE)
    flat = torch.frombuffer(memory, dtype=dtype, count=size // dtype.itemsize, offset=end - size)
    fence = ctypes.c_void_p(flat.data_ptr() + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(_FENCE_BYTES), 0) == 0
    return flat.as_strided_(shape, strides)


def copy_of(x):
    if x.layout != torch.strided or not x.numel():
        return x
    copy, length = allocate(x.shape, x.stride(), x.dtype), span(x.shape, x.stride())
    copy.as_strided([length], [1]).copy_(x.detach().as_strided([length], [1]))
    return copy.requires_grad_(x.requires_grad)


@contextlib.contextmanager
def outputs():
    """Fences all that compiled programs write."""
    with mock.patch.object(CpuLauncher, "allocate", staticmethod(allocate)):
        yield
