#include "server/worker/trial_process.h"

#include <poll.h>
#include <sys/prctl.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu_device.h"
#include "server/process/frame.h"
#include "server/worker/trial.h"

namespace uopd {
namespace {

// An idle child exits, which gives its buffers back.
constexpr absl::Duration kIdleLife = absl::Seconds(10);

bool AwaitSocket(int16_t events, int milliseconds) {
  pollfd event = {.fd = ChildProcess::kChildSocket, .events = events};
  int ready = 0;
  while ((ready = poll(&event, 1, milliseconds)) < 0 && errno == EINTR) {
  }
  return ready > 0;
}

}  // namespace

void RunTrialProcess(int threads) {
  prctl(PR_SET_NAME, "uopd-trial");
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  std::thread([] {  // A hung candidate must not outlive the worker.
    AwaitSocket(POLLRDHUP, -1);
    std::_Exit(0);
  })
      .detach();
  const std::unique_ptr<Device> device = OpenCpuDevice({.threads = threads});
  TrialBench bench(*device);
  const auto forever = [] { return absl::OkStatus(); };
  while (AwaitSocket(POLLIN, static_cast<int>(absl::ToInt64Milliseconds(kIdleLife)))) {
    const absl::StatusOr<Frame> request = ReadFrame(ChildProcess::kChildSocket, forever);
    v1::Trial trial;
    if (!request.ok() || !trial.ParseFromString(request->at(0))) break;
    absl::StatusOr<v1::TrialResult> result = bench.Run(trial);
    if (!result.ok()) {
      const std::string fault(result.status().message());
      result.emplace().set_fault(fault);
    }
    if (!WriteFrame(ChildProcess::kChildSocket, {result->SerializeAsString()}, forever).ok()) break;
  }
  std::_Exit(0);
}

absl::StatusOr<v1::TrialResult> TrialProcess::Run(const v1::Trial& trial,
                                                  const std::atomic<bool>& interrupted) {
  const absl::Time start = absl::Now();
  if (child_ == nullptr || start - last_used_ > kIdleLife / 2 || child_->HasExited()) {
    UOPD_ASSIGN_OR_RETURN(
        child_, ChildProcess::Spawn(kThisProgram,
                                    {"uopd-trial", kTrialProcessFlag, absl::StrCat(threads_)}));
  }
  const auto keep_waiting = [&] {
    if (interrupted) return absl::UnavailableError("the trial gave way to other work");
    return absl::Now() - start < timeout_ ? absl::OkStatus() : absl::DeadlineExceededError("");
  };
  const absl::Status sent = WriteFrame(child_->socket(), {trial.SerializeAsString()}, keep_waiting);
  const absl::StatusOr<Frame> answer = sent.ok() ? ReadFrame(child_->socket(), keep_waiting) : sent;
  last_used_ = absl::Now();
  v1::TrialResult result;
  if (answer.ok()) {
    result.ParseFromString(answer->at(0));
  } else {
    result.set_fault(absl::IsDataLoss(answer.status()) ? "it crashed with " + child_->AwaitExit()
                                                       : "it hung");
    child_.reset();
  }
  if (interrupted) return keep_waiting();  // Its timings are spoilt even if it finished.
  return result;
}

}  // namespace uopd
