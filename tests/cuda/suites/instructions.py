"""The emulator's instructions against independent answers: CuTe's layouts, and tables of values."""

import numpy as np
import pytest

from tests.cuda import cute
from tests.cuda.cuda_api import run

pytestmark = pytest.mark.usefixtures("context")

# CuTe's name for each instruction, and then its depth and its two types.
PRODUCTS = {
    "SM75_16x8x8_F32F16F16F32_TN": (8, "f16", "f16"),
    "SM80_16x8x16_F32F16F16F32_TN": (16, "f16", "f16"),
    "SM80_16x8x8_F32BF16BF16F32_TN": (8, "bf16", "bf16"),
    "SM80_16x8x16_F32BF16BF16F32_TN": (16, "bf16", "bf16"),
    "SM80_16x8x4_F32TF32TF32F32_TN": (4, "tf32", "tf32"),
    "SM80_16x8x8_F32TF32TF32F32_TN": (8, "tf32", "tf32"),
    "SM89_16x8x32_F32E4M3E4M3F32_TN": (32, "e4m3", "e4m3"),
    "SM89_16x8x32_F32E4M3E5M2F32_TN": (32, "e4m3", "e5m2"),
    "SM89_16x8x32_F32E5M2E4M3F32_TN": (32, "e5m2", "e4m3"),
}
# The same, and then whether it loads, its number of matrices, and whether it transposes them.
MOVES = {
    f"{generation}_{name}": (loads, count, transposes)
    for generation, kind, loads in [("SM75", "LDSM", True), ("SM90", "STSM", False)]
    for count in (1, 2, 4)
    for name, transposes in [(f"U32x{count}_{kind}_N", False), (f"U16x{2 * count}_{kind}_T", True)]
}
# The bits of each type's exponent, of its fraction, and of its storage.
FORMATS = {
    "f16": (5, 10, 16),
    "bf16": (8, 7, 16),
    "tf32": (8, 10, 32),
    "e4m3": (4, 3, 8),
    "e5m2": (5, 2, 8),
}


@pytest.fixture(scope="module")
def layouts():
    headers = [f"cute/atom/mma_traits_sm{sm}.hpp" for sm in (80, 75, 89)]
    headers += [f"cute/atom/copy_traits_sm{sm}.hpp" for sm in (75, 90)]
    types = [f"MMA_Traits<{name}>::{matrix}Layout" for name in PRODUCTS for matrix in "ABC"]
    types += [f"Copy_Traits<{name}>::{side}Layout" for name in MOVES for side in ("Src", "Dst")]
    return cute.layouts(headers, types)


def magnitudes(kind):
    """The type's finite values from zero up, which is also the order of their bits."""
    exponent_bits, fraction_bits, _ = FORMATS[kind]
    fractions, bias = np.arange(2**fraction_bits) / 2**fraction_bits, 2 ** (exponent_bits - 1) - 1
    binades = [(1 + fractions) * 2.0 ** (e - bias) for e in range(1, 2**exponent_bits)]
    values = np.concatenate([fractions * 2.0 ** (1 - bias), *binades])
    return values[: -1 if kind == "e4m3" else -(2**fraction_bits)]


def encoded(kind, positions, is_negative):
    exponent_bits, fraction_bits, storage = FORMATS[kind]
    bits = positions << (storage - 1 - exponent_bits - fraction_bits) | is_negative << (storage - 1)
    return np.ascontiguousarray(bits, f"u{storage // 8}")


def registers(first, count):
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def operands(constraint, array, count):
    return ", ".join(f'"{constraint}"({array}[{count} * threadIdx.x + {i}])' for i in range(count))


def product_kernel(name, depth, a, b):
    count = depth * FORMATS[a][2] // 128
    return f"""extern "C" __global__ void {name}(unsigned* a, unsigned* b, float* c) {{
      asm volatile("mma.sync.aligned.m16n8k{depth}.row.col.f32.{a}.{b}.f32 {registers(0, 4)}, "
                   "{registers(4, 2 * count)}, {registers(4 + 2 * count, count)}, {registers(0, 4)};"
                   : {operands("+f", "c", 4)}
                   : {operands("r", "a", 2 * count)}, {operands("r", "b", count)});
    }}"""


def move_kernel(name, loads, count, transposes):
    shape = f"sync.aligned.m8n8.x{count}{'.trans' * transposes}.shared.b16"
    row = '"r"((unsigned)__cvta_generic_to_shared(shared + 4 * places[threadIdx.x]))'
    statement = (
        f'"ldmatrix.{shape} {registers(0, count)}, [%{count}];" : {operands("=r", "x", count)} : {row}'
        if loads
        else f'"stmatrix.{shape} [%0], {registers(1, count)};" :: {row}, {operands("r", "x", count)}'
    )
    return f"""extern "C" __global__ void {name}(unsigned* memory, long long* places, unsigned* x) {{
      extern __shared__ unsigned shared[];
      for (int i = threadIdx.x; i < 128; i += 32) shared[i] = memory[i];
      __syncthreads();
      asm volatile({statement} : "memory");
      __syncthreads();
      for (int i = threadIdx.x; i < 128; i += 32) memory[i] = shared[i];
    }}"""


MATRIX_SOURCE = "\n".join(
    [product_kernel(name, *rest) for name, rest in PRODUCTS.items()]
    + [move_kernel(name, *rest) for name, rest in MOVES.items()]
)


@pytest.mark.parametrize("name", PRODUCTS)
def test_mma_has_cutes_layouts(layouts, name):
    depth, a_type, b_type = PRODUCTS[name]
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-7, 8, shape) for shape in [(16, depth), (8, depth), (16, 8)])

    def fragments(matrix, which):  # CuTe numbers a matrix's elements by columns.
        return matrix.ravel("F")[layouts[f"MMA_Traits<{name}>::{which}Layout"]]

    def bits(kind, x):
        return encoded(kind, np.searchsorted(magnitudes(kind), abs(x)), x < 0)

    sums = fragments(c, "C").astype(np.float32)
    factors = bits(a_type, fragments(a, "A")), bits(b_type, fragments(b, "B"))
    run(MATRIX_SOURCE, *factors, sums, name=name)
    assert np.array_equal(sums, fragments(a @ b.T + c, "C"))


@pytest.mark.parametrize("name", MOVES)
def test_ldmatrix_and_stmatrix_have_cutes_layouts(layouts, name):
    loads, count, _ = MOVES[name]
    # These layouts give each bit's position, so every 16th gives an element's.
    sides = [
        layouts[f"Copy_Traits<{name}>::{side}Layout"][:, ::16] // 16 for side in ("Src", "Dst")
    ]
    of_rows, of_registers = sides if loads else sides[::-1]
    places = np.random.default_rng(0).permutation(32)
    memory = np.zeros((32, 8), np.uint16)
    memory[places[: 8 * count]] = 1 + of_rows[: 8 * count]
    held = (1 + of_registers).astype(np.uint16)

    given = (memory.copy(), 0 * held) if loads else (0 * memory, held.copy())
    run(MATRIX_SOURCE, given[0], places, given[1], name=name, shared=512)
    assert np.array_equal(given[0], memory) and np.array_equal(given[1], held)


def elementwise(statement, x, dtype):
    """`statement` sets `y` from `x`."""
    names = {"f4": "float", "f8": "double", "u2": "unsigned short", "u4": "unsigned"}
    names |= {"i4": "int", "i8": "long long", "u8": "unsigned long long"}
    y = np.zeros(len(x), dtype)
    source = f"""extern "C" __global__ void kernel({names[x.dtype.str[1:]]}* in,
                                                   {names[y.dtype.str[1:]]}* out, long long n) {{
      for (int i = threadIdx.x; i < n; i += 32) {{ auto x = in[i]; auto& y = out[i]; {statement}; }}
    }}"""
    run(source, x, y, len(x))
    return y


@pytest.mark.parametrize(
    "kind,statement",
    [
        ("f16", 'asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x))'),
        ("bf16", 'asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x))'),
        ("tf32", 'asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x))'),
        ("e4m3", 'asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(y) : "f"(x))'),
        ("e5m2", 'asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(y) : "f"(x))'),
    ],
)
def test_narrowing_rounds_at_each_midpoint(kind, statement):
    values = magnitudes(kind)
    # One step past the largest value is infinity, unless the conversion saturates.
    values = np.append(values, 2 * values[-1] - values[-2])
    last = len(values) - (2 if "satfinite" in statement else 1)
    below = np.unique(np.r_[0 : len(values) - 1 : 1 + len(values) // 4096 * 2, len(values) - 2])
    middle = ((values[below] + values[below + 1]) / 2).astype(np.float32)
    x = np.r_[np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf), np.float32(np.inf)]
    tie = below + (1 if kind == "tf32" else below % 2)
    positions = np.minimum(np.r_[below, tie, below + 1, last], last)

    y = elementwise(statement, np.r_[x, -x], "u4" if kind == "tf32" else "u2")
    assert np.array_equal(y, np.r_[encoded(kind, positions, 0), encoded(kind, positions, 1)])


def test_widening_agrees_with_numpy():
    x = np.arange(2**16, dtype=np.uint16)
    y = elementwise('asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x))', x, "f4")
    assert np.array_equal(y, x.view(np.float16), equal_nan=True)


def test_a_maximum_keeps_nan_only_if_asked():
    x = np.float32([np.nan, -1, -0.0, 2])
    kept = elementwise('asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(y) : "f"(x))', x, "f4")
    assert np.isnan(kept[0]) and kept[1:].tobytes() == np.float32([0, 0, 2]).tobytes()
    dropped = elementwise('asm("max.f32 %0, %1, 0f00000000;" : "=f"(y) : "f"(x))', x, "f4")
    assert dropped.tolist() == [0, 0, 0, 2]


def test_a_conversion_to_an_integer_saturates():
    x = np.float32([-1e30, -1.9, 1.9, 2**31, np.nan])
    assert elementwise("y = __float2int_rz(x)", x, "i4").tolist() == [-(2**31), -1, 1, 2**31 - 1, 0]
    assert elementwise("y = __float2uint_rz(x)", x, "u4").tolist() == [0, 0, 1, 2**31, 0]


LANES = range(32)


@pytest.mark.parametrize(
    "expression,expected",
    [
        ("__shfl_sync(~0u, x, 35)", [3] * 32),
        ("__shfl_sync(~0u, x, 1, 8)", [i // 8 * 8 + 1 for i in LANES]),
        ("__shfl_up_sync(~0u, x, 2, 16)", [i - 2 if i % 16 >= 2 else i for i in LANES]),
        ("__shfl_down_sync(~0u, x, 3)", [i + 3 if i < 29 else i for i in LANES]),
        ("__shfl_xor_sync(~0u, x, 5)", [i ^ 5 for i in LANES]),
        ("__ballot_sync(~0u, x % 4 == 1)", [0x22222222] * 32),
        ("__match_any_sync(~0u, x / 4)", [15 << i // 4 * 4 for i in LANES]),
    ],
)
def test_a_warp_exchanges_values(expression, expected):
    x = np.arange(32, dtype=np.uint32)
    assert elementwise(f"y = {expression}", x, "u4").tolist() == expected


def test_a_statement_has_registers_predicates_and_branches():
    statement = r"""asm("{ .reg .pred p; .reg .b32 t; mov.b32 %0, 7; setp.eq.u32 p, %1, 2;\n"
                        "  @!p bra DONE; selp.b32 t, 0x10, 0, p; mov.b32 %0, t; DONE: }"
                        : "=r"(y) : "r"(x))"""
    assert elementwise(statement, np.uint32([1, 2]), "u4").tolist() == [7, 16]
