"""The emulator's TMA, mbarrier and wgmma against CuTe's layouts, and its checks on their use."""

import ctypes as c
import json

import numpy as np
import pytest

from tests.cuda import cute
from tests.cuda.cuda_api import call, refused, run, upload

pytestmark = pytest.mark.usefixtures("context")

SWIZZLES = ["INTER", "SW32", "SW64", "SW128"]  # In the order of CUtensorMapSwizzle.
ATOMS = [(major, swizzle) for major in ("K", "MN") for swizzle in SWIZZLES]

# For a tile of 128 lines and 64 terms, prints each element's place and each 16 terms' descriptor.
CUTE_SOURCE = r"""
#include <cstdio>
#include <cute/tensor.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
using namespace cute;
alignas(1024) half_t memory[128 * 64];
template <typename Place>
void Table(int rows, int columns, Place place) {
  std::printf("[[");
  for (int i = 0; i < rows * columns; ++i)
    std::printf("%s%lld", i == 0 ? "" : i % columns ? "," : "],[", (long long)place(i / columns, i % columns));
  std::printf("]]\n");
}
template <GMMA::Major kMajor, typename Atom>
void Describe() {
  auto tile = make_tensor(make_smem_ptr(memory), tile_to_shape(Atom{}, Shape<_128, _64>{}));
  Table(128, 64, [&](int line, int term) { return &tile(line, term) - memory; });
  unsigned long long descriptors[4];
  for (int step = 0; step < 4; ++step) {
    auto part = local_tile(tile, Shape<_128, _16>{}, make_coord(0, step));
    // On the host, CuTe leaves the start at zero.
    descriptors[step] = GMMA::make_gmma_desc<kMajor>(part).desc_ + (raw_pointer_cast(part.data()) - memory) / 8;
  }
  Table(1, 4, [&](int, int step) { return descriptors[step]; });
}
int main() {
  Table(128, 8, GMMA::ALayout_64x16{});
  Table(128, 64, GMMA::CLayout_64xN<128>{});
TILES}
""".replace(
    "TILES",
    "".join(
        f"Describe<GMMA::Major::{m}, GMMA::Layout_{m}_{s}_Atom<half_t>>();\n" for m, s in ATOMS
    ),
)


@pytest.fixture(scope="module")
def layouts():
    lines = cute.output_of(CUTE_SOURCE).splitlines()
    a, sums, *tiles = (np.array(json.loads(line)) for line in lines if line.startswith("["))
    pairs = zip(tiles[::2], tiles[1::2], strict=True)
    return {"a": a, "sums": sums} | dict(zip(ATOMS, pairs, strict=True))


PRELUDE = r"""
typedef unsigned u32; typedef unsigned long long u64;
struct alignas(64) Map { u64 opaque[16]; };
extern __shared__ __align__(1024) short shared[];
#define BASE ((u32)__cvta_generic_to_shared(shared))
#define T threadIdx.x
#define FENCE asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WAIT asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory")
"""


def products_source():
    def wgmma(operands, inputs):
        sums = ", ".join(f"%{i}" for i in range(64))
        outputs = ", ".join(f'"+f"(d[{i}])' for i in range(64))
        return f"""asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {{{sums}}}, {operands};"
                                : {outputs} : {inputs} : "memory");"""

    registers = ", ".join(f'"r"(a[(step * 128 + T) * 4 + {i}])' for i in range(4))
    return f"""{PRELUDE}
    template <int kAcross> __device__ void start(float* d, u32* a, u64 tile, int step, bool from_registers) {{
      if (from_registers) {wgmma("{%64, %65, %66, %67}, %68, 1, 1, 1, %69", f'{registers}, "l"(tile), "n"(kAcross)')}
      else {wgmma("%64, %64, 1, 1, 1, %65, %65", '"l"(tile), "n"(kAcross)')}
    }}
    extern "C" __global__ void kernel(short* tile, u64* descriptors, u32* a, float* out, u64 across,
                                      u64 from_registers, u64 mistake) {{
      for (int i = T; i < 128 * 64; i += 128) shared[i] = tile[i];
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      if (mistake != 1) __syncthreads();
      float d[64] = {{}};
      if (mistake != 2) FENCE;
      for (int step = 0; step < 4; ++step)
        (across ? start<1> : start<0>)(d, a, descriptors[step] + BASE / 16, step, from_registers);
      if (mistake != 3) COMMIT;
      if (mistake == 4) shared[T] = 0;
      if (mistake == 5) d[0] = 0;
      WAIT;
      for (int i = 0; i < 64; ++i) out[T * 64 + i] = d[i];
    }}"""


def multiply(layouts, atom, from_registers, mistake=0):
    """What the kernel gives, and the right product. A in memory is B's first 64 lines."""
    places, descriptors = layouts[atom]
    rng = np.random.default_rng(0)
    b = rng.integers(-8, 9, (128, 64)).astype(np.float16)
    a = rng.integers(-8, 9, (64, 64)).astype(np.float16) if from_registers else b[:64]
    tile = np.zeros(b.size, np.float16)
    tile[places] = b
    # CuTe numbers a matrix's elements down its columns.
    fragments = np.ascontiguousarray(a.T.reshape(4, -1)[:, layouts["a"]])
    sums = np.zeros((128, 64), np.float32)
    values = tile, descriptors, fragments, sums, int(atom[0] == "MN"), int(from_registers), mistake
    run(products_source(), *values, architecture="sm_90a", threads=128, shared=tile.nbytes)
    return sums, (b.astype(float) @ a.astype(float).T).ravel()[layouts["sums"]]


@pytest.mark.parametrize("from_registers", [False, True])
@pytest.mark.parametrize("atom", ATOMS, ids="_".join)
def test_wgmma_reads_cutes_descriptors_and_has_its_fragments(layouts, atom, from_registers):
    assert np.array_equal(*multiply(layouts, atom, from_registers))


@pytest.mark.parametrize(
    "mistake,cause",
    [(1, "a race"), (2, "a missing fence"), (4, "still reading"), (5, "a register changed")],
)
def test_a_misuse_of_wgmma_is_a_fault(layouts, mistake, cause):
    with refused("LAUNCH_FAILED", cause):
        multiply(layouts, ("K", "SW128"), False, mistake)


def test_sums_that_no_wait_covers_are_nan(layouts):
    assert np.isnan(multiply(layouts, ("K", "SW128"), False, mistake=3)[0]).all()


def test_wgmma_needs_the_specific_architecture():
    source = PRELUDE + 'extern "C" __global__ void kernel() { FENCE; }'
    with refused("ILLEGAL_INSTRUCTION", "needs sm_90a"):
        run(source, threads=128)


COPY = (
    PRELUDE
    + r"""
extern "C" __global__ void kernel(const __grid_constant__ Map map, short* out, u64 x, u64 y, u64 bytes, u64 mistake) {
  const u32 barrier = BASE + 16384;
  if (T == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barrier) : "memory");
    if (mistake != 1) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  if (mistake != 2) __syncthreads();
  if (T == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(barrier), "r"((u32)bytes + (mistake == 3 ? 16 : 0)) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(BASE), "l"(&map), "r"((int)x), "r"((int)y), "r"(barrier) : "memory");
  }
  if (mistake != (T < 32 ? 4 : 5)) {
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }"
                 :: "r"(barrier), "r"(mistake == 6 && T < 32 ? 1 : 0) : "memory");
  }
  for (int i = T; i < bytes / 2; i += 64) out[i] = shared[i];
}"""
)


def tensor_map(address, sizes, stride, box, swizzle):
    room = (c.c_char * 192)()
    result = (c.c_char * 128).from_buffer(room, -c.addressof(room) % 64)
    shape = np.array(sizes, np.uint64), np.array([stride], np.uint64), np.array(box, np.uint32)
    uint16, steps = 1, np.ones(2, np.uint32)
    call("cuTensorMapEncodeTiled", result, uint16, 2, address, *shape, steps, 0, swizzle, 0, 0)
    return result


def copy(swizzle, x, y, mistake=0):
    """What a box of a 100 x 20 matrix leaves in shared memory, and the box."""
    width, matrix = 8 << swizzle, np.arange(1, 2401, dtype=np.int16).reshape(100, 24)
    encoded = tensor_map(upload(matrix), (20, 100), 48, (width, 128), swizzle)
    out = np.zeros(128 * width, np.int16)
    values = encoded, out, c.c_int64(x), c.c_int64(y), out.nbytes, mistake
    run(COPY, *values, threads=64, shared=16384 + 8)
    return out, np.pad(matrix[:, :20], 128)[128 + y :, 128 + x :][:128, :width]


@pytest.mark.parametrize("x,y", [(0, 0), (-8, -3), (16, 90)])
@pytest.mark.parametrize("swizzle", range(4), ids=SWIZZLES)
def test_tma_writes_cutes_layout_with_zeros_outside_the_tensor(layouts, swizzle, x, y):
    out, box = copy(swizzle, x, y)
    places, _ = layouts["K", SWIZZLES[swizzle]]
    assert np.array_equal(out[places[:, : box.shape[1]]], box)


@pytest.mark.parametrize(
    "mistake,cause",
    [
        (1, "a missing fence"),
        (2, "a race"),
        (3, "a deadlock"),
        (4, "a missing wait"),
        (5, "a race"),
        (6, "a missing wait"),
    ],
)
def test_a_misuse_of_an_mbarrier_is_a_fault(mistake, cause):
    with refused("LAUNCH_FAILED", cause):
        copy(3, 0, 0, mistake)


def test_a_box_must_start_on_a_16_byte_boundary():
    with refused("MISALIGNED_ADDRESS"):
        copy(3, 4, 0)


@pytest.mark.parametrize(
    "change,cause",
    [
        ({"address": 4104}, "an address"),
        ({"sizes": (0, 8)}, "a size"),
        ({"stride": 136}, "a stride"),
        ({"box": (64, 257)}, "a box"),
        ({"box": (128, 8)}, "lines of 256 bytes"),
    ],
)
def test_the_driver_refuses_a_tensor_map_that_breaks_its_rules(change, cause):
    right = {"address": 4096, "sizes": (64, 8), "stride": 128, "box": (64, 8), "swizzle": 3}
    tensor_map(**right)
    with refused("INVALID_VALUE", cause):
        tensor_map(**right | change)


def test_a_warpgroup_can_take_only_the_registers_that_others_give_up():
    source = """extern "C" __global__ void __launch_bounds__(384, 1) kernel(unsigned long long greedy) {
      if (threadIdx.x >= 256) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      else if (greedy) asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
      else asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    }"""
    run(source, 0, architecture="sm_90a", threads=384)
    with refused("LAUNCH_FAILED", "wait for registers"):
        run(source, 1, architecture="sm_90a", threads=384)
