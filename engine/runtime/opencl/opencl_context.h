#ifndef UOPD_ENGINE_RUNTIME_OPENCL_OPENCL_CONTEXT_H_
#define UOPD_ENGINE_RUNTIME_OPENCL_OPENCL_CONTEXT_H_

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/runtime/gpu_limits.h"
#include "engine/runtime/opencl/binary_cache.h"

// clang-format off
#define UOPD_OPENCL_FUNCTIONS(X) \
  X(clGetPlatformIDs) \
  X(clGetDeviceIDs) \
  X(clGetDeviceInfo) \
  X(clCreateContext) \
  X(clReleaseContext) \
  X(clCreateCommandQueue) \
  X(clReleaseCommandQueue) \
  X(clCreateBuffer) \
  X(clReleaseMemObject) \
  X(clEnqueueFillBuffer) \
  X(clEnqueueWriteBuffer) \
  X(clEnqueueReadBuffer) \
  X(clCreateProgramWithSource) \
  X(clCreateProgramWithBinary) \
  X(clBuildProgram) \
  X(clGetProgramBuildInfo) \
  X(clGetProgramInfo) \
  X(clReleaseProgram) \
  X(clCreateKernel) \
  X(clReleaseKernel) \
  X(clSetKernelArg) \
  X(clEnqueueNDRangeKernel) \
  X(clFinish) \
  X(clGetEventProfilingInfo) \
  X(clReleaseEvent)
// clang-format on

namespace uopd {

struct OpenClApi {
#define UOPD_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  UOPD_OPENCL_FUNCTIONS(UOPD_DECLARE)
#undef UOPD_DECLARE
};

template <typename Handle>
using OpenClHandle = std::shared_ptr<std::remove_pointer_t<Handle>>;

// OK for CL_SUCCESS; RESOURCE_EXHAUSTED for a lack of memory; DATA_LOSS if the device is lost.
absl::Status CheckOpenCl(cl_int code, absl::string_view call);

// One device, through the ICD loader, with one in-order queue.
class OpenClContext {
 public:
  // Devices are numbered across platforms, GPUs first.
  static absl::StatusOr<OpenClContext> Open(int ordinal, std::string binary_cache);

  const OpenClApi& api() const { return api_; }
  cl_command_queue queue() const { return queue_.get(); }
  const std::string& name() const { return name_; }
  const GpuLimits& limits() const { return limits_; }
  int64_t memory_bytes() const { return memory_bytes_; }

  // Returns a buffer with unspecified contents.
  absl::StatusOr<OpenClHandle<cl_mem>> NewBuffer(int64_t bytes) const;
  // Compiles `source`, unless the binary cache already has the driver's binary for it.
  absl::StatusOr<OpenClHandle<cl_kernel>> Build(absl::string_view source) const;

 private:
  explicit OpenClContext(std::string binary_cache) : binaries_(std::move(binary_cache)) {}

  absl::Status Describe();
  absl::StatusOr<OpenClHandle<cl_program>> Finish(cl_program program, cl_int code) const;
  absl::Status Keep(cl_program program, absl::string_view recipe) const;

  OpenClApi api_;
  BinaryCache binaries_;
  cl_device_id device_ = nullptr;
  OpenClHandle<cl_context> context_;
  OpenClHandle<cl_command_queue> queue_;
  std::string name_;
  std::string driver_;
  std::string build_options_;
  GpuLimits limits_;
  int64_t memory_bytes_ = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_OPENCL_OPENCL_CONTEXT_H_
