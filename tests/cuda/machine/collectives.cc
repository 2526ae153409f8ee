#include "tests/cuda/machine/collectives.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "tests/cuda/machine/block.h"

namespace uopd::emulator {
namespace {

struct Meeting {
  const void* site = nullptr;
  int first = 0;
  uint32_t lanes = 0;
  std::vector<void*> brought;
  int next_missing = 0;  // Every position before it has come, or is excused.
  bool is_over = false;
};

struct OpenMeetings {
  std::vector<std::shared_ptr<Meeting>> all;
};

struct Phase {
  uint64_t count = 0;
  uint64_t arrived = 0;
  const void* site = nullptr;  // Of the first __syncthreads.
  Arrivals arrivals;
  Times times;  // Set when it is complete.
};

struct Barriers {
  std::array<std::shared_ptr<Phase>, 16> phases;
};

void Arrive(uint64_t barrier, uint64_t count, bool waits, const void* site) {
  Thread& thread = RunningThread();
  auto& phases = thread.block->state.Get<Barriers>().phases;
  if (barrier >= phases.size()) Fault(kIllegalInstruction, "there is no barrier ", barrier);
  if (!phases[barrier]) phases[barrier] = std::make_shared<Phase>(Phase{count, 0, site});
  const std::shared_ptr<Phase> phase = phases[barrier];
  if (phase->count != count || phase->site != site)
    Fault(kLaunchFailed, "a divergent barrier: other threads wait at a different one");
  phase->arrivals.Release(thread.clock);
  if (++phase->arrived == count) {
    phase->times = phase->arrivals.Finish();
    phases[barrier] = nullptr;
  }
  if (!waits) return;
  WaitUntil("a barrier", [&] { return phase->times != nullptr; });
  thread.clock.seen = phase->times;  // These include all that the thread had seen.
}

// The lane that `lane` reads in a shuffle, by the pseudocode of shfl.sync.
int SourceLane(WarpOperation operation, int lane, int argument, int width) {
  const int first = lane & -width;
  const int offset = argument & (kWarpSize - 1);
  if (operation == WarpOperation::kIndex) return first | (offset & (width - 1));
  if (operation == WarpOperation::kUp) return lane - offset >= first ? lane - offset : lane;
  const int source = operation == WarpOperation::kDown ? lane + offset : lane ^ offset;
  return source < first + width ? source : lane;
}

struct WarpOperand {
  Thread* thread;
  uint64_t value;
  int source;
  uint64_t result = 0;
};

void Perform(WarpOperation operation, absl::Span<void* const> brought) {
  const auto at = [&](int lane) { return static_cast<WarpOperand*>(brought[lane]); };
  const auto lanes_with = [&](uint64_t value) {
    uint32_t lanes = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if (at(lane) != nullptr && at(lane)->value == value) lanes |= 1U << lane;
    }
    return lanes;
  };
  Times times;
  if (operation == WarpOperation::kSync) {
    Arrivals arrivals;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if (at(lane) != nullptr) arrivals.Release(at(lane)->thread->clock);
    }
    times = arrivals.Finish();
  }
  const uint32_t ballot = operation == WarpOperation::kBallot ? lanes_with(1) : 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    WarpOperand* mine = at(lane);
    if (mine == nullptr) continue;
    if (operation == WarpOperation::kSync) {
      mine->thread->clock.seen = times;
    } else if (operation == WarpOperation::kBallot) {
      mine->result = ballot;
    } else if (operation == WarpOperation::kMatch) {
      mine->result = lanes_with(mine->value);
    } else {
      // What an absent lane gives is undefined. These bits are a NaN.
      mine->result = at(mine->source) != nullptr ? at(mine->source)->value : ~uint64_t{0};
    }
  }
}

}  // namespace

void Meet(const Party& party, void* brought,
          absl::FunctionRef<void(absl::Span<void* const>)> work) {
  Thread& thread = RunningThread();
  const std::vector<Thread>& threads = thread.block->threads;
  const int first = thread.index / party.size * party.size;
  if ((party.lanes >> thread.lane() & 1) == 0)
    Fault(kIllegalInstruction, "the thread is not in the mask of ", party.name);

  auto& open = thread.block->state.Get<OpenMeetings>().all;
  const auto found = std::ranges::find_if(open, [&](const std::shared_ptr<Meeting>& each) {
    return each->first == first && each->site == party.site && each->lanes == party.lanes;
  });
  const std::shared_ptr<Meeting> meeting =
      found != open.end() ? *found
                          : open.emplace_back(std::make_shared<Meeting>(Meeting{
                                party.site, first, party.lanes, std::vector<void*>(party.size)}));
  meeting->brought[thread.index - first] = brought;

  WaitUntil(party.name, [&] {
    for (int& i = meeting->next_missing; i < party.size; ++i) {
      if (meeting->brought[i] != nullptr || (party.lanes >> i % kWarpSize & 1) == 0) continue;
      const bool is_gone = first + i >= std::ssize(threads) || threads[first + i].has_exited;
      if (!is_gone || !party.excuses_exited) return false;
    }
    return true;
  });
  if (std::exchange(meeting->is_over, true)) return;
  std::erase(open, meeting);
  work(meeting->brought);
}

void ArriveAtBarrier(uint64_t barrier, uint64_t count, bool waits) {
  Arrive(barrier, count, waits, nullptr);
}

extern "C" void emulator_sync_threads() {
  Arrive(0, RunningThread().block->threads.size(), true, __builtin_return_address(0));
}

extern "C" unsigned long long emulator_warp(WarpOperation operation, unsigned mask,
                                            unsigned long long value, int argument, int width) {
  static constexpr const char* kNames[] = {"__shfl_sync",     "__shfl_up_sync", "__shfl_down_sync",
                                           "__shfl_xor_sync", "__ballot_sync",  "__match_any_sync",
                                           "__syncwarp"};
  if (width > kWarpSize || !std::has_single_bit(static_cast<unsigned>(width)))
    Fault(kIllegalInstruction, "a shuffle cannot have a width of ", width);
  Thread& thread = RunningThread();
  WarpOperand mine = {&thread, value, SourceLane(operation, thread.lane(), argument, width)};
  const char* name = kNames[static_cast<int>(operation)];
  Meet({.name = name, .site = name, .lanes = mask, .excuses_exited = true}, &mine,
       [&](absl::Span<void* const> brought) { Perform(operation, brought); });
  return mine.result;
}

}  // namespace uopd::emulator
