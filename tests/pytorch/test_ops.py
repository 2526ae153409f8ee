"""Each family of lowerings against eager PyTorch, with gradients. OpInfo covers far more."""

import math

import pytest
import torch
from torch.nn import functional as F

from tests.pytorch.agreement import Twins, assert_close, check, outputs_and_gradients, randn
from uopd.torch.lowerings import sorting

UNARY = """
    tanh sigmoid expm1 log1p sinh cosh asin acos atan asinh acosh atanh erf log10 rsqrt sign round
"""


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_keep_their_relative_accuracy_at_every_scale(dtype):
    sizes = torch.logspace(-30, 30, 2001, dtype=dtype)
    special = torch.tensor([0, 1, 89, 710, math.inf, math.nan], dtype=dtype)
    x = torch.cat([sizes, special, -sizes, -special])

    def apply(x):
        return {name: getattr(torch, name)(x) for name in UNARY.split()}

    actual, expected = torch.compile(apply, backend="uopd")(x), apply(x.double())
    info = torch.finfo(dtype)
    expected = {name: y.to(dtype) for name, y in expected.items()}
    for name in ("sinh", "cosh"):  # Eager overflows early.
        actual[name][x.abs() == 710] = expected[name][x.abs() == 710]
    torch.testing.assert_close(actual, expected, rtol=16 * info.eps, atol=info.tiny, equal_nan=True)


def test_types_promote_as_in_eager():
    def mix(small, wide, half, flag):
        scalar = torch.tensor(2.5, dtype=torch.float64)
        return (
            small + 3,
            small * 0.5,
            small + wide,
            half * scalar,
            flag + flag,
            flag * 2,
            wide / 2,
            small > 1.5,
        )

    whole = torch.arange(-3, 3)
    check(mix, whole.to(torch.int8), whole, torch.randn(6).half(), whole > 0)


def test_division_rounds_each_way():
    def divide(a, b):
        return a // b, a % b, a.fmod(b), torch.div(a, b, rounding_mode="trunc")

    a, b = torch.arange(-7, 8)[:, None], torch.tensor([-3, -1, 2, 5])
    check(divide, a, b)
    check(divide, a * 0.5, b * 0.25)


def test_views_and_joins():
    def rearrange(x):
        y = x.clone()
        y[1:, ::2] = x[:-1, 1::2] * 2
        y[0, 1] += 1
        left, right = y.split([1, 3], -1)
        joined = torch.cat([right, left.flip(0), F.pad(x, (-1, 2), value=3.0)], -1)
        return (
            joined,
            x.unfold(1, 3, 2).sin(),
            x.diagonal(1, 0, 2).exp(),
            x.repeat(2, 1, 2).tril(),
            x.roll(2, 1),
        )

    check(rearrange, randn(5, 6, 4))


def test_reductions_and_scans():
    def reduce(x):
        return (
            x.sum(1),
            x.mean((0, 2)),
            x.max(2),
            x.argmin(),
            x.var(1),
            x.cumsum(1),
            x.norm(dim=0),
            (x > 2).any(0),
            x.logsumexp(1),
        )

    check(reduce, randn(5, 37, 9))


def test_sort_is_stable_and_puts_nan_last():
    x = torch.randint(-3, 4, (4, 50)).float()
    x[:, 7] = math.nan
    check(lambda x: (x.sort(stable=True), x.sort(descending=True, stable=True)), x)


def test_sort_of_a_long_axis_is_stable():
    x = torch.randint(-50, 50, (2, 2500)).float()
    x[:, 7], x[:, 2400] = math.nan, math.inf
    check(lambda x: x.sort(stable=True), x)


def test_order_statistics_and_running_extremes():
    check(lambda x: (x.median(1), x.kthvalue(3), x.cummax(1), x.logcumsumexp(0)), randn(5, 11))


def test_special_functions_keep_their_relative_accuracy():
    def apply(x, p):
        special = torch.special
        return (
            x.erfc(),
            x.lgamma(),
            x.digamma(),
            x.polygamma(1),
            (p - 0.5).erfinv(),
            special.ndtri(p),
        )

    x = torch.linspace(-9.37, 26, 500, dtype=torch.float64)
    p = torch.cat([torch.logspace(-300, 0, 300, dtype=x.dtype), torch.rand(300, dtype=x.dtype)])
    actual = torch.compile(apply, backend="uopd")(x, p)
    torch.testing.assert_close(
        actual[:3] + actual[4:], apply(x, p)[:3] + apply(x, p)[4:], rtol=1e-11, atol=0
    )
    torch.testing.assert_close(actual[3], x.polygamma(1), rtol=1e-8, atol=0)  # Eager's is coarser.


def test_bessel_and_zeta_functions_keep_their_relative_accuracy():
    def apply(x):
        special = torch.special
        bessel = [f(x) for f in (special.i0, special.i0e, special.i1, special.i1e)]
        return *bessel, special.zeta(x, x * 0.7), torch.polygamma(3, x), special.zeta(2, x)

    sizes = torch.logspace(-9, 2.8, 300, dtype=torch.float64)
    x = torch.cat([sizes, -sizes, torch.tensor([0, 1, -2, 18, math.nan])])
    actual = torch.compile(apply, backend="uopd")(x)
    torch.testing.assert_close(actual, apply(x), rtol=1e-10, atol=1e-300, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_neighbours_and_exponents_of_floats(dtype):
    def apply(x):
        return x.nextafter(x[:, None]), *x.frexp()

    info = torch.finfo(dtype)
    sizes = [0, info.tiny * info.eps, info.tiny, 1, 1.5, info.max, math.inf, math.nan]
    x = torch.tensor([*sizes, *[-size for size in sizes]], dtype=dtype)
    actual = torch.compile(apply, backend="uopd")(x)
    torch.testing.assert_close(actual, apply(x), rtol=0, atol=0, equal_nan=True)


def test_modes_pairs_and_a_fixed_count_of_places():
    def apply(x, labels):
        places = [labels.nonzero_static(size=size, fill_value=-7) for size in (5, 40)]
        mode, place = labels.mode()
        return F.pdist(x), *places, mode, labels.gather(1, place[:, None])

    check(apply, randn(5, 3), torch.randint(3, (4, 9)))


def test_grid_sampling_and_antialiased_resizing():
    def sample(x, grid):
        return (
            F.grid_sample(x, grid, align_corners=False),
            F.grid_sample(x, grid, "bicubic", "reflection", align_corners=True),
            F.interpolate(x, (3, 11), mode="bilinear", antialias=True),
        )

    check(sample, randn(2, 3, 8, 7), randn(2, 4, 5, 2))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_inference_paths_of_transformer_layers(norm_first):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=norm_first)
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        check(layer.eval(), x, src_key_padding_mask=padding)
        check(layer.self_attn, x, x, x, attn_mask=torch.ones(5, 5).triu(1).bool())


def test_grouped_products_with_empty_and_uneven_groups():
    ends = torch.tensor([3, 3, 40, 48], dtype=torch.int32)
    x, weights = randn(48, 16, dtype=torch.bfloat16), randn(4, 16, 8, dtype=torch.bfloat16)

    def by_parts(x, weights):
        return torch.cat(
            [a @ b for a, b in zip(x.tensor_split(ends[:-1].tolist()), weights, strict=True)]
        )

    compiled = torch.compile(lambda *args: torch._grouped_mm(*args, ends), backend="uopd")
    assert_close(*[outputs_and_gradients(f, (x, weights)) for f in (compiled, by_parts)], 1e-2)


def test_triangular_systems():
    def solve(a, b):
        return (
            torch.linalg.solve_triangular(a, b, upper=False, unitriangular=True),
            torch.linalg.solve_triangular(a, b.mT, upper=True, left=False),
        )

    check(solve, (torch.randn(2, 11, 11) / 3 + 2 * torch.eye(11)).requires_grad_(), randn(11, 3))


def test_sampling_follows_the_weights():
    def draw(weights):
        return weights.multinomial(5000, True), weights.expand(5000, 4).multinomial(2)

    weights = torch.tensor([0.5, 0, 0.2, 0.3])
    repeated, distinct = torch.compile(draw, backend="uopd")(weights)
    for draws in (repeated, distinct[:, 0]):
        torch.testing.assert_close(draws.bincount() / 5000, weights, rtol=0.1, atol=0)
    assert (distinct[:, 0] != distinct[:, 1]).all()


def test_topk_of_a_long_axis():
    check(lambda x: x.topk(3), randn(2, 3001))


@pytest.mark.parametrize(
    "settings",
    [
        {"padding": 1},
        {"stride": 2, "padding": (2, 1), "groups": 2},
        {"stride": (3, 2), "dilation": (1, 2), "groups": 4},
    ],
    ids=str,
)
@pytest.mark.parametrize("layer", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_convolution(layer, settings):
    check(layer(4, 8, (3, 2), **settings), randn(2, 4, 11, 8))


def test_pooling():
    def pool(x):
        return (
            F.max_pool2d(x.relu(), 3, 2, 1, ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.interpolate(x, scale_factor=2),
        )

    check(pool, randn(2, 3, 10, 8))


def test_normalization_layers_and_their_running_statistics():
    nn = torch.nn
    layers = nn.Sequential(nn.BatchNorm2d(6), nn.GroupNorm(2, 6), nn.LayerNorm(5), nn.RMSNorm(5))
    for parameter in layers.parameters():
        parameter.data.normal_()
    check(layers.double(), randn(3, 6, 4, 5, dtype=torch.float64), tolerance=1e-9)


def test_attention_with_masks_and_shared_keys():
    def attend(q, k, v, mask):
        causal = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return causal, F.scaled_dot_product_attention(q[:, :2], k, v, mask)

    mask = torch.rand(7, 7) > 0.4
    mask[3] = False
    check(attend, randn(2, 4, 7, 8), randn(2, 2, 7, 8), randn(2, 2, 7, 8), mask)


def test_a_loop_of_slice_updates():
    def fill(x):
        rows, columns, cells = torch.zeros_like(x), x.clone(), torch.ones_like(x)
        for i in range(10):
            rows[i] = x[i] + rows[i - 1]
            columns[:, i : i + 2] = x[:, :2] * i
            cells[i, 9 - i] = x[0, i]
        return rows, columns, cells

    check(fill, randn(10, 11))


def test_gathers_and_scatters_with_repeated_indices():
    def move(x, index):
        put = x.clone()
        put[index[0]] = 7.0
        put[put < 0] = 0.5
        return (
            F.embedding(index, x, padding_idx=2),
            x.gather(1, index),
            x[index - 6, index],
            x.scatter_add(0, index, x[:4] * 3),
            put,
        )

    check(move, randn(6, 6), torch.randint(6, (4, 6)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_scattered_extremes_and_last_writers(dtype):
    def scatter(x, index, source):
        extremes = [x.scatter_reduce(0, index, source, how) for how in ("amax", "amin")]
        return *extremes, x.scatter(0, index, source)

    source = torch.randn(90, 3) * 40
    source[:3, 0] = (
        torch.tensor([math.nan, -math.inf, -math.nan]) if dtype.is_floating_point else -128
    )
    check(
        scatter, (torch.randn(70, 3) * 40).to(dtype), torch.randint(70, (90, 3)), source.to(dtype)
    )


def test_rows_that_a_mask_selects_take_one_row():
    check(
        lambda x, mask, row: x.index_put([mask], row),
        randn(4, 5),
        torch.rand(4) > 0.5,
        torch.randn(5),
    )


def test_searching_long_sequences():
    def search(bounds, x, order):
        ascending = bounds.gather(1, order)
        return (
            torch.searchsorted(ascending, x),
            torch.searchsorted(bounds, x, right=True, sorter=order),
            torch.searchsorted(ascending[0], x),
            torch.searchsorted(ascending[1], 3),
        )

    bounds, x = torch.randint(99, (2, 300)).float(), torch.randint(-5, 105, (2, 40)).float()
    check(search, bounds, x, bounds.argsort())


def test_linspace_truncates_its_ends_for_integers():
    check(
        lambda: [torch.linspace(4.3, -3, n, dtype=t) for n in (1, 50) for t in (torch.int64, None)]
    )


def test_fake_quantization():
    def quantize(x, scale, zero):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.1, 2, -8, 7),
            torch.fake_quantize_per_tensor_affine(x, scale[0], zero[0], -8, 7),
            torch.fake_quantize_per_channel_affine(x, scale, zero, 0, -8, 7),
        )

    check(quantize, randn(3, 20), torch.rand(3) / 4, torch.tensor([1, 0, -3], dtype=torch.int32))


@pytest.mark.parametrize("dynamic", [False, True])
def test_rotary_embeddings_by_complex_products(dynamic):
    def rotate(x, angles, table):
        pairs, turns = (
            torch.view_as_complex(x.unflatten(-1, (-1, 2))),
            torch.polar(angles.exp(), angles),
        )
        return torch.view_as_real(pairs * table[: len(x), None] * turns).flatten(-2), turns * 2j - 1

    twins, table = Twins(rotate, dynamic=dynamic), torch.randn(9, 4, dtype=torch.complex64)
    for each in (table, table.conj()):
        twins.check(randn(5, 3, 8), torch.randn(3, 4), each)


def test_a_complex_tensor_of_symbolic_size_is_scaled_by_a_symbolic_number():
    def rotations(angles, scale):
        return torch.view_as_real(torch.polar(torch.ones_like(angles), angles) * scale)

    twins = Twins(rotations, dynamic=True)
    for length, scale in [(5, 1.5), (7, 0.25)]:
        twins.check(randn(length, 4), scale)


def test_losses():
    def losses(x, y, weight):
        return (
            F.cross_entropy(x, y, weight, ignore_index=1, label_smoothing=0.1),
            F.cross_entropy(x, y, reduction="none"),
            F.mse_loss(x, x.detach() * 2),
            F.binary_cross_entropy_with_logits(x, (x > 0).float()),
        )

    check(losses, randn(9, 5), torch.arange(9) % 5, torch.rand(5))


def test_empty_tensors():
    check(lambda x, y: (x.sum(0), x.t() @ x, torch.cat([x, y]), x + 1), randn(0, 3), randn(2, 3))


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_an_error(index):
    embed = torch.compile(torch.nn.Embedding(4, 3), backend="uopd")
    with pytest.raises(IndexError, match="out of range"):
        embed(torch.tensor([0, index]))


def test_dropout_follows_the_seed_and_masks_its_gradient():
    drop = torch.compile(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)), backend="uopd")
    x = torch.ones(200, 100, requires_grad=True)
    torch.manual_seed(1)
    first, second = drop(x)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.01)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    assert first.max() == 1 / 0.75
    assert not torch.equal(drop(x)[0], first)
    torch.manual_seed(1)
    assert torch.equal(drop(x)[0], first)


def test_dropout_of_a_scalar_of_nothing_and_of_everything():
    def drop(x):
        calls = (x[0], 1e-12), (x[:0], 0.5), (x, 1.0)
        return [torch.native_dropout(y, chance, True)[0] for y, chance in calls]

    scalar, nothing, everything = torch.compile(drop, backend="uopd")(torch.ones(3))
    assert (scalar.tolist(), nothing.tolist(), everything.tolist()) == (1, [], [0, 0, 0])


def test_random_tensors_have_their_distributions():
    draw = torch.compile(lambda x: (torch.rand_like(x), torch.randn_like(x)), backend="uopd")
    uniform, normal = draw(torch.empty(100_000))
    levels = torch.tensor([0.01, 0.3, 0.5, 0.9])
    torch.testing.assert_close(uniform.quantile(levels), levels, rtol=0, atol=0.01)
    torch.testing.assert_close(
        normal.quantile(levels), torch.special.ndtri(levels), rtol=0, atol=0.05
    )


NANS = torch.full((1, 3, 3), math.nan)
WITH_A_SYMBOLIC_INTEGER = {
    "norm": lambda x, n: x.norm(n),
    "normalize": lambda x, n: F.normalize(x, n + 1),
    "xlogy": lambda x, n: torch.xlogy(x, n + 1),
    "baddbmm": lambda x, n: torch.baddbmm(NANS, x[None], x[None], beta=n).nan_to_num(7),
}


@pytest.mark.parametrize("name", WITH_A_SYMBOLIC_INTEGER)
def test_a_symbolic_integer_may_choose_an_ops_formula(name):
    twins = Twins(WITH_A_SYMBOLIC_INTEGER[name], dynamic=True)
    for n in (2, 3, 0):
        twins.check(torch.randn(3, 3), n)


@pytest.mark.parametrize("limits", ["cpu", "cuda"])
def test_a_top_k_merges_only_what_it_keeps(monkeypatch, limits):
    monkeypatch.setitem(sorting._LIMITS, "cpu", sorting._LIMITS[limits])
    x, k = (
        torch.randint(500, (2, 2100 if limits == "cpu" else 300)).float(),
        70 if limits == "cpu" else 5,
    )
    values, positions = torch.compile(lambda x: x.topk(k), backend="uopd")(x)
    expected = x.sort(descending=True, stable=True)
    assert torch.equal(values, expected.values[:, :k])
    assert torch.equal(positions, expected.indices[:, :k])
