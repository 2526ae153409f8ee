#include "engine/backends/cuda/backend.h"

#include <memory>
#include <string>

#include "engine/backends/cuda/dialect.h"
#include "engine/backends/cuda/nvrtc.h"
#include "engine/backends/gpu/backend.h"

namespace uopd {
namespace {

constexpr GpuTarget kTargets[] = {
    // These limits also suit sm_86 and sm_89.
    {.name = "sm_80", .local_bytes = 96 << 10, .max_threads = 1024, .has_tensor_cores = true},
    {.name = "sm_90", .local_bytes = 224 << 10, .max_threads = 1024, .has_tensor_cores = true},
};

class Cuda : public GpuBackend {
 public:
  Cuda() : GpuBackend(DeviceKind::kCuda, kTargets) {}

  std::string ToolchainVersion() const override { return NvrtcVersion(); }

  // Reading a cubin takes NVIDIA's own tools.
  absl::StatusOr<Listings> Disassemble(const Kernel& /*kernel*/,
                                       const Target& /*target*/) const override {
    return Listings();
  }

 private:
  std::unique_ptr<CDialect> NewDialect() const override { return NewCudaDialect(); }

  absl::StatusOr<std::string> Build(std::string source, const GpuTarget& target) const override {
    return CompileToCubin(source, target.name);
  }
};

}  // namespace

const Backend& CudaBackend() {
  static const Cuda* const kBackend = new Cuda();
  return *kBackend;
}

}  // namespace uopd
