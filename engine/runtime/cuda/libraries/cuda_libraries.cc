#include "engine/runtime/cuda/libraries/cuda_libraries.h"

#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "engine/program/serialize.h"
#include "engine/runtime/cuda/libraries/check_plan.h"
#include "engine/runtime/cuda/libraries/cublas_lt.h"
#include "engine/runtime/cuda/libraries/cudnn.h"

namespace uopd {

CudaLibraries::~CudaLibraries() {
  if (!cublas_lt_ && !cudnn_) return;
  const auto close = [&] {
    cublas_lt_.reset();
    cudnn_.reset();
    return absl::OkStatus();
  };
  context_->With(close).IgnoreError();
}

absl::StatusOr<VendorLibrary*> CudaLibraries::For(const LibraryCall& call) {
  const bool is_product = call.operation == LibraryCall::Operation::kProduct;
  Opened& opened = is_product ? cublas_lt_ : cudnn_;
  if (!opened) opened = is_product ? OpenCublasLt(context_->driver_major()) : OpenCudnn();
  if (!opened->ok()) return opened->status();
  return (*opened)->get();
}

absl::Status CudaLibraries::Verdict(const SizedCall& call, LibraryPlan& plan, bool may_run) {
  constexpr size_t kMostVerdicts = 1 << 14;
  std::string key = SerializeKernel({.library = *call.call});
  for (const SizedTensor& tensor : call.tensors.values) {
    for (const uint64_t size : tensor.sizes) key.push_back(static_cast<char>(std::bit_width(size)));
    key.push_back(static_cast<char>(tensor.alignment));
  }
  absl::StrAppend(&key, plan.algorithm_id());
  if (const auto known = verdicts_.find(key); known != verdicts_.end()) return known->second;
  if (!may_run) {
    return absl::FailedPreconditionError(
        "it cannot be checked during a graph's capture; run these sizes once before");
  }
  absl::Status verdict = CheckPlan(*context_, call, plan);
  if (absl::IsResourceExhausted(verdict)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there was no memory to check it: ", verdict.message()));
  }
  if (verdicts_.size() == kMostVerdicts) verdicts_.clear();
  verdicts_.emplace(std::move(key), verdict);
  return verdict;
}

}  // namespace uopd
