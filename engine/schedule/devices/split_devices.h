#ifndef UOPD_ENGINE_SCHEDULE_SPLIT_DEVICES_H_
#define UOPD_ENGINE_SCHEDULE_SPLIT_DEVICES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// One tensor that crosses between devices. Each position is among an exchange's arguments.
struct Transfer {
  int32_t from = 0;
  int32_t from_position = 0;
  int32_t to = 0;
  int32_t to_position = 0;
  int64_t bytes = 0;
};

// A graph's writes, apart for each device so that nothing fuses across two.
//
// Devices work in rounds. Every device's writes hold one exchange for each round, in order: a
// stand-in Kernel that reads what the device sends and writes what it receives. The other passes
// treat it as any hand-written kernel, so they order work and plan memory around it.
struct DeviceSplit {
  std::vector<Workspace> devices;
  std::vector<std::vector<Transfer>> rounds;
};

// Takes the writes of ResolveAssignments, and removes their Copies. A write runs on its target's
// device and an op on its first operand's; whatever is elsewhere is sent in the earliest round.
absl::StatusOr<DeviceSplit> SplitDevices(Workspace work);

// Whether a scheduled kernel is an exchange's stand-in.
bool IsExchange(const UOp& ast);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_SPLIT_DEVICES_H_
