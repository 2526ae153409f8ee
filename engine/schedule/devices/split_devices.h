#ifndef UOPD_ENGINE_SCHEDULE_DEVICES_SPLIT_DEVICES_H_
#define UOPD_ENGINE_SCHEDULE_DEVICES_SPLIT_DEVICES_H_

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

// A graph's writes, in one workspace for each device, so that nothing fuses across devices.
//
// Devices work in rounds. Every device's writes hold one exchange for each round, in order: a
// placeholder Kernel that reads what the device sends and writes what it receives. The other passes
// treat it as any hand-written kernel, so they order work and plan memory around it.
struct DeviceSplit {
  std::vector<Workspace> devices;
  std::vector<std::vector<Transfer>> rounds;
};

// Takes the writes of ResolveAssignments. A write runs on its target's device and an op on its
// first operand's. An operand that is elsewhere is sent in the earliest round that can carry it.
//
//   b@1 := Copy(a@0 * 2, 1)   ->   device 0:  t0@1 := a@0 * 2;  exchange, sending t0@1
//                                  device 1:  exchange, receiving t1@1;  b@1 := t1@1
//
// Afterwards no Copy remains, and each device reads only states that it holds at entry, writes or
// receives (VerifyDeviceWrites).
absl::StatusOr<DeviceSplit> SplitDevices(Workspace work);

// Whether a scheduled kernel is an exchange's placeholder.
bool IsExchange(const UOp& ast);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_DEVICES_SPLIT_DEVICES_H_
