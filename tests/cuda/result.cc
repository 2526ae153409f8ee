#include "tests/cuda/result.h"

#include <cstdio>
#include <cstdlib>

namespace uopd::emulator {

void ReportViolation(const std::string& message) {
  std::fprintf(stderr, "CUDA emulator: %s\n", message.c_str());
  const char* path = std::getenv("CUDA_EMULATOR_LOG");
  if (FILE* log = path != nullptr ? std::fopen(path, "ae") : nullptr) {
    std::fprintf(log, "%s\n", message.c_str());
    std::fclose(log);
  }
}

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" Result cuGetErrorName(int result, const char** name) {
  switch (result) {
#define UOPD_CASE(ours, theirs, value) \
  case ours:                           \
    *name = #theirs;                   \
    return kSuccess;
    UOPD_EMULATOR_RESULTS(UOPD_CASE)
#undef UOPD_CASE
  }
  *name = nullptr;
  return kInvalidValue;
}

}  // namespace uopd::emulator
