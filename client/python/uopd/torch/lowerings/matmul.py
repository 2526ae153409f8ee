"""Matrix products, and triangular systems."""

from __future__ import annotations

from typing import Any

from uopd.errors import UnsupportedError
from uopd.torch.expr import Expr, Operand, broadcast, compute_type
from uopd.torch.lowerings import small_matrices
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.sizes import constants

_LARGEST_SOLVED = 128


def wide_products(a: Expr, b: Expr) -> Expr:
    """The terms of a contraction.

    Tensor cores need 16-bit factors to be widened last of all. Before the broadcast, the compiler
    would store a computed factor already widened.
    """
    if a.dtype != compute_type(a.dtype):
        shape = broadcast(a.shape, b.shape)
        a, b = a.expand(shape), b.expand(shape)
    return a.widen() * b.widen()


def product(a: Expr, b: Expr) -> Expr:
    """Of the last two axes; the others broadcast."""
    terms = wide_products(a.unsqueeze(-2), transposed(b).unsqueeze(-3))
    return terms.sum([-1]).reshape(terms.shape[:-1])


def transposed(x: Expr) -> Expr:
    return x.move_axis(-1, -2)


@lowers(aten.mm, aten.bmm, aten.mv, aten.dot)
def matmul(op: Call, a: Expr, b: Expr, out_dtype: Any = None) -> Expr:
    return product(a, b) if b.rank > 1 else (a.widen() * b.widen()).sum([-1]).reshape(op.shape)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addbmm, aten.addmv)
def add_matmul(op: Call, x: Expr, a: Expr, b: Expr, beta: Any = 1, alpha: Operand = 1) -> Expr:
    if a.rank > len(op.shape) == 2:  # The batch is summed too.
        a, b = a.move_axis(0, 1).merge_axes(1, 2), b.merge_axes(0, 2)
    result = matmul(op, a, b)
    result = result if alpha == 1 else result * alpha
    (beta,) = constants([beta])
    if beta == 0:  # Even a NaN in x is then ignored.
        return result
    return result + (x.widen() if beta == 1 else x.widen() * beta)


@lowers(aten._int_mm)
def integer_matmul(op: Call, a: Expr, b: Expr) -> Expr:
    return product(a.to(op.dtype), b.to(op.dtype))


@lowers(aten._weight_int8pack_mm)
def matmul_by_scaled_integers(op: Call, x: Expr, weight: Expr, scales: Expr) -> Expr:
    return product(x, transposed(weight.to(x.dtype))) * scales.widen()


@lowers(aten.linalg_solve_triangular.default)
def solve_triangular(
    op: Call, a: Expr, b: Expr, upper: bool, left: bool = True, unitriangular: bool = False
) -> Expr:
    """For the small systems of linear attention, by way of the inverse. A CPU unrolls the smallest.

    The inverse starts as the diagonal's. Each pass joins pairs of diagonal blocks, by two products.
    """
    (size,), a = constants(a.shape[-1:]), a.widen()
    if size <= small_matrices.LARGEST and op.graph.device.type == "cpu":
        return small_matrices.by_substitution(a, b.widen(), upper, left, unitriangular)
    if size > _LARGEST_SOLVED:
        raise UnsupportedError(f"with more than {_LARGEST_SOLVED} unknowns")
    row, column = (op.graph.positions(a.shape, axis) for axis in (-2, -1))
    inverse = row.eq(column).where(a.like(1).expand(a.shape) if unitriangular else 1 / a, 0)
    for level in range((size - 1).bit_length()):
        early, late = (x // 2**level for x in ((row, column) if upper else (column, row)))
        joins = late.eq(early + 1) & (early % 2).eq(0)
        inverse = joins.where(-product(product(inverse, joins.where(a, 0)), inverse), inverse)
    return product(inverse, b.widen()) if left else product(b.widen(), inverse)
