#include "engine/runtime/transfer.h"

#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"

namespace uopd {

absl::Status CheckTransfer(const Region& region, int64_t offset, size_t size) {
  if (offset >= 0 && offset <= region.bytes && std::cmp_less_equal(size, region.bytes - offset)) {
    return absl::OkStatus();
  }
  return absl::OutOfRangeError(
      absl::StrCat(size, " bytes at offset ", offset, " do not fit in a buffer of ", region.bytes));
}

absl::StatusOr<DeviceConstants> UploadConstants(Device& device, Program& program) {
  DeviceConstants constants;
  for (const std::string& bytes : std::exchange(program.constants, {})) {
    UOPD_ASSIGN_OR_RETURN(constants.emplace_back(), device.Allocate(std::ssize(bytes)));
    UOPD_RETURN_IF_ERROR(constants.back()->Write(0, bytes));
  }
  return constants;
}

}  // namespace uopd
