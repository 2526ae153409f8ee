#include "engine/runtime/open_device.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "engine/runtime/cpu_device.h"
#include "engine/runtime/cuda_device.h"
#include "engine/runtime/opencl_device.h"

namespace uopd {

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(absl::string_view name,
                                                   const DeviceOptions& options) {
  if (name == "cpu")
    return OpenCpuDevice({.threads = options.threads, .interruptible = options.interruptible});
  const size_t colon = name.find(':');
  int ordinal = 0;
  if (colon == name.npos || (absl::SimpleAtoi(name.substr(colon + 1), &ordinal) && ordinal >= 0)) {
    if (name.substr(0, colon) == "opencl") return OpenOpenClDevice(ordinal, options.binary_cache);
    if (name.substr(0, colon) == "cuda") return OpenCudaDevice(ordinal);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there is no device '", absl::CHexEscape(name.substr(0, 64)),
                   "'; the devices are cpu, opencl[:N] and cuda[:N]"));
}

}  // namespace uopd
