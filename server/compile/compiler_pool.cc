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
// Enough for nearly every kernel, and for planning a graph of a few thousand nodes.
constexpr absl::Duration kExpressCpuTime = absl::Milliseconds(400);
// Roughly what planning takes for each byte of a graph.
constexpr absl::Duration kTimeForEachByte = absl::Microseconds(1);

absl::StatusOr<std::unique_ptr<ChildProcess>> StartCompiler(const CompilerPool::Options& options) {
  std::vector<std::string> arguments = {"uopd-compiler", kCompilerProcessFlag, options.nvrtc_dir};
  if (options.trace_rules) arguments.emplace_back(kTraceRulesFlag);
  if (options.verify) arguments.emplace_back(kVerifyFlag);
  return ChildProcess::Spawn(kThisProgram, std::move(arguments));
}

}  // namespace

CompilerPool::CompilerPool(const Options& options, Metrics& metrics)
    : options_(options),
      metrics_(metrics),
      idle_(options.processes),
      idle_express_(Slot{.is_express = true}) {
  for (int i = std::max(0, options.processes - kStandingProcesses); i < options.processes; ++i) {
    // If this fails, Run tries again and reports the error.
    idle_[i].process = StartCompiler(options_).value_or(nullptr);
  }
  metrics.AddCounter("compiler_crashes", "Compiler processes that crashed in a step.", crashes_);
  metrics.AddCounter("compilers_killed", "Compiler processes killed from outside in a step.",
                     killed_);
  metrics.AddCounter("compiles_stopped", "Steps stopped for their time or memory.", stopped_);
}

std::shared_ptr<CompilerPool::Account> CompilerPool::AccountOf(uintptr_t client) {
  const absl::MutexLock lock(&mutex_);
  absl::erase_if(accounts_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Account> account = accounts_[client].lock();
  if (account == nullptr) accounts_[client] = account = std::make_shared<Account>();
  return account;
}

void CompilerPool::ServeWaiters() {
  const auto serve = [this](const std::deque<Waiter*>::iterator& place, Slot slot) {
    Waiter& waiter = **place;
    waiters_.erase(place);
    ++waiter.account.running;
    waiter.slot = std::move(slot);
    waiter.served.Notify();
  };
  for (; !idle_.empty() && !waiters_.empty(); idle_.pop_back()) {
    const auto running = [](const Waiter* waiter) { return waiter->account.running; };
    serve(std::ranges::min_element(waiters_, {}, running), std::move(idle_.back()));
  }
  if (!idle_express_) return;
  // The client who will have used the least goes first. So a small compile also passes the large
  // graphs of many other clients, each of which would hold the process for kExpressCpuTime.
  const auto qualifies = [](const Waiter* waiter) {
    return waiter->may_use_express && waiter->account.running == 0;
  };
  const auto rank = [&](const Waiter* waiter) {
    return std::pair(!qualifies(waiter),
                     waiter->account.used + waiter->request_bytes * kTimeForEachByte);
  };
  const auto best = std::ranges::min_element(waiters_, {}, rank);
  if (best == waiters_.end() || !qualifies(*best)) return;
  serve(best, *std::move(idle_express_));
  idle_express_.reset();
}

absl::StatusOr<CompilerPool::Slot> CompilerPool::Acquire(Account& account, bool may_use_express,
                                                         size_t request_bytes, GaveUp gave_up) {
  Waiter waiter = {account, may_use_express, request_bytes};
  {
    const absl::MutexLock lock(&mutex_);
    waiters_.push_back(&waiter);
    ServeWaiters();
  }
  if (!AwaitUnless(gave_up, waiter.served)) {
    const absl::MutexLock lock(&mutex_);
    if (std::erase(waiters_, &waiter) > 0) return GaveUpError();
  }
  return std::move(waiter.slot);
}

void CompilerPool::Release(Slot slot, Account& account, absl::Duration used) {
  slot.last_used = absl::Now();
  const absl::MutexLock lock(&mutex_);
  --account.running;
  account.used += used;
  if (slot.is_express) {
    idle_express_ = std::move(slot);
  } else {
    idle_.push_back(std::move(slot));
  }
  ServeWaiters();
}

absl::Status CompilerPool::Exchange(const Slot& slot, const CompilerRequest& request,
                                    CompilerReply& reply, GaveUp gave_up) {
  const ChildProcess& process = *slot.process;
  const absl::Time start = absl::Now();
  const absl::Duration express_end =
      slot.is_express ? process.CpuTime() + kExpressCpuTime : absl::InfiniteDuration();
  std::optional<absl::Time> abandoned;
  const auto keep_waiting = [&] {
    if (slot.is_express && process.CpuTime() > express_end) {
      return absl::OutOfRangeError("the step is too long for the express process");
    }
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
    absl::Status status = Exchange(slot, request, reply, gave_up);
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
                                                Account& account, GaveUp gave_up) {
  CompilerReply reply;
  const size_t bytes = request.ByteSizeLong();
  const auto run = [&](bool may_use_express) -> absl::Status {
    const absl::Time asked = absl::Now();
    UOPD_ASSIGN_OR_RETURN(Slot slot, Acquire(account, may_use_express, bytes, gave_up));
    const absl::Time start = absl::Now();
    metrics_.Observe(Phase::kQueue, start - asked);
    absl::Status status = ExchangeWithRetries(slot, request, reply, gave_up);
    const absl::Duration used = absl::Now() - start;
    if (!absl::IsOutOfRange(status)) metrics_.Observe(phase, used);
    if (!status.ok() || slot.process->PrivateBytes() > kKeptBytes) {
      slot.process = StartCompiler(options_).value_or(nullptr);
    }
    Release(std::move(slot), account, used);
    return status;
  };
  absl::Status status = run(account.may_use_express);
  if (absl::IsOutOfRange(status)) status = run(/*may_use_express=*/false);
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
  if (idle_express_ && absl::Now() - idle_express_->last_used > kIdleLife) {
    retired.push_back(std::move(idle_express_->process));
  }
}

}  // namespace uopd
