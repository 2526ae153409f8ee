"""Eager's checks of tensors' values, for the ops whose decompositions leave them out.

A lowering makes its own, with Graph.refuse. Checks that need no values are eager_check's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

aten = torch.ops.aten

Decomposition = Callable[..., Any]


def require(holds: Tensor, message: str) -> None:
    aten._assert_async.msg(holds.all(), message)


@torch.library.custom_op("uopd::check_factorization", mutates_args=())
def _check_factorization(info: Tensor, name: str, is_matrix: bool) -> Tensor:
    """Raises LinAlgError, which an assertion cannot. Otherwise its result is true."""
    aten._linalg_check_errors(info, name, is_matrix=is_matrix)
    return info.new_ones((), dtype=torch.bool)


@_check_factorization.register_fake
def _check_factorization_shape(info: Tensor, name: str, is_matrix: bool) -> Tensor:
    return info.new_empty((), dtype=torch.bool)


def _linalg_errors(info: Tensor, name: str, *, is_matrix: bool) -> None:
    """PyTorch traces its own check with a token, which no program can take."""
    if is_traceable_wrapper_subclass(info) or is_functorch_wrapped_tensor(info):
        with torch._C._AutoDispatchBelowAutograd():  # These have rules only for PyTorch's check.
            return aten._linalg_check_errors(info, name, is_matrix=is_matrix)
    # The assertion keeps the check from being removed as dead code.
    return aten._assert_async.msg(_check_factorization(info, name, is_matrix), f"{name} failed")


def _probabilities(decompose: Decomposition, x: Tensor, target: Tensor, *args: Any) -> Any:
    for name, each in (("input", x), ("target", target)):
        require((each >= 0) & (each <= 1), f"all elements of {name} should be between 0 and 1")
    return decompose(x, target, *args)


def _index_from_zero(
    decompose: Decomposition, x: Tensor, dim: int, index: Tensor, *args: Any, **options: Any
) -> Any:
    """These ops become `index_put`, which would count a negative index from the end."""
    length = x.shape[dim] if x.dim() else 1
    return decompose(x, dim, index.masked_fill(index < 0, length), *args, **options)


def _index_from_either_end(
    decompose: Decomposition, x: Tensor, dim: int, index: Tensor, value: Any
) -> Any:
    """`index_fill` becomes `index_copy`, but unlike it takes negative indices."""
    length = x.shape[dim] if x.dim() else 1
    return decompose(x, dim, torch.where(index < 0, index + length, index), value)


def _unpooling(decompose: Decomposition, x: Tensor, index: Tensor, size: Any, *args: Any) -> Any:
    area = size[-1] * size[-2] * (size[0] if len(size) == 3 else 1)
    require((index >= 0) & (index < area), "Found an invalid max index")
    return decompose(x, index, size, *args)


def _labels(decompose: Decomposition, x: Tensor, target: Tensor, *args: Any) -> Any:
    classes = x.shape[-1] if x.dim() else 1
    require((target >= -1) & (target < classes), "argument #2 'target' is out of range")
    return decompose(x, target, *args)


def _one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch 2.11 traces this without its checks."""
    classes = x.max().item() + 1 if num_classes == -1 else num_classes
    require(x >= 0, "Class values must be non-negative.")
    require(x < classes, "Class values must be smaller than num_classes.")
    return (x.unsqueeze(-1) == torch.arange(classes, device=x.device)).long()


CHECK_FACTORIZATION = torch.ops.uopd.check_factorization.default
KERNELS = {(aten._linalg_check_errors.default, DispatchKey.AutogradCPU): _linalg_errors}
DECOMPOSITIONS = {aten.one_hot.default: _one_hot}
CHECKS: dict[Any, Callable[..., Any]] = {
    aten.binary_cross_entropy.default: _probabilities,
    aten.index_add.default: _index_from_zero,
    aten.index_copy.default: _index_from_zero,
    aten.index_fill.int_Scalar: _index_from_either_end,
    aten.index_fill.int_Tensor: _index_from_either_end,
    aten.max_unpool2d.default: _unpooling,
    aten.max_unpool3d.default: _unpooling,
    aten.multilabel_margin_loss_forward.default: _labels,
}


def with_checks(table: Mapping[Any, Decomposition]) -> dict[Any, Decomposition]:
    """An op that is not in the table runs in eager, which checks it."""
    return {
        op: functools.partial(CHECKS[op], decompose) if op in CHECKS else decompose
        for op, decompose in table.items()
    }
