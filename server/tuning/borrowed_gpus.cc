#include "server/tuning/borrowed_gpus.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/program/program.h"

namespace uopd {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(10);
constexpr absl::Duration kLongestDetachment = absl::Seconds(5);

// Removes what `worker` offers from `wanted`, and returns whether there was any.
bool Satisfy(std::vector<WantedGpu>& wanted, const v1::Worker& worker) {
  return std::erase_if(wanted, [&](const WantedGpu& gpu) {
           return gpu.target.name == worker.target() &&
                  (gpu.model.empty() || gpu.model == worker.device_model());
         }) > 0;
}

}  // namespace

BorrowedGpus::~BorrowedGpus() {
  while (!processes_.empty()) EndLatest();
}

void BorrowedGpus::Borrow(std::vector<WantedGpu> wanted, GaveUp gave_up) {
  for (const v1::Worker& worker : dispatcher_.ListWorkers()) Satisfy(wanted, worker);
  for (const auto& [kind, name] :
       {std::pair{DeviceKind::kCuda, "cuda"}, {DeviceKind::kOpenCl, "opencl"}}) {
    const auto is_of_kind = [&](const WantedGpu& gpu) { return gpu.target.device == kind; };
    // The daemon never opens a GPU itself, so only a worker can tell which model has which number.
    for (int number = 0; number < kMaxDevices && std::ranges::any_of(wanted, is_of_kind);
         ++number) {
      auto process = local_workers_.StartForTrials(absl::StrCat(name, ":", number));
      if (!process.ok()) {
        LOG(INFO) << "cannot tune on this machine's GPUs: " << process.status().message();
        return;
      }
      processes_.push_back(*std::move(process));
      const std::optional<v1::Worker> worker = AwaitAttachment(*processes_.back(), gave_up);
      if (!worker || !Satisfy(wanted, *worker)) EndLatest();
      if (!worker) break;
    }
  }
  for (const WantedGpu& gpu : wanted) {
    LOG(INFO) << "no worker, and no GPU of this machine, can tune for " << gpu.target.name << " \""
              << absl::CHexEscape(gpu.model.substr(0, 256)) << "\"";
  }
}

std::optional<v1::Worker> BorrowedGpus::Find(pid_t pid) const {
  for (v1::Worker& worker : dispatcher_.ListWorkers()) {
    if (worker.pid() == pid && worker.name() == kTrialWorkerName) return std::move(worker);
  }
  return std::nullopt;
}

std::optional<v1::Worker> BorrowedGpus::AwaitAttachment(const ChildProcess& process,
                                                        GaveUp gave_up) const {
  for (; !process.HasExited() && !gave_up(); absl::SleepFor(kPoll)) {
    if (std::optional<v1::Worker> worker = Find(process.pid())) return worker;
  }
  return std::nullopt;
}

// A search that followed at once would otherwise count on a worker that is gone.
void BorrowedGpus::EndLatest() {
  const pid_t pid = processes_.back()->pid();
  processes_.pop_back();
  const absl::Time deadline = absl::Now() + kLongestDetachment;
  while (Find(pid) && absl::Now() < deadline) absl::SleepFor(kPoll);
}

}  // namespace uopd
