#include "server/compile/compiler_pool.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/program/status_macros.h"
#include "server/compile/compile_step.h"
#include "server/process/command_line.h"

namespace uopd {
namespace {

constexpr int kStandingProcesses = 4;
constexpr absl::Duration kIdleLife = absl::Minutes(1);
// A process that has grown past this is replaced, which is the sure way to get the memory back.
constexpr int64_t kKeptBytes = 96 << 20;
// A step whose caller has gone usually ends within this, and then its result serves the next one.
constexpr absl::Duration kAbandonedGrace = absl::Seconds(1);

absl::StatusOr<std::unique_ptr<ChildProcess>> StartCompiler(const CompilerPool::Options& options) {
  std::vector<std::string> arguments = {"uopd-compiler", kCompilerProcessFlag};
  if (options.trace_rules) arguments.emplace_back(kTraceRulesFlag);
  return ChildProcess::Spawn(kThisProgram, std::move(arguments));
}

}  // namespace

CompilerPool::CompilerPool(const Options& options, Metrics& metrics)
    : options_(options), metrics_(metrics), idle_(options.processes) {
  for (int i = std::max(0, options.processes - kStandingProcesses); i < options.processes; ++i) {
    idle_[i].process =
        StartCompiler(options_).value_or(nullptr);  // Run tries again, and says why not.
  }
  metrics.AddCounter("compiler_crashes", "Compiler processes that died in a step.", crashes_);
  metrics.AddCounter("compiles_stopped", "Steps stopped for their time or memory.", stopped_);
}

absl::StatusOr<CompilerPool::Slot> CompilerPool::Acquire(GaveUp gave_up) {
  Waiter waiter;
  {
    const absl::MutexLock lock(&mutex_);
    if (!idle_.empty()) {
      Slot slot = std::move(idle_.back());
      idle_.pop_back();
      return slot;
    }
    waiters_.push_back(&waiter);
  }
  if (!AwaitUnless(gave_up, waiter.served)) {
    const absl::MutexLock lock(&mutex_);
    if (std::erase(waiters_, &waiter) > 0) return GaveUpError();
  }
  return std::move(waiter.slot);
}

void CompilerPool::Release(Slot slot) {
  slot.last_used = absl::Now();
  const absl::MutexLock lock(&mutex_);
  if (waiters_.empty()) return idle_.push_back(std::move(slot));
  Waiter& waiter = *waiters_.front();
  waiters_.pop_front();
  waiter.slot = std::move(slot);
  waiter.served.Notify();
}

absl::StatusOr<Frame> CompilerPool::Exchange(const ChildProcess& process, const Frame& step,
                                             GaveUp gave_up) {
  const absl::Time start = absl::Now();
  std::optional<absl::Time> abandoned;
  const auto keep_waiting = [&] {
    const absl::Time now = absl::Now();
    if (now - start > options_.step_timeout) {
      return absl::ResourceExhaustedError(absl::StrCat("the compile was stopped: a step took over ",
                                                       absl::FormatDuration(options_.step_timeout),
                                                       " (--compile_timeout)"));
    }
    if (process.PrivateBytes() > options_.step_bytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the compile was stopped: a step took over ",
          AbslUnparseFlag(ByteSize{options_.step_bytes}), " of memory (--compile_memory)"));
    }
    if (!abandoned && gave_up()) abandoned = now;
    return abandoned && now - *abandoned > kAbandonedGrace ? GaveUpError() : absl::OkStatus();
  };
  const absl::Status sent = WriteFrame(process.socket(), step, keep_waiting);
  absl::StatusOr<Frame> answer = sent.ok() ? ReadFrame(process.socket(), keep_waiting) : sent;
  if (absl::IsResourceExhausted(answer.status())) ++stopped_;
  if (!absl::IsDataLoss(answer.status())) return answer;
  ++crashes_;
  return absl::InternalError("the compiler crashed with " + process.AwaitExit());
}

absl::StatusOr<Frame> CompilerPool::Run(Phase phase, const Frame& step, GaveUp gave_up) {
  const absl::Time asked = absl::Now();
  UOPD_ASSIGN_OR_RETURN(Slot slot, Acquire(gave_up));
  const absl::Time start = absl::Now();
  metrics_.Observe(Phase::kQueue, start - asked);
  const auto run = [&]() -> absl::StatusOr<Frame> {
    if (slot.process == nullptr || slot.process->HasExited()) {
      UOPD_ASSIGN_OR_RETURN(slot.process, StartCompiler(options_));
    }
    return Exchange(*slot.process, step, gave_up);
  };
  absl::StatusOr<Frame> answer = run();
  metrics_.Observe(phase, absl::Now() - start);
  if (!answer.ok() || slot.process->PrivateBytes() > kKeptBytes) {
    slot.process = StartCompiler(options_).value_or(nullptr);
  }
  Release(std::move(slot));
  return answer;
}

void CompilerPool::RetireIdleProcesses() {
  std::vector<std::unique_ptr<ChildProcess>> retired;  // They end after the lock is released.
  const absl::MutexLock lock(&mutex_);
  for (int i = 0; i < std::ssize(idle_) - kStandingProcesses; ++i) {
    if (absl::Now() - idle_[i].last_used > kIdleLife)
      retired.push_back(std::move(idle_[i].process));
  }
}

}  // namespace uopd
