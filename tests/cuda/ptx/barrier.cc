// The block's named barriers.

#include "tests/cuda/machine/collectives.h"
#include "tests/cuda/ptx/instruction.h"

namespace uopd::emulator {
namespace {

const Definition kBarrier(
    R"((bar|barrier)(\.cta)?\.(sync|arrive)(\.aligned)?)", {"1 1?"},
    [](const Groups& groups) -> Action {
      return [waits = groups[3] == "sync"](Call& call) {
        const bool has_count = call.operand_count() == 2;
        if (has_count ? call.Get(1) == 0 || call.Get(1) % kWarpSize != 0 : !waits)
          Fault(kIllegalInstruction, "a barrier's count must be a positive multiple of 32");
        ArriveAtBarrier(call.Get(0), has_count ? call.Get(1) : call.thread().block->threads.size(),
                        waits);
      };
    });

}  // namespace
}  // namespace uopd::emulator
