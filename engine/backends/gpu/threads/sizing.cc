#include "engine/backends/gpu/threads/sizing.h"

#include <algorithm>
#include <bit>

#include "engine/loops/builder/lane_access.h"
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

Axis LastAxis(const UOps& ranges) { return ranges.empty() ? Axis() : Axis({ranges.back()}); }

int PointLanes(const Nest& nest, const UOps& points, double wanted_threads) {
  const UOps accesses = Concatenated(LoadsOf(nest), nest.stores);
  // Lanes share their index arithmetic even where they cannot share a load. So while there are
  // enough threads, it suffices that the stores are plain.
  const auto suit = [&](int lanes) {
    const bool has_enough_threads = Iterations(points) / lanes >= wanted_threads / 2;
    return ArePlain(has_enough_threads ? nest.stores : accesses, LastAxis(points), lanes);
  };
  int lanes = AccessLanes(accesses, 1);
  while (lanes > 1 && !suit(lanes)) lanes /= 2;
  return lanes;
}

int ChooseThreads(const FusedKernel& kernel, const GpuTarget& target, Steps& steps) {
  const double longest = LongestNest(kernel);
  const int most = target.max_threads;
  // Larger blocks mean fewer rows in progress, so that long ones stay in the cache between passes.
  constexpr double kLongRow = 1 << 15;
  const int usual = !kernel.row ? 256 : longest < kLongRow ? 512 : 1024;
  const int preferred =
      PowerOfTwoWithin(kernel.row ? longest / 8 : longest, kWarpThreads, std::min(most, usual));
  return steps.ChoosePowerOfTwo(steps::kThreads, preferred, kWarpThreads, most);
}

}  // namespace uopd
