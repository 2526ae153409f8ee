"""The ops that PyTorch rewrites as simpler ones while it traces.

That is slower than a lowering, and hides structure, so an op that has one is never decomposed.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._C import DispatchKey
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from uopd.torch import (
    attention_dropout,
    composites,
    fused_layers,
    pdist,
    resizing,
    seeded_dropout,
    value_checks,
)
from uopd.torch.lowerings import find_lowering, small_matrices

# Those of the core ATen set, and beyond it, that have no lowering here.
_ALSO = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    _fused_rms_norm _fused_rms_norm_backward
    as_strided_copy batch_norm_backward bucketize
    dist elu leaky_relu narrow_copy permute_copy
    ldexp rrelu_with_noise_backward
    tril_indices triu_indices unbind_copy view_copy
"""


@functools.cache
def decompositions() -> dict[Any, Any]:
    also = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO.split()])
    table = {**_core_aten_decompositions_post_autograd(), **also}
    kept = {op: rewrite for op, rewrite in table.items() if find_lowering(op) is None}
    for family in (
        attention_dropout,
        fused_layers,
        pdist,
        resizing,
        seeded_dropout,
        value_checks,
    ):
        kept |= family.DECOMPOSITIONS
    kept[torch.ops.aten._conj.default] = _conjugate_of_a_number
    kept[torch.ops.aten.fractional_max_pool2d_backward.default] = _fractional_pool_backward
    kept[torch.ops.aten.fractional_max_pool3d_backward.default] = _fractional_pool_backward
    for op in (torch.ops.aten._linalg_det.default, torch.ops.aten._linalg_slogdet.default):
        kept[op] = functools.partial(_determinant_of_the_transpose, op)
    return value_checks.with_checks(kept)


def _determinant_of_the_transpose(op: Any, a: Any) -> Any:
    """Eager factorizes the transpose of a contiguous matrix, and its gradient counts on that.

    A lowering sees no strides, so it is given the matrix to factorize.
    """
    is_contiguous = torch._prims_common.is_contiguous_or_false
    if small_matrices.is_small(a) and is_contiguous(a) and not is_contiguous(a.mT):
        return op(a.mT)
    return NotImplemented


def _fractional_pool_backward(grad: Any, x: Any, size: Any, counts: Any, indices: Any) -> Any:
    """PyTorch cannot trace the 3-D op with symbolic sizes."""
    planes, grad, indices = (each.flatten(-len(counts)) for each in (x, grad, indices))
    return grad.new_zeros(planes.shape).scatter_add(-1, indices, grad).view(x.shape)


def _conjugate_of_a_number(x: Any) -> Any:
    """The gradient of `z * 1j` has one. As a node, it would be a view of no tensor."""
    if isinstance(x, torch.Tensor):
        return NotImplemented
    return torch.scalar_tensor(x.conjugate(), dtype=torch.complex128, device="cpu")


def own_decompositions_first() -> contextlib.AbstractContextManager[None]:
    """PyTorch decomposes a few ops before it consults a backend's table. This has it use ours."""
    table, composite = decompositions(), DispatchKey.CompositeImplicitAutograd
    own = {*resizing.DECOMPOSITIONS, *value_checks.DECOMPOSITIONS, *value_checks.CHECKS}
    kernels = {
        (op, key): table[op]
        for op in table.keys() & own
        for key in (DispatchKey.Autograd, composite)
        if key in op.py_kernels or (key == composite and op.has_kernel_for_dispatch_key(key))
    }
    return python_kernels(kernels | composites.KERNELS | value_checks.KERNELS)


@contextlib.contextmanager
def python_kernels(kernels: dict[tuple[Any, DispatchKey], Any]) -> Iterator[None]:
    """Only tracing uses an op's Python kernels, and Dynamo traces in one thread at a time."""
    replaced = [(op, key, op.py_kernels.get(key)) for op, key in kernels]
    try:
        for (op, key), kernel in kernels.items():
            _set_python_kernel(op, key, kernel)
        yield
    finally:
        for op, key, original in replaced:
            _set_python_kernel(op, key, original)


def _set_python_kernel(op: Any, key: DispatchKey, kernel: Any) -> None:
    if kernel is None:
        del op.py_kernels[key]
    else:
        op.py_kernels[key] = kernel
    op._dispatch_cache.clear()


@contextlib.contextmanager
def unrolled_recurrence(module: fx.GraphModule) -> Iterator[None]:
    """Has recurrent layers traced a step at a time. oneDNN's and cuDNN's ops hide their state."""
    layers = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
    is_recurrent = any(node.target in layers for node in module.graph.nodes)
    is_recurrent |= any(isinstance(each, torch.nn.RNNBase) for each in module.modules())
    with contextlib.ExitStack() as restore:
        for library in (torch.backends.mkldnn, torch.backends.cudnn) if is_recurrent else ():
            restore.callback(setattr, library, "enabled", library.enabled)
            library.enabled = False
        yield
