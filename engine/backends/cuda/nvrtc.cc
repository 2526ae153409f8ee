#include "engine/backends/cuda/nvrtc.h"

#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "engine/backends/cuda/nvrtc_library.h"
#include "engine/program/cuda_architectures.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int kCompilationFailed = 6;  // An nvrtcResult.

struct Choices {
  std::mutex mutex;
  std::string first_folder;
  std::map<std::string, NvrtcLibrary> by_target;
};

Choices& TheChoices() {
  static auto* const choices = new Choices();
  return *choices;
}

absl::StatusOr<const NvrtcLibrary*> NvrtcFor(const std::string& target) {
  Choices& choices = TheChoices();
  const std::scoped_lock lock(choices.mutex);
  if (!choices.by_target.contains(target)) {
    absl::StatusOr<NvrtcLibrary> found =
        FindNvrtc(choices.first_folder, FindCudaArchitecture(target)->compute_capability,
                  target.ends_with(kCuda12Suffix) ? 12 : 13);
    if (!found.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("to compile for ", target, " ", found.status().message()));
    }
    choices.by_target[target] = *std::move(found);
  }
  return &choices.by_target[target];
}

// This version of PTX has every instruction that we write for compute_90.
constexpr std::string_view kPortablePtxVersion = "8.4";
// Every driver for CUDA 13 reads this one, which has every target's instructions. The first drivers
// for CUDA 12 lack some, such as fp8's.
constexpr std::string_view kCuda13PtxVersion = "9.0";

// NVRTC states its own version of PTX, which an earlier driver refuses whatever the code uses.
std::string WithPtxVersionAtMost(std::string ptx, std::string_view version) {
  constexpr std::string_view kDirective = "\n.version ";
  const size_t directive = ptx.find(kDirective);
  if (directive == std::string::npos) return ptx;
  const size_t start = directive + kDirective.size();
  const size_t length = ptx.find('\n', start) - start;
  if (double stated = 0, most = 0; absl::SimpleAtod(ptx.substr(start, length), &stated) &&
                                   absl::SimpleAtod(std::string(version), &most) && stated > most) {
    ptx.replace(start, length, version);
  }
  return ptx;
}

struct Compiled {
  std::string code;
  std::string log;
};

absl::StatusOr<Compiled> Compile(const NvrtcLibrary& nvrtc, const std::string& source,
                                 const std::vector<const char*>& options,
                                 const NvrtcLibrary::Output& code) {
  const auto check = [&](int result) {
    return result == 0 ? absl::OkStatus()
                       : absl::InternalError(absl::StrCat("NVRTC: ", nvrtc.error_string(result)));
  };
  void* program = nullptr;
  UOPD_RETURN_IF_ERROR(
      check(nvrtc.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr)));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc.destroy);
  const auto fetch = [&](const NvrtcLibrary::Output& output) -> absl::StatusOr<std::string> {
    size_t size = 0;
    UOPD_RETURN_IF_ERROR(check(output.size(program, &size)));
    std::string bytes(size, '\0');
    UOPD_RETURN_IF_ERROR(check(output.get(program, bytes.data())));
    return bytes;
  };

  const int result = nvrtc.compile(program, static_cast<int>(options.size()), options.data());
  Compiled compiled;
  UOPD_ASSIGN_OR_RETURN(compiled.log, fetch(nvrtc.log));
  if (result != 0) {
    const std::string log = compiled.log.substr(0, compiled.log.find('\0')).substr(0, 2000);
    return result == kCompilationFailed
               ? absl::InvalidArgumentError("NVRTC refused a kernel: " + log)
               : absl::InternalError(absl::StrCat(check(result).message(), " ", log));
  }
  UOPD_ASSIGN_OR_RETURN(compiled.code, fetch(code));
  return compiled;
}

// ptxas's log has a line for each function: "0 bytes stack frame, 0 bytes spill stores, ...".
bool ReportsSpills(std::string_view log) {
  constexpr std::string_view kWords = " bytes spill stores";
  for (size_t at = log.find(kWords); at != log.npos; at = log.find(kWords, at + 1)) {
    if (!log.substr(0, at).ends_with(" 0")) return true;
  }
  return false;
}

}  // namespace

void SearchForNvrtcIn(std::string folder) {
  const std::scoped_lock lock(TheChoices().mutex);
  TheChoices().first_folder = std::move(folder);
}

std::string NvrtcVersion(const std::string& target) {
  const absl::StatusOr<const NvrtcLibrary*> nvrtc = NvrtcFor(target);
  return nvrtc.ok() ? absl::StrCat("nvrtc ", (*nvrtc)->major, ".", (*nvrtc)->minor) : "";
}

absl::StatusOr<std::string> CompileCuda(const std::string& source, const std::string& target,
                                        CudaCode form) {
  UOPD_ASSIGN_OR_RETURN(const NvrtcLibrary* nvrtc, NvrtcFor(target));
  const CudaArchitecture& architecture = *FindCudaArchitecture(target);
  const bool is_ptx =
      architecture.is_portable() || (form == CudaCode::kPtxIfLoadable && nvrtc->major == 13);
  const std::string machine =
      absl::StrCat("--gpu-architecture=", is_ptx ? "compute_" : "sm_",
                   architecture.compute_capability, form == CudaCode::kSpecificCubin ? "a" : "");
  // The source says where a multiply and an add are fused.
  std::vector<const char*> options = {machine.c_str(), "--fmad=false", "--std=c++17", "-w"};
  const std::pair version(nvrtc->major, nvrtc->minor);
  // Leaves out textures and the device runtime, which are a third of a small kernel's time.
  if (version >= std::pair(12, 4)) options.push_back("--minimal");
  // For its cache, NVRTC would start the driver in every compiler process.
  if (version >= std::pair(12, 9)) options.push_back("--no-cache");
  if (is_ptx) {
    UOPD_ASSIGN_OR_RETURN(Compiled ptx, Compile(*nvrtc, source, options, nvrtc->ptx));
    return WithPtxVersionAtMost(
        std::move(ptx.code), architecture.is_portable() ? kPortablePtxVersion : kCuda13PtxVersion);
  }
  options.push_back("--ptxas-options=-v");
  UOPD_ASSIGN_OR_RETURN(Compiled cubin, Compile(*nvrtc, source, options, nvrtc->cubin));
  if (ReportsSpills(cubin.log)) {
    // ptxas may spill registers to fit one more block on a multiprocessor. This tells it not to.
    options.push_back("--ptxas-options=--minnctapersm=1");
    UOPD_ASSIGN_OR_RETURN(cubin, Compile(*nvrtc, source, options, nvrtc->cubin));
  }
  return std::move(cubin.code);
}

}  // namespace uopd
