#ifndef UOPD_ENGINE_BACKENDS_BACKENDS_H_
#define UOPD_ENGINE_BACKENDS_BACKENDS_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "engine/backends/target.h"

namespace uopd {

absl::Span<const Backend* const> AllBackends();

// The targets of every back end.
absl::Span<const Target> AllTargets();

// INVALID_ARGUMENT, listing the known names, for any other.
absl::StatusOr<Target> ParseTarget(absl::string_view name);

// The most capable target that this machine's CPU runs.
Target HostTarget();

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_BACKENDS_H_
