#include "engine/codegen/cpu_model.h"

#include "absl/strings/str_cat.h"

namespace uopd {
namespace {

constexpr char kX86[] = "x86_64-unknown-linux-gnu";

constexpr CpuModel kModels[] = {
    {.target = "x86-64", .triple = kX86, .llvm_cpu = "x86-64"},
    {.target = "x86-64-v3",
     .triple = kX86,
     .llvm_cpu = "x86-64-v3",
     .native = {.fma = true, .rounding = true, .float16_casts = true},
     .masked_from_bytes = 4,
     .gather_from_bytes = 4},
    {.target = "x86-64-v4",
     .triple = kX86,
     .llvm_cpu = "x86-64-v4",
     .native = {.fma = true, .rounding = true, .float16_casts = true},
     .vector_registers = 32,
     .has_mask_registers = true,
     .masked_from_bytes = 1,
     .gather_from_bytes = 4,
     .scatter_from_bytes = 4},
    {.target = "aarch64",
     .triple = "aarch64-unknown-linux-gnu",
     .llvm_cpu = "generic",
     .native = {.fma = true, .rounding = true, .float16_casts = true, .float_max = true},
     .vector_registers = 32,
     .vector_register_prefix = "q",
     .has_streaming_stores = false,
     .rounds_integer_vectors_twice = true},
};

}  // namespace

absl::StatusOr<const CpuModel*> CpuModelOf(const Target& target) {
  for (const CpuModel& model : kModels) {
    if (target.name == model.target) return &model;
  }
  return absl::InvalidArgumentError(absl::StrCat("\"", target.name, "\" is not a CPU target"));
}

}  // namespace uopd
