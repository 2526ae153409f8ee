"""Ops whose C++ reads a tensor's values, so that PyTorch cannot trace them and breaks the graph.

These forms have the same results, and shapes that do not depend on data.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from uopd.torch.value_checks import require

aten = torch.ops.aten

_KEY = DispatchKey.CompositeImplicitAutograd
_NONE, _MEAN = 0, 1


@torch.library.custom_op("uopd::ctc_loss", mutates_args=())
def _ctc_kernels(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    zero_infinity: bool,
    with_gradient: bool,
) -> tuple[Tensor, Tensor]:
    """Each sample's loss and its gradient, from PyTorch's kernels.

    Those loop over the frames, where a program would need a kernel for each. The table that they
    pass between them is as wide as the longest target, so it stays out of the graph.
    """
    targets = targets.to(log_probs.device, torch.int64)
    given = log_probs, targets, input_lengths, target_lengths
    losses, table = aten._ctc_loss.Tensor(*given, blank, zero_infinity)
    if not with_gradient:
        return losses, log_probs.new_empty(0)
    ones = torch.ones_like(losses)
    gradient = aten._ctc_loss_backward.Tensor(ones, *given, losses, table, blank, zero_infinity)
    return losses, gradient.contiguous()


@_ctc_kernels.register_fake
def _ctc_shapes(log_probs: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    with_gradient = args[-1]
    gradient = log_probs.new_empty(log_probs.shape if with_gradient else 0)
    return log_probs.new_empty(log_probs.shape[1]), gradient


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    given = targets, input_lengths, target_lengths, blank
    may_use_cudnn = log_probs.is_cuda and targets.dtype == torch.int32 and targets.dim() == 1
    if may_use_cudnn or log_probs.dim() not in (2, 3):
        return aten.ctc_loss.Tensor._op_dk(_KEY, log_probs, *given, reduction, zero_infinity)
    batch = log_probs if log_probs.dim() == 3 else log_probs.unsqueeze(1)
    with_gradient = batch.requires_grad and torch.is_grad_enabled()
    losses, gradient = _ctc_kernels(batch.detach(), *given, zero_infinity, with_gradient)
    if with_gradient:
        values, losses = losses, (batch * gradient).sum((0, 2))
        with torch.no_grad():  # This replaces the values and keeps the gradient.
            losses.copy_(values)
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == _MEAN:
        return (losses / target_lengths.to(losses).reshape(-1).clamp(min=1)).mean()
    if reduction == _NONE:
        return losses if batch is log_probs else losses.squeeze(0)
    return losses.sum()


def _covariance(
    x: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    rows = torch.atleast_2d(x)
    count = rows.shape[-1]
    given = {"fweights": fweights, "aweights": aweights}
    factors = {name: each for name, each in given.items() if each is not None}
    for name, each in factors.items():
        require(each >= 0, f"cov(): {name} cannot be negative")
    if not factors:
        centered = rows - rows.sum(1, keepdim=True) / count
        return (centered @ centered.mH / torch.sym_max(count - correction, 0)).squeeze()
    first, *rest = factors.values()
    weights = first * rest[0] if rest else first
    total = weights.sum()
    require(total != 0, "cov(): weights sum to zero, can't be normalized")

    def mean(y: Tensor) -> Tensor:
        if count == 1:  # This must be exact, or rounding would turn 0 / 0 into a number.
            return y * (weights / total)
        return (y * weights).sum(-1, keepdim=True) / total

    centered = rows - mean(rows)
    lost = 1 if aweights is None or not correction else mean(aweights).sum()
    freedom = (total - correction * lost).clamp(min=0)
    return (centered @ (centered * weights).mH / freedom).squeeze()


# With lists for its lengths, the CTC loss keeps its graph break, or each batch would be traced anew.
KERNELS = {(aten.ctc_loss.Tensor, _KEY): _ctc_loss, (aten.cov.default, _KEY): _covariance}
