#ifndef UOPD_ENGINE_BACKENDS_GPU_BACKEND_H_
#define UOPD_ENGINE_BACKENDS_GPU_BACKEND_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/backend.h"
#include "engine/backends/gpu/render/c_dialect.h"
#include "engine/backends/gpu/target.h"

namespace uopd {

// What the back ends for GPUs share: the schedule, the emitters, and rendering as C. A task is a
// block of threads. No kernel uses atomics, so results repeat.
class GpuBackend : public Backend {
 public:
  std::vector<Target> Targets() const override;
  SchedulePolicy Policy(const Target& target) const override;
  absl::Span<const Emitter* const> Emitters() const override;

  // A nest with no `thread` runs with one thread to a block. RESOURCE_EXHAUSTED if its blocks do
  // not fit the target.
  absl::StatusOr<Kernel> Generate(const LoopNest& nest,
                                  const CompileOptions& options) const override;
  absl::StatusOr<Listings> Describe(const LoopNest& nest,
                                    const CompileOptions& options) const override;

 protected:
  GpuBackend(DeviceKind device, std::vector<GpuTarget> targets)
      : device_(device), targets_(std::move(targets)) {}

  // As Generate, but the kernel's code is still its source.
  absl::StatusOr<Kernel> GenerateSource(const LoopNest& nest, const CompileOptions& options) const;

 private:
  // For rendering one kernel.
  virtual std::unique_ptr<CDialect> NewDialect(const LoopNest& nest,
                                               const GpuTarget& target) const = 0;

  // Turns the nest's rendered source into the code that the runtime loads.
  virtual absl::StatusOr<std::string> Build(std::string source, const LoopNest& nest,
                                            const GpuTarget& target) const = 0;

  DeviceKind device_;
  std::vector<GpuTarget> targets_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_BACKEND_H_
