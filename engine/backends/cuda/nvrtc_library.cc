#include "engine/backends/cuda/nvrtc_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "engine/program/shared_library.h"

namespace uopd {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestMajor = 12;

// In the order of their names. None if `folder` cannot be read.
std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

// An empty folder stands for the library path.
std::vector<fs::path> FoldersToSearch(const std::string& first_folder) {
  std::vector<fs::path> folders = EntriesOf(first_folder);
  if (!first_folder.empty()) folders.insert(folders.begin(), first_folder);
  folders.emplace_back();
  // pip installs this program as uopd/bin/uopd.
  std::error_code error;
  const fs::path packages = fs::read_symlink("/proc/self/exe", error).parent_path() / "../..";
  for (const fs::path& package : EntriesOf(packages / "nvidia")) folders.push_back(package / "lib");
  for (const fs::path& toolkit : EntriesOf("/usr/local")) {
    if (toolkit.filename().string().starts_with("cuda")) folders.push_back(toolkit / "lib64");
  }
  return folders;
}

// NVRTC opens its builtins by name alone, which finds them only if they are on the library path or
// are loaded already.
absl::Status LoadBuiltins(const NvrtcLibrary& nvrtc) {
  const std::string name = absl::StrCat("libnvrtc-builtins.so.", nvrtc.major, ".", nvrtc.minor);
  Dl_info loaded = {};
  dladdr(reinterpret_cast<void*>(nvrtc.compile), &loaded);
  const fs::path beside = fs::path(loaded.dli_fname).parent_path() / name;
  std::error_code error;
  const fs::path beside_original = fs::canonical(loaded.dli_fname, error).parent_path() / name;
  const SharedLibrary builtins({beside.c_str(), beside_original.c_str(), name.c_str()});
  return builtins.error().empty() ? absl::OkStatus() : absl::NotFoundError(builtins.error());
}

absl::Status Load(SharedLibrary& library, NvrtcLibrary& nvrtc) {
  int (*version)(int* major, int* minor) = nullptr;
  int (*count_architectures)(int* count) = nullptr;
  int (*list_architectures)(int* architectures) = nullptr;
  library.Find("nvrtcVersion", version);
  library.Find("nvrtcGetNumSupportedArchs", count_architectures);
  library.Find("nvrtcGetSupportedArchs", list_architectures);
  library.Find("nvrtcGetErrorString", nvrtc.error_string);
  library.Find("nvrtcCreateProgram", nvrtc.create);
  library.Find("nvrtcDestroyProgram", nvrtc.destroy);
  library.Find("nvrtcCompileProgram", nvrtc.compile);
  library.Find("nvrtcGetProgramLogSize", nvrtc.log.size);
  library.Find("nvrtcGetProgramLog", nvrtc.log.get);
  library.Find("nvrtcGetCUBINSize", nvrtc.cubin.size);
  library.Find("nvrtcGetCUBIN", nvrtc.cubin.get);
  library.Find("nvrtcGetPTXSize", nvrtc.ptx.size);
  library.Find("nvrtcGetPTX", nvrtc.ptx.get);
  if (!library.error().empty()) return absl::NotFoundError(library.error());
  int count = 0;
  const bool answers = version(&nvrtc.major, &nvrtc.minor) == 0 && count_architectures(&count) == 0;
  nvrtc.compute_capabilities.resize(count);
  if (!answers || list_architectures(nvrtc.compute_capabilities.data()) != 0) {
    return absl::InternalError("it does not tell its version and architectures");
  }
  return LoadBuiltins(nvrtc);
}

}  // namespace

absl::StatusOr<NvrtcLibrary> FindNvrtc(const std::string& first_folder, int compute_capability,
                                       int latest_major) {
  std::string refusals;
  for (const fs::path& folder : FoldersToSearch(first_folder)) {
    for (int major = latest_major; major >= kOldestMajor; --major) {
      const fs::path path = folder / absl::StrCat("libnvrtc.so.", major);
      SharedLibrary library({path.c_str()});
      std::error_code error;
      if (!library.error().empty() && (folder.empty() || !fs::exists(path, error))) continue;
      NvrtcLibrary nvrtc;
      const absl::Status loaded = Load(library, nvrtc);
      if (loaded.ok() && std::ranges::count(nvrtc.compute_capabilities, compute_capability) > 0) {
        return nvrtc;
      }
      absl::StrAppend(&refusals, "; ", path.string(), ": ",
                      loaded.ok() ? "it does not know this architecture" : loaded.message());
    }
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "the daemon needs NVRTC ",
      latest_major == kOldestMajor ? "12, since the GPU's driver is for CUDA 12," : "12 or 13",
      " in its --nvrtc_dir, on its library path or in /usr/local/cuda", refusals));
}

}  // namespace uopd
