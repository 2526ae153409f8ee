"""Shows programs, and a CPU program's kernels, in torch.profiler."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence

import torch
from torch import fx

from uopd import runtime
from uopd.torch.nodes import expected_bytes, is_view

_OPS_NAMED = 5


def program_name(nodes: Sequence[fx.Node]) -> str:
    """Its ops, those that read and write the most bytes first."""
    traffic: collections.Counter[str] = collections.Counter()
    for node in nodes:
        if hasattr(node.target, "overloadpacket") and not is_view(node):
            size = sum(map(expected_bytes, (node, *node.all_input_nodes)))
            traffic[node.target.overloadpacket.__name__] += size
    names = [name for name, _ in traffic.most_common(_OPS_NAMED)]
    return f"uopd: {', '.join(names)}{', ...' if len(traffic) > _OPS_NAMED else ''}"


@contextlib.contextmanager
def recording(name: str) -> Iterator[None]:
    """Records an event, and within it one for each CPU kernel that this thread launches."""
    record_launches = runtime.library().uopd_record_launches
    record_launches(*_event_functions())
    try:
        with torch._C._profiler._RecordFunctionFast(name):
            yield
    finally:
        record_launches(None, None)


@functools.cache
def _event_functions() -> tuple[ctypes.c_void_p, ...]:
    """PyTorch's C functions that open and close an event. They need no GIL, so never wait for it."""
    library = ctypes.CDLL(torch._C.__file__)
    functions = library.aoti_record_function_start, library.aoti_record_function_end
    return tuple(ctypes.cast(function, ctypes.c_void_p) for function in functions)
