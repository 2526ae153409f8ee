#include "engine/backends/cuda/dialect.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/backends/cuda/tensor_cores.h"
#include "engine/backends/gpu/render/c_arguments.h"
#include "engine/backends/gpu/render/c_expressions.h"
#include "engine/program/gpu_code.h"

namespace uopd {
namespace {

using absl::StrCat;

constexpr char kPrelude[] = R"cuda(typedef signed char i8; typedef short i16;
typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16;
typedef unsigned u32; typedef unsigned long long u64;
#define GLOBAL
#define LOCAL
#define CONSTANT const
#define DATA __device__ const
#define BLOCK ((i32)blockIdx.x)
#define THREAD ((i32)threadIdx.x)
#define BARRIER __syncthreads()
#define float_bits __float_as_uint
#define double_bits (u64)__double_as_longlong
#define bits_float __uint_as_float
#define bits_double(x) __longlong_as_double((i64)(x))
#define float_i32 __float2int_rz
#define float_u32 __float2uint_rz
#define float_i64 __float2ll_rz
#define float_u64 __float2ull_rz
#define double_i32 __double2int_rz
#define double_u32 __double2uint_rz
#define double_i64 __double2ll_rz
#define double_u64 __double2ull_rz
#define INLINE static __device__ __forceinline__
#define SHARED(p) ((u32)__cvta_generic_to_shared(p))
INLINE float widen_half(u16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE u16 narrow_half(float x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INLINE float quick_exp(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * 1.44269504f)); return y; }
INLINE double maximum(double a, double b) { return a != a || a > b ? a : b; }
INLINE u32 pair(u16 low, u16 high) { return low | (u32)high << 16; }
INLINE u32 quad(u8 a, u8 b, u8 c, u8 d) { return a | (u32)b << 8 | (u32)c << 16 | (u32)d << 24; }
template <typename T, int N>
struct alignas(sizeof(T) * N) Lanes { T at[N]; };
extern __shared__ __align__(16) char shared[];
)cuda";

constexpr char kAmperePrelude[] =
    R"cuda(INLINE u16 narrow_bfloat(float x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INLINE float maximum(float a, float b) { float y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
INLINE u32 tf32(float x) { u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x)); return y; }
template <int kBytes>
INLINE void copy(char* to, const char* from, bool gate) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(SHARED(to)), "l"(__cvta_generic_to_global(from)), "r"(gate ? 16 : 0) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(SHARED(to)), "l"(__cvta_generic_to_global(from)), "n"(kBytes),
                    "r"(gate ? kBytes : 0) : "memory");
  }
}
)cuda";

constexpr char kTuringPrelude[] =
    R"cuda(INLINE u16 narrow_bfloat(float x) { u32 b = float_bits(x); return x != x ? 0x7fff : (b + 0x7fff + (b >> 16 & 1)) >> 16; }
INLINE float maximum(float a, float b) { return a != a || b != b ? a + b : fmaxf(a, b); }
)cuda";

class CudaDialect : public CDialect {
 public:
  CudaDialect(GpuTarget target, std::string entry, CudaExtras extras)
      : target_(std::move(target)), entry_(std::move(entry)), extras_(std::move(extras)) {}

  std::string Source(const CFunction& function) const override {
    // Only what nothing writes is restrict, because that lets accesses move across a barrier.
    std::string parameters = CArguments(
        function,
        [&](size_t i) {
          return StrCat("char* ", function.buffers_may_change[i] ? "p" : "__restrict__ p", i);
        },
        "i64 ");
    for (const std::string& extra : extras_.parameters)
      parameters.insert(parameters.size() - 1, ", " + extra);
    return StrCat(kPrelude, target_.has_bfloat16 ? kAmperePrelude : kTuringPrelude,
                  extras_.definitions, function.data,
                  "extern \"C\" __global__ void __launch_bounds__(", function.threads,
                  function.prefers_registers ? ", 1" : "", ") ", entry_, parameters, " {\n",
                  function.body, "}\n");
  }

  int VectorBytes(const CValue& address) const override {
    return static_cast<int>(address.multiple);
  }

  Lanes LoadVector(CWriter& out, const CVector& vector) override {
    const std::string whole = out.Declare("const auto", Lvalue(vector));
    Lanes lanes(vector.width);
    for (int i = 0; i < vector.width; ++i) lanes[i] = StrCat(whole, ".at[", i, "]");
    return lanes;
  }

  std::string StoreVector(const CVector& vector, const std::string& values) override {
    return StrCat(Lvalue(vector), " = {{", values, "}};");
  }

  void Unroll(CWriter& out, int count) const override { out.Line("#pragma unroll ", count); }

  bool StartCopy(CWriter& out, const CValue& to, const CValue& from, DType type,
                 const std::string& gate) override {
    const int64_t element = type.Vec(1).bytes();
    const int64_t bytes = type.bytes();
    const int64_t piece = std::max(element, std::min({bytes & -bytes, to.multiple, from.multiple}));
    if (piece < 4 || !target_.has_async_copies) return false;
    for (int64_t first = 0; first < bytes; first += piece) {
      out.Line("copy<", piece, ">(", to[0], " + ", first, ", ", from[0], " + ", first, ", ", gate,
               ");");
    }
    return true;
  }

  void AwaitCopies(CWriter& out, int64_t pending) const override {
    if (!target_.has_async_copies) return;
    out.Line(R"(asm volatile("cp.async.commit_group; cp.async.wait_group )", pending,
             R"(;" ::: "memory");)");
  }

  absl::StatusOr<Lanes> MultiplyAdd(CWriter& out, const WmmaArg& tile, ScalarType b_type,
                                    const CValue& a, const CValue& b,
                                    const CValue& c) const override {
    return WriteMma(out, target_, tile, b_type, a, b, c);
  }

  absl::StatusOr<Lanes> LoadMatrices(CWriter& out, const CValue& address,
                                     bool transposed) const override {
    return WriteLoadMatrices(out, address, transposed);
  }

  absl::StatusOr<std::string> Shuffle(const std::string& value,
                                      const std::string& lane) const override {
    return StrCat("__shfl_sync(~0u, ", value, ", ", lane, ")");
  }

  absl::StatusOr<std::string> Ballot(const std::string& flag) const override {
    return StrCat("__ballot_sync(~0u, ", flag, ")");
  }

  std::string QuickExp(const std::string& x) const override { return StrCat("quick_exp(", x, ")"); }

 private:
  static std::string Lvalue(const CVector& vector) {
    return StrCat("*(Lanes<", CMemoryType(vector.element), ", ", vector.width, ">*)", vector.first);
  }

  const GpuTarget target_;
  const std::string entry_;
  const CudaExtras extras_;
};

}  // namespace

std::unique_ptr<CDialect> NewCudaDialect(const GpuTarget& target, const std::string& kernel_name,
                                         CudaExtras extras) {
  return std::make_unique<CudaDialect>(target, CudaEntry(kernel_name), std::move(extras));
}

}  // namespace uopd
