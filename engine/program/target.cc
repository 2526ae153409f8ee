#include "engine/program/target.h"

#include <cstdint>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace uopd {
namespace {

// The machine's level in the x86-64 psABI, from 1 to 4 (with 2 counted as 1); 0 on other CPUs.
int HostX86Level() {
#ifdef __x86_64__
  static const int kLevel = [] {
    __builtin_cpu_init();
    if (__builtin_cpu_supports("x86-64-v4")) return 4;
    return __builtin_cpu_supports("x86-64-v3") ? 3 : 1;
  }();
  return kLevel;
#else
  return 0;
#endif
}

bool HostIsAArch64() {
#ifdef __aarch64__
  return true;
#else
  return false;
#endif
}

struct KnownTarget {
  const char* name;
  int vector_bytes;
  int vector_registers;
  bool has_fma;
  bool has_mask_registers;
  int64_t l1_kib;
  int64_t l2_kib;
  bool (*runs_here)();
};

// Most capable first. Cache sizes are the smallest common among machines of each kind.
constexpr KnownTarget kTargets[] = {
    {"x86-64-v4", 64, 32, true, true, 32, 1024, [] { return HostX86Level() >= 4; }},
    {"x86-64-v3", 32, 16, true, false, 32, 512, [] { return HostX86Level() >= 3; }},
    {"x86-64", 16, 16, false, false, 32, 256, [] { return HostX86Level() >= 1; }},
    {"aarch64", 16, 32, true, false, 64, 1024, HostIsAArch64},
};

struct KnownGpu {
  const char* name;
  DeviceKind device;
  int64_t local_kib;
  int max_threads;
  bool has_tensor_cores;
};

// OpenCL's limits are the least that GPUs commonly offer. sm_80's also suit sm_86 and sm_89.
constexpr KnownGpu kGpus[] = {
    {"opencl", DeviceKind::kOpenCl, 32, 256, false},
    {"opencl-wmma", DeviceKind::kOpenCl, 64, 256, true},
    {"sm_80", DeviceKind::kCuda, 96, 1024, true},
    {"sm_90", DeviceKind::kCuda, 224, 1024, true},
};

Target ToTarget(const KnownGpu& known) {
  return {.name = known.name,
          .device = known.device,
          .has_fma = true,
          .local_bytes = known.local_kib << 10,
          .max_threads = known.max_threads,
          .has_tensor_cores = known.has_tensor_cores,
          .emulates_warps = known.device != DeviceKind::kCuda};
}

Target ToTarget(const KnownTarget& known) {
  return {.name = known.name,
          .device = DeviceKind::kCpu,
          .vector_bytes = known.vector_bytes,
          .vector_registers = known.vector_registers,
          .has_fma = known.has_fma,
          .has_mask_registers = known.has_mask_registers,
          .l1_bytes = known.l1_kib << 10,
          .l2_bytes = known.l2_kib << 10};
}

}  // namespace

absl::StatusOr<Target> ParseTarget(absl::string_view name) {
  for (const KnownTarget& known : kTargets) {
    if (name == known.name) return ToTarget(known);
  }
  for (const KnownGpu& known : kGpus) {
    if (name == known.name) return ToTarget(known);
  }
  const auto name_of = [](std::string* out, const auto& known) { out->append(known.name); };
  constexpr size_t kLongestQuote = 64;
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown target \"", absl::CHexEscape(name.substr(0, kLongestQuote)), "\"; the targets are ",
      absl::StrJoin(kTargets, ", ", name_of), ", ", absl::StrJoin(kGpus, ", ", name_of)));
}

Target HostTarget() {
  for (const KnownTarget& known : kTargets) {
    if (known.runs_here()) return ToTarget(known);
  }
  return {};
}

bool HostCanRun(const Target& target) {
  for (const KnownTarget& known : kTargets) {
    if (target.name == known.name) return known.runs_here();
  }
  return false;
}

}  // namespace uopd
