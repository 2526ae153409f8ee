#include "engine/runtime/cuda/cuda_replays.h"

#include <algorithm>
#include <utility>

#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr size_t kMostEntries = 16;

}  // namespace

absl::Status CudaReplays::Enqueue(const std::vector<uint64_t>& arguments, void* stream,
                                  Launches launches) {
  const CudaDriver& driver = context_.driver();
  int is_captured = 0;
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuStreamIsCapturing, stream, &is_captured));
  if (is_captured != 0) return launches(stream);

  const auto entry = std::ranges::find(entries_, arguments, &Entry::arguments);
  if (entry == entries_.end()) {
    if (entries_.size() == kMostEntries) {
      UOPD_RETURN_IF_ERROR(Destroy(entries_.back().replay));
      entries_.pop_back();
    }
    entries_.push_front({arguments});
    return launches(stream);
  }
  entries_.splice(entries_.begin(), entries_, entry);
  // Any thread that synchronizes the device spoils a capture, so the next run tries again. An error
  // in the launches themselves recurs when they are made directly.
  if (entry->replay == nullptr && !Record(launches, entry->replay).ok()) return launches(stream);
  return UOPD_CUDA(driver, cuGraphLaunch, entry->replay, stream);
}

absl::Status CudaReplays::Clear() {
  absl::Status status;
  for (Entry& entry : std::exchange(entries_, {})) status.Update(Destroy(entry.replay));
  return status;
}

absl::Status CudaReplays::Record(Launches launches, void*& replay) const {
  const CudaDriver& driver = context_.driver();
  UOPD_RETURN_IF_ERROR(
      UOPD_CUDA(driver, cuStreamBeginCapture, context_.stream(), CudaDriver::kCaptureThreadLocal));
  absl::Status status = launches(context_.stream());
  void* graph = nullptr;
  status.Update(UOPD_CUDA(driver, cuStreamEndCapture, context_.stream(), &graph));
  if (status.ok()) status = UOPD_CUDA(driver, cuGraphInstantiateWithFlags, &replay, graph, 0);
  if (graph != nullptr) status.Update(UOPD_CUDA(driver, cuGraphDestroy, graph));
  return status;
}

// The driver lets a replay that is under way finish.
absl::Status CudaReplays::Destroy(void*& replay) const {
  if (replay == nullptr) return absl::OkStatus();
  return UOPD_CUDA(context_.driver(), cuGraphExecDestroy, std::exchange(replay, nullptr));
}

}  // namespace uopd
