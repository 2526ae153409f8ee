#include "engine/runtime/cuda/libraries/library_launches.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/program/library_text.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int64_t kAlignment = LibraryPlan::kWorkspaceAlignment;

int64_t Aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

bool IsProduct(const LibraryCall& call) {
  return call.operation == LibraryCall::Operation::kProduct;
}

// The first is what NVIDIA recommends for cuBLASLt on Hopper. A filter's gradient that repeats its
// bits keeps many partial sums.
int64_t WorkspaceLimit(const LibraryCall& call) { return (IsProduct(call) ? 32 : 256) << 20; }

// A call whose sizes vary reserves its workspace before any plan says how much it needs.
int64_t WorkspaceForAnySizes(const LibraryCall& call) {
  return call.operation == LibraryCall::Operation::kFilterGradient ? 128 << 20 : 32 << 20;
}

}  // namespace

absl::Status LibraryLaunches::Load() {
  for (int32_t number = 0; number < std::ssize(program_.kernels); ++number) {
    const Kernel& kernel = program_.kernels[number];
    if (!kernel.library) continue;
    const LibraryCall& call = *kernel.library;
    const GpuLaunchShape& shape = kernel.gpu.value();
    if (const auto library = libraries_->For(call); !library.ok()) {
      NoteFallback(number, library.status());
    } else if (shape.variables > 0) {
      reserved_bytes_ = std::max(reserved_bytes_, WorkspaceForAnySizes(call));
    } else {
      // A plan depends only on its addresses' alignments, and these buffers are all aligned.
      const std::vector<uint64_t> addresses(shape.buffers, 0);
      UOPD_ASSIGN_OR_RETURN(const LibraryPlan* plan,
                            PlanFor(number, SizedCall::Of(call, addresses, {}),
                                    WorkspaceLimit(call), context_.stream()));
      calls_[number].is_planned = plan != nullptr;
      if (plan != nullptr) reserved_bytes_ = std::max(reserved_bytes_, plan->workspace_bytes());
    }
  }
  return absl::OkStatus();
}

int64_t LibraryLaunches::workspace_bytes() const {
  return reserved_bytes_ > 0 ? Aligned(reserved_bytes_) + kAlignment : 0;
}

absl::StatusOr<bool> LibraryLaunches::Enqueue(int32_t kernel, absl::Span<const uint64_t> arguments,
                                              uint64_t workspace, void* stream) {
  const LibraryCall& call = program_.kernels[kernel].library.value();
  const size_t buffers = program_.kernels[kernel].gpu.value().buffers;
  const std::vector<int64_t> variables(arguments.begin() + buffers, arguments.end());
  const absl::StatusOr<SizedCall> sized = SizedCall::Of(call, arguments.first(buffers), variables);
  // The limit is the call's own, so that its algorithm does not depend on the rest of the program.
  const int64_t limit = std::min(reserved_bytes_, WorkspaceForAnySizes(call));
  UOPD_ASSIGN_OR_RETURN(LibraryPlan * plan, PlanFor(kernel, sized, limit, stream));
  if (plan == nullptr) return false;
  absl::Status queued =
      plan->Enqueue(sized->addresses, Aligned(static_cast<int64_t>(workspace)), stream);
  if (queued.ok()) return true;
  if (!absl::IsUnimplemented(queued)) return queued;
  NoteFallback(kernel, queued);
  return false;
}

absl::StatusOr<LibraryPlan*> LibraryLaunches::PlanFor(int32_t kernel,
                                                      const absl::StatusOr<SizedCall>& sized,
                                                      int64_t most_workspace_bytes, void* stream) {
  if (!sized.ok()) NoteFallback(kernel, sized.status());
  if (!sized.ok() || sized->IsEmpty()) return nullptr;
  auto& plans = calls_[kernel].plans;
  std::vector<int64_t> key = sized->PlanKey();
  if (const auto known = plans.find(key); known != plans.end()) return known->second.get();

  // A cuDNN plan may own code that a graph still launches, so only products' plans are dropped.
  constexpr size_t kMostProductPlans = 1024;
  if (plans.size() >= kMostProductPlans && IsProduct(*sized->call)) plans.clear();
  absl::StatusOr<std::unique_ptr<LibraryPlan>> plan = NewPlan(*sized, most_workspace_bytes, stream);
  if (absl::IsDataLoss(plan.status())) return plan.status();
  if (!plan.ok()) NoteFallback(kernel, plan.status());
  return (plans[std::move(key)] = std::move(plan).value_or(nullptr)).get();
}

absl::StatusOr<std::unique_ptr<LibraryPlan>> LibraryLaunches::NewPlan(const SizedCall& sized,
                                                                      int64_t most_workspace_bytes,
                                                                      void* stream) {
  UOPD_ASSIGN_OR_RETURN(VendorLibrary * library, libraries_->For(*sized.call));
  UOPD_ASSIGN_OR_RETURN(std::unique_ptr<LibraryPlan> plan,
                        library->Plan(sized, most_workspace_bytes));
  int is_captured = 0;
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(context_.driver(), cuStreamIsCapturing, stream, &is_captured));
  UOPD_RETURN_IF_ERROR(libraries_->Verdict(sized, *plan, /*may_run=*/is_captured == 0));
  return plan;
}

void LibraryLaunches::NoteFallback(int32_t number, const absl::Status& cause) {
  if (std::exchange(calls_[number].has_fallen_back, true)) return;
  const Kernel& kernel = program_.kernels[number];
  const std::scoped_lock lock(mutex_);
  fallbacks_.push_back(absl::StrCat(kernel.name, " runs without ",
                                    LibraryName(kernel.library.value()), ": ", cause.message()));
}

std::vector<std::string> LibraryLaunches::TakeFallbacks() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(fallbacks_, {});
}

}  // namespace uopd
