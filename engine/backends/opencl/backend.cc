#include "engine/backends/opencl/backend.h"

#include <memory>
#include <string>

#include "engine/backends/gpu/backend.h"
#include "engine/backends/opencl/dialect.h"

namespace uopd {
namespace {

constexpr GpuTarget kTargets[] = {
    // The smallest limits that GPUs commonly have.
    {.name = "opencl", .local_bytes = 32 << 10, .max_threads = 256, .emulates_warps = true},
};

class OpenCl : public GpuBackend {
 public:
  OpenCl() : GpuBackend(DeviceKind::kOpenCl, kTargets) {}

  absl::StatusOr<Listings> Disassemble(const Kernel& kernel,
                                       const Target& /*target*/) const override {
    return Listings{{"Source", kernel.code}};
  }

 private:
  std::unique_ptr<CDialect> NewDialect() const override { return NewOpenClDialect(); }

  absl::StatusOr<std::string> Build(std::string source,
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
