"""Matrix products."""

from __future__ import annotations

from uopd.torch.expr import Expr, Operand
from uopd.torch.lowerings.table import Call, aten, lowers


def product(a: Expr, b: Expr) -> Expr:
    """Of the last two axes; the others broadcast."""
    terms = a.widen().unsqueeze(-2) * transposed(b.widen()).unsqueeze(-3)
    return terms.sum([-1]).reshape(terms.shape[:-1])


def transposed(x: Expr) -> Expr:
    return x.move_axis(-1, -2)


@lowers(aten.mm.default, aten.bmm.default, aten.mv, aten.dot)
def matmul(op: Call, a: Expr, b: Expr) -> Expr:
    return product(a, b) if b.rank > 1 else (a.widen() * b.widen()).sum([-1]).reshape(op.shape)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def add_matmul(op: Call, x: Expr, a: Expr, b: Expr, beta: Operand = 1, alpha: Operand = 1) -> Expr:
    result = matmul(op, a, b)
    result = result if alpha == 1 else result * alpha
    if beta == 0:  # Even a NaN in x is then ignored.
        return result
    return result + (x.widen() if beta == 1 else x.widen() * beta)
