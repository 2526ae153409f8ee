// cp.async. A copy lands as late as it may: when its own thread waits for its group.

#include <cstring>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "tests/cuda/ptx/instruction.h"

namespace uopd::emulator {
namespace {

struct Copy {
  uint64_t to;
  const char* from;
  uint32_t bytes;
  uint32_t source_bytes;  // The rest are zeros.
};

struct Copies {
  std::vector<Copy> uncommitted;
  std::deque<std::vector<Copy>> groups;
};

void Commit(Call& call) {
  auto& copies = call.thread().state.Get<Copies>();
  copies.groups.push_back(std::exchange(copies.uncommitted, {}));
}

void WaitForAllBut(Call& call, uint64_t pending) {
  auto& groups = call.thread().state.Get<Copies>().groups;
  for (; groups.size() > pending; groups.pop_front()) {
    for (const Copy& copy : groups.front()) {
      char* to = call.shared().FinishWrite(call.thread().clock, copy.to, copy.bytes);
      std::memset(to, 0, copy.bytes);
      if (copy.source_bytes > 0) std::memcpy(to, copy.from, copy.source_bytes);
    }
  }
}

const Definition kCopy(
    R"(cp\.async\.(ca|cg)\.shared(::cta)?\.global(\.L2::(64|128|256)B)?)", {"1 1 1 1?", 80},
    [](const Groups& groups) -> Action {
      return [allows_small = groups[1] == "ca"](Call& call) {
        const uint64_t bytes = call.Get(2);
        const uint64_t source_bytes = call.operand_count() == 4 ? call.Get(3) : bytes;
        if ((bytes != 16 && !(allows_small && (bytes == 4 || bytes == 8))) || source_bytes > bytes)
          Fault(kIllegalInstruction, "cp.async cannot copy ", source_bytes, " of ", bytes,
                " bytes");
        CheckAligned(call.Get(0), bytes);
        CheckAligned(call.Get(1), bytes);
        const char* from = source_bytes > 0 ? GlobalMemory(call.Get(1), source_bytes) : nullptr;
        call.shared().StartWrite(call.thread().clock, call.Get(0), bytes);
        call.thread().state.Get<Copies>().uncommitted.push_back(
            {call.Get(0), from, static_cast<uint32_t>(bytes), static_cast<uint32_t>(source_bytes)});
      };
    });

const Definition kCommit(R"(cp\.async\.commit_group)", {"", 80},
                         [](const Groups&) -> Action { return Commit; });

const Definition kWaitGroup(R"(cp\.async\.wait_group)", {"1", 80}, [](const Groups&) -> Action {
  return [](Call& call) { WaitForAllBut(call, call.Get(0)); };
});

const Definition kWaitAll(R"(cp\.async\.wait_all)", {"", 80}, [](const Groups&) -> Action {
  return [](Call& call) {
    Commit(call);
    WaitForAllBut(call, 0);
  };
});

}  // namespace
}  // namespace uopd::emulator
