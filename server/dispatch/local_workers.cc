#include "server/dispatch/local_workers.h"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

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
  for (int i = 0; i < count; ++i) {
    const std::vector<std::string> arguments = {
        program, absl::StrCat("--daemon=fd:", ChildProcess::kChildSocket), "--device=cpu",
        absl::StrCat("--name=local-", i),
        absl::StrCat("--threads=", std::max(1, AvailableCpus() / count))};
    supervisors_.emplace_back([=, this] { Supervise(program, arguments, connect); });
  }
}

void LocalWorkers::Supervise(const std::string& program, const std::vector<std::string>& arguments,
                             const Connect& connect) {
  absl::Duration pause = kFirstPause;
  const absl::MutexLock lock(&mutex_);
  while (!stopping_) {
    const absl::Time start = absl::Now();
    if (const auto spawned = ChildProcess::Spawn(program, arguments); spawned.ok()) {
      ChildProcess& child = **spawned;
      connect(child.ReleaseSocket());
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
