#ifndef UOPD_ENGINE_SCHEDULE_JOIN_DEVICES_H_
#define UOPD_ENGINE_SCHEDULE_JOIN_DEVICES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/schedule/schedule.h"
#include "engine/schedule/devices/split_devices.h"

namespace uopd {

// Makes one program of each device's schedule: round by round, with transfers in place of the
// exchanges. Each transfer also has a kernel, so one device can run the whole program.
absl::StatusOr<Schedule> JoinDevices(std::vector<Schedule> devices,
                                     const std::vector<std::vector<Transfer>>& rounds,
                                     const SchedulePolicy& policy);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_JOIN_DEVICES_H_
