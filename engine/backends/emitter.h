#ifndef UOPD_ENGINE_BACKENDS_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_EMITTER_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "engine/backends/compile_options.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/kernel/steps.h"
#include "engine/loops/loop_nest.h"
#include "engine/program/library_call.h"

namespace uopd {

// One way to build the kernels of some families for a back end. Its functions are thread-safe and
// deterministic.
struct Emitter {
  absl::string_view name;

  bool (*accepts)(const AnalyzedKernel& kernel, const CompileOptions& options);

  // Every step that `lower` may ask for, in the order in which tuning tries them.
  absl::Span<const Step> steps;

  // The tasks, statements and task cost of a kernel that it accepts.
  absl::StatusOr<LoopNest> (*lower)(const AnalyzedKernel& kernel, const CompileOptions& options,
                                    Steps& steps);

  // A library's emitter has this in place of `lower`. The kernel's code then comes from the first
  // other emitter that accepts it, and runs where the library is missing or declines the call.
  LibraryCall (*call)(const AnalyzedKernel& kernel, const CompileOptions& options,
                      Steps& steps) = nullptr;
};

// For an emitter that accepts every kernel of these families.
template <typename... Families>
bool AcceptsAll(const AnalyzedKernel& kernel, const CompileOptions& /*options*/) {
  return kernel.Is<Families...>();
}

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_EMITTER_H_
