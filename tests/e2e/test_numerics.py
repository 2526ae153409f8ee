"""The cases of docs/numerics.md as tinygrad writes them: tiny, and vectorized and threaded."""

import numpy as np
import pytest
from tinygrad import Tensor, dtypes

pytestmark = pytest.mark.usefixtures("through_uopd")

INF, NAN = float("inf"), float("nan")
ROWS = 20_011


def case(inputs, function, expected):
    return [np.array(values, dtype) for values, dtype in inputs], function, expected


def pad_end(x):
    return x.pad(((0, 0), (0, 1)))


SIX = [(range(6), np.int32)]
CASES = {
    "integer division": case([([110], np.int32), ([55], np.int32)], lambda a, b: a // b, [2]),
    "integer modulo": case([([110], np.int32), ([55], np.int32)], lambda a, b: a % b, [0]),
    "floor division": case(SIX, lambda a: (a - 2) // 4, [-1, -1, 0, 0, 0, 0]),
    "floor modulo": case(SIX, lambda a: (a - 2) % 4, [2, 3, 0, 1, 2, 3]),
    "truncating division": case(SIX, lambda a: (a - 2).div(4, rounding_mode="trunc"), [0] * 6),
    "truncating modulo": case(SIX, lambda a: (a - 2).fmod(4), [-2, -1, 0, 1, 2, 3]),
    "minimum over -1": case(
        [([-(2**31)], np.int32), ([-1], np.int32)], lambda a, b: a // b, [-(2**31)]
    ),
    "modulo zero": case([([9, -7], np.int32), ([4, 0], np.int32)], lambda a, b: a % b, [1, 0]),
    "spare lanes": case([([3, 4, 5], np.int64), ([16] * 3, np.int64)], Tensor.mod, [3, 4, 5]),
    "pad after exp2": case([([1, 1, 1], np.float32)], lambda a: pad_end(a.exp2()[:, :1]), [2, 0]),
    "pad after reciprocal": case(
        [([2, 4], np.float32)], lambda a: pad_end(a.reciprocal()), [0.5, 0.25, 0]
    ),
    "max of negatives": case([([-3, -1], np.float32)], lambda a: a.max(1, keepdim=True), [-1]),
    "max with padding": case(
        [([-3, -1], np.float32)], lambda a: pad_end(a).max(1, keepdim=True), [0]
    ),
    "max, NaN last": case([([1, NAN], np.float32)], lambda a: a.max(1, keepdim=True), [NAN]),
    "max, NaN first": case([([NAN, 1], np.float32)], lambda a: a.max(1, keepdim=True), [NAN]),
    "times zero": case([([INF, NAN, 2], np.float32)], lambda a: a * 0, [NAN, NAN, 0]),
    "cast through bool": case([([-1, 0, 256], np.int64)], lambda a: a.bool().int(), [1, 0, 1]),
    "float16 overflow": case(
        [([65536, 65520, 65519], np.float32)], lambda a: a.half().float(), [INF, INF, 65504]
    ),
}


def from_constants(array):
    dtype = Tensor(array).dtype
    return Tensor.stack(*(Tensor(value, dtype=dtype) for value in array.tolist())).unsqueeze(0)


FORMS = {
    "constants": from_constants,
    "buffers": lambda array: Tensor(array[None]),
    "large buffers": lambda array: Tensor(np.tile(array, (ROWS, 1))),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", CASES)
def test_result_is_exact(name, form):
    inputs, function, expected = CASES[name]
    result = function(*map(FORMS[form], inputs)).numpy()
    assert result.shape[1:] == (len(expected),)
    np.testing.assert_array_equal(result, np.broadcast_to(expected, result.shape))


def test_zeros_of_either_sign_are_different_programs():
    assert [(Tensor([1.0]) * c).reciprocal().item() for c in (0.0, -0.0)] == [INF, -INF]


def test_equal_constants_of_different_types_are_different_programs():
    results = [(Tensor([True]) + c).item() for c in (True, 1, 1.0)]
    assert list(map(repr, results)) == ["True", "2", "2.0"]


@pytest.mark.parametrize("length", [6, 300_007])
def test_shift_in_place(length):
    x = Tensor(np.arange(length, dtype=np.int32)).realize()
    x[1:].assign(x[:-1]).realize()
    np.testing.assert_array_equal(x.numpy(), [0, *range(length - 1)])


@pytest.mark.parametrize("side", [2, 517])
def test_transpose_in_place(side):
    before = np.arange(side * side, dtype=np.int32).reshape(side, side)
    x = Tensor(before).realize()
    np.testing.assert_array_equal(x.assign(x.T + 10).numpy(), before.T + 10)


def test_float16_sum_does_not_stall():
    assert Tensor(np.ones(4096, np.float16)).sum().float().item() == 4096
    assert Tensor.ones(4096, dtype=dtypes.half).sum().float().item() == 4096


def test_reductions_of_an_empty_axis():
    np.testing.assert_array_equal(Tensor.ones(2, 0).mean(1).numpy(), [NAN, NAN])
    np.testing.assert_array_equal(Tensor.ones(2, 0).sum(1).numpy(), [0, 0])


@pytest.mark.parametrize("form", FORMS)
def test_sine_of_a_large_argument(form):
    result = FORMS[form](np.array([39800.0])).sin().numpy()
    np.testing.assert_allclose(result, np.sin(39800.0), rtol=1e-15)


@pytest.mark.parametrize("activation", [Tensor.sigmoid, Tensor.tanh])
def test_gradient_vanishes_at_extreme_inputs(activation):
    x = Tensor([-400.0, 400.0])
    np.testing.assert_allclose(activation(x).sum().gradient(x)[0].numpy(), 0, atol=1e-30)
