#include "server/worker/command_loop.h"

#include <glog/logging.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using Command = v1::WorkerCommand;

constexpr int64_t kLoadedProgramBytes = int64_t{512} << 20;
// Mappings are a scarcer thing than their bytes.
constexpr int64_t kProgramOverhead = 64 << 10;
// How long a program that nobody waits for may go on.
constexpr absl::Duration kAbandonedGrace = absl::Seconds(2);
constexpr absl::Duration kTrialPatience = absl::Seconds(10);
// So that no trial starts in the gap between two steps of a job.
constexpr std::chrono::seconds kQuietBeforeTrials(1);
// A trial holds its buffers, and what the reference made of them for up to three sets of inputs.
constexpr uint64_t kTrialCopies = 4;
constexpr absl::Duration kLongestWatch = absl::Milliseconds(500);

}  // namespace

CommandLoop::CommandLoop(Device& device, TrialProcess& trials, uint64_t memory_limit,
                         const Command::Welcome& welcome, Stream stream)
    : device_(device),
      heartbeat_(std::min(absl::Seconds(welcome.heartbeat_seconds()), kLongestWatch)),
      stream_(std::move(stream)),
      programs_(kLoadedProgramBytes),
      buffers_(device, {.session_buffers = welcome.max_session_buffers(),
                        .buffer_bytes = welcome.max_buffer_bytes(),
                        .total_bytes = memory_limit}),
      trials_(trials) {}

void CommandLoop::Serve() {
  std::thread watcher([this] { BeatAndWatch(); });
  std::thread other([this] { ReadAndRun(); });
  ReadAndRun();
  other.join();
  AwaitEndOfTrial();
  served_.Notify();
  watcher.join();
}

void CommandLoop::Drain() {
  const absl::MutexLock lock(&queue_mutex_);
  draining_ = true;
  const auto idle = [this] { return !has_runner_; };
  queue_mutex_.Await(absl::Condition(&idle));
}

void CommandLoop::ReadAndRun() {
  while (true) {
    {
      const absl::MutexLock lock(&read_mutex_);
      for (Command command; !stream_ended_;) {
        stream_ended_ = !stream_.read(command);
        if (!stream_ended_ && Handle(command)) break;
      }
      if (stream_ended_) return Abandon([](uint64_t, uint64_t) { return true; });
    }
    RunQueue();
  }
}

bool CommandLoop::Handle(const Command& command) {
  const uint64_t session = command.session();
  Result result;
  absl::Status status;
  switch (command.kind_case()) {
    case Command::kAllocate:
      AwaitEndOfTrial();
      trials_.Stop();
      status = buffers_.Allocate(session, command.allocate(), *result.mutable_allocate());
      break;
    case Command::kUpload:
      status = buffers_.Upload(session, command.upload());
      break;
    case Command::kDownload:
      status = buffers_.Download(session, command.download(), *result.mutable_download());
      break;
    case Command::kFree:
      status = buffers_.Free(session, command.free());
      break;
    case Command::kTrial:
      status = StartTrial(command);
      if (status.ok()) return false;
      break;
    case Command::kExecute: {
      trial_interrupted_ = true;
      absl::StatusOr<Run> run = Prepare(command);
      const absl::StatusOr<bool> first = run.ok() ? Enqueue(*std::move(run)) : run.status();
      if (first.ok()) return *first;
      status = first.status();
      break;
    }
    case Command::kCancel:
      trial_interrupted_ = true;
      Abandon([&](uint64_t call, uint64_t) { return call == command.cancel(); });
      return false;
    case Command::kCloseSession: {
      Abandon([&](uint64_t, uint64_t owner) { return owner == session; });
      buffers_.CloseSession(session);
      v1::WorkerMessage totals;
      Send(totals);
      return false;
    }
    default:
      status = absl::UnimplementedError("the worker is too old for this command");
  }
  Answer(command.call(), status, std::move(result));
  return false;
}

absl::StatusOr<CommandLoop::Run> CommandLoop::Prepare(const Command& command) {
  const v1::ExecuteRequest& request = command.execute();
  UOPD_ASSIGN_OR_RETURN(const Key key, Key::FromBytes(request.key()));
  Run run = {.call = command.call(),
             .session = command.session(),
             .variables = {request.variables().begin(), request.variables().end()},
             .timeout = absl::Seconds(command.timeout_seconds())};
  UOPD_ASSIGN_OR_RETURN(run.arguments, buffers_.Resolve(command.session(), request));
  LoadedProgram loaded = programs_.Get(key).value_or(LoadedProgram());
  if (loaded.executable == nullptr) {
    if (command.program().empty()) return absl::NotFoundError("the program is not loaded");
    UOPD_ASSIGN_OR_RETURN(Program program, DeserializeProgram(command.program()));
    UOPD_ASSIGN_OR_RETURN(loaded.executable, device_.Load(std::move(program)));
    loaded.packer = std::make_shared<const ArenaPacker>(loaded.executable->program());
    programs_.Put(key, loaded, std::ssize(command.program()) + kProgramOverhead);
  }
  run.executable = loaded.executable;
  const RunLayout layout = loaded.packer->For(run.variables);
  UOPD_RETURN_IF_ERROR(buffers_.CheckRoom(layout.arena_bytes));
  return run;
}

void CommandLoop::AwaitEndOfTrial() {
  trial_interrupted_ = true;
  if (trial_thread_.joinable()) trial_thread_.join();
}

absl::Status CommandLoop::StartTrial(const Command& command) {
  {
    const absl::MutexLock lock(&queue_mutex_);
    if (has_runner_ || draining_ ||
        (last_run_ended_ && Clock::now() - *last_run_ended_ < kQuietBeforeTrials)) {
      return absl::UnavailableError("the worker is busy");
    }
  }
  UOPD_ASSIGN_OR_RETURN(const Program reference, DeserializeProgram(command.trial().reference()));
  uint64_t bytes = 0;
  for (const Parameter& parameter : reference.parameters) bytes += parameter.bytes;
  UOPD_RETURN_IF_ERROR(buffers_.CheckRoom(kTrialCopies * bytes));
  AwaitEndOfTrial();
  trial_interrupted_ = false;
  trial_thread_ = std::thread([this, call = command.call(), trial = command.trial()] {
    absl::StatusOr<v1::TrialResult> outcome =
        trials_.Run(trial, kTrialPatience, trial_interrupted_);
    Result result;
    if (outcome.ok()) *result.mutable_trial() = *outcome;
    Answer(call, outcome.status(), std::move(result));
  });
  return absl::OkStatus();
}

absl::StatusOr<bool> CommandLoop::Enqueue(Run run) {
  const absl::MutexLock lock(&queue_mutex_);
  if (draining_) return absl::AbortedError("the worker is shutting down; the program did not run");
  queue_.push_back(std::move(run));
  return !std::exchange(has_runner_, true);
}

void CommandLoop::RunQueue() {
  const absl::MutexLock lock(&queue_mutex_);
  while (!queue_.empty()) {
    const Run run = std::move(queue_.front());
    queue_.pop_front();
    const Clock::time_point start = Clock::now();
    running_ = {run.call, run.session, run.executable, run.timeout, start};
    queue_mutex_.Unlock();
    absl::Status status = run.executable->Run(run.arguments.regions, run.variables);
    queue_mutex_.Lock();
    last_run_ended_ = Clock::now();
    Result result;
    if (status.ok()) {
      result.mutable_execute()->set_seconds(
          std::chrono::duration<double>(*last_run_ended_ - start).count());
      for (std::string& line : run.executable->TakeFallbacks()) {
        result.mutable_execute()->add_fallbacks(std::move(line));
      }
    }
    const std::string why = std::exchange(running_, std::nullopt)->interrupted_because;
    queue_mutex_.Unlock();

    if (!why.empty()) {
      if (!status.ok()) {
        status = absl::DeadlineExceededError(absl::StrCat(
            "the program ", why, " and was stopped; its outputs may be partly written"));
      }
      if (const absl::Status resumed = run.executable->Resume(); !resumed.ok()) {
        status = absl::DataLossError(resumed.message());
      }
    }
    Answer(run.call, status, std::move(result));
    queue_mutex_.Lock();
  }
  has_runner_ = false;
}

void CommandLoop::Abandon(const std::function<bool(uint64_t, uint64_t)>& matches) {
  std::vector<uint64_t> dropped;
  {
    const absl::MutexLock lock(&queue_mutex_);
    std::erase_if(queue_, [&](const Run& run) {
      if (!matches(run.call, run.session)) return false;
      dropped.push_back(run.call);
      return true;
    });
    if (running_ && !running_->abandoned && matches(running_->call, running_->session)) {
      running_->abandoned = Clock::now();
    }
  }
  for (const uint64_t call : dropped) {
    Answer(call, absl::AbortedError("the call was withdrawn; the program did not run"));
  }
}

void CommandLoop::Answer(uint64_t call, const absl::Status& status, Result result) {
  result.set_call(call);
  result.set_code(status.raw_code());
  result.set_error(std::string(status.message()));
  v1::WorkerMessage message;
  *message.mutable_result() = std::move(result);
  Send(message);
  if (absl::IsDataLoss(status)) {
    LOG(ERROR) << "restarting because the device failed: " << status.message();
    stream_.end_process();
  }
}

void CommandLoop::Send(v1::WorkerMessage& message) {
  const absl::MutexLock lock(&write_mutex_);
  message.set_buffers(buffers_.buffers());
  message.set_buffer_bytes(buffers_.bytes());
  if (!stream_ended_) stream_.write(message);
}

void CommandLoop::BeatAndWatch() {
  while (!served_.WaitForNotificationWithTimeout(heartbeat_)) {
    v1::WorkerMessage heartbeat;
    Send(heartbeat);
    EndHungProgram();
  }
}

// A program on a GPU stops only with the process, which loses every session's buffers. So one
// client's deadline does that only if no other would suffer; otherwise it takes the operator's
// limit.
void CommandLoop::EndHungProgram() {
  absl::ReleasableMutexLock lock(&queue_mutex_);
  if (!running_ || !running_->interrupted_because.empty()) return;
  const Clock::time_point now = Clock::now();
  const bool past_limit = absl::FromChrono(now - running_->start) > running_->timeout;
  if (!past_limit && absl::FromChrono(now - running_->abandoned.value_or(now)) <= kAbandonedGrace) {
    return;
  }
  const std::string why =
      past_limit ? absl::StrCat("ran for over ", absl::FormatDuration(running_->timeout),
                                " (--execute_timeout)")
                 : "outlived its caller's deadline";
  if (running_->executable->Interrupt().ok()) {
    LOG(WARNING) << "stopping a program that " << why;
    running_->interrupted_because = why;
    return;
  }
  if (!past_limit && !stream_ended_ && buffers_.HasSessionBesides(running_->session)) return;
  const uint64_t call = running_->call;
  lock.Release();
  LOG(ERROR) << "restarting to stop a program that " << why;
  Answer(call, absl::DeadlineExceededError(absl::StrCat(
                   "the program ", why, "; its worker restarts, and the session is lost")));
  stream_.end_process();
}

}  // namespace uopd
