#include "engine/backends/cuda/nvrtc.h"

#include <iterator>
#include <memory>

#include "absl/strings/str_cat.h"
#include "engine/program/shared_library.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

// From nvrtc.h. Each function returns an nvrtcResult, which is 0 for success.
struct Nvrtc {
  int (*version)(int* major, int* minor);
  const char* (*error_string)(int result);
  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* headers, const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int option_count, const char* const* options);
  int (*log_size)(void* program, size_t* size);
  int (*log)(void* program, char* log);
  int (*cubin_size)(void* program, size_t* size);
  int (*cubin)(void* program, char* cubin);
};
constexpr int kCompilationFailed = 6;

absl::StatusOr<Nvrtc> Load() {
  SharedLibrary library({"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"});
  Nvrtc api = {};
  library.Find("nvrtcVersion", api.version);
  library.Find("nvrtcGetErrorString", api.error_string);
  library.Find("nvrtcCreateProgram", api.create);
  library.Find("nvrtcDestroyProgram", api.destroy);
  library.Find("nvrtcCompileProgram", api.compile);
  library.Find("nvrtcGetProgramLogSize", api.log_size);
  library.Find("nvrtcGetProgramLog", api.log);
  library.Find("nvrtcGetCUBINSize", api.cubin_size);
  library.Find("nvrtcGetCUBIN", api.cubin);
  if (library.error().empty()) return api;
  return absl::FailedPreconditionError(
      absl::StrCat("to compile for CUDA the daemon needs NVRTC 12 or 13 on its library path "
                   "(LD_LIBRARY_PATH): ",
                   library.error()));
}

const absl::StatusOr<Nvrtc>& Api() {
  static const auto* const api = new absl::StatusOr<Nvrtc>(Load());
  return *api;
}

}  // namespace

std::string NvrtcVersion() {
  int major = 0;
  int minor = 0;
  if (!Api().ok() || Api()->version(&major, &minor) != 0) return "";
  return absl::StrCat("nvrtc ", major, ".", minor);
}

absl::StatusOr<std::string> CompileToCubin(const std::string& source,
                                           const std::string& architecture) {
  UOPD_ASSIGN_OR_RETURN(const Nvrtc api, Api());
  const auto check = [&](int result) {
    return result == 0 ? absl::OkStatus()
                       : absl::InternalError(absl::StrCat("NVRTC: ", api.error_string(result)));
  };
  void* program = nullptr;
  UOPD_RETURN_IF_ERROR(
      check(api.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr)));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, api.destroy);

  const std::string target = "--gpu-architecture=" + architecture;
  // The source says where a multiply and an add are fused.
  const char* const options[] = {target.c_str(), "--fmad=false", "--std=c++17", "-w"};
  const int result = api.compile(program, std::size(options), options);
  size_t size = 0;
  if (result == kCompilationFailed) {
    UOPD_RETURN_IF_ERROR(check(api.log_size(program, &size)));
    std::string log(size, '\0');
    UOPD_RETURN_IF_ERROR(check(api.log(program, log.data())));
    return absl::InvalidArgumentError(
        absl::StrCat("NVRTC refused a kernel: ", log.substr(0, log.find('\0')).substr(0, 2000)));
  }
  UOPD_RETURN_IF_ERROR(check(result));
  UOPD_RETURN_IF_ERROR(check(api.cubin_size(program, &size)));
  std::string cubin(size, '\0');
  UOPD_RETURN_IF_ERROR(check(api.cubin(program, cubin.data())));
  return cubin;
}

}  // namespace uopd
