#include "server/worker/command_loop.h"

#include <glog/logging.h>

#include <algorithm>
#include <functional>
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

CommandLoop::CommandLoop(Device& device, TrialProcess& trials, DirectServer& direct,
                         uint64_t memory_limit, const Command::Welcome& welcome, Stream stream)
    : device_(device),
      heartbeat_(std::min(absl::Seconds(welcome.heartbeat_seconds()), kLongestWatch)),
      stream_(std::move(stream)),
      programs_(kLoadedProgramBytes),
      buffers_(device, {.session_buffers = welcome.max_session_buffers(),
                        .buffer_bytes = welcome.max_buffer_bytes(),
                        .total_bytes = memory_limit}),
      direct_(direct),
      trials_(trials) {}

void CommandLoop::Serve() {
  direct_.Start(std::bind_front(&CommandLoop::RunDirectly, this));
  std::thread watcher([this] { BeatAndWatch(); });
  std::thread other([this] { ReadAndRun(); });
  ReadAndRun();
  other.join();
  direct_.Stop();
  AwaitEndOfTrial();
  served_.Notify();
  watcher.join();
}

void CommandLoop::Drain() {
  const absl::MutexLock lock(&queue_mutex_);
  draining_ = true;
  const auto idle = [this] { return IsIdle(); };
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
    case Command::kAllocate: {
      AwaitEndOfTrial();
      trials_.Stop();
      const absl::MutexLock lock(&buffers_mutex_);
      status = buffers_.Allocate(session, command.allocate(), *result.mutable_allocate());
      break;
    }
    case Command::kUpload: {
      const absl::MutexLock lock(&buffers_mutex_);
      status = buffers_.Upload(session, command.upload());
      break;
    }
    case Command::kDownload: {
      const absl::MutexLock lock(&buffers_mutex_);
      status = buffers_.Download(session, command.download(), *result.mutable_download());
      break;
    }
    case Command::kFree: {
      const absl::MutexLock lock(&buffers_mutex_);
      status = buffers_.Free(session, command.free());
      break;
    }
    case Command::kTrial:
      status = StartTrial(command);
      if (status.ok()) return false;
      break;
    case Command::kExecute: {
      trial_interrupted_ = true;
      const absl::Duration timeout = absl::Seconds(command.timeout_seconds());
      direct_.Admit(command.session_id(), {session, timeout});
      absl::StatusOr<Run> run =
          Prepare({command.call(), session}, command.execute(), command.program(), timeout);
      const absl::MutexLock lock(&queue_mutex_);
      status = run.ok() ? Enqueue(*std::move(run)) : run.status();
      if (status.ok()) return !std::exchange(has_runner_, true);
      break;
    }
    case Command::kCancel:
      trial_interrupted_ = true;
      Abandon([&](uint64_t call, uint64_t) { return call == command.cancel(); });
      return false;
    case Command::kCloseSession: {
      direct_.Forget(session);
      Abandon([&](uint64_t, uint64_t owner) { return owner == session; });
      buffers_mutex_.Lock();
      buffers_.CloseSession(session);
      buffers_mutex_.Unlock();
      v1::WorkerMessage totals;
      Send(totals);
      return false;
    }
    default:
      status = absl::UnimplementedError("the worker is too old for this command");
  }
  Answer({command.call()}, status, std::move(result));
  return false;
}

absl::StatusOr<CommandLoop::Run> CommandLoop::Prepare(Requester requester,
                                                      const v1::ExecuteRequest& request,
                                                      const std::string& program,
                                                      absl::Duration timeout) {
  UOPD_ASSIGN_OR_RETURN(const Key key, Key::FromBytes(request.key()));
  Run run = {.requester = std::move(requester),
             .key = request.key(),
             .variables = {request.variables().begin(), request.variables().end()},
             .timeout = timeout};
  {
    const absl::MutexLock lock(&buffers_mutex_);
    UOPD_ASSIGN_OR_RETURN(run.arguments, buffers_.Resolve(run.requester.session, request));
  }
  LoadedProgram loaded = programs_.Get(key).value_or(LoadedProgram());
  if (loaded.executable == nullptr) {
    if (program.empty()) return absl::NotFoundError("the program is not loaded");
    UOPD_ASSIGN_OR_RETURN(Program parsed, DeserializeProgram(program));
    UOPD_ASSIGN_OR_RETURN(loaded.executable, device_.Load(std::move(parsed)));
    loaded.packer = std::make_shared<const ArenaPacker>(loaded.executable->program());
    programs_.Put(key, loaded, std::ssize(program) + kProgramOverhead);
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
  AwaitEndOfTrial();
  {
    const absl::MutexLock lock(&queue_mutex_);
    if (!IsIdle() || draining_ ||
        (last_run_ended_ && Clock::now() - *last_run_ended_ < kQuietBeforeTrials)) {
      return absl::UnavailableError("the worker is busy");
    }
    trial_interrupted_ = false;
  }
  UOPD_ASSIGN_OR_RETURN(const Program reference, DeserializeProgram(command.trial().reference()));
  uint64_t bytes = 0;
  for (const Parameter& parameter : reference.parameters) bytes += parameter.bytes;
  UOPD_RETURN_IF_ERROR(buffers_.CheckRoom(kTrialCopies * bytes));
  trial_thread_ = std::thread([this, call = command.call(), trial = command.trial()] {
    absl::StatusOr<v1::TrialResult> outcome =
        trials_.Run(trial, kTrialPatience, trial_interrupted_);
    Result result;
    if (outcome.ok()) *result.mutable_trial() = *outcome;
    Answer({call}, outcome.status(), std::move(result));
  });
  return absl::OkStatus();
}

absl::Status CommandLoop::Enqueue(Run run) {
  if (draining_) return absl::AbortedError("the worker is shutting down; the program did not run");
  trial_interrupted_ = true;
  queue_.push_back(std::move(run));
  return absl::OkStatus();
}

void CommandLoop::RunQueue() {
  const auto is_direct = [](const Run& run) { return run.requester.direct != nullptr; };
  const auto is_done = [&] { return std::ranges::all_of(queue_, is_direct); };
  const auto may_go_on = [&] {
    return is_done() || (!is_device_taken_ && !is_direct(queue_.front()));
  };
  const absl::MutexLock lock(&queue_mutex_, absl::Condition(&may_go_on));
  while (!is_done()) {
    RunFirst();
    queue_mutex_.Await(absl::Condition(&may_go_on));
  }
  has_runner_ = false;
}

void CommandLoop::RunDirectly(const std::shared_ptr<const DirectCaller>& caller,
                              const DirectServer::Session& session,
                              const v1::ExecuteRequest& request) {
  absl::StatusOr<Run> run =
      Prepare({.session = session.number, .direct = caller}, request, "", session.timeout);
  const absl::MutexLock lock(&queue_mutex_);
  const absl::Status status = run.ok() ? Enqueue(*std::move(run)) : run.status();
  if (!status.ok()) return caller->Answer(status);
  const auto has_turn = [&] {
    return !is_device_taken_ && queue_.front().requester.direct == caller;
  };
  queue_mutex_.Await(absl::Condition(&has_turn));
  if (caller->HasLeft()) return queue_.pop_front();
  RunFirst();
}

void CommandLoop::RunFirst() {
  const Run run = std::move(queue_.front());
  queue_.pop_front();
  const Clock::time_point start = Clock::now();
  running_ = {run.requester, run.executable, run.timeout, start};
  is_device_taken_ = true;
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
      status = absl::DeadlineExceededError(
          absl::StrCat("the program ", why, " and was stopped; its outputs may be partly written"));
    }
    if (const absl::Status resumed = run.executable->Resume(); !resumed.ok()) {
      status = absl::DataLossError(resumed.message());
    }
  }
  if (status.ok() && run.requester.direct) CountDirectRun(run.key, *result.mutable_execute());
  Answer(run.requester, status, std::move(result));
  queue_mutex_.Lock();
  is_device_taken_ = false;
}

void CommandLoop::Abandon(const std::function<bool(uint64_t, uint64_t)>& matches) {
  // A direct run is dropped by its own thread, which finds that its caller was hung up on.
  const auto is_meant = [&](const Requester& requester) {
    return requester.direct == nullptr && matches(requester.call, requester.session);
  };
  std::vector<Requester> dropped;
  {
    const absl::MutexLock lock(&queue_mutex_);
    std::erase_if(queue_, [&](const Run& run) {
      if (!is_meant(run.requester)) return false;
      dropped.push_back(run.requester);
      return true;
    });
    if (running_ && !running_->abandoned && is_meant(running_->requester)) {
      running_->abandoned = Clock::now();
    }
  }
  for (const Requester& requester : dropped) {
    Answer(requester, absl::AbortedError("the call was withdrawn; the program did not run"));
  }
}

void CommandLoop::Answer(const Requester& requester, const absl::Status& status, Result result) {
  if (requester.direct != nullptr) {
    requester.direct->Answer(status, result.execute());
  } else {
    result.set_call(requester.call);
    result.set_code(status.raw_code());
    result.set_error(std::string(status.message()));
    v1::WorkerMessage message;
    *message.mutable_result() = std::move(result);
    Send(message);
  }
  if (absl::IsDataLoss(status)) {
    LOG(ERROR) << "restarting because the device failed: " << status.message();
    stream_.end_process();
  }
}

// Moves the response's fallbacks into the report, since only the daemon keeps them.
void CommandLoop::CountDirectRun(const std::string& key, v1::ExecuteResponse& response) {
  const absl::MutexLock lock(&reports_mutex_);
  v1::ReportRunsRequest& report = reports_[key];
  report.set_runs(report.runs() + 1);
  report.mutable_fallbacks()->MergeFrom(response.fallbacks());
  response.clear_fallbacks();
}

void CommandLoop::Send(v1::WorkerMessage& message) {
  const absl::MutexLock lock(&write_mutex_);
  message.set_buffers(buffers_.buffers());
  message.set_buffer_bytes(buffers_.bytes());
  {
    const absl::MutexLock reports_lock(&reports_mutex_);
    for (auto& [key, report] : reports_) {
      report.set_key(key);
      message.add_direct_runs()->Swap(&report);
    }
    reports_.clear();
  }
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
  const Requester requester = running_->requester;
  if (!running_->abandoned && requester.direct != nullptr && requester.direct->HasLeft()) {
    running_->abandoned = now;
  }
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
  if (!past_limit && !stream_ended_ && buffers_.HasSessionBesides(requester.session)) return;
  lock.Release();
  LOG(ERROR) << "restarting to stop a program that " << why;
  Answer(requester, absl::DeadlineExceededError(absl::StrCat(
                        "the program ", why, "; its worker restarts, and the session is lost")));
  stream_.end_process();
}

}  // namespace uopd
