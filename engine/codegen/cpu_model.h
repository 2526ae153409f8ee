#ifndef UOPD_ENGINE_CODEGEN_CPU_MODEL_H_
#define UOPD_ENGINE_CODEGEN_CPU_MODEL_H_

#include "absl/status/statusor.h"
#include "engine/lower/decompose.h"
#include "engine/program/target.h"

namespace uopd {

// What the code generator must know about a CPU target.
struct CpuModel {
  const char* target;
  const char* triple;
  const char* llvm_cpu;
  NativeOps native;
  int vector_registers = 16;
  const char* vector_register_prefix = "xmm";
  bool has_mask_registers = false;
  bool has_streaming_stores = true;
  // The least element size that each kind of access takes; 0 if there is no such instruction.
  int masked_from_bytes = 0;
  int gather_from_bytes = 0;
  int scatter_from_bytes = 0;
  // LLVM converts a vector of 64-bit integers to float32 by way of float64.
  bool rounds_integer_vectors_twice = false;
};

// The result lives for ever.
absl::StatusOr<const CpuModel*> CpuModelOf(const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_CODEGEN_CPU_MODEL_H_
