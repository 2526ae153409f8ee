#include "server/dispatch/worker_link.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace uopd {

WorkerLink::WorkerLink(uint64_t id, const v1::WorkerMessage::Hello& hello, Stream stream)
    : id_(id),
      device_(hello.device()),
      direct_address_(hello.direct_address()),
      stream_(std::move(stream)) {
  description_.set_id(id);
  description_.set_name(hello.name());
  description_.set_device(hello.device());
  description_.set_target(hello.target());
  description_.set_threads(hello.threads());
  description_.set_device_model(hello.device_model());
  description_.set_pid(hello.pid());
}

void WorkerLink::OpenSession(uint64_t session) {
  const absl::MutexLock lock(&mutex_);
  sessions_.insert(session);
}

void WorkerLink::CloseSession(uint64_t session) {
  v1::WorkerCommand command;
  command.set_session(session);
  command.mutable_close_session();
  Send(session, command);
}

bool WorkerLink::Send(uint64_t session, const v1::WorkerCommand& command) {
  const absl::MutexLock write_lock(&write_mutex_);
  {
    const absl::MutexLock lock(&mutex_);
    if (!loss_.ok() || (session != kNoSession && !sessions_.contains(session))) return false;
    if (command.has_close_session()) sessions_.erase(session);
  }
  // If this fails then so does the reader, which closes the link.
  stream_.write(command);
  return true;
}

absl::StatusOr<WorkerLink::Result> WorkerLink::Call(uint64_t session, v1::WorkerCommand& command,
                                                    GaveUp gave_up) {
  PendingCall call;
  {
    const absl::MutexLock lock(&mutex_);
    if (!loss_.ok()) return loss_;
    command.set_call(++last_call_);
    calls_[last_call_] = &call;
  }
  command.set_session(session);
  const bool sent = Send(session, command);
  if (sent && AwaitUnless(gave_up, call.done)) return std::move(call.result);
  {
    const absl::MutexLock lock(&mutex_);
    if (calls_.erase(command.call()) == 0) return std::move(call.result);
  }
  if (!sent) return absl::AbortedError("the session is closed");
  v1::WorkerCommand cancel;
  cancel.set_cancel(command.call());
  Send(session, cancel);
  return GaveUpError();
}

void WorkerLink::Receive(v1::WorkerMessage& message) {
  silent_periods_ = 0;
  const absl::MutexLock lock(&mutex_);
  description_.set_buffers(message.buffers());
  description_.set_buffer_bytes(message.buffer_bytes());
  for (const v1::ReportRunsRequest& report : message.direct_runs()) {
    description_.set_executions(description_.executions() + report.runs());
  }
  if (!message.has_result()) return;
  Result& result = *message.mutable_result();
  if (result.has_execute()) description_.set_executions(description_.executions() + 1);
  const auto call = calls_.extract(result.call());
  if (call.empty()) return;
  if (result.code() == 0) {
    call.mapped()->result = std::move(result);
  } else {
    call.mapped()->result =
        absl::Status(static_cast<absl::StatusCode>(result.code()), result.error());
  }
  call.mapped()->done.Notify();
}

void WorkerLink::Close(absl::string_view reason) {
  {
    const absl::MutexLock lock(&mutex_);
    if (loss_.ok()) {
      loss_ = absl::AbortedError(absl::StrCat("worker ", id_, " is gone (", reason,
                                              "), and the session's buffers with it"));
      stream_.cancel();
      for (const auto& [number, call] : std::exchange(calls_, {})) {
        call->result = loss_;
        call->done.Notify();
      }
      closed_.Notify();
    }
  }
  const absl::MutexLock wait_for_writer(&write_mutex_);
}

v1::Worker WorkerLink::Describe() const {
  const absl::MutexLock lock(&mutex_);
  v1::Worker worker = description_;
  worker.set_sessions(static_cast<uint32_t>(sessions_.size()));
  worker.set_calls_in_flight(static_cast<uint32_t>(calls_.size()));
  return worker;
}

}  // namespace uopd
