// CUDA's keywords and built-in functions for the host. It follows abi.h, and comes before a kernel's
// source, whose own prelude is compiled unchanged. Every kernel parses it, so it includes nothing.

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// Accesses in such a function are not reported to the emulator.
#define EMULATOR_UNCHECKED inline __attribute__((no_sanitize("thread", "alignment")))

#define threadIdx (emulator_coordinates()->thread)
#define blockIdx (emulator_coordinates()->block)
#define blockDim (emulator_coordinates()->block_size)
#define gridDim (emulator_coordinates()->grid_size)
constexpr int warpSize = 32;
using size_t = unsigned long;

namespace uopd::emulator {

using Bits = unsigned long long;

template <typename T>
EMULATOR_UNCHECKED Bits ToBits(T x) {
  if constexpr (__is_same(T, float)) return __builtin_bit_cast(unsigned, x);
  else if constexpr (__is_same(T, double)) return __builtin_bit_cast(Bits, x);
  else return (Bits)x;
}

template <typename T>
EMULATOR_UNCHECKED T FromBits(Bits bits) {
  if constexpr (__is_same(T, float)) return __builtin_bit_cast(float, (unsigned)bits);
  else if constexpr (__is_same(T, double)) return __builtin_bit_cast(double, bits);
  else return (T)bits;
}

template <char kConstraint, typename T>
constexpr bool kFits =
    kConstraint == 'f'   ? __is_same(T, float)
    : kConstraint == 'd' ? __is_same(T, double)
    : __is_floating_point(T) ? false
                             : kConstraint == 'n' || sizeof(T) == (kConstraint == 'h' ? 2 : kConstraint == 'r' ? 4 : 8);

template <char kConstraint, typename T>
EMULATOR_UNCHECKED Bits Input(T x) {
  static_assert(kFits<kConstraint, T>, "an asm operand's type does not match its constraint");
  return ToBits(x);
}

template <char kConstraint, typename T>
EMULATOR_UNCHECKED void* Output(T& x) {
  static_assert(kFits<kConstraint, T>, "an asm operand's type does not match its constraint");
  return &x;
}

struct NotTrivial {
  NotTrivial() = default;
  EMULATOR_UNCHECKED NotTrivial(const NotTrivial&) {}
  EMULATOR_UNCHECKED void operator=(const NotTrivial&) {}
};

template <auto kKernel, typename = decltype(kKernel)>
struct Signature;

template <auto kKernel, typename... Ts>
struct Signature<kKernel, void (*)(Ts...)> {
  template <typename, int... kPositions>
  struct Unpack {
    static EMULATOR_UNCHECKED void Run(void** arguments) { kKernel(*(Ts*)arguments[kPositions]...); }
  };
  static constexpr ParameterType kTypes[] = {{sizeof(Ts), alignof(Ts)}..., {}};
  static constexpr Entry Describe(int max_threads = 1024, int = 0) {
    return {__make_integer_seq<Unpack, int, sizeof...(Ts)>::Run, sizeof...(Ts), kTypes, max_threads};
  }
};

// As cvt.rzi does it: out of range saturates.
template <typename To, typename From>
inline To Truncate(From x) {
  constexpr To kTopBit = (To)(1ull << (8 * sizeof(To) - 1));
  constexpr To kLeast = kTopBit < 0 ? kTopBit : 0;
  constexpr To kMost = ~kLeast;
  if (x != x) return sizeof(From) == 8 || sizeof(To) == 8 ? kTopBit : 0;
  return x <= (From)kLeast ? kLeast : x >= (From)kMost ? kMost : (To)x;
}

}  // namespace uopd::emulator

#define __syncthreads emulator_sync_threads
#define __cvta_generic_to_shared(p) ((size_t)emulator_to_shared(p))
#define __cvta_generic_to_global(p) ((size_t)(p))
// Threads take turns, so memory is always coherent.
inline void __threadfence() {}
inline void __threadfence_block() {}

#define EMULATOR_WARP(operation, ...) emulator_warp(uopd::emulator::WarpOperation::operation, __VA_ARGS__)
#define EMULATOR_SHUFFLE(name, operation)                                                \
  template <typename T>                                                                  \
  inline auto name(unsigned mask, T value, int argument, int width = 32) {               \
    return uopd::emulator::FromBits<decltype(+value)>(                                   \
        EMULATOR_WARP(operation, mask, uopd::emulator::ToBits(value), argument, width)); \
  }
EMULATOR_SHUFFLE(__shfl_sync, kIndex)
EMULATOR_SHUFFLE(__shfl_up_sync, kUp)
EMULATOR_SHUFFLE(__shfl_down_sync, kDown)
EMULATOR_SHUFFLE(__shfl_xor_sync, kXor)
inline void __syncwarp(unsigned mask = ~0u) { EMULATOR_WARP(kSync, mask, 0, 0, 32); }
inline unsigned __ballot_sync(unsigned mask, int flag) { return EMULATOR_WARP(kBallot, mask, flag != 0, 0, 32); }
inline int __any_sync(unsigned mask, int flag) { return __ballot_sync(mask, flag) != 0; }
inline int __all_sync(unsigned mask, int flag) { return __ballot_sync(mask, !flag) == 0; }
template <typename T>
inline unsigned __match_any_sync(unsigned mask, T value) {
  return EMULATOR_WARP(kMatch, mask, uopd::emulator::ToBits(value), 0, 32);
}

#define EMULATOR_ATOMIC(name, result, ...)                            \
  template <typename T>                                               \
  EMULATOR_UNCHECKED T name(T* place, ##__VA_ARGS__, __remove_cv(T) x) { \
    emulator_check_atomic(place, sizeof(T));                          \
    const T old = *place;                                             \
    *place = result;                                                  \
    return old;                                                       \
  }
EMULATOR_ATOMIC(atomicAdd, old + x)
EMULATOR_ATOMIC(atomicMin, old < x ? old : x)
EMULATOR_ATOMIC(atomicMax, old > x ? old : x)
EMULATOR_ATOMIC(atomicOr, old | x)
EMULATOR_ATOMIC(atomicExch, x)
EMULATOR_ATOMIC(atomicCAS, old == expected ? x : old, __remove_cv(T) expected)

#define EMULATOR_BITCAST(name, To, From) \
  EMULATOR_UNCHECKED To name(From x) { return __builtin_bit_cast(To, x); }
EMULATOR_BITCAST(__float_as_uint, unsigned, float)
EMULATOR_BITCAST(__float_as_int, int, float)
EMULATOR_BITCAST(__uint_as_float, float, unsigned)
EMULATOR_BITCAST(__int_as_float, float, int)
EMULATOR_BITCAST(__double_as_longlong, long long, double)
EMULATOR_BITCAST(__longlong_as_double, double, long long)

#define __float2int_rz uopd::emulator::Truncate<int, float>
#define __float2uint_rz uopd::emulator::Truncate<unsigned, float>
#define __float2ll_rz uopd::emulator::Truncate<long long, float>
#define __float2ull_rz uopd::emulator::Truncate<unsigned long long, float>
#define __double2int_rz uopd::emulator::Truncate<int, double>
#define __double2uint_rz uopd::emulator::Truncate<unsigned, double>
#define __double2ll_rz uopd::emulator::Truncate<long long, double>
#define __double2ull_rz uopd::emulator::Truncate<unsigned long long, double>

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x != 0 ? __builtin_clz(x) : 32; }
template <typename A, typename B>
inline auto min(A a, B b) { return a < b || b != b ? a : b; }
template <typename A, typename B>
inline auto max(A a, B b) { return a > b || b != b ? a : b; }

// The host's math library stands in for CUDA's.
#define EMULATOR_MATH(name, ...)                        \
  extern "C" float name##f(__VA_ARGS__);                \
  float name(__VA_ARGS__) __asm__(#name "f");
#define EMULATOR_MATH1(name) EMULATOR_MATH(name, float) extern "C" double name(double);
#define EMULATOR_MATH2(name) EMULATOR_MATH(name, float, float) extern "C" double name(double, double);
EMULATOR_MATH1(fabs) EMULATOR_MATH1(sqrt) EMULATOR_MATH1(trunc) EMULATOR_MATH1(floor)
EMULATOR_MATH1(ceil) EMULATOR_MATH1(rint) EMULATOR_MATH1(exp) EMULATOR_MATH1(exp2)
EMULATOR_MATH1(log) EMULATOR_MATH1(log2) EMULATOR_MATH1(sin) EMULATOR_MATH1(cos)
EMULATOR_MATH1(tan) EMULATOR_MATH1(tanh) EMULATOR_MATH1(erf)
EMULATOR_MATH2(pow) EMULATOR_MATH2(fmax) EMULATOR_MATH2(fmin)
EMULATOR_MATH(fma, float, float, float) extern "C" double fma(double, double, double);
