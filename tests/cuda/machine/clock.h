#ifndef UOPD_TESTS_CUDA_MACHINE_CLOCK_H_
#define UOPD_TESTS_CUDA_MACHINE_CLOCK_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

// Vector clocks, which say whether one thread's access happens before another's.

namespace uopd::emulator {

// For each thread of a block, the last of its times that is known to be over.
using Times = std::shared_ptr<const std::vector<uint32_t>>;

struct ThreadClock {
  int thread = 0;
  uint32_t now = 1;
  Times seen;  // Shared among the threads that left a barrier together.

  // Orders what was released into `times` before all that this thread does next.
  void Acquire(const Times& times) {
    auto merged = std::make_shared<std::vector<uint32_t>>(*seen);
    for (size_t i = 0; i < merged->size(); ++i) (*merged)[i] = std::max((*merged)[i], (*times)[i]);
    seen = std::move(merged);
  }
};

// Collects what threads did before they arrived at a barrier of any kind.
class Arrivals {
 public:
  void Release(ThreadClock& clock) {
    if (last_ != clock.seen) {
      last_ = clock.seen;
      times_.resize(last_->size());
      for (size_t i = 0; i < times_.size(); ++i) times_[i] = std::max(times_[i], (*last_)[i]);
    }
    times_[clock.thread] = clock.now++;
  }

  // Ends a phase that has had an arrival, and starts an empty one.
  Times Finish() {
    last_ = nullptr;
    Times times = std::make_shared<const std::vector<uint32_t>>(std::move(times_));
    times_.clear();
    return times;
  }

 private:
  std::vector<uint32_t> times_;
  Times last_;
};

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_CLOCK_H_
