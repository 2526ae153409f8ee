#include "engine/backends/cuda/backend.h"

#include <any>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backends/cuda/dialect.h"
#include "engine/backends/cuda/hopper/attention.h"
#include "engine/backends/cuda/hopper/contraction.h"
#include "engine/backends/cuda/hopper/outline.h"
#include "engine/backends/cuda/libraries/emitter.h"
#include "engine/backends/cuda/nvrtc.h"
#include "engine/backends/gpu/backend.h"
#include "engine/program/cuda_architectures.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

std::vector<GpuTarget> CudaTargets() {
  std::vector<GpuTarget> targets;
  for (const std::string_view suffix : {std::string_view(), kCuda12Suffix}) {
    for (const CudaArchitecture& architecture : kCudaArchitectures) {
      const int capability = architecture.compute_capability;
      targets.push_back({.name = std::string(architecture.name).append(suffix),
                         .local_bytes = architecture.shared_bytes,
                         .max_threads = 1024,
                         .has_tensor_cores = true,
                         .compute_capability = capability,
                         .is_portable = architecture.is_portable(),
                         .has_async_copies = capability >= 80,
                         .has_bfloat16 = capability >= 80,
                         .has_fp8 = capability >= 89});
    }
  }
  return targets;
}

// Null unless one of Hopper's emitters made the nest.
const HopperOutline* OutlineOf(const LoopNest& nest) {
  return std::any_cast<HopperOutline>(&nest.outline);
}

class Cuda : public GpuBackend {
 public:
  Cuda() : GpuBackend(DeviceKind::kCuda, CudaTargets()) {
    const absl::Span<const Emitter* const> shared = GpuBackend::Emitters();
    emitters_.insert(emitters_.end(), shared.begin(), shared.end());
    // These have not run on hardware. Being last, they build a kernel only if tuning or a hint
    // asks.
    emitters_.insert(emitters_.end(), {&kHopperContractionEmitter, &kHopperAttentionEmitter});
  }

  SchedulePolicy Policy(const Target& target) const override {
    SchedulePolicy policy = GpuBackend::Policy(target);
    policy.calls_libraries = true;
    return policy;
  }

  std::string ToolchainVersion(const Target& target) const override {
    return NvrtcVersion(target.name);
  }

  absl::Span<const Emitter* const> Emitters() const override { return emitters_; }

  absl::StatusOr<Kernel> Generate(const LoopNest& nest,
                                  const CompileOptions& options) const override {
    UOPD_ASSIGN_OR_RETURN(Kernel kernel, GpuBackend::Generate(nest, options));
    if (const HopperOutline* outline = OutlineOf(nest)) {
      GpuLaunchShape& shape = kernel.gpu.value();
      shape.tensor_maps = outline->tensor_maps;
      shape.is_persistent = outline->is_persistent;
      kernel.scratch_bytes = outline->local_bytes;
    }
    return kernel;
  }

  // A call of constant sizes is taken or declined when its program is loaded, and the driver then
  // compiles only the PTX that is needed. A call of symbolic sizes may be declined in any run.
  absl::StatusOr<Kernel> GenerateFallback(const LoopNest& nest,
                                          const CompileOptions& options) const override {
    UOPD_ASSIGN_OR_RETURN(Kernel kernel, GenerateSource(nest, options));
    const CudaCode form =
        kernel.gpu.value().variables == 0 ? CudaCode::kPtxIfLoadable : CudaCode::kCubin;
    UOPD_ASSIGN_OR_RETURN(kernel.code, CompileCuda(kernel.code, options.target.name, form));
    return kernel;
  }

  // Reading a cubin takes NVIDIA's own tools.
  absl::StatusOr<Listings> Disassemble(const Kernel& /*kernel*/,
                                       const Target& /*target*/) const override {
    return Listings();
  }

 private:
  std::unique_ptr<CDialect> NewDialect(const LoopNest& nest,
                                       const GpuTarget& target) const override {
    const HopperOutline* outline = OutlineOf(nest);
    if (outline == nullptr) return NewCudaDialect(target, nest.name);
    return NewCudaDialect(target, nest.name, {outline->library, outline->MapParameters()});
  }

  absl::StatusOr<std::string> Build(std::string source, const LoopNest& nest,
                                    const GpuTarget& target) const override {
    return CompileCuda(source, target.name,
                       OutlineOf(nest) != nullptr ? CudaCode::kSpecificCubin : CudaCode::kCubin);
  }

  std::vector<const Emitter*> emitters_ = {&kCublasLtEmitter, &kCudnnEmitter};
};

}  // namespace

const Backend& CudaBackend() {
  static const Cuda* const kBackend = new Cuda();
  return *kBackend;
}

}  // namespace uopd
