#include "engine/runtime/cpu/host.h"

#include <algorithm>
#include <fstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace uopd {
namespace {

// The names of the targets that this CPU runs, the most capable first.
std::vector<absl::string_view> RunnableTargetNames() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("x86-64-v4")) return {"x86-64-v4", "x86-64-v3", "x86-64"};
  if (__builtin_cpu_supports("x86-64-v3")) return {"x86-64-v3", "x86-64"};
  return {"x86-64"};
#elif defined(__aarch64__)
  return {"aarch64"};
#else
#error "uopd runs on x86-64 and aarch64"
#endif
}

}  // namespace

TargetId HostTargetId() { return {std::string(RunnableTargetNames().front()), DeviceKind::kCpu}; }

bool HostRuns(absl::string_view target) {
  return std::ranges::count(RunnableTargetNames(), target) > 0;
}

std::string CpuName() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    if (absl::StartsWith(line, "model name") || absl::StartsWith(line, "CPU part")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "unknown";
}

}  // namespace uopd
