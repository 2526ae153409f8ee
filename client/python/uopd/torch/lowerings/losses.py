"""The negative log likelihood. PyTorch decomposes the other losses into simpler ops."""

from __future__ import annotations

import torch

from uopd.torch.expr import Expr
from uopd.torch.lowerings.indexing import checked, take_along, take_rows
from uopd.torch.lowerings.table import Call, aten, lowers

_NONE, _MEAN = 0, 1


def _targets(x: Expr, target: Expr, weight: Expr | None, ignored: int) -> tuple[Expr, Expr, Expr]:
    """Each sample's class, whether it counts and its weight, with a class axis of 1."""
    axis = min(x.rank - 1, 1)
    target = target.to(torch.int64).reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    counts = target.ne(ignored)
    target = checked(counts.where(target, 0), x.shape[axis])
    weights = x.like(1) if weight is None else take_rows(weight.to(x.dtype), target)
    return target, counts, counts.where(weights, 0)


@lowers(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(
    op: Call, x: Expr, target: Expr, weight: Expr | None, reduction: int, ignored: int
) -> tuple[Expr, Expr]:
    x, axes = x.widen(), range(x.rank)
    target, counts, weights = _targets(x, target, weight, ignored)
    losses = counts.where(-take_along(x, target, min(x.rank - 1, 1)) * weights, 0)
    if reduction == _NONE and x.rank > 1:
        return losses, x.like(0)
    total = weights.sum(axes)
    return losses.sum(axes) / total if reduction == _MEAN else losses.sum(axes), total


@lowers(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    op: Call,
    grad: Expr,
    x: Expr,
    target: Expr,
    weight: Expr | None,
    reduction: int,
    ignored: int,
    total: Expr,
) -> Expr:
    target, counts, weights = _targets(x.widen(), target, weight, ignored)
    grad = grad.widen().reshape(target.shape if reduction == _NONE else ())
    if reduction == _MEAN:
        grad /= total.widen()
    chosen = op.graph.positions(x.shape, min(x.rank - 1, 1)).eq(target)
    return (chosen & counts).where(-grad * weights, 0)
