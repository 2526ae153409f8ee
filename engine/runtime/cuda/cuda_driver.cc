#include "engine/runtime/cuda/cuda_driver.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/program/shared_library.h"

namespace uopd {
namespace {

constexpr int kOutOfMemory = 2;
// A lost driver or context, an uncorrectable memory error, a fault in a kernel, or an unknown
// error.
constexpr int kFatalErrors[] = {4,   214, 220, 226, 700, 702, 709, 710,
                                714, 715, 716, 717, 718, 719, 999};

}  // namespace

absl::StatusOr<CudaDriver> CudaDriver::Load() {
  SharedLibrary library({"libcuda.so.1"});
  CudaDriver driver;
#define UOPD_FIND(name, symbol, parameters) library.Find(#symbol, driver.name);
  UOPD_CUDA_FUNCTIONS(UOPD_FIND)
#undef UOPD_FIND
  const std::string cause = library.error().empty()
                                ? std::string(UOPD_CUDA(driver, cuInit, 0).message())
                                : library.error();
  if (cause.empty()) return driver;
  return absl::FailedPreconditionError(
      "the cuda device needs an NVIDIA GPU and a driver for CUDA 12 or later: " + cause);
}

absl::Status CudaDriver::Check(int result, const char* call) const {
  if (result == 0) return absl::OkStatus();
  const char* name = nullptr;
  if (cuGetErrorName(result, &name) != 0) name = "an unknown error";
  const std::string message = absl::StrCat(call, " failed with ", name, " (", result, ")");
  if (result == kOutOfMemory) return absl::ResourceExhaustedError(message);
  return std::ranges::count(kFatalErrors, result) > 0 ? absl::DataLossError(message)
                                                      : absl::InternalError(message);
}

}  // namespace uopd
