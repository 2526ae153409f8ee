"""LAPACK's unblocked factorizations and substitutions, unrolled over the entries of a small matrix.

An entry is one Expr for the whole batch, of shape [..., 1, 1]. Every step is then elementwise, so
vectors run along the batch. Products are only ever subtracted, which the compiler does not fuse, so
two equal rows cancel exactly.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch

from uopd.torch import movement
from uopd.torch.expr import Expr, broadcast

Matrix: TypeAlias = list[list[Expr]]  # By rows.
Column: TypeAlias = list[Expr]  # Of a right-hand side. An entry may be a whole row, [..., 1, k].


class Factors(NamedTuple):
    lu: Matrix  # U, and below it L without its diagonal of ones.
    pivots: list[Expr]  # The row, counted from 0, that each step swapped with its own.
    info: Expr  # The first step, counted from 1, whose pivot is 0. Otherwise 0.


def rows_of(x: Expr) -> Column:
    return [x.narrow(-2, i, 1) for i in range(x.shape[-2])]


def entries_of(x: Expr) -> Matrix:
    return [[row.narrow(-1, j, 1) for j in range(x.shape[-1])] for row in rows_of(x)]


def transposed(a: Matrix) -> Matrix:
    return [list(column) for column in zip(*a, strict=True)]


def diagonal_of(a: Matrix) -> list[Expr]:
    return [row[i] for i, row in enumerate(a) if i < len(row)]


def joined(a: Matrix) -> Expr:
    shape = broadcast((1, 1), *[x.shape for row in a for x in row])
    return movement.concat([movement.concat([x.expand(shape) for x in row], -1) for row in a], -2)


def first_failure(failures: Sequence[Expr]) -> Expr:
    """LAPACK's `info`: counted from 1, or 0 if there is none."""
    info = failures[0].graph.scalar(0, torch.int32)
    for step, fails in reversed(list(enumerate(failures, 1))):
        info = fails.where(step, info)
    return info


def swapped(column: Column, row: int, other: Expr, candidates: Sequence[int]) -> Column:
    """With two entries exchanged. `other` is `row` itself or one of the candidates."""
    result = list(column)
    for i in candidates:
        if i != row:
            is_chosen = other.eq(i)
            result[row] = is_chosen.where(column[i], result[row])
            result[i] = is_chosen.where(column[row], column[i])
    return result


def lu(a: Matrix) -> Factors:
    """With partial pivoting. The pivot is the first entry of the greatest size."""
    columns, height, pivots = transposed(a), len(a), []
    for k in range(min(height, len(columns))):
        below = range(k + 1, height)
        greatest, pivot = abs(columns[k][k]), a[0][0].graph.scalar(k, torch.int32)
        for i in below:
            size = abs(columns[k][i])
            is_greater = size > greatest
            greatest, pivot = is_greater.where(size, greatest), is_greater.where(i, pivot)
        pivots.append(pivot)
        columns = [swapped(column, k, pivot, below) for column in columns]
        divisor = columns[k][k].eq(0).where(1, columns[k][k])
        for i in below:
            factor = columns[k][i] = columns[k][i] / divisor
            for column in columns[k + 1 :]:
                column[i] = column[i] - factor * column[k]
    info = first_failure([x.eq(0) for x in diagonal_of(columns)])
    return Factors(transposed(columns), pivots, info)


def cholesky(a: Matrix) -> tuple[Matrix, Expr]:
    """The lower factor and `info`, from the lower triangle.

    As in LAPACK, a step that fails leaves its pivot unrooted, and all later entries as they were.
    """
    size, zero = len(a), a[0][0].like(0)
    factor, result = ([[zero] * size for _ in a] for _ in range(2))
    failures: list[Expr] = []
    failed = zero.to(torch.bool)
    for j in range(size):
        rest = [_less_products(a[i][j], factor[i][:j], factor[j][:j]) for i in range(j, size)]
        failures.append(~(rest[0] > 0))
        root = rest[0].sqrt()
        result[j][j] = failed.where(a[j][j], failures[j].where(rest[0], root))
        failed = failed | failures[j]
        for i in range(j + 1, size):
            factor[i][j] = rest[i - j] / root
            result[i][j] = failed.where(a[i][j], factor[i][j])
    return result, first_failure(failures)


def substituted(a: Matrix, b: Column, upper: bool, is_unit: bool = False) -> Column:
    """The x with a x = b. It reads one triangle of `a`, and not the diagonal if `is_unit`."""
    order = range(len(a))[:: -1 if upper else 1]
    x: Column = []
    for i in order:
        rest = _less_products(b[i], [a[i][j] for j in order[: len(x)]], x)
        x.append(rest if is_unit else rest / a[i][i])
    return x[::-1] if upper else x


def _less_products(x: Expr, left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    for a, b in zip(left, right, strict=True):
        x = x - a * b
    return x
