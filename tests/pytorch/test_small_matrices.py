"""Inverses, determinants, solvers and factorizations of small matrices, which are compiled."""

import itertools
import math
import re

import pytest
import torch
from torch import linalg
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from tests.pytorch.agreement import Twins, assert_same_strides, check, randn
from tests.pytorch.test_outages import eager_ops_in
from uopd.errors import GraphError
from uopd.fallback import FallbackWarning
from uopd.torch.lowerings.small_matrices import LARGEST

DOUBLE = torch.float64


def compiled(function, **options):
    return torch.compile(lambda *args: function(*args), backend="uopd", fullgraph=True, **options)


def calls_lapack(step):
    return any(re.match(r"aten::_?(linalg|cholesky|lu_)", op) for op in eager_ops_in(step))


def check_compiled_whole(function, *inputs):
    twins = Twins(function)
    twins.check(*inputs, tolerance=1e-9)
    assert not calls_lapack(lambda: sum(y.sum() for y in twins.compiled(*inputs)).backward())
    assert_same_strides(*[tree_leaves(f(*inputs)) for f in (twins.compiled, function)])


def assert_same(function, *inputs):
    actual, expected = (tree_leaves(f(*inputs)) for f in (compiled(function), function))
    torch.testing.assert_close(actual, expected, equal_nan=True)


def positive_definite(*shape):
    x = torch.randn(shape, dtype=DOUBLE)
    return (x @ x.mT + torch.eye(shape[-1])).requires_grad_()


@pytest.mark.parametrize("n", [1, 3, LARGEST])
def test_inverses_and_determinants(n):
    check_compiled_whole(lambda a: (a.inverse(), a.det()), randn(2, 19, n, n, dtype=DOUBLE))


def test_the_gradients_of_determinants_in_each_layout():
    def apply(a):
        return a.det(), a.mT.det(), *a.slogdet(), a.mT.slogdet()[1], a[::2, 1:, :2].det()

    check_compiled_whole(apply, randn(5, 3, 3, dtype=DOUBLE))


def test_systems_with_vectors_many_columns_and_broadcast_batches():
    def apply(a, b):
        right = linalg.solve(a, b[:, None, :, :2].mT, left=False)
        return linalg.solve(a, b[..., 0]), linalg.solve(a[0].mT, b), right

    check_compiled_whole(apply, randn(4, 3, 3, dtype=DOUBLE), randn(4, 3, 20, dtype=DOUBLE))


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_factors_and_their_solvers(upper):
    def apply(a, b):
        factor = linalg.cholesky(a, upper=upper)
        return factor, b.cholesky_solve(factor, upper), factor.cholesky_inverse(upper)

    check_compiled_whole(apply, positive_definite(5, 3, 3), randn(3, 2, dtype=DOUBLE))


@pytest.mark.parametrize("shape", [(3, 3), (5, 2, 4), (5, 4, 2)])
def test_lu_factors(shape):
    def apply(a):
        lu, pivots = linalg.lu_factor(a)
        unpacked = torch.lu_unpack(lu, pivots, unpack_pivots=False)
        return lu, pivots, *linalg.lu(a.sin()), *unpacked[1:]

    check_compiled_whole(apply, randn(*shape, dtype=DOUBLE))


def test_given_pivots_may_name_any_row_but_no_other_number():
    def apply(lu, pivots, b):
        forms = itertools.product((False, True), repeat=2)
        solved = [linalg.lu_solve(lu, pivots, b, left=x, adjoint=y) for x, y in forms]
        return solved, torch.lu_unpack(lu, pivots)

    lu, b = torch.randn(2, 8, 2, 2, dtype=DOUBLE)
    pivots = torch.tensor([[1, 1], [1, 2], [2, 1], [2, 2]] * 2, dtype=torch.int32)
    assert_same(apply, lu, pivots, b)
    for wrong in (pivots - 1, pivots + 1):
        with pytest.raises(RuntimeError, match="Pivots given to lu_solve"):
            compiled(apply)(lu, wrong, b)


def test_triangular_systems_read_only_their_triangle():
    def apply(a, b):
        lower = a.masked_fill(torch.ones(3, 3).triu(1) > 0, math.nan)
        unit = a.masked_fill(torch.ones(3, 3).tril() > 0, math.nan)
        return (
            b.triangular_solve(lower, upper=False, transpose=True),
            b.triangular_solve(unit, unitriangular=True),
            linalg.solve_triangular(lower, b.mT, upper=False, left=False),
        )

    assert_same(apply, torch.randn(3, 3, dtype=DOUBLE), torch.randn(4, 3, 2, dtype=DOUBLE))


def test_a_tiny_leading_entry_is_not_the_pivot():
    a, b = torch.tensor([[1e-20, 1], [1, 1]]), torch.tensor([1.0, 2])
    assert compiled(linalg.solve)(a, b).tolist() == [1, 1]


def test_singular_matrices_have_eagers_info_and_determinants():
    def apply(a):
        return linalg.lu_factor_ex(a), linalg.inv_ex(a).info, a.det(), a.slogdet(), a.logdet()

    every = torch.cartesian_prod(*[torch.tensor([-2.0, 0, 1])] * 4)
    assert_same(apply, every.view(-1, 2, 2))
    check(torch.det, every.view(-1, 2, 2).requires_grad_())


def test_equal_rows_cancel_exactly():
    a = torch.randn(100, 3, 3)
    a[:, 2] = a[:, 0]
    assert compiled(linalg.inv_ex)(a).info.all()


def test_a_failed_cholesky_step_is_reported_and_leaves_finite_values():
    a = torch.tensor([[4.0, 2, 2], [2, 2, 3], [2, 3, 9]]).repeat(4, 1, 1)
    a[1, 0, 0], a[2, 1, 1], a[3, 2, 2] = -4, 1, 0
    factor, info = compiled(linalg.cholesky_ex)(a)
    assert info.tolist() == [0, 1, 2, 3] and factor.isfinite().all()
    assert factor[0].tolist() == [[2, 0, 0], [1, 1, 0], [1, 2, 2]]


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_an_entry_that_is_not_finite_spreads_as_in_eager(value):
    def apply(a, b):
        return linalg.inv_ex(a), a.det(), a.slogdet(), linalg.solve_ex(a, b)

    a = torch.tensor([[1.0, 2, 3], [4, 1, 7], [9, 8, 2]]).repeat(10, 1, 1)
    a.view(10, 9).diagonal().fill_(value)
    assert_same(apply, a, torch.ones(3))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)])
def test_empty_tensors(shape):
    def apply(a):
        no_columns = linalg.solve_ex(torch.eye(3), torch.ones(3, 0))
        return a.inverse(), a.det(), a.slogdet(), linalg.cholesky_ex(a), no_columns

    assert_same(apply, torch.ones(shape))


FAILURES = {
    "inv": (linalg.inv, "linalg.inv: .* singular"),
    "inv_ex": (lambda a: linalg.inv_ex(a, check_errors=True)[0], "linalg.inv_ex: .* singular"),
    "solve": (lambda a: linalg.solve(a, a), "linalg.solve: .* singular"),
    "cholesky": (linalg.cholesky, "linalg.cholesky: .* not positive-definite"),
    "cholesky_inverse": (torch.cholesky_inverse, "cholesky_inverse: .* singular"),
    "lu_factor": (lambda a: linalg.lu_factor(a)[0], "linalg.lu_factor: .* zero"),
    "unused": (lambda a: (linalg.cholesky(a), a + 1)[1], "not positive-definite"),
    "checkpoint": (lambda a: checkpoint(linalg.inv, a, use_reentrant=False), "singular"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_one_bad_matrix_raises_eagers_type_of_error(name):
    function, words = FAILURES[name]
    good = torch.eye(2).repeat(3, 1, 1).requires_grad_()
    bad = (good.detach() * torch.tensor([1, 0, 1]).view(3, 1, 1)).requires_grad_()
    twins, types = Twins(lambda a: function(a)), []
    twins.check(good)
    for each in (twins.compiled, function):
        with pytest.raises(RuntimeError, match=words) as caught:
            each(bad)
        types.append(caught.type)
    assert types[0] is types[1]


def test_a_singular_matrix_stops_a_later_write_under_inference_mode():
    def update(state, a):
        state.copy_(linalg.inv(a))

    with torch.inference_mode():
        state, step = torch.zeros(2, 2), compiled(update)
        step(state, torch.eye(2) / 2)
        with pytest.raises(linalg.LinAlgError):
            step(state, torch.ones(2, 2))
    assert state.tolist() == [[2, 0], [0, 2]]


def test_the_error_keeps_its_type_in_a_graph_that_is_left_to_eager(monkeypatch):
    def refuse(*args):
        raise GraphError("refused")

    monkeypatch.setenv("UOPD_STRICT", "0")
    monkeypatch.setattr("uopd.torch.segment.launcher_for", refuse)
    with pytest.warns(FallbackWarning), pytest.raises(linalg.LinAlgError, match="singular"):
        compiled(linalg.inv)(torch.ones(2, 2))


def test_within_function_transforms_and_branches():
    def apply(a):
        mapped = torch.vmap(torch.func.grad(lambda x: x.inverse().sum() + x.det()))(a)
        return (
            mapped,
            torch.vmap(linalg.cholesky)(a),
            torch.cond(a.sum() > 0, lambda x: x.inverse().contiguous(), torch.sin, [a]),
        )

    assert_same(apply, positive_definite(4, 2, 2).detach())


def test_a_tensor_subclass_keeps_pytorchs_check():
    a = torch.eye(2)
    assert torch.equal(compiled(linalg.inv)(TwoTensor(a, a / 2)).b, a * 2)
    with pytest.raises(linalg.LinAlgError, match="diagonal element 1"):
        compiled(linalg.inv)(TwoTensor(a, a * 0))


def test_the_batch_may_be_symbolic():
    twins = Twins(lambda a, b: (linalg.solve(a, b), linalg.cholesky(a), a.logdet()))
    for count in (5, 9, 33):
        a, b = positive_definite(count, 2, 2), randn(count, 2, count, dtype=DOUBLE)
        twins.check(a, b, tolerance=1e-9)
    assert not calls_lapack(lambda: twins.compiled(a, b))


@pytest.mark.parametrize("n,dtype", [(LARGEST + 1, DOUBLE), (2, torch.complex64)])
def test_other_matrices_are_for_lapack_with_its_own_errors(n, dtype):
    invert, a = compiled(linalg.inv), torch.eye(n, dtype=dtype).repeat(2, 1, 1)
    torch.testing.assert_close(invert(a), a)
    assert calls_lapack(lambda: invert(a))
    a[1, 1, 1] = 0
    with pytest.raises(linalg.LinAlgError, match=r"\(Batch element 1\): The diagonal element 2"):
        invert(a)
