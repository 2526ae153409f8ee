#ifndef UOPD_ENGINE_RUNTIME_CUDA_CUDA_DRIVER_H_
#define UOPD_ENGINE_RUNTIME_CUDA_CUDA_DRIVER_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

// The part of NVIDIA's cuda.h that the runtime uses, so that building needs no CUDA toolkit.
// Handles are void*, and enumerations are int. Each function returns a CUresult.

// X(name, exported symbol, parameters)
#define UOPD_CUDA_FUNCTIONS(X)                                                                   \
  X(cuInit, cuInit, (unsigned flags))                                                            \
  X(cuGetErrorName, cuGetErrorName, (int error, const char** name))                              \
  X(cuDriverGetVersion, cuDriverGetVersion, (int* version))                                      \
  X(cuDeviceTotalMem, cuDeviceTotalMem_v2, (size_t* bytes, int device))                          \
  X(cuDeviceGet, cuDeviceGet, (int* device, int ordinal))                                        \
  X(cuDeviceGetName, cuDeviceGetName, (char* name, int size, int device))                        \
  X(cuDeviceGetAttribute, cuDeviceGetAttribute, (int* value, int attribute, int device))         \
  X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, (void** context, int device))            \
  X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, (int device))                       \
  X(cuCtxPushCurrent, cuCtxPushCurrent_v2, (void* context))                                      \
  X(cuCtxPopCurrent, cuCtxPopCurrent_v2, (void** context))                                       \
  X(cuCtxSynchronize, cuCtxSynchronize, ())                                                      \
  X(cuStreamCreate, cuStreamCreate, (void** stream, unsigned flags))                             \
  X(cuStreamDestroy, cuStreamDestroy_v2, (void* stream))                                         \
  X(cuStreamSynchronize, cuStreamSynchronize, (void* stream))                                    \
  X(cuDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, (void** pool, int device))             \
  X(cuMemPoolSetAttribute, cuMemPoolSetAttribute, (void* pool, int attribute, void* value))      \
  X(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync,                                            \
    (uint64_t* address, size_t bytes, void* pool, void* stream))                                 \
  X(cuMemFreeAsync, cuMemFreeAsync, (uint64_t address, void* stream))                            \
  X(cuMemAlloc, cuMemAlloc_v2, (uint64_t* address, size_t bytes))                                \
  X(cuMemFree, cuMemFree_v2, (uint64_t address))                                                 \
  X(cuMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2,                                                     \
    (uint64_t to, uint64_t from, size_t bytes, void* stream))                                    \
  X(cuMemsetD8Async, cuMemsetD8Async,                                                            \
    (uint64_t address, unsigned char value, size_t bytes, void* stream))                         \
  X(cuMemAllocHost, cuMemAllocHost_v2, (void** memory, size_t bytes))                            \
  X(cuMemFreeHost, cuMemFreeHost, (void* memory))                                                \
  X(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2,                                                     \
    (uint64_t to, const void* from, size_t bytes, void* stream))                                 \
  X(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2,                                                     \
    (void* to, uint64_t from, size_t bytes, void* stream))                                       \
  X(cuModuleLoadData, cuModuleLoadData, (void** module, const void* image))                      \
  X(cuModuleUnload, cuModuleUnload, (void* module))                                              \
  X(cuModuleGetFunction, cuModuleGetFunction, (void** function, void* module, const char* name)) \
  X(cuFuncSetAttribute, cuFuncSetAttribute, (void* function, int attribute, int value))          \
  X(cuLaunchKernel, cuLaunchKernel,                                                              \
    (void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,        \
     unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** arguments,  \
     void** extra))                                                                              \
  X(cuTensorMapEncodeTiled, cuTensorMapEncodeTiled,                                              \
    (void* map, int type, uint32_t rank, uint64_t address, const uint64_t* sizes,                \
     const uint64_t* strides, const uint32_t* box, const uint32_t* element_strides,              \
     int interleave, int swizzle, int l2_promotion, int fill))                                   \
  X(cuStreamIsCapturing, cuStreamIsCapturing, (void* stream, int* status))                       \
  X(cuStreamBeginCapture, cuStreamBeginCapture_v2, (void* stream, int mode))                     \
  X(cuStreamEndCapture, cuStreamEndCapture, (void* stream, void** graph))                        \
  X(cuGraphDestroy, cuGraphDestroy, (void* graph))                                               \
  X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags,                                    \
    (void** replay, void* graph, uint64_t flags))                                                \
  X(cuGraphExecDestroy, cuGraphExecDestroy, (void* replay))                                      \
  X(cuGraphLaunch, cuGraphLaunch, (void* replay, void* stream))                                  \
  X(cuEventCreate, cuEventCreate, (void** event, unsigned flags))                                \
  X(cuEventDestroy, cuEventDestroy_v2, (void* event))                                            \
  X(cuEventRecord, cuEventRecord, (void* event, void* stream))                                   \
  X(cuEventElapsedTime, cuEventElapsedTime, (float* milliseconds, void* start, void* end))

namespace uopd {

struct CudaDriver {
  static constexpr int kMaxThreadsPerBlock = 1;
  static constexpr int kMultiprocessorCount = 16;
  static constexpr int kComputeCapabilityMajor = 75;
  static constexpr int kComputeCapabilityMinor = 76;
  static constexpr int kMaxSharedBytesPerBlockOptIn = 97;
  static constexpr int kMemoryPoolsSupported = 115;
  static constexpr unsigned kStreamNonBlocking = 1;
  static constexpr int kPoolReleaseThreshold = 4;
  static constexpr int kMaxDynamicSharedBytes = 8;
  static constexpr int kCaptureThreadLocal = 1;

  // FAILED_PRECONDITION unless a driver of CUDA 12 or later is installed and starts.
  static absl::StatusOr<CudaDriver> Load();

  // RESOURCE_EXHAUSTED for a lack of memory; DATA_LOSS for an error that only a new process clears.
  absl::Status Check(int result, const char* call) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define UOPD_DECLARE(name, symbol, parameters) int(*name) parameters = nullptr;
  UOPD_CUDA_FUNCTIONS(UOPD_DECLARE)
#undef UOPD_DECLARE
};

}  // namespace uopd

// The status of one call to `driver`.
#define UOPD_CUDA(driver, name, ...) (driver).Check((driver).name(__VA_ARGS__), #name)

#endif  // UOPD_ENGINE_RUNTIME_CUDA_CUDA_DRIVER_H_
