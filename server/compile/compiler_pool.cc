#include "server/compile/compiler_pool.h"

#include <glog/logging.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/program/status_macros.h"
#include "server/compile/compile_step.h"
#include "server/process/command_line.h"
#include "server/process/message_socket.h"

namespace uopd {
namespace {

using internal::CompilerReply;
using internal::CompilerRequest;

constexpr int kStandingProcesses = 4;
constexpr absl::Duration kIdleLife = absl::Minutes(1);
// A process that has grown past this is replaced, which is the sure way to get the memory back.
constexpr int64_t kKeptBytes = 96 << 20;
// How long a step may go on after its caller gave up. Most finish in time for the caller's retry.
constexpr absl::Duration kAbandonedGrace = absl::Seconds(1);
// Lets a shortage of memory ease before a killed step is tried again.
constexpr absl::Duration kRetryPause = absl::Milliseconds(200);

absl::StatusOr<std::unique_ptr<ChildProcess>> StartCompiler(const CompilerPool::Options& options) {
  std::vector<std::string> arguments = {"uopd-compiler", kCompilerProcessFlag, options.nvrtc_dir};
  if (options.trace_rules) arguments.emplace_back(kTraceRulesFlag);
  if (options.verify) arguments.emplace_back(kVerifyFlag);
  return ChildProcess::Spawn(kThisProgram, std::move(arguments));
}

}  // namespace

CompilerPool::CompilerPool(const Options& options, Metrics& metrics)
    : options_(options), metrics_(metrics), idle_(options.processes) {
  for (int i = std::max(0, options.processes - kStandingProcesses); i < options.processes; ++i) {
    // If this fails, Run tries again and reports the error.
    idle_[i].process = StartCompiler(options_).value_or(nullptr);
  }
  metrics.AddCounter("compiler_crashes", "Compiler processes that crashed in a step.", crashes_);
  metrics.AddCounter("compilers_killed", "Compiler processes killed from outside in a step.",
                     killed_);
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

absl::Status CompilerPool::Exchange(const ChildProcess& process, const CompilerRequest& request,
                                    CompilerReply& reply, GaveUp gave_up) {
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
  absl::Status status = WriteMessage(process.socket(), request, keep_waiting);
  if (status.ok()) status = ReadMessage(process.socket(), reply, keep_waiting);
  if (absl::IsResourceExhausted(status)) ++stopped_;
  if (!absl::IsDataLoss(status)) return status;
  const ChildProcess::Exit exit = process.AwaitExit();
  if (exit.was_killed) {
    ++killed_;
    return absl::UnavailableError("a compiler process was killed by " + exit.description);
  }
  ++crashes_;
  return absl::InternalError("the compiler crashed with " + exit.description);
}

absl::Status CompilerPool::ExchangeWithRetries(Slot& slot, const CompilerRequest& request,
                                               CompilerReply& reply, GaveUp gave_up) {
  for (int attempt = 1;; ++attempt) {
    if (slot.process == nullptr || slot.process->HasExited()) {
      UOPD_ASSIGN_OR_RETURN(slot.process, StartCompiler(options_));
    }
    absl::Status status = Exchange(*slot.process, request, reply, gave_up);
    if (!absl::IsUnavailable(status)) return status;
    LOG(WARNING) << status.message() << ", in attempt " << attempt << " of " << kAttempts;
    if (attempt == kAttempts) {
      return absl::UnavailableError(
          absl::StrCat(status.message(), " in the last of ", kAttempts,
                       " attempts; the daemon's machine may be out of memory"));
    }
    absl::SleepFor(attempt * kRetryPause);
    if (gave_up()) return GaveUpError();
  }
}

absl::StatusOr<CompilerReply> CompilerPool::Run(Phase phase, const CompilerRequest& request,
                                                GaveUp gave_up) {
  const absl::Time asked = absl::Now();
  UOPD_ASSIGN_OR_RETURN(Slot slot, Acquire(gave_up));
  const absl::Time start = absl::Now();
  metrics_.Observe(Phase::kQueue, start - asked);
  CompilerReply reply;
  const absl::Status status = ExchangeWithRetries(slot, request, reply, gave_up);
  metrics_.Observe(phase, absl::Now() - start);
  if (!status.ok() || slot.process->PrivateBytes() > kKeptBytes) {
    slot.process = StartCompiler(options_).value_or(nullptr);
  }
  Release(std::move(slot));
  UOPD_RETURN_IF_ERROR(status);
  if (!reply.has_error()) return reply;
  return absl::Status(static_cast<absl::StatusCode>(reply.error().code()), reply.error().message());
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
