#ifndef UOPD_ENGINE_SCHEDULE_DEVICES_JOIN_DEVICES_H_
#define UOPD_ENGINE_SCHEDULE_DEVICES_JOIN_DEVICES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/schedule/devices/split_devices.h"
#include "engine/schedule/schedule.h"

namespace uopd {

// Merges the devices' schedules into one program, round by round, with transfers in place of the
// exchanges. Each transfer also has a kernel, so one device can run the whole program.
//
//   device 0: k0, exchange      ->   round 0: k0 on device 0, then a transfer from 0 to 1
//   device 1: exchange, k1           round 1: k1 on device 1
//
// Afterwards each launch gives its kernel the arguments that it needs (VerifySchedule).
absl::StatusOr<Schedule> JoinDevices(std::vector<Schedule> devices,
                                     const std::vector<std::vector<Transfer>>& rounds,
                                     const SchedulePolicy& policy);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_DEVICES_JOIN_DEVICES_H_
