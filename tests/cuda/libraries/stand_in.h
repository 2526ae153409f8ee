#ifndef UOPD_TESTS_CUDA_LIBRARIES_STAND_IN_H_
#define UOPD_TESTS_CUDA_LIBRARIES_STAND_IN_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/strings/string_view.h"
#include "tests/cuda/driver/context.h"

// What the stand-ins for cuBLASLt and cuDNN share. They follow NVIDIA's manuals and headers, and
// use nothing of the product. Their variables:
//
//   CUDA_EMULATOR_LIBRARY_CALLS   A file that gets a line for each call, when the device runs it.
//   CUDA_EMULATOR_LIBRARY_FAULT   "declines" offers no algorithm, "wrong" doubles every result,
//                                 "clamps" turns NaN into minus infinity, "uncapturable" fails on a
//                                 stream that is being captured, "refuses" fails a planned product
//                                 as not supported, and "tf32" rounds float32 factors unasked.
//   CUDA_EMULATOR_CUDNN_VERSION   Such as 91900. By default it is 9.21.
//   CUDA_EMULATOR_REAL_LIBRARIES  The folder `nvidia` of PyTorch's packages. NVIDIA's own libraries
//                                 must then also accept each descriptor that needs no device, and
//                                 cuDNN must know an algorithm for an H100.

namespace uopd::emulator {

bool HasFault(absl::string_view fault);

// A function of NVIDIA's library at `path` within that folder; null unless the variable is set.
void* RealSymbol(const char* path, const char* name);

// Floats in device memory. `type` is "f64", or a name that FloatFormat knows.
struct Array {
  static size_t BytesOf(absl::string_view type);

  // With `as_tf32`, float32 elements lose the bits that TF32 lacks.
  double Get(int64_t offset, bool as_tf32 = false) const;
  // Applies the faults that change results.
  void Set(int64_t offset, double value) const;
  // Refuses unless the first `count` elements are device memory.
  Result Check(int64_t count) const;

  std::string type;
  uint64_t address = 0;
};

// Queues a call on a stream of the current context, which must be the handle's `device`. The call
// overwrites its workspace. False if it could not be queued.
bool QueueCall(int device, void* stream, uint64_t workspace, size_t workspace_bytes,
               std::string description, std::function<Result()> work);

// The current context's device; -1 if there is none.
int CurrentDevice();

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_LIBRARIES_STAND_IN_H_
