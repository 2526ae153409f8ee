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
#include "server/process/frame.h"
#include "server/worker/trial.h"

namespace uopd {
namespace {

constexpr char kTrialProcessFlag[] = "--internal_trial_process";
constexpr absl::Duration kSignOfLife = absl::Milliseconds(100);
// An idle child exits, which gives its buffers back.
constexpr absl::Duration kIdleLife = absl::Seconds(10);

bool AwaitSocket(int16_t events, int milliseconds) {
  pollfd event = {.fd = ChildProcess::kChildSocket, .events = events};
  int ready = 0;
  while ((ready = poll(&event, 1, milliseconds)) < 0 && errno == EINTR) {
  }
  return ready > 0;
}

// The child sends empty frames as signs of life, and then a result or else why there is none.
enum AnswerField : uint8_t { kResult, kError };

absl::Status WaitForever() { return absl::OkStatus(); }

void Send(const Frame& frame) {
  if (!WriteFrame(ChildProcess::kChildSocket, frame, WaitForever).ok()) std::_Exit(0);
}

void ServeTrials(absl::string_view device_name, int threads) {
  const absl::StatusOr<std::unique_ptr<Device>> device =
      OpenDevice(device_name, {.threads = threads});
  std::optional<TrialBench> bench;
  if (device.ok()) {
    bench.emplace(**device, [last = absl::Now()]() mutable {
      if (absl::Now() - last < kSignOfLife) return;
      last = absl::Now();
      Send({});
    });
  }
  while (AwaitSocket(POLLIN, static_cast<int>(absl::ToInt64Milliseconds(kIdleLife)))) {
    const absl::StatusOr<Frame> request = ReadFrame(ChildProcess::kChildSocket, WaitForever);
    v1::Trial trial;
    if (!request.ok() || !trial.ParseFromString(request->at(0))) break;
    const absl::StatusOr<v1::TrialResult> result = bench ? bench->Run(trial) : device.status();
    Send(result.ok() ? Frame{result->SerializeAsString()}
                     : Frame{"", std::string(result.status().message())});
  }
}

}  // namespace

void ServeTrialsIfAsked(int argc, char** argv) {
  int threads = 0;
  if (argc < 3 || absl::string_view(argv[1]) != kTrialProcessFlag ||
      !absl::SimpleAtoi(argv[2], &threads)) {
    return;
  }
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
  const absl::Status sent = WriteFrame(child_->socket(), {trial.SerializeAsString()}, keep_waiting);
  absl::StatusOr<Frame> answer = Frame();
  if (!sent.ok()) answer = sent;
  for (; answer.ok() && answer->empty() && !interrupted; last_used_ = absl::Now()) {
    answer = ReadFrame(child_->socket(), keep_waiting);
  }
  absl::StatusOr<v1::TrialResult> result = v1::TrialResult();
  if (interrupted) {
    result = keep_waiting();  // Its timings are spoilt even if it finished.
  } else if (!answer.ok()) {
    result->set_fault(absl::IsDataLoss(answer.status()) ? "it crashed with " + child_->AwaitExit()
                                                        : "it hung");
  } else if (answer->size() > kError) {
    result = absl::FailedPreconditionError("the default kernel did not run: " + (*answer)[kError]);
  } else {
    result->ParseFromString((*answer)[kResult]);
  }
  // A wrong candidate may have written anywhere, or have left a GPU unusable.
  if (!result.ok() || !result->fault().empty()) Stop();
  return result;
}

}  // namespace uopd
