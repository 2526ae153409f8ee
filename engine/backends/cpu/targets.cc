#include "engine/backends/cpu/targets.h"

namespace uopd {
namespace {

constexpr CpuTarget kAvx512 = {.name = "x86-64-v4",
                               .vector_bytes = 64,
                               .vector_registers = 32,
                               .l2_bytes = 1024 << 10,
                               .native = {.fma = true, .rounding = true, .float16_casts = true},
                               .has_mask_registers = true,
                               .masked_from_bytes = 1,
                               .gather_from_bytes = 4,
                               .scatter_from_bytes = 4};

// Cooper Lake, Zen 4 and later.
constexpr CpuTarget WithBfloat16Vectors(CpuTarget cpu) {
  cpu.name = "x86-64-v4-bf16";
  cpu.pairs = PairProducts::kVectors;
  cpu.llvm_features = "+avx512bf16";
  return cpu;
}

// Sapphire Rapids and later.
constexpr CpuTarget WithAmx(CpuTarget cpu) {
  cpu.name = "x86-64-v4-amx";
  cpu.pairs = PairProducts::kMatrices;
  cpu.llvm_features = "+avx512bf16,+amx-tile,+amx-bf16";
  return cpu;
}

constexpr CpuTarget kTargets[] = {
    WithAmx(kAvx512),
    WithBfloat16Vectors(kAvx512),
    kAvx512,
    {.name = "x86-64-v3",
     .vector_bytes = 32,
     .l2_bytes = 512 << 10,
     .native = {.fma = true, .rounding = true, .float16_casts = true},
     .masked_from_bytes = 4,
     .gather_from_bytes = 4},
    {.name = "x86-64"},
    {.name = "aarch64",
     .vector_registers = 32,
     .l1_bytes = 64 << 10,
     .l2_bytes = 1024 << 10,
     .native = {.fma = true, .rounding = true, .float16_casts = true, .float_max = true},
     .has_streaming_stores = false,
     .triple = "aarch64-unknown-linux-gnu",
     .llvm_cpu = "generic",
     .vector_register_prefix = "q",
     .rounds_integer_vectors_twice = true},
};

}  // namespace

absl::Span<const CpuTarget> CpuTargetTable() { return kTargets; }

}  // namespace uopd
