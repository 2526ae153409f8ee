#include "engine/runtime/cpu/host.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/runtime/cpu/x86_bfloat16.h"

namespace uopd {
namespace {

std::vector<absl::string_view> DetectTargetNames() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("x86-64-v4")) {
    auto [names, warning] = ChooseBfloat16Targets(ReadX86Registers(), RequestTileRegisters);
    if (!warning.empty()) std::fprintf(stderr, "uopd: %s\n", warning.c_str());
    names.insert(names.end(), {"x86-64-v4", "x86-64-v3", "x86-64"});
    return names;
  }
  if (__builtin_cpu_supports("x86-64-v3")) return {"x86-64-v3", "x86-64"};
  return {"x86-64"};
#elif defined(__aarch64__)
  return {"aarch64"};
#else
#error "uopd runs on x86-64 and aarch64"
#endif
}

// The names of the targets that this CPU runs, the most capable first.
const std::vector<absl::string_view>& RunnableTargetNames() {
  static const auto* const kNames = new std::vector(DetectTargetNames());
  return *kNames;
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
