#ifndef UOPD_ENGINE_BACKENDS_CPU_TARGETS_H_
#define UOPD_ENGINE_BACKENDS_CPU_TARGETS_H_

#include <cstdint>

#include "absl/types/span.h"
#include "engine/loops/decompose/decompose.h"

namespace uopd {

// Instructions that multiply pairs of bfloat16 values and add the products to float32 sums.
enum class PairProducts : uint8_t {
  kNone,
  kVectors,   // AVX512-BF16.
  kMatrices,  // AMX.
};

// Every fact about a kind of CPU that the compiler uses.
struct CpuTarget {
  const char* name;

  int vector_bytes = 16;
  int vector_registers = 16;
  // The smallest caches that are common among machines of this kind.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 256 << 10;
  int64_t l3_bytes = 16 << 20;

  NativeOps native;
  PairProducts pairs = PairProducts::kNone;
  bool has_mask_registers = false;  // A masked access costs no more than a plain one.
  bool has_streaming_stores = true;
  // The least element size that each kind of access takes; 0 if there is no such instruction.
  int masked_from_bytes = 0;
  int gather_from_bytes = 0;
  int scatter_from_bytes = 0;

  const char* triple = "x86_64-unknown-linux-gnu";
  const char* llvm_cpu = name;
  const char* llvm_features = "";  // Beyond those of `llvm_cpu`.
  const char* vector_register_prefix = "xmm";
  // LLVM converts a vector of 64-bit integers to float32 by way of float64.
  bool rounds_integer_vectors_twice = false;
};

absl::Span<const CpuTarget> CpuTargetTable();

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_TARGETS_H_
