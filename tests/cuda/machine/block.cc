#include "tests/cuda/machine/block.h"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <map>
#include <new>
#include <utility>

#include "tests/cuda/compile/host_module.h"
#include "tests/cuda/machine/global_memory.h"
#include "tests/cuda/machine/poison.h"

namespace uopd::emulator {
namespace {

namespace context = boost::context;

// Unoptimized code has a slot for every variable.
constexpr size_t kStackBytes = 2 << 20;

auto& free_stacks = *new std::vector<context::stack_context>;

// Boost's allocator interface, over one stack of the pool.
struct PooledStack {
  context::stack_context stack;

  static PooledStack Take() {
    if (free_stacks.empty()) return {context::protected_fixedsize_stack(kStackBytes).allocate()};
    const PooledStack taken = {free_stacks.back()};
    free_stacks.pop_back();
    return taken;
  }

  context::stack_context allocate() const { return stack; }
  static void deallocate(context::stack_context& stack) { free_stacks.push_back(stack); }
};

struct Fiber {
  context::fiber suspended;
  context::stack_context stack;
  const char* waits_for = nullptr;
  const absl::FunctionRef<bool()>* is_ready = nullptr;
};

Dim3 Unflatten(uint64_t index, Dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

uint64_t Count(Dim3 size) { return uint64_t{size.x} * size.y * size.z; }

class Scheduler {
 public:
  explicit Scheduler(const Grid& grid) : grid_(grid), fibers_(Count(grid.threads)) {
    _dl_find_object(const_cast<Entry*>(grid.entry), &module_);
  }

  Result RunBlock(uint64_t index) {
    const int count = static_cast<int>(fibers_.size());
    Block block = {grid_, SharedMemory(grid_.shared_bytes), std::vector<Thread>(count)};
    const Times none = std::make_shared<const std::vector<uint32_t>>(count);
    const Dim3 place = Unflatten(index, grid_.blocks);
    for (int i = 0; i < count; ++i) {
      block.threads[i] = {&block,
                          i,
                          {Unflatten(i, grid_.threads), place, grid_.threads, grid_.blocks},
                          {.thread = i, .seen = none}};
    }
    block_index_ = index;
    live_ = count;
    for (bool has_moved = true; has_moved && live_ > 0 && fault_ == kSuccess;) {
      has_moved = false;
      for (int first = 0; first < count; first += kWarpSize) {
        while (RunOnce(block, first, std::min(first + kWarpSize, count))) has_moved = true;
      }
    }
    if (fault_ == kSuccess && live_ > 0) fault_ = Deadlock(block);
    if (fault_ != kSuccess) AbandonFibers();
    return fault_;
  }

  Thread& thread() const { return *thread_; }

  bool IsLocalOrConstant(const void* pointer) const {
    const char* top = static_cast<const char*>(fibers_[thread_->index].stack.sp);
    return (pointer < top && pointer >= top - kStackBytes) ||
           (pointer >= module_.dlfo_map_start && pointer < module_.dlfo_map_end);
  }

  void Wait(const char* what, absl::FunctionRef<bool()> is_ready) {
    Fiber& fiber = fibers_[thread_->index];
    fiber.waits_for = what;
    fiber.is_ready = &is_ready;
    caller_ = std::move(caller_).resume();
    if (is_stuck_) Fail(kLaunchFailed, stuck_message_);
    fiber.is_ready = nullptr;
  }

  [[noreturn]] void Fail(Result result, const std::string& message) {
    void* calls[16];
    const int count = backtrace(calls, std::size(calls));
    fault_ = Refuse(result, "block ", block_index_, ", thread ", thread_->index, ": ", message,
                    SourceLines(calls, count));
    caller_ = std::move(caller_).resume();
    __builtin_unreachable();
  }

 private:
  // Gives a turn to each of these threads that can use one. Returns whether any could.
  bool RunOnce(Block& block, int first, int end) {
    bool has_moved = false;
    for (int i = first; i < end && fault_ == kSuccess; ++i) {
      const Fiber& fiber = fibers_[i];
      if (block.threads[i].has_exited || (fiber.is_ready != nullptr && !(*fiber.is_ready)()))
        continue;
      Resume(block.threads[i]);
      has_moved = true;
    }
    return has_moved;
  }

  void Resume(Thread& thread) {
    thread_ = &thread;
    Fiber& fiber = fibers_[thread.index];
    if (!fiber.suspended) {
      const PooledStack pooled = PooledStack::Take();
      fiber.stack = pooled.stack;
      fiber.suspended = context::fiber(std::allocator_arg, pooled, [this](context::fiber&& caller) {
        caller_ = std::move(caller);
        grid_.entry->run(grid_.arguments);
        thread_->has_exited = true;
        --live_;
        return std::move(caller_);
      });
    }
    fiber.suspended = std::move(fiber.suspended).resume();
  }

  // The first thread that waits reports it, so that the message has a line of source.
  Result Deadlock(Block& block) {
    std::map<std::string, int> counts;
    for (const Thread& thread : block.threads) {
      ++counts[thread.has_exited ? "have exited"
                                 : absl::StrCat("wait for ", fibers_[thread.index].waits_for)];
    }
    is_stuck_ = true;
    stuck_message_ = "a deadlock among the block's threads";
    for (const auto& [state, count] : counts)
      absl::StrAppend(&stuck_message_, "; ", count, " ", state);
    Resume(*std::ranges::find(block.threads, false, &Thread::has_exited));
    return fault_;
  }

  // A fiber's destructor would unwind its stack, and kernels are compiled without exceptions.
  void AbandonFibers() {
    for (Fiber& fiber : fibers_) {
      if (!fiber.suspended) continue;
      new (&fiber.suspended) context::fiber;
      Unpoison(static_cast<char*>(fiber.stack.sp) - kStackBytes, kStackBytes);
      PooledStack::deallocate(fiber.stack);
    }
  }

  const Grid& grid_;
  dl_find_object module_ = {};
  std::vector<Fiber> fibers_;
  context::fiber caller_;
  Thread* thread_ = nullptr;
  uint64_t block_index_ = 0;
  int live_ = 0;
  Result fault_ = kSuccess;
  bool is_stuck_ = false;
  std::string stuck_message_;
};

Scheduler* scheduler = nullptr;

}  // namespace

Result RunGrid(const Grid& grid) {
  Scheduler running(grid);
  scheduler = &running;
  Result result = kSuccess;
  for (uint64_t index = Count(grid.blocks); index > 0 && result == kSuccess;)
    result = running.RunBlock(--index);
  scheduler = nullptr;
  return result;
}

Thread& RunningThread() { return scheduler->thread(); }

bool IsLocalOrConstant(const void* pointer) { return scheduler->IsLocalOrConstant(pointer); }

void WaitUntil(const char* what, absl::FunctionRef<bool()> is_ready) {
  if (!is_ready()) scheduler->Wait(what, is_ready);
}

void FaultWith(Result result, const std::string& message) { scheduler->Fail(result, message); }

char* GlobalMemory(uint64_t address, uint64_t bytes) {
  if (IsUsable(address, bytes)) return reinterpret_cast<char*>(address);
  if (FindAllocation(address, bytes) != nullptr)
    Fault(kIllegalAddress, "it uses memory before the stream that allocates it has done so");
  Fault(kIllegalAddress, "out of bounds: ", bytes, " bytes at 0x", absl::Hex(address),
        " are in no allocation");
}

void CheckAligned(uint64_t address, uint64_t multiple) {
  if (address % multiple == 0) return;
  Fault(kMisalignedAddress, "misaligned: 0x", absl::Hex(address), " is no multiple of ", multiple);
}

}  // namespace uopd::emulator

const uopd::emulator::Coordinates* emulator_coordinates() {
  return &uopd::emulator::RunningThread().coordinates;
}
