#include "engine/backends/cuda/backend.h"

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backends/cuda/dialect.h"
#include "engine/backends/cuda/nvrtc.h"
#include "engine/backends/gpu/backend.h"
#include "engine/program/cuda_architectures.h"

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

class Cuda : public GpuBackend {
 public:
  Cuda() : GpuBackend(DeviceKind::kCuda, CudaTargets()) {}

  std::string ToolchainVersion(const Target& target) const override {
    return NvrtcVersion(target.name);
  }

  // Reading a cubin takes NVIDIA's own tools.
  absl::StatusOr<Listings> Disassemble(const Kernel& /*kernel*/,
                                       const Target& /*target*/) const override {
    return Listings();
  }

 private:
  std::unique_ptr<CDialect> NewDialect(const GpuTarget& target) const override {
    return NewCudaDialect(target);
  }

  absl::StatusOr<std::string> Build(std::string source, const GpuTarget& target) const override {
    return CompileCuda(source, target.name);
  }
};

}  // namespace

const Backend& CudaBackend() {
  static const Cuda* const kBackend = new Cuda();
  return *kBackend;
}

}  // namespace uopd
