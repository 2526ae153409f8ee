#ifndef UOPD_ENGINE_BACKENDS_BACKEND_H_
#define UOPD_ENGINE_BACKENDS_BACKEND_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/backends/compile_options.h"
#include "engine/backends/listing.h"
#include "engine/backends/target.h"
#include "engine/loops/loop_nest.h"
#include "engine/program/program.h"
#include "engine/schedule/policy.h"

namespace uopd {

struct Emitter;

// All that the rest of the engine knows about a kind of device. A back end has no state, and every
// function is thread-safe and deterministic. Each Target that it is given is one of its own.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::vector<Target> Targets() const = 0;

  // Names whatever else takes part in compiling, such as a vendor's compiler. Part of every key.
  virtual std::string ToolchainVersion(const Target& /*target*/) const { return ""; }

  virtual SchedulePolicy Policy(const Target& target) const = 0;

  // The preferred first. Together they accept every kernel that the policy lets the scheduler make.
  virtual absl::Span<const Emitter* const> Emitters() const = 0;

  // Fills every field but the key. Needs no device.
  virtual absl::StatusOr<Kernel> Generate(const LoopNest& nest,
                                          const CompileOptions& options) const = 0;

  // As Generate, for code that runs only if a library declines the kernel's call. The code is the
  // same, but its last stages may be left to the runtime.
  virtual absl::StatusOr<Kernel> GenerateFallback(const LoopNest& nest,
                                                  const CompileOptions& options) const {
    return Generate(nest, options);
  }

  // The forms that Generate takes `nest` through, in order.
  virtual absl::StatusOr<Listings> Describe(const LoopNest& nest,
                                            const CompileOptions& options) const = 0;

  // What can be read from generated code alone.
  virtual absl::StatusOr<Listings> Disassemble(const Kernel& kernel,
                                               const Target& target) const = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_BACKEND_H_
