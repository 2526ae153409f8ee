#include "engine/runtime/cuda/cuda_context.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr size_t kPinnedBytes = 16 << 20;

}  // namespace

absl::StatusOr<std::shared_ptr<CudaContext>> CudaContext::Open(int ordinal) {
  UOPD_ASSIGN_OR_RETURN(const CudaDriver driver, CudaDriver::Load());
  auto self = std::make_shared<CudaContext>(driver);
  if (const absl::Status found = UOPD_CUDA(driver, cuDeviceGet, &self->device_, ordinal);
      !found.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("there is no cuda:", ordinal, ": ", found.message()));
  }
  const int device = self->device_;
  char name[256] = {};
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDeviceGetName, name, sizeof name - 1, device));
  self->name_ = name;
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDeviceGetAttribute, &self->major_,
                                 CudaDriver::kComputeCapabilityMajor, device));
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDeviceGetAttribute, &self->minor_,
                                 CudaDriver::kComputeCapabilityMinor, device));
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDeviceGetAttribute, &self->multiprocessors_,
                                 CudaDriver::kMultiprocessorCount, device));
  int threads = 0;
  int shared_bytes = 0;
  UOPD_RETURN_IF_ERROR(
      UOPD_CUDA(driver, cuDeviceGetAttribute, &threads, CudaDriver::kMaxThreadsPerBlock, device));
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDeviceGetAttribute, &shared_bytes,
                                 CudaDriver::kMaxSharedBytesPerBlockOptIn, device));
  self->limits_ = {.threads = threads, .local_bytes = shared_bytes};
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDriverGetVersion, &self->driver_version_));
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDeviceTotalMem, &self->memory_bytes_, device));
  int has_pools = 0;
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDeviceGetAttribute, &has_pools,
                                 CudaDriver::kMemoryPoolsSupported, device));
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDevicePrimaryCtxRetain, &self->context_, device));
  UOPD_RETURN_IF_ERROR(self->With([&] {
    UOPD_RETURN_IF_ERROR(
        UOPD_CUDA(driver, cuStreamCreate, &self->stream_, CudaDriver::kStreamNonBlocking));
    UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuMemAllocHost, &self->pinned_, kPinnedBytes));
    if (has_pools == 0) return absl::OkStatus();
    UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver, cuDeviceGetDefaultMemPool, &self->pool_, device));
    // By default a pool gives its free memory back at every synchronization.
    uint64_t keep = UINT64_MAX;
    return UOPD_CUDA(driver, cuMemPoolSetAttribute, self->pool_, CudaDriver::kPoolReleaseThreshold,
                     &keep);
  }));
  return self;
}

// Errors are ignored, since a destructor has no caller to report them to.
CudaContext::~CudaContext() {
  if (context_ == nullptr) return;
  With([&] {
    absl::Status status = Free(arena_);
    if (pinned_ != nullptr) status.Update(UOPD_CUDA(driver_, cuMemFreeHost, pinned_));
    if (stream_ != nullptr) status.Update(UOPD_CUDA(driver_, cuStreamDestroy, stream_));
    return status;
  }).IgnoreError();
  UOPD_CUDA(driver_, cuDevicePrimaryCtxRelease, device_).IgnoreError();
}

absl::Status CudaContext::With(absl::FunctionRef<absl::Status()> work) {
  const std::scoped_lock lock(mutex_);
  UOPD_RETURN_IF_ERROR(fatal_);
  absl::Status status = UOPD_CUDA(driver_, cuCtxPushCurrent, context_);
  if (status.ok()) {
    status = work();
    void* popped = nullptr;
    status.Update(UOPD_CUDA(driver_, cuCtxPopCurrent, &popped));
  }
  if (absl::IsDataLoss(status)) fatal_ = status;
  return status;
}

absl::StatusOr<uint64_t> CudaContext::Allocate(int64_t bytes) const {
  uint64_t address = 0;
  const size_t size = std::max<int64_t>(bytes, 1);
  UOPD_RETURN_IF_ERROR(
      pool_ != nullptr ? UOPD_CUDA(driver_, cuMemAllocFromPoolAsync, &address, size, pool_, stream_)
                       : UOPD_CUDA(driver_, cuMemAlloc, &address, size));
  return address;
}

absl::Status CudaContext::Free(uint64_t address) const {
  if (address == 0) return absl::OkStatus();
  if (pool_ != nullptr) return UOPD_CUDA(driver_, cuMemFreeAsync, address, stream_);
  UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuStreamSynchronize, stream_));
  return UOPD_CUDA(driver_, cuMemFree, address);
}

absl::Status CudaContext::Upload(uint64_t address, absl::Span<const char> bytes) const {
  for (size_t done = 0; done < bytes.size(); done += kPinnedBytes) {
    const size_t size = std::min(kPinnedBytes, bytes.size() - done);
    std::memcpy(pinned_, &bytes[done], size);
    UOPD_RETURN_IF_ERROR(
        UOPD_CUDA(driver_, cuMemcpyHtoDAsync, address + done, pinned_, size, stream_));
    UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuStreamSynchronize, stream_));
  }
  return absl::OkStatus();
}

absl::Status CudaContext::Download(uint64_t address, absl::Span<char> bytes) const {
  for (size_t done = 0; done < bytes.size(); done += kPinnedBytes) {
    const size_t size = std::min(kPinnedBytes, bytes.size() - done);
    UOPD_RETURN_IF_ERROR(
        UOPD_CUDA(driver_, cuMemcpyDtoHAsync, pinned_, address + done, size, stream_));
    UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuStreamSynchronize, stream_));
    std::memcpy(&bytes[done], pinned_, size);
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> CudaContext::Arena(int64_t bytes) {
  if (bytes > arena_bytes_) {
    arena_bytes_ = 0;
    UOPD_RETURN_IF_ERROR(Free(std::exchange(arena_, 0)));
    UOPD_ASSIGN_OR_RETURN(arena_, Allocate(bytes));
    arena_bytes_ = bytes;
  }
  return arena_;
}

}  // namespace uopd
