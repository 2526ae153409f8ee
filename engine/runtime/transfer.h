#ifndef UOPD_ENGINE_RUNTIME_TRANSFER_H_
#define UOPD_ENGINE_RUNTIME_TRANSFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/program/program.h"
#include "engine/runtime/device.h"

// Copies between the host and a device, for those who implement Device.

namespace uopd {

// OUT_OF_RANGE unless `size` bytes at `offset` lie within `region`.
absl::Status CheckTransfer(const Region& region, int64_t offset, size_t size);

using DeviceConstants = std::vector<std::unique_ptr<Allocation>>;

// Moves the constants out of `program`, each into an allocation of its own on `device`.
absl::StatusOr<DeviceConstants> UploadConstants(Device& device, Program& program);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_TRANSFER_H_
