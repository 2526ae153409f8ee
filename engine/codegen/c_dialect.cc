#include "engine/codegen/c_dialect.h"

namespace uopd {

// A cast from a float to an integer is undefined out of range, so each goes through a function.

const CDialect kOpenClC = {.prelude = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
#define GLOBAL __global
#define LOCAL __local
#define CONSTANT __constant
#define DATA __constant
#define BLOCK ((i32)get_group_id(0))
#define THREAD ((i32)get_local_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define float_bits as_uint
#define double_bits as_ulong
#define bits_float as_float
#define bits_double as_double
#define float_i32 convert_int_sat
#define float_u32 convert_uint_sat
#define float_i64 convert_long_sat
#define float_u64 convert_ulong_sat
#define double_i32 convert_int_sat
#define double_u32 convert_uint_sat
#define double_i64 convert_long_sat
#define double_u64 convert_ulong_sat
#define maximum(a, b) (isnan(a) || a > b ? a : b)
u16 narrow_bfloat(float x) { u32 b = as_uint(x); return isnan(x) ? b >> 16 | 0x40 : (b + 0x7fff + (b >> 16 & 1)) >> 16; }
float widen_half(u16 x) { return vload_half(0, (const half*)&x); }
u16 narrow_half(float x) { u16 y; vstore_half_rte(x, 0, (half*)&y); return y; }
)",
                           .is_cuda = false};

const CDialect kCudaC = {.prelude = R"cuda(typedef signed char i8; typedef short i16;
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
INLINE u16 narrow_bfloat(float x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INLINE float maximum(float a, float b) { float y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
INLINE double maximum(double a, double b) { return a != a || a > b ? a : b; }
INLINE u32 tf32(float x) { u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x)); return y; }
INLINE u32 pair(u16 low, u16 high) { return low | (u32)high << 16; }
template <typename T, int N, bool kAligned>
struct alignas(kAligned ? sizeof(T) * N : sizeof(T)) Lanes { T at[N]; };
template <int kBytes, int kPiece>
INLINE void copy(char* to, const char* from, bool gate) {
  if constexpr (kPiece == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(SHARED(to)), "l"(__cvta_generic_to_global(from)), "r"(gate ? 16 : 0) : "memory");
  } else if constexpr (kPiece >= 4) {
    _Pragma("unroll 1") for (int i = 0; i < kBytes; i += kPiece) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                   :: "r"(SHARED(to + i)), "l"(__cvta_generic_to_global(from + i)), "n"(kPiece),
                      "r"(gate ? kPiece : 0) : "memory");
    }
  } else {
    _Pragma("unroll 1") for (int i = 0; i < kBytes; ++i) to[i] = gate ? from[i] : 0;
  }
}
extern __shared__ __align__(16) char shared[];
)cuda",
                         .is_cuda = true};

}  // namespace uopd
