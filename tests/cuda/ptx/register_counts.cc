// setmaxnreg. A warpgroup that asks for more registers waits until others have given them up.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "tests/cuda/ptx/instruction.h"

namespace uopd::emulator {
namespace {

constexpr int kWarpgroupSize = 128;
constexpr int64_t kMultiprocessorRegisters = 64 << 10;

struct RegisterCounts {
  std::vector<int64_t> by_warpgroup;  // For each thread.
  int64_t total = 0;
};

void SetCount(Thread& thread, int64_t count, bool increases) {
  auto& [counts, total] = thread.block->state.Get<RegisterCounts>();
  if (counts.empty()) {
    // The compiler gives such a kernel all that its launch bounds allow.
    const int64_t threads = thread.block->grid.entry->max_threads;
    counts.assign(threads / kWarpgroupSize,
                  std::min<int64_t>(kMultiprocessorRegisters / threads / 8 * 8, 256));
    total = std::reduce(counts.begin(), counts.end());
  }
  int64_t& own = counts.at(thread.index / kWarpgroupSize);
  if (count < 24 || count > 256 || count % 8 != 0 || (increases ? count < own : count > own))
    Fault(kIllegalInstruction, "setmaxnreg cannot go this way from ", own, " to ", count);
  WaitUntil("registers",
            [&] { return std::reduce(counts.begin(), counts.end()) - own + count <= total; });
  own = count;
}

const Definition kSetCount(R"(setmaxnreg\.(inc|dec)\.sync\.aligned\.u32)", {"1", 90, true},
                           [](const Groups& groups) -> Action {
                             return [increases = groups[1] == "inc"](Call& call) {
                               call.Together("setmaxnreg", kWarpgroupSize, [](auto) {});
                               SetCount(call.thread(), static_cast<int64_t>(call.Get(0)),
                                        increases);
                             };
                           });

}  // namespace
}  // namespace uopd::emulator
