"""Runs programs on PyTorch's own threads.

Those spin for milliseconds after each eager op, so a second pool would find the cores taken.
"""

import ctypes
import functools

import torch

from uopd.runtime import Threads


def pytorch_threads() -> Threads:
    return Threads(torch.get_num_threads(), _openmp_team())


@functools.cache
def _openmp_team() -> int | None:
    """The GOMP_parallel that PyTorch is linked with, if it uses OpenMP."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value
