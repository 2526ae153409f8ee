"""Scaled dot-product attention without dropout, under each name that PyTorch picks for a device."""

from __future__ import annotations

from typing import Any

from uopd.errors import UnsupportedError
from uopd.torch import movement
from uopd.torch.attention import KERNELS, Algebra, Attention, arguments_by_name
from uopd.torch.expr import Expr
from uopd.torch.lowerings.matmul import product, transposed
from uopd.torch.lowerings.normalization import masked_softmax
from uopd.torch.lowerings.table import Call, lowers

_EXPRS = Algebra(
    product=product,
    transposed=transposed,
    sum=lambda x, dim: x.sum([dim]),
    where=Expr.where,
    softmax=lambda x: masked_softmax(x, -1),
    positions=lambda x, dim: x.graph.positions(x.shape, dim),
    number=Expr.like,
)


def _attention(kernel: Any, given: dict[str, Any]) -> Attention:
    if given["dropout_p"]:
        raise UnsupportedError("with dropout")
    if given.get("return_debug_mask"):
        raise UnsupportedError("with a debug mask")
    return Attention.of_kernel(_EXPRS, kernel, given)


def _register(kernel: Any, backward_kernel: Any) -> None:
    @lowers(kernel)
    def forward(op: Call, *args: Any, **options: Any) -> list[Expr | None]:
        """Nothing reads the results after the first two."""
        output, log_total = _attention(kernel, arguments_by_name(kernel, args, options)).forward()
        if (kept := op.results[1]) is not None:  # Some kernels round its length up.
            log_total = movement.place(log_total, 2, 0, kept.shape[2])
        return [output, log_total, *[None] * (len(op.results) - 2)]

    @lowers(backward_kernel)
    def backward(op: Call, grad: Expr, *args: Any, **options: Any) -> list[Expr]:
        given = arguments_by_name(backward_kernel, (grad, *args), options)
        attention = _attention(backward_kernel, given)
        return attention.backward(grad, given["out"], given["logsumexp"])[: len(op.results)]


for _kernels in KERNELS.items():
    _register(*_kernels)
