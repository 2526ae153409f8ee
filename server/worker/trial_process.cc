#include "server/worker/trial_process.h"

#include <poll.h>
#include <sys/prctl.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/open_device.h"
#include "server/process/descriptors.h"
#include "server/process/message_socket.h"
#include "server/worker/trial.h"
#include "uopd/internal/trial.pb.h"

namespace uopd {
namespace {

using internal::TrialReply;

constexpr char kTrialProcessFlag[] = "--internal_trial_process";
constexpr absl::Duration kHeartbeatPeriod = absl::Milliseconds(100);
// An idle child exits, which gives its buffers back.
constexpr absl::Duration kIdleLife = absl::Seconds(10);

bool AwaitSocket(int16_t events, int milliseconds) {
  pollfd event = {.fd = ChildProcess::kChildSocket, .events = events};
  int ready = 0;
  while ((ready = poll(&event, 1, milliseconds)) < 0 && errno == EINTR) {
  }
  return ready > 0;
}

absl::Status WaitForever() { return absl::OkStatus(); }

void Send(const TrialReply& reply) {
  if (!WriteMessage(ChildProcess::kChildSocket, reply, WaitForever).ok()) std::_Exit(0);
}

void ServeTrials(absl::string_view device_name, int threads) {
  const absl::StatusOr<std::unique_ptr<Device>> device =
      OpenDevice(device_name, {.threads = threads});
  std::optional<TrialBench> bench;
  if (device.ok()) {
    bench.emplace(**device, [last = absl::Now()]() mutable {
      if (absl::Now() - last < kHeartbeatPeriod) return;
      last = absl::Now();
      TrialReply reply;
      reply.mutable_heartbeat();
      Send(reply);
    });
  }
  while (AwaitSocket(POLLIN, static_cast<int>(absl::ToInt64Milliseconds(kIdleLife)))) {
    v1::Trial trial;
    if (!ReadMessage(ChildProcess::kChildSocket, trial, WaitForever).ok()) break;
    const absl::StatusOr<v1::TrialResult> result = bench ? bench->Run(trial) : device.status();
    TrialReply reply;
    if (result.ok()) {
      *reply.mutable_result() = *result;
    } else {
      reply.set_reference_error(std::string(result.status().message()));
    }
    Send(reply);
  }
}

// What the child's last reply means, or the failure to get one.
absl::StatusOr<v1::TrialResult> Outcome(const ChildProcess& child, const absl::Status& status,
                                        const TrialReply& reply) {
  if (status.ok() && reply.has_result()) return reply.result();
  if (status.ok()) {
    return absl::FailedPreconditionError("the default kernel did not run: " +
                                         reply.reference_error());
  }
  v1::TrialResult faulty;
  if (absl::IsDataLoss(status)) {
    const ChildProcess::Exit exit = child.AwaitExit();
    if (exit.was_killed) {
      return absl::AbortedError("its trial process was killed by " + exit.description);
    }
    faulty.set_fault("it crashed with " + exit.description);
  } else {
    faulty.set_fault(absl::IsDeadlineExceeded(status) ? "it hung" : std::string(status.message()));
  }
  return faulty;
}

}  // namespace

void ServeTrialsIfAsked(int argc, char** argv) {
  int threads = 0;
  if (argc < 3 || absl::string_view(argv[1]) != kTrialProcessFlag ||
      !absl::SimpleAtoi(argv[2], &threads)) {
    return;
  }
  CloseInheritedDescriptors(ChildProcess::kChildSocket);
  prctl(PR_SET_NAME, "uopd-trial");
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  std::thread([] {  // A hung candidate must not outlive the worker.
    AwaitSocket(POLLRDHUP, -1);
    std::_Exit(0);
  })
      .detach();
  ServeTrials(argc > 3 ? argv[3] : "cpu", threads);
  std::_Exit(0);
}

absl::StatusOr<v1::TrialResult> TrialProcess::Run(const v1::Trial& trial, absl::Duration patience,
                                                  const std::atomic<bool>& interrupted) {
  if (child_ == nullptr || absl::Now() - last_used_ > kIdleLife / 2 || child_->HasExited()) {
    Stop();
    UOPD_ASSIGN_OR_RETURN(child_,
                          ChildProcess::Spawn(kThisProgram, {"uopd-trial", kTrialProcessFlag,
                                                             absl::StrCat(threads_), device_}));
  }
  last_used_ = absl::Now();
  const auto keep_waiting = [&] {
    if (interrupted) return absl::UnavailableError("the trial gave way to other work");
    return absl::Now() - last_used_ < patience ? absl::OkStatus() : absl::DeadlineExceededError("");
  };
  absl::Status status = WriteMessage(child_->socket(), trial, keep_waiting);
  TrialReply reply;
  reply.mutable_heartbeat();
  for (; status.ok() && reply.has_heartbeat() && !interrupted; last_used_ = absl::Now()) {
    status = ReadMessage(child_->socket(), reply, keep_waiting);
  }
  // An interrupted trial's timings are spoilt even if it finished.
  absl::StatusOr<v1::TrialResult> result =
      interrupted ? keep_waiting() : Outcome(*child_, status, reply);
  // A wrong candidate may have written anywhere, or have left a GPU unusable.
  if (!result.ok() || !result->fault().empty()) Stop();
  return result;
}

}  // namespace uopd
