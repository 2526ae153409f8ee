#include "tests/cuda/driver/script.h"

#include <unistd.h>

#include <cstdlib>
#include <string>

namespace uopd::emulator {
namespace {

std::chrono::steady_clock::time_point made_up_time;

std::string Script() {
  const char* script = std::getenv("CUDA_EMULATOR_SPECIFIC_CODE");
  return script != nullptr ? script : "";
}

}  // namespace

Result RunScripted(const Grid& grid) {
  const std::string script = Script();
  made_up_time += std::chrono::milliseconds(grid.is_specific ? 5 : 10);
  if (!grid.is_specific || script.empty() || script == "works") return RunGrid(grid);
  if (script == "idles") return kSuccess;
  if (script == "faults") return kIllegalAddress;
  if (script != "hangs") return Refuse(kInvalidValue, "there is no script named ", script);
  for (;;) pause();
}

std::chrono::steady_clock::time_point DeviceTime() {
  return Script().empty() ? std::chrono::steady_clock::now() : made_up_time;
}

}  // namespace uopd::emulator
