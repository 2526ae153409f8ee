#include "engine/backends/backends.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/backends/cpu/backend.h"
#include "engine/backends/cuda/backend.h"
#include "engine/backends/opencl/backend.h"
#include "engine/runtime/cpu/host.h"

namespace uopd {

absl::Span<const Backend* const> AllBackends() {
  static const Backend* const kBackends[] = {
      &CpuBackend(),
      &OpenClBackend(),
      &CudaBackend(),
  };
  return kBackends;
}

absl::Span<const Target> AllTargets() {
  static const auto* const kTargets = [] {
    auto* targets = new std::vector<Target>();
    for (const Backend* backend : AllBackends()) {
      std::ranges::move(backend->Targets(), std::back_inserter(*targets));
    }
    return targets;
  }();
  return *kTargets;
}

absl::StatusOr<Target> ParseTarget(absl::string_view name) {
  for (const Target& target : AllTargets()) {
    if (name == target.name) return target;
  }
  const auto name_of = [](std::string* out, const Target& target) { out->append(target.name); };
  constexpr size_t kLongestQuote = 64;
  return absl::InvalidArgumentError(
      absl::StrCat("unknown target \"", absl::CHexEscape(name.substr(0, kLongestQuote)),
                   "\"; the targets are ", absl::StrJoin(AllTargets(), ", ", name_of)));
}

Target HostTarget() { return ParseTarget(HostTargetId().name).value(); }

}  // namespace uopd
