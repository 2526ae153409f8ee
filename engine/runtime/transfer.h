#ifndef UOPD_ENGINE_RUNTIME_TRANSFER_H_
#define UOPD_ENGINE_RUNTIME_TRANSFER_H_

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/runtime/device.h"

namespace uopd {

// OUT_OF_RANGE unless `size` bytes at `offset` lie within `region`.
inline absl::Status CheckTransfer(const Region& region, int64_t offset, size_t size) {
  if (offset >= 0 && offset <= region.bytes && std::cmp_less_equal(size, region.bytes - offset)) {
    return absl::OkStatus();
  }
  return absl::OutOfRangeError(
      absl::StrCat(size, " bytes at offset ", offset, " do not fit in a buffer of ", region.bytes));
}

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_TRANSFER_H_
