#include "server/dispatch/local_workers.h"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/runtime/cpu/available_cpus.h"

namespace uopd {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(20);
constexpr absl::Duration kLongestPause = absl::Seconds(5);

}  // namespace

absl::StatusOr<std::string> FindWorkerProgram() {
  std::error_code error;
  const auto folder = std::filesystem::read_symlink(kThisProgram, error).parent_path();
  // The worker is beside the daemon when installed, and in a subfolder in Bazel's output.
  for (const auto& path : {folder / "uopd-worker", folder / "worker" / "uopd-worker"}) {
    if (access(path.c_str(), X_OK) == 0) return path.string();
  }
  return absl::NotFoundError(absl::StrCat("there is no uopd-worker in ", folder.string(),
                                          "; put it there, or use --local_workers=0"));
}

void LocalWorkers::Start(const std::string& program, int count, const Connect& connect) {
  const absl::MutexLock lock(&mutex_);
  program_ = program;
  if (count > 0) connect_ = connect;
  for (int i = 0; i < count; ++i) {
    const std::vector<std::string> flags = {
        "--device=cpu", absl::StrCat("--name=local-", i),
        absl::StrCat("--threads=", std::max(1, AvailableCpus() / count))};
    supervisors_.emplace_back([flags, this] { Supervise(flags); });
  }
}

absl::StatusOr<std::unique_ptr<ChildProcess>> LocalWorkers::StartForTrials(
    const std::string& device) {
  const absl::MutexLock lock(&mutex_);
  if (!connect_ || stopping_) return absl::FailedPreconditionError("there are no local workers");
  return Spawn({"--device=" + device, absl::StrCat("--name=", kTrialWorkerName)});
}

absl::StatusOr<std::unique_ptr<ChildProcess>> LocalWorkers::Spawn(std::vector<std::string> flags) {
  flags.insert(flags.begin(), {program_, absl::StrCat("--daemon=fd:", ChildProcess::kChildSocket)});
  auto child = ChildProcess::Spawn(program_, std::move(flags));
  if (child.ok()) connect_((*child)->ReleaseSocket());
  return child;
}

void LocalWorkers::Supervise(const std::vector<std::string>& flags) {
  absl::Duration pause = kFirstPause;
  const absl::MutexLock lock(&mutex_);
  while (!stopping_) {
    const absl::Time start = absl::Now();
    if (const auto spawned = Spawn(flags); spawned.ok()) {
      ChildProcess& child = **spawned;
      running_[child.pid()] = &child;
      mutex_.Unlock();
      const std::string end = child.AwaitExit().description;
      mutex_.Lock();
      running_.erase(child.pid());
      LOG_IF(WARNING, !stopping_) << "restarting a local worker that ended with " << end;
    } else {
      LOG(ERROR) << spawned.status().message();
    }
    pause = absl::Now() - start > kLongestPause ? kFirstPause : std::min(2 * pause, kLongestPause);
    mutex_.AwaitWithTimeout(absl::Condition(&stopping_), pause);
  }
}

void LocalWorkers::Restart(int64_t pid) {
  const absl::MutexLock lock(&mutex_);
  if (const auto found = running_.find(pid); found != running_.end()) found->second->Kill();
}

void LocalWorkers::Stop() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
    for (const auto& [pid, child] : running_) child->Kill();
  }
  for (std::thread& supervisor : supervisors_) supervisor.join();
  supervisors_.clear();
}

}  // namespace uopd
