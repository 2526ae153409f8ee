#include "engine/backends/cuda/nvrtc.h"

#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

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

// NVRTC states its own version of PTX, which an earlier driver refuses whatever the code uses.
// Version 8.4 has every instruction that we write for compute_90.
std::string WithOldPtxVersion(std::string ptx) {
  constexpr std::string_view kDirective = "\n.version ";
  constexpr double kVersion = 8.4;
  const size_t directive = ptx.find(kDirective);
  if (directive == std::string::npos) return ptx;
  const size_t start = directive + kDirective.size();
  const size_t length = ptx.find('\n', start) - start;
  if (double stated = 0;
      absl::SimpleAtod(ptx.substr(start, length), &stated) && stated > kVersion) {
    ptx.replace(start, length, absl::StrCat(kVersion));
  }
  return ptx;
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
                                        bool is_specific) {
  UOPD_ASSIGN_OR_RETURN(const NvrtcLibrary* nvrtc, NvrtcFor(target));
  const auto check = [&](int result) {
    return result == 0 ? absl::OkStatus()
                       : absl::InternalError(absl::StrCat("NVRTC: ", nvrtc->error_string(result)));
  };
  void* program = nullptr;
  UOPD_RETURN_IF_ERROR(
      check(nvrtc->create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr)));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc->destroy);
  const auto fetch = [&](const NvrtcLibrary::Output& output) -> absl::StatusOr<std::string> {
    size_t size = 0;
    UOPD_RETURN_IF_ERROR(check(output.size(program, &size)));
    std::string bytes(size, '\0');
    UOPD_RETURN_IF_ERROR(check(output.get(program, bytes.data())));
    return bytes;
  };

  const CudaArchitecture& architecture = *FindCudaArchitecture(target);
  const std::string machine =
      "--gpu-architecture=" + std::string(architecture.name) + (is_specific ? "a" : "");
  // The source says where a multiply and an add are fused.
  const char* const options[] = {machine.c_str(), "--fmad=false", "--std=c++17", "-w"};
  const int result = nvrtc->compile(program, std::size(options), options);
  if (result == kCompilationFailed) {
    UOPD_ASSIGN_OR_RETURN(const std::string log, fetch(nvrtc->log));
    return absl::InvalidArgumentError(
        absl::StrCat("NVRTC refused a kernel: ", log.substr(0, log.find('\0')).substr(0, 2000)));
  }
  UOPD_RETURN_IF_ERROR(check(result));
  if (!architecture.is_portable()) return fetch(nvrtc->cubin);
  UOPD_ASSIGN_OR_RETURN(std::string ptx, fetch(nvrtc->ptx));
  return WithOldPtxVersion(std::move(ptx));
}

}  // namespace uopd
