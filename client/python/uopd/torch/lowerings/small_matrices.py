"""Inverses, determinants, solvers and factorizations for batches of small real matrices on a CPU.

LAPACK takes one matrix at a time, and for these its call costs more than the arithmetic. Other uses
of these ops are calls between programs.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from uopd.torch.expr import Expr
from uopd.torch.lowerings import elementwise, elimination
from uopd.torch.lowerings.elimination import Column, Factors, Matrix, entries_of, joined
from uopd.torch.lowerings.table import Call, Lowering, aten, lowers
from uopd.torch.sizes import unwrap

LARGEST = 8  # Rows or columns. By 12, LAPACK is faster for most of these ops.

# For each op, the position of its matrix among its arguments.
MATRIX_POSITIONS: dict[Any, int] = {}

# By a word in the op's name. These are eager's messages, without the matrix's and the pivot's numbers.
_FAILURES = {
    "inv": "The inversion could not be completed because the input matrix is singular.",
    "solve": "The solver failed because the input matrix is singular.",
    "cholesky": "The factorization could not be completed because the input is not positive-definite.",
    "lu_factor": "A diagonal element of U is zero, and lu_solve would divide by it.",
}


def is_small(a: torch.Tensor) -> bool:
    """Whether ops on this traced matrix are unrolled. One with a symbolic side is not."""
    sides = [unwrap(side) for side in a.shape[-2:]]
    fits = len(sides) == 2 and all(isinstance(n, int) and 0 < n <= LARGEST for n in sides)
    fits |= sides == [0, 0]
    return fits and a.device.type == "cpu" and a.dtype in (torch.float32, torch.float64)


def _lowers_if_small(op: Any, position: int = 0) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        @lowers(op)
        def of_any_size(call: Call, *args: Any, **options: Any) -> Any:
            if args[position].shape[-1] == 0:
                return _of_empty_matrices(call)
            return lowering(call, *args, **options)

        MATRIX_POSITIONS[op] = position
        return lowering

    return register


def _of_empty_matrices(op: Call) -> list[Expr]:
    """A first result with elements is a determinant or its sign. A later one is a logarithm or `info`."""
    return [op.graph.full(x.shape, int(i == 0), x.dtype) for i, x in enumerate(op.results)]


def _require_success(op: Call, info: Expr, name: str) -> None:
    cause = next((text for word, text in _FAILURES.items() if word in name), "It failed.")
    error = RuntimeError if "lu_factor" in name else torch.linalg.LinAlgError
    op.graph.refuse(info.ne(0), error, f"{name}: {cause}")


@lowers("uopd::check_factorization")
def check_factorization(op: Call, info: Expr, name: str, is_matrix: bool) -> Expr:
    _require_success(op, info, name)
    return op.graph.scalar(True, torch.bool)


def _stored(factors: Factors) -> tuple[Expr, Expr]:
    """LU, and the pivots counted from 1."""
    batch = factors.info.shape
    return joined(factors.lu), joined([[(pivot + 1).expand(batch) for pivot in factors.pivots]])


def _given_pivots(op: Call, pivots: Expr, height: int, name: str) -> list[Expr]:
    message = f"Pivots given to {name} must be between 1 and LU.size(-2)"
    op.graph.refuse((pivots < 1) | (pivots > height), RuntimeError, message)
    return entries_of(pivots.unsqueeze(-2) - 1)[0]


def _solve(solver: Callable[[Column], Column], b: Expr, left: bool = True) -> Expr:
    """Applies `solver` to each column of `b`, or to each row if not `left`."""
    b = b if left else b.move_axis(-1, -2)
    if isinstance(b.shape[-1], int) and 0 < b.shape[-1] <= LARGEST:
        columns = elimination.transposed(entries_of(b))
    else:
        columns = [elimination.rows_of(b)]
    x = joined(elimination.transposed(list(map(solver, columns))))
    return x if left else x.move_axis(-1, -2)


def _identity(op: Call, a: Expr) -> Expr:
    indices = op.graph.iota(a.shape[-2])
    return indices.eq(indices.unsqueeze(-1)).to(a.dtype)


def _permuted(b: Column, pivots: Sequence[Expr], is_reversed: bool = False) -> Column:
    for k in range(len(pivots))[:: -1 if is_reversed else 1]:
        b = elimination.swapped(b, k, pivots[k], range(len(b)))
    return b


def _by_lu(lu: Matrix, pivots: Sequence[Expr], is_transposed: bool) -> Callable[[Column], Column]:
    def solver(b: Column) -> Column:
        if not is_transposed:
            y = elimination.substituted(lu, _permuted(b, pivots), upper=False, is_unit=True)
            return elimination.substituted(lu, y, upper=True)
        ul = elimination.transposed(lu)
        y = elimination.substituted(ul, b, upper=False)
        x = elimination.substituted(ul, y, upper=True, is_unit=True)
        return _permuted(x, pivots, is_reversed=True)

    return solver


def _by_cholesky(factor: Expr, upper: bool) -> Callable[[Column], Column]:
    lower = entries_of(factor.move_axis(-1, -2) if upper else factor)

    def solver(b: Column) -> Column:
        y = elimination.substituted(lower, b, upper=False)
        return elimination.substituted(elimination.transposed(lower), y, upper=True)

    return solver


def _parity(factors: Factors) -> Expr:
    """The determinant of the permutation."""
    is_odd = functools.reduce(operator.xor, [x.ne(k) for k, x in enumerate(factors.pivots)])
    return is_odd.where(-1, factors.lu[0][0].like(1))


@_lowers_if_small(aten.linalg_lu_factor_ex.default)
def lu_factor(op: Call, a: Expr, pivot: bool = True, check_errors: bool = False) -> Any:
    factors = elimination.lu(entries_of(a))
    if check_errors:
        _require_success(op, factors.info, "torch.linalg.lu_factor_ex")
    return *_stored(factors), factors.info


@_lowers_if_small(aten._linalg_det.default)
def determinant(op: Call, a: Expr) -> Any:
    """Eager factorizes the transpose of a contiguous matrix. decompositions.py has made that explicit."""
    factors = elimination.lu(entries_of(a))
    product = functools.reduce(operator.mul, elimination.diagonal_of(factors.lu))
    return product * _parity(factors), *_stored(factors)


@_lowers_if_small(aten._linalg_slogdet.default)
def log_determinant(op: Call, a: Expr) -> Any:
    factors = elimination.lu(entries_of(a))
    diagonal = elimination.diagonal_of(factors.lu)
    sign = functools.reduce(operator.mul, map(elementwise.sign, diagonal), _parity(factors))
    logarithm = functools.reduce(operator.add, [abs(x).log() for x in diagonal])
    return sign, logarithm, *_stored(factors)


@_lowers_if_small(aten.linalg_inv_ex.default)
def inverse(op: Call, a: Expr, check_errors: bool = False) -> Any:
    lu, pivots, info = elimination.lu(entries_of(a))
    if check_errors:
        _require_success(op, info, "linalg.inv_ex")
    return _solve(_by_lu(lu, pivots, is_transposed=False), _identity(op, a)), info


@_lowers_if_small(aten._linalg_solve_ex.default)
def solve(op: Call, a: Expr, b: Expr, left: bool = True, check_errors: bool = False) -> Any:
    factors = elimination.lu(entries_of(a))
    if check_errors:
        _require_success(op, factors.info, "torch.linalg.solve_ex")
    b = b.unsqueeze(-1) if len(op.shape) < a.rank else b
    x = _solve(_by_lu(factors.lu, factors.pivots, is_transposed=not left), b, left)
    return x, *_stored(factors), factors.info


@_lowers_if_small(aten.linalg_lu_solve.default)
def lu_solve(
    op: Call, lu: Expr, pivots: Expr, b: Expr, left: bool = True, adjoint: bool = False
) -> Expr:
    swaps = _given_pivots(op, pivots, lu.shape[-2], "lu_solve")
    return _solve(_by_lu(entries_of(lu), swaps, is_transposed=left == adjoint), b, left)


def _permutation(op: Call, pivots: Sequence[Expr], height: int) -> Expr:
    """The P of A = P L U."""
    rows = op.graph.iota(height, torch.int32)
    places = rows.unsqueeze(-1)
    for k, pivot in enumerate(pivots):
        places = places.eq(k).where(pivot, places.eq(pivot).where(k, places))
    return places.eq(rows).expand(op.shape)


def _triangles(op: Call, lu: Expr) -> tuple[Expr, Expr]:
    row, column = (op.graph.positions(lu.shape, axis) for axis in (-2, -1))
    lower = (row > column).where(lu, row.eq(column).to(lu.dtype))
    depth = min(lu.shape[-2:])
    return lower.narrow(-1, 0, depth), (row > column).where(0, lu).narrow(-2, 0, depth)


@_lowers_if_small(aten.lu_unpack.default)
def lu_unpack(op: Call, lu: Expr, pivots: Expr, with_data: bool, with_pivots: bool) -> Any:
    height, permutation = lu.shape[-2], None
    if with_pivots:
        permutation = _permutation(op, _given_pivots(op, pivots, height, "lu_unpack"), height)
    return permutation, *_triangles(op, lu)


@_lowers_if_small(aten.linalg_lu.default)
def lu_unpacked(op: Call, a: Expr, pivot: bool = True) -> Any:
    lu, pivots, _ = elimination.lu(entries_of(a))
    return _permutation(op, pivots, len(lu)), *_triangles(op, joined(lu))


@_lowers_if_small(aten.linalg_cholesky_ex.default)
def cholesky(op: Call, a: Expr, upper: bool = False, check_errors: bool = False) -> Any:
    lower, info = elimination.cholesky(entries_of(a.move_axis(-1, -2) if upper else a))
    if check_errors:
        _require_success(op, info, "linalg.cholesky_ex")
    return joined(elimination.transposed(lower) if upper else lower), info


@_lowers_if_small(aten.cholesky_solve.default, position=1)
def cholesky_solve(op: Call, b: Expr, factor: Expr, upper: bool) -> Expr:
    return _solve(_by_cholesky(factor, upper), b)


@_lowers_if_small(aten.cholesky_inverse.default)
def cholesky_inverse(op: Call, factor: Expr, upper: bool) -> Expr:
    zeros = [x.eq(0) for x in elimination.diagonal_of(entries_of(factor))]
    _require_success(op, elimination.first_failure(zeros), "cholesky_inverse")
    solver = _by_cholesky(factor, upper)
    columns = list(map(solver, entries_of(_identity(op, factor))))
    sides = range(len(columns))  # Eager's result is exactly symmetric.
    return joined([[columns[min(i, j)][max(i, j)] for j in sides] for i in sides])


def by_substitution(a: Expr, b: Expr, upper: bool, left: bool, is_unit: bool) -> Expr:
    entries = entries_of(a if left else a.move_axis(-1, -2))
    return _solve(lambda y: elimination.substituted(entries, y, upper == left, is_unit), b, left)


@_lowers_if_small(aten.triangular_solve.default, position=1)
def triangular_solve(
    op: Call, b: Expr, a: Expr, upper: bool, transpose: bool, is_unit: bool
) -> Any:
    x = by_substitution(
        a.move_axis(-1, -2) if transpose else a, b, upper != transpose, True, is_unit
    )
    return x.expand(op.shape), a.expand(op.results[1].shape)
