#include "engine/runtime/opencl/opencl_context.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/program/gpu_code.h"
#include "engine/program/shared_library.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr cl_int kNoPlatform = -1001;  // CL_PLATFORM_NOT_FOUND_KHR

absl::StatusOr<std::vector<cl_device_id>> ListDevices(const OpenClApi& api) {
  cl_uint count = 0;
  const cl_int code = api.clGetPlatformIDs(0, nullptr, &count);
  std::vector<cl_device_id> all;
  if (code == kNoPlatform || (code == CL_SUCCESS && count == 0)) return all;
  UOPD_RETURN_IF_ERROR(CheckOpenCl(code, "clGetPlatformIDs"));
  std::vector<cl_platform_id> platforms(count);
  UOPD_RETURN_IF_ERROR(
      CheckOpenCl(api.clGetPlatformIDs(count, platforms.data(), nullptr), "clGetPlatformIDs"));
  for (const cl_device_type type :
       {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU}) {
    for (cl_platform_id platform : platforms) {
      // A platform that has none, or whose driver is broken, must not hide the others.
      if (api.clGetDeviceIDs(platform, type, 0, nullptr, &count) != CL_SUCCESS || count == 0)
        continue;
      all.resize(all.size() + count);
      UOPD_RETURN_IF_ERROR(
          CheckOpenCl(api.clGetDeviceIDs(platform, type, count, &all[all.size() - count], nullptr),
                      "clGetDeviceIDs"));
    }
  }
  return all;
}

// `query` takes a capacity, a buffer and a pointer for the needed size, as OpenCL's queries do.
template <typename Query>
absl::StatusOr<std::string> QueryText(const Query& query, absl::string_view call) {
  size_t size = 0;
  UOPD_RETURN_IF_ERROR(CheckOpenCl(query(0, nullptr, &size), call));
  std::string text(size + 1, '\0');
  UOPD_RETURN_IF_ERROR(CheckOpenCl(query(size, text.data(), nullptr), call));
  text.resize(text.find('\0'));
  return text;
}

}  // namespace

absl::Status CheckOpenCl(cl_int code, absl::string_view call) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  const std::string message = absl::StrCat(call, " failed with OpenCL error ", code);
  switch (code) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE:
      return absl::ResourceExhaustedError(message + ": not enough memory");
    case CL_DEVICE_NOT_AVAILABLE:
    case CL_INVALID_COMMAND_QUEUE:
    case CL_OUT_OF_RESOURCES:
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
      return absl::DataLossError(message + ": the device has failed");
    default:
      return absl::InternalError(message);
  }
}

absl::StatusOr<OpenClContext> OpenClContext::Open(int ordinal, std::string binary_cache) {
  OpenClContext result(std::move(binary_cache));
  OpenClApi& api = result.api_;
  SharedLibrary library({"libOpenCL.so.1"});
#define UOPD_FIND(name) library.Find(#name, api.name);
  UOPD_OPENCL_FUNCTIONS(UOPD_FIND)
#undef UOPD_FIND
  if (!library.error().empty()) {
    return absl::FailedPreconditionError("OpenCL needs an ICD loader: " + library.error());
  }
  UOPD_ASSIGN_OR_RETURN(const std::vector<cl_device_id> devices, ListDevices(api));
  if (ordinal >= std::ssize(devices)) {
    return absl::FailedPreconditionError(absl::StrCat("there is no opencl:", ordinal,
                                                      "; the installed OpenCL drivers offer ",
                                                      devices.size(), " devices"));
  }
  result.device_ = devices[ordinal];
  UOPD_RETURN_IF_ERROR(result.Describe());
  cl_int code = CL_SUCCESS;
  cl_context context = api.clCreateContext(nullptr, 1, &result.device_, nullptr, nullptr, &code);
  UOPD_RETURN_IF_ERROR(CheckOpenCl(code, "clCreateContext"));
  result.context_ = {context, api.clReleaseContext};
  cl_command_queue queue =
      api.clCreateCommandQueue(context, result.device_, CL_QUEUE_PROFILING_ENABLE, &code);
  UOPD_RETURN_IF_ERROR(CheckOpenCl(code, "clCreateCommandQueue"));
  result.queue_ = {queue, api.clReleaseCommandQueue};
  return result;
}

absl::Status OpenClContext::Describe() {
  const auto text = [&](cl_device_info what) {
    return QueryText(
        [&](size_t size, void* place, size_t* needed) {
          return api_.clGetDeviceInfo(device_, what, size, place, needed);
        },
        "clGetDeviceInfo");
  };
  const auto number = [&](cl_device_info what, int64_t& value) {
    return CheckOpenCl(api_.clGetDeviceInfo(device_, what, sizeof(value), &value, nullptr),
                       "clGetDeviceInfo");
  };
  UOPD_ASSIGN_OR_RETURN(name_, text(CL_DEVICE_NAME));
  UOPD_ASSIGN_OR_RETURN(driver_, text(CL_DRIVER_VERSION));
  UOPD_RETURN_IF_ERROR(number(CL_DEVICE_LOCAL_MEM_SIZE, limits_.local_bytes));
  UOPD_RETURN_IF_ERROR(number(CL_DEVICE_MAX_WORK_GROUP_SIZE, limits_.threads));
  UOPD_RETURN_IF_ERROR(number(CL_DEVICE_GLOBAL_MEM_SIZE, memory_bytes_));
  int64_t floats = 0;
  UOPD_RETURN_IF_ERROR(number(CL_DEVICE_SINGLE_FP_CONFIG, floats));
  build_options_ = "-cl-std=CL1.2 -w";
  if ((floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    build_options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  return absl::OkStatus();
}

absl::StatusOr<OpenClHandle<cl_mem>> OpenClContext::NewBuffer(int64_t bytes) const {
  cl_int code = CL_SUCCESS;
  cl_mem buffer = api_.clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &code);
  UOPD_RETURN_IF_ERROR(CheckOpenCl(code, absl::StrCat("allocating ", bytes, " bytes")));
  return OpenClHandle<cl_mem>(buffer, api_.clReleaseMemObject);
}

// Builds a program that was just created, with the result `code`.
absl::StatusOr<OpenClHandle<cl_program>> OpenClContext::Finish(cl_program program,
                                                               cl_int code) const {
  UOPD_RETURN_IF_ERROR(CheckOpenCl(code, "creating a program"));
  OpenClHandle<cl_program> owner(program, api_.clReleaseProgram);
  code = api_.clBuildProgram(program, 1, &device_, build_options_.c_str(), nullptr, nullptr);
  if (code == CL_BUILD_PROGRAM_FAILURE) {
    const auto query = [&](size_t size, void* place, size_t* needed) {
      return api_.clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, size, place,
                                        needed);
    };
    UOPD_ASSIGN_OR_RETURN(const std::string log, QueryText(query, "clGetProgramBuildInfo"));
    return absl::FailedPreconditionError(
        absl::StrCat(name_, " cannot build a kernel: ", log.substr(0, 2000)));
  }
  UOPD_RETURN_IF_ERROR(CheckOpenCl(code, "clBuildProgram"));
  return owner;
}

absl::Status OpenClContext::Keep(cl_program program, absl::string_view recipe) const {
  size_t size = 0;
  UOPD_RETURN_IF_ERROR(CheckOpenCl(
      api_.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr),
      "clGetProgramInfo"));
  std::string binary(size, '\0');
  char* place = binary.data();
  UOPD_RETURN_IF_ERROR(
      CheckOpenCl(api_.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(place),
                                        static_cast<void*>(&place), nullptr),
                  "clGetProgramInfo"));
  binaries_.Put(recipe, binary);
  return absl::OkStatus();
}

absl::StatusOr<OpenClHandle<cl_kernel>> OpenClContext::Build(absl::string_view source) const {
  const std::string recipe = absl::StrCat(name_, "\n", driver_, "\n", build_options_, "\n", source);
  cl_int code = CL_SUCCESS;
  absl::StatusOr<OpenClHandle<cl_program>> program;
  if (const std::optional<std::string> binary = binaries_.Get(recipe)) {
    const size_t size = binary->size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary->data());
    cl_program created =
        api_.clCreateProgramWithBinary(context_.get(), 1, &device_, &size, &bytes, nullptr, &code);
    program = Finish(created, code);
  }
  if (!program.ok()) {
    const size_t size = source.size();
    const char* text = source.data();
    cl_program created = api_.clCreateProgramWithSource(context_.get(), 1, &text, &size, &code);
    UOPD_ASSIGN_OR_RETURN(program, Finish(created, code));
    if (binaries_.enabled()) UOPD_RETURN_IF_ERROR(Keep(program->get(), recipe));
  }
  cl_kernel kernel = api_.clCreateKernel(program->get(), kGpuEntry, &code);
  UOPD_RETURN_IF_ERROR(CheckOpenCl(code, "clCreateKernel"));
  return OpenClHandle<cl_kernel>(kernel, api_.clReleaseKernel);
}

}  // namespace uopd
