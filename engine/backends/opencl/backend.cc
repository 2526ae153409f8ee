#include "engine/backends/opencl/backend.h"

#include <memory>
#include <string>
#include <vector>

#include "engine/backends/gpu/backend.h"
#include "engine/backends/opencl/dialect.h"

namespace uopd {
namespace {

std::vector<GpuTarget> OpenClTargets() {
  // The smallest limits that GPUs commonly have.
  return {{.name = "opencl", .local_bytes = 32 << 10, .max_threads = 256, .emulates_warps = true}};
}

class OpenCl : public GpuBackend {
 public:
  OpenCl() : GpuBackend(DeviceKind::kOpenCl, OpenClTargets()) {}

  absl::StatusOr<Listings> Disassemble(const Kernel& kernel,
                                       const Target& /*target*/) const override {
    return Listings{{"Source", kernel.code}};
  }

 private:
  std::unique_ptr<CDialect> NewDialect(const LoopNest& /*nest*/,
                                       const GpuTarget& /*target*/) const override {
    return NewOpenClDialect();
  }

  absl::StatusOr<std::string> Build(std::string source, const LoopNest& /*nest*/,
                                    const GpuTarget& /*target*/) const override {
    return source;
  }
};

}  // namespace

const Backend& OpenClBackend() {
  static const OpenCl* const kBackend = new OpenCl();
  return *kBackend;
}

}  // namespace uopd
