#ifndef UOPD_TESTS_CUDA_MACHINE_BLOCK_H_
#define UOPD_TESTS_CUDA_MACHINE_BLOCK_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "tests/cuda/compile/abi.h"
#include "tests/cuda/machine/clock.h"
#include "tests/cuda/machine/shared_memory.h"
#include "tests/cuda/result.h"

// Runs a grid on the calling thread. Blocks run one at a time, last to first. Each of a block's
// threads is a fiber, which runs until it has to wait, so a warp gets as far ahead of the others as
// the kernel allows. One grid runs at a time in a process.

namespace uopd::emulator {

inline constexpr int kWarpSize = 32;

// Holds one object of each type that is asked for, so that a primitive can keep state of its own.
class StateByType {
 public:
  template <typename T>
  T& Get() {
    static const size_t kSlot = slots_++;
    if (objects_.size() <= kSlot) objects_.resize(kSlot + 1);
    if (objects_[kSlot] == nullptr) objects_[kSlot] = std::make_shared<T>();
    return *static_cast<T*>(objects_[kSlot].get());
  }

 private:
  static inline size_t slots_ = 0;
  std::vector<std::shared_ptr<void>> objects_;
};

struct Grid {
  const Entry* entry = nullptr;
  Dim3 blocks, threads;
  uint32_t shared_bytes = 0;
  void** arguments = nullptr;
  int sm = 0;                // What the code was compiled for, such as 90.
  bool is_specific = false;  // It was compiled for such as sm_90a.
  StateByType* module_state = nullptr;
};

struct Block;

struct Thread {
  Block* block = nullptr;
  int index = 0;  // In the block.
  Coordinates coordinates;
  ThreadClock clock;
  StateByType state;
  bool has_exited = false;

  int lane() const { return index % kWarpSize; }
};

struct Block {
  const Grid& grid;
  SharedMemory shared;
  std::vector<Thread> threads;
  StateByType state;
};

// Reports a fault, and returns its error.
Result RunGrid(const Grid& grid);

// The rest is for code that a kernel calls.

Thread& RunningThread();

// Whether a range is on the running thread's stack, or among the module's constants.
bool IsLocalOrConstant(const void* pointer);

// Lets other threads run until `is_ready`, which must not fault. If none can, the kernel faults
// with a message that has `what`, such as "an mbarrier".
void WaitUntil(const char* what, absl::FunctionRef<bool()> is_ready);

[[noreturn]] void FaultWith(Result result, const std::string& message);

// Ends the kernel, without unwinding. The message gets the thread and the line of source.
template <typename... Parts>
[[noreturn]] void Fault(Result result, const Parts&... parts) {
  FaultWith(result, absl::StrCat(parts...));
}

// These two fault unless the range is device memory, and unless `address` is a multiple.
char* GlobalMemory(uint64_t address, uint64_t bytes);
void CheckAligned(uint64_t address, uint64_t multiple);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_BLOCK_H_
