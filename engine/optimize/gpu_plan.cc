#include "engine/optimize/gpu_plan.h"

#include <algorithm>
#include <bit>

#include "engine/optimize/lane_access.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

int PowerOfTwoWithin(double wanted, int least, int most) {
  return static_cast<int>(std::bit_floor(
      static_cast<uint32_t>(std::clamp<double>(wanted, least, std::max(least, most)))));
}

int AccessLanes(const UOps& accesses, int least_bytes) {
  int bytes = least_bytes;
  for (const UOp& access : accesses) bytes = std::max(bytes, BufferOf(access).dtype().bytes());
  return std::min(kGpuAccessBytes / bytes, 8);
}

bool ArePlain(const UOps& accesses, const Axis& axis, int lanes) {
  return !axis.empty() && axis.IsMultipleOf(lanes) &&
         std::ranges::all_of(accesses, [&](const UOp& access) {
           return AccessCycles({access}, axis, lanes, lanes) <= 1;
         });
}

int WidestLanes(const UOps& accesses, const Axis& axis, int least_bytes) {
  int lanes = AccessLanes(accesses, least_bytes);
  while (lanes > 1 && !ArePlain(accesses, axis, lanes)) lanes /= 2;
  return lanes;
}

}  // namespace uopd
