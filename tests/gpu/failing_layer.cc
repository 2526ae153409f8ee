// An OpenCL layer that loses the device, as a driver reports it, while the file that
// $FAIL_WHILE_EXISTS names exists.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace {

const cl_icd_dispatch* next = nullptr;
cl_icd_dispatch own = {};

cl_int Finish(cl_command_queue queue) {
  const cl_int code = next->clFinish(queue);
  const char* path = std::getenv("FAIL_WHILE_EXISTS");
  return path != nullptr && access(path, F_OK) == 0 ? CL_OUT_OF_RESOURCES : code;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cl_int clGetLayerInfo(cl_layer_info name, size_t size, void* value, size_t* needed) {
  const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
  if (name != CL_LAYER_API_VERSION || size < sizeof(version)) return CL_INVALID_VALUE;
  std::memcpy(value, &version, sizeof(version));
  if (needed != nullptr) *needed = sizeof(version);
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* target, cl_uint* own_entries,
                   const cl_icd_dispatch** dispatch) {
  next = target;
  own.clFinish = Finish;
  *own_entries = entries;
  *dispatch = &own;
  return CL_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
