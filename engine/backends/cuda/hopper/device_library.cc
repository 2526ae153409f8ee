#include "engine/backends/cuda/hopper/device_library.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

namespace uopd {
namespace {

using absl::StrCat;

// Each function is one PTX instruction. Addresses in local memory are u32.
constexpr char kInstructions[] = R"cuda(struct alignas(64) TensorMap { u64 opaque[16]; };
INLINE void init_barrier(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals) : "memory");
}
INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}
INLINE void arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}
INLINE void await_phase(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }"
               :: "r"(barrier), "r"(parity) : "memory");
}
INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory"); }
INLINE void copy_box(u32 to, const TensorMap& map, u32 barrier, i32 x, i32 y) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y) : "memory");
}
INLINE void copy_box(u32 to, const TensorMap& map, u32 barrier, i32 x, i32 y, i32 z) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];"
               :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z) : "memory");
}
INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending> INLINE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(kPending) : "memory"); }
template <int kCount> INLINE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(kCount)); }
template <int kCount> INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(kCount)); }
// These keep the compiler from moving a use of one of wgmma's registers across a fence or a wait.
INLINE void pin(float& x) { asm volatile("" : "+f"(x) :: "memory"); }
INLINE void pin(u32& x) { asm volatile("" : "+r"(x) :: "memory"); }
template <int kColumns> struct Wgmma;
)cuda";

// $0 is the width, $1 the instruction with its sums, $2 their constraints, and $3 to $8 the
// operands after them.
constexpr char kWgmma[] = R"cuda(template <> struct Wgmma<$0> {
  template <int kAAcross, int kBAcross> INLINE void from_memory(float* d, u64 a, u64 b, int adds) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, $5, 0; $1, $3, $4, p, 1, 1, $6, $7; }"
                 : $2 : "l"(a), "l"(b), "r"(adds), "n"(kAAcross), "n"(kBAcross) : "memory");
  }
  template <int kBAcross> INLINE void from_registers(float* d, const u32* a, u64 b) {
    asm volatile("$1, {$3, $4, $5, $6}, $7, 1, 1, 1, $8;"
                 : $2 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kBAcross) : "memory");
  }
};
)cuda";

constexpr char kPipeline[] = R"cuda(#define METHOD __device__ __forceinline__
#define UNROLL _Pragma("unroll")
template <typename T, int N> INLINE void pin(T (&x)[N]) { UNROLL for (int i = 0; i < N; ++i) pin(x[i]); }

// A tile in local memory is a series of panels, each on a 1024-byte boundary. A panel is what TMA
// writes for one box: lines of 64 elements, with the 128-byte swizzle. This describes 16 of a tile's
// terms to wgmma. They run along the lines, or if kAcross, across them.
template <int kAcross> INLINE u64 describe(u32 tile, u32 panel_bytes, int step) {
  const u32 offset = kAcross ? step * 2048 : step / 4 * panel_bytes + step % 4 * 32;
  const u32 low = (tile & 0x3FFFF) / 16 + offset / 16 + ((kAcross ? panel_bytes / 16 : 1) << 16);
  return low | (u64)(1024 / 16) << 32 | 1ull << 62;
}

// A ring of stages with two barriers each, and one thread's position in it. A fresh barrier counts
// as having finished a phase of parity 1, which is how the ring starts empty.
template <int kStages, int kStageBytes, int kOtherBytes> struct Pipeline {
  u32 ring, stage = 0, lap = 0, turns_taken = 0;
  METHOD Pipeline(int consumers, int readers) : ring((SHARED(shared) + 1023) & ~1023u) {
    if (THREAD == 0) {
      for (int i = 0; i < kStages; ++i) init_barrier(barrier(i), 1), init_barrier(empty(i), 4 * readers);
      for (int i = 0; i < consumers; ++i) init_barrier(turn(i), 4);
      init_barrier(rest_is_full(), 1);
      fence_async_proxy();
    }
    BARRIER;
  }
  METHOD u32 slot() const { return ring + stage * kStageBytes; }
  METHOD u32 rest() const { return ring + kStages * kStageBytes; }
  METHOD u32 barrier(u32 i) const { return rest() + kOtherBytes + 8 * i; }
  METHOD u32 full() const { return barrier(stage); }
  METHOD u32 empty(u32 i) const { return barrier(kStages + i); }
  METHOD u32 turn(u32 group) const { return barrier(2 * kStages + group); }
  METHOD u32 rest_is_full() const { return barrier(2 * kStages + 2); }

  METHOD void advance() { if (++stage == kStages) stage = 0, lap ^= 1; }
  METHOD void skip(u32 steps) { stage += steps, lap ^= stage / kStages & 1, stage %= kStages; }
  METHOD void reserve(u32 bytes) const { await_phase(empty(stage), lap ^ 1), arrive_expecting(full(), bytes); }
  METHOD void await() const { await_phase(full(), lap), __syncwarp(); }
  METHOD void arrive_as_warp(u32 barrier) const {
    __syncwarp();
    if (THREAD % 32 == 0) arrive(barrier);
    __syncwarp();
  }
  METHOD void release(u32 i) const { arrive_as_warp(empty(i)); }
  // Warpgroups that read different stages take turns. One that waited more than a lap ahead of the
  // producer would mistake an earlier phase for its own.
  METHOD void await_turn(u32 group) { await_phase(turn(group), (turns_taken++ & 1) ^ group ^ 1); }
  METHOD void pass_turn(u32 group) const { arrive_as_warp(turn(group ^ 1)); }
};

// sums = A B over the next `steps` stages, for kSlabs times 64 rows of A. The factors are at these
// offsets in each stage.
template <int kSlabs, int kColumns, int kAAcross, int kBAcross, int kAlternates, typename Pipe>
INLINE void multiply(float (&sums)[kSlabs * kColumns / 2], Pipe& pipe, u32 a, u32 b, int steps, u32 group) {
  UNROLL for (int i = 0; i < kSlabs * kColumns / 2; ++i) sums[i] = 0;
  pin(sums);
  if (kAlternates) pipe.await_turn(group);
  u32 previous = 0;
  _Pragma("unroll 1") for (int step = 0; step < steps; ++step) {
    pipe.await();
    wgmma_fence();
    UNROLL for (int k = 0; k < 4; ++k) {
      UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
        Wgmma<kColumns>::template from_memory<kAAcross, kBAcross>(
            sums + slab * kColumns / 2, describe<kAAcross>(pipe.slot() + a + slab * 8192, 8192, k),
            describe<kBAcross>(pipe.slot() + b, 8192, k), 1);
      }
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (step > 0) pipe.release(previous);
    previous = pipe.stage;
    pipe.advance();
  }
  if (kAlternates) pipe.pass_turn(group), pipe.skip(steps);
  wgmma_wait<0>();
  pin(sums);
  if (steps > 0) pipe.release(previous);
}

// Starts scores = A B for 64 of the kRows lines of a tile, and kSteps times 16 features.
template <int kRows, int kColumns, int kSteps>
INLINE void start_scores(float (&scores)[kColumns / 2], u32 a, u32 b) {
  UNROLL for (int k = 0; k < kSteps; ++k) {
    Wgmma<kColumns>::template from_memory<0, 0>(scores, describe<0>(a, kRows * 128, k), describe<0>(b, kColumns * 128, k), k > 0);
  }
}
// Starts sums += weights B. The weights are pairs, in the layout that scores have.
template <int kColumns, int kWidth>
INLINE void start_product(float (&sums)[kWidth / 2], const u32 (&weights)[kColumns / 4], u32 b) {
  UNROLL for (int k = 0; k < kColumns / 16; ++k) {
    Wgmma<kWidth>::template from_registers<1>(sums, weights + 4 * k, describe<1>(b, kColumns * 128, k));
  }
}
template <int N> INLINE void scale_rows(float (&sums)[N], float upper, float lower) {
  UNROLL for (int i = 0; i < N; ++i) sums[i] *= i / 2 % 2 ? lower : upper;
}

// Each warp has a chunk of 16 x 64 floats from `chunks` on. Pieces of 16 bytes change places within
// a row, so that neither the writes nor the reads meet in a bank.
template <int N> struct alignas(4 * N) Floats { float at[N]; };
template <int N> INLINE Floats<N>& in_chunk(u32 chunks, u32 row, u32 column) {
  const u32 piece = column / 4 ^ row % 4 * 2 ^ column / 32;
  return *(Floats<N>*)(shared + (chunks - SHARED(shared)) + THREAD / 32 * 4096 + row * 256 + piece * 16 + column % 4 * 4);
}
template <int kChunk, int N> INLINE void stage_chunk(u32 chunks, const float (&sums)[N]) {
  __syncwarp();
  UNROLL for (int i = 0; i < 32; i += 2) {
    in_chunk<2>(chunks, THREAD % 32 / 4 + i / 2 % 2 * 8, i / 4 * 8 + THREAD % 4 * 2) =
        {{sums[32 * kChunk + i], sums[32 * kChunk + i + 1]}};
  }
  __syncwarp();
}
template <int N> INLINE Floats<N> read_chunk(u32 chunks, u32 row, u32 column) {
  constexpr int kPart = N < 4 ? N : 4;
  Floats<N> all;
  UNROLL for (int first = 0; first < N; first += kPart) {
    const Floats<kPart> part = in_chunk<kPart>(chunks, row, column + first);
    UNROLL for (int i = 0; i < kPart; ++i) all.at[first + i] = part.at[i];
  }
  return all;
}
)cuda";

std::string WgmmaOfWidth(DType type, int width) {
  const int count = width / 2;  // Of a thread's sums.
  std::vector<std::string> sums;
  std::vector<std::string> constraints;
  for (int i = 0; i < count; ++i) {
    sums.push_back(StrCat("%", i));
    constraints.push_back(StrCat(R"("+f"(d[)", i, "])"));
  }
  const char* name = type == dtypes::kFloat16 ? "f16" : "bf16";
  const auto after = [&](int i) { return StrCat("%", count + i); };
  return absl::Substitute(kWgmma, width,
                          StrCat("wgmma.mma_async.sync.aligned.m64n", width, "k16.f32.", name, ".",
                                 name, " {", absl::StrJoin(sums, ", "), "}"),
                          absl::StrJoin(constraints, ", "), after(0), after(1), after(2), after(3),
                          after(4), after(5));
}

}  // namespace

std::string HopperLibrary(DType type, const std::set<int>& widths) {
  std::string library = kInstructions;
  for (const int width : widths) library += WgmmaOfWidth(type, width);
  return library + kPipeline;
}

}  // namespace uopd
