#ifndef UOPD_TESTS_CUDA_MACHINE_MBARRIER_H_
#define UOPD_TESTS_CUDA_MACHINE_MBARRIER_H_

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "tests/cuda/machine/clock.h"

namespace uopd::emulator {

// An mbarrier in the running block's shared memory. A phase is complete once all its arrivals have
// come, and all the bytes that they expect. A copy lands as late as it may: when a thread waits for
// the phase, and only if the phase needs its bytes. Each function acts for the running thread.
class Mbarrier {
 public:
  static void Initialize(uint64_t address, uint64_t arrivals);
  // Lets copies use the mbarriers that this thread has initialized, as a proxy fence does.
  static void PublishToCopies();
  // Faults unless it was initialized, before this in the order that barriers give.
  static Mbarrier& At(uint64_t address);

  void Expect(uint64_t bytes);
  void Arrive();
  // Starts to write `bytes` at `to` in shared memory.
  void StartCopy(uint64_t to, std::string bytes);
  // Waits until the running phase does not have this parity.
  void Await(uint64_t parity);

 private:
  struct Copy {
    uint64_t to;
    std::string bytes;
    ThreadClock issuer;
  };

  void Release(const ThreadClock& clock);
  // Whether landing some of the copies would complete the phase.
  bool CanComplete() const;
  void Complete();

  int initializer_ = 0;
  bool is_published_ = false;
  uint64_t arrivals_ = 0;  // Of each phase.
  uint64_t parity_ = 0;
  uint64_t missing_arrivals_ = 0;
  int64_t missing_bytes_ = 0;
  std::deque<Copy> copies_;
  std::vector<uint32_t> released_;  // The latest time of each thread that has taken part.
  Times completed_;                 // Those, as the last phase ended.
};

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_MBARRIER_H_
