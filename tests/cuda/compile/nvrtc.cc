// Stands in for NVRTC. Its cubins and its PTX are an Image, which carries the source to the driver.
// If CUDA_EMULATOR_REAL_NVRTC names the real library, that must accept the source too.

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tests/cuda/compile/image.h"

namespace uopd::emulator {
namespace {

enum NvrtcResult { kSuccess = 0, kInvalidOption = 5, kCompilation = 6, kInternal = 11 };

constexpr int kArchitectures[] = {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121};

int Version() { return CudaVersionFrom("CUDA_EMULATOR_NVRTC_VERSION"); }

// Blackwell came with CUDA 12.8, and its later members with 13.
bool Supports(int sm) {
  const int since = sm < 100 ? 0 : sm == 100 || sm == 120 ? 12080 : 13000;
  return std::ranges::count(kArchitectures, sm) > 0 && Version() >= since;
}

struct Program {
  Image image;
  std::string log;

  std::string Cubin() const { return image.is_ptx ? "" : image.Encode() + '\0'; }

  std::string Ptx() const {
    Image ptx = image;
    ptx.is_ptx = true;
    return ptx.Encode() + '\0';
  }
};

Program& From(void* handle) { return *static_cast<Program*>(handle); }

int Size(const std::string& bytes, size_t* size) {
  *size = bytes.size();
  return kSuccess;
}

int Copy(const std::string& bytes, char* to) {
  std::ranges::copy(bytes, to);
  return kSuccess;
}

template <typename... Arguments>
int CallReal(void* library, const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

int CompileWithReal(const char* path, Program& program, int count, const char* const* options) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    program.log = dlerror();
    return kCompilation;
  }
  void* real = nullptr;
  if (CallReal(library, "nvrtcCreateProgram", &real, program.image.source.c_str(), "kernel.cu", 0,
               nullptr, nullptr) != kSuccess) {
    return kInternal;
  }
  const int result = CallReal(library, "nvrtcCompileProgram", real, count, options);
  size_t size = 1;
  CallReal(library, "nvrtcGetProgramLogSize", real, &size);
  program.log.resize(size - 1);
  CallReal(library, "nvrtcGetProgramLog", real, program.log.data());
  CallReal(library, "nvrtcDestroyProgram", &real);
  return result;
}

}  // namespace

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = Version() / 1000;
  *minor = Version() % 1000 / 10;
  return kSuccess;
}

int nvrtcGetNumSupportedArchs(int* count) {
  *count = static_cast<int>(std::ranges::count_if(kArchitectures, Supports));
  return kSuccess;
}

int nvrtcGetSupportedArchs(int* architectures) {
  std::ranges::copy_if(kArchitectures, architectures, Supports);
  return kSuccess;
}

const char* nvrtcGetErrorString(int result) {
  return result == kSuccess         ? "NVRTC_SUCCESS"
         : result == kInvalidOption ? "NVRTC_ERROR_INVALID_OPTION"
         : result == kCompilation   ? "NVRTC_ERROR_COMPILATION"
                                    : "NVRTC_ERROR_INTERNAL_ERROR";
}

int nvrtcCreateProgram(void** program, const char* source, const char* /*name*/,
                       int /*header_count*/, const char* const* /*headers*/,
                       const char* const* /*header_names*/) {
  *program = new Program{.image = {.sm = 75,
                                   .cuda_version = Version(),
                                   .ptx_version = PtxVersionOf(Version()),
                                   .source = source}};
  return kSuccess;
}

int nvrtcDestroyProgram(void** program) {
  delete &From(*program);
  *program = nullptr;
  return kSuccess;
}

int nvrtcCompileProgram(void* handle, int count, const char* const* options) {
  Program& program = From(handle);
  Image& image = program.image;
  for (int i = 0; i < count; ++i) {
    absl::string_view option = options[i];
    if ((option == "--minimal" && Version() < 12040) ||
        (option == "--no-cache" && Version() < 12090)) {
      program.log = absl::StrCat("nvrtc: error: unrecognized option ", option, " found");
      return kInvalidOption;
    }
    if (!absl::ConsumePrefix(&option, "--gpu-architecture=")) continue;
    image.is_ptx = absl::ConsumePrefix(&option, "compute_");
    const bool is_named = image.is_ptx || absl::ConsumePrefix(&option, "sm_");
    if (!is_named || std::sscanf(option.data(), "%d%c", &image.sm, &image.suffix) < 1 ||
        !Supports(image.sm)) {
      program.log = "nvrtc: error: invalid value for --gpu-architecture (-arch)";
      return kInvalidOption;
    }
  }
  const char* real = std::getenv("CUDA_EMULATOR_REAL_NVRTC");
  return real != nullptr ? CompileWithReal(real, program, count, options) : kSuccess;
}

int nvrtcGetProgramLogSize(void* program, size_t* size) {
  return Size(From(program).log + '\0', size);
}
int nvrtcGetProgramLog(void* program, char* log) { return Copy(From(program).log + '\0', log); }
int nvrtcGetCUBINSize(void* program, size_t* size) { return Size(From(program).Cubin(), size); }
int nvrtcGetCUBIN(void* program, char* cubin) { return Copy(From(program).Cubin(), cubin); }
int nvrtcGetPTXSize(void* program, size_t* size) { return Size(From(program).Ptx(), size); }
int nvrtcGetPTX(void* program, char* ptx) { return Copy(From(program).Ptx(), ptx); }

}  // extern "C"
}  // namespace uopd::emulator
