#include "tests/cuda/machine/mbarrier.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <utility>

#include "tests/cuda/machine/block.h"

namespace uopd::emulator {
namespace {

constexpr uint64_t kMostCount = (1 << 20) - 1;  // Of arrivals, and of bytes.
constexpr uint32_t kBytes = 8;

using Mbarriers = std::map<uint64_t, Mbarrier>;

}  // namespace

void Mbarrier::Initialize(uint64_t address, uint64_t arrivals) {
  Thread& thread = RunningThread();
  CheckAligned(address, kBytes);
  if (arrivals == 0 || arrivals > kMostCount)
    Fault(kIllegalInstruction, "an mbarrier cannot count ", arrivals, " arrivals");
  std::memset(thread.block->shared.Write(thread.clock, address, kBytes), 0, kBytes);
  Mbarrier& barrier = thread.block->state.Get<Mbarriers>()[address] = {};
  barrier.initializer_ = thread.index;
  barrier.arrivals_ = barrier.missing_arrivals_ = arrivals;
  barrier.released_.resize(thread.block->threads.size());
}

void Mbarrier::PublishToCopies() {
  Thread& thread = RunningThread();
  for (auto& [address, barrier] : thread.block->state.Get<Mbarriers>())
    barrier.is_published_ |= barrier.initializer_ == thread.index;
}

Mbarrier& Mbarrier::At(uint64_t address) {
  Thread& thread = RunningThread();
  const char* bytes = thread.block->shared.Read(thread.clock, address, kBytes);
  auto& barriers = thread.block->state.Get<Mbarriers>();
  const auto found = barriers.find(address);
  if (found == barriers.end() || std::count(bytes, bytes + kBytes, 0) != kBytes)
    Fault(kLaunchFailed, "an mbarrier was not initialized, or was overwritten");
  return found->second;
}

void Mbarrier::Expect(uint64_t bytes) {
  if (missing_arrivals_ == 0 && CanComplete()) Complete();
  missing_bytes_ += static_cast<int64_t>(bytes);
  if (std::cmp_greater(missing_bytes_, kMostCount))
    Fault(kIllegalInstruction, "an mbarrier cannot expect ", missing_bytes_, " bytes");
}

void Mbarrier::Arrive() {
  if (missing_arrivals_ == 0) Fault(kLaunchFailed, "an mbarrier's phase has too many arrivals");
  ThreadClock& clock = RunningThread().clock;
  Release(clock);
  ++clock.now;
  if (--missing_arrivals_ == 0 && missing_bytes_ == 0) Complete();
}

void Mbarrier::StartCopy(uint64_t to, std::string bytes) {
  Thread& thread = RunningThread();
  if (!is_published_) Fault(kLaunchFailed, "a missing fence: a copy uses a new mbarrier");
  thread.block->shared.StartWrite(thread.clock, to, bytes.size());
  copies_.push_back({to, std::move(bytes), thread.clock});
  ++thread.clock.now;
}

void Mbarrier::Await(uint64_t parity) {
  if (parity > 1) Fault(kIllegalInstruction, "a phase cannot have the parity ", parity);
  WaitUntil("an mbarrier", [&] { return parity_ != parity || CanComplete(); });
  if (parity_ == parity) Complete();
  if (completed_ != nullptr) RunningThread().clock.Acquire(completed_);
}

void Mbarrier::Release(const ThreadClock& clock) {
  for (size_t i = 0; i < released_.size(); ++i)
    released_[i] = std::max(released_[i], (*clock.seen)[i]);
  released_[clock.thread] = std::max(released_[clock.thread], clock.now);
}

bool Mbarrier::CanComplete() const {
  int64_t missing = missing_bytes_;
  for (auto copy = copies_.begin(); missing > 0 && copy != copies_.end(); ++copy)
    missing -= std::ssize(copy->bytes);
  return missing_arrivals_ == 0 && missing == 0;
}

void Mbarrier::Complete() {
  for (; missing_bytes_ > 0; copies_.pop_front()) {
    const auto& [to, bytes, issuer] = copies_.front();
    std::ranges::copy(bytes, RunningThread().block->shared.FinishWrite(issuer, to, bytes.size()));
    missing_bytes_ -= std::ssize(bytes);
    Release(issuer);
  }
  completed_ = std::make_shared<const std::vector<uint32_t>>(released_);
  parity_ ^= 1;
  missing_arrivals_ = arrivals_;
}

}  // namespace uopd::emulator
