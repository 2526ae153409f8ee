#ifndef UOPD_ENGINE_PROGRAM_CUDA_ARCHITECTURES_H_
#define UOPD_ENGINE_PROGRAM_CUDA_ARCHITECTURES_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

// The NVIDIA GPUs that uopd compiles for. The compiler makes its targets from this table, and the
// runtime picks a GPU's target from it.

namespace uopd {

struct CudaArchitecture {
  std::string_view name;       // As NVRTC knows it.
  int compute_capability = 0;  // 86 for 8.6.
  int64_t shared_bytes = 0;    // The most for one block, on every GPU that gets this target.
  // A Jetson's. Before CUDA 13.2, integrated and discrete GPUs load none of each other's cubins.
  bool is_integrated = false;

  // Whether its code is PTX, which the driver compiles for any later GPU. A cubin runs only on the
  // later GPUs of its own major version.
  constexpr bool is_portable() const { return name.starts_with("compute_"); }

  constexpr bool RunsOn(int gpu) const {
    if (is_integrated) return gpu == compute_capability;
    return gpu >= compute_capability && (is_portable() || gpu / 10 == compute_capability / 10);
  }
};

// The best for a GPU is the first that runs on it.
inline constexpr CudaArchitecture kCudaArchitectures[] = {
    {"sm_120", 120, 99 << 10},       //
    {"sm_100", 100, 227 << 10},      //
    {"sm_90", 90, 227 << 10},        //
    {"sm_89", 89, 99 << 10},         //
    {"sm_87", 87, 163 << 10, true},  //
    {"sm_86", 86, 99 << 10},         //
    {"sm_80", 80, 163 << 10},        //
    {"sm_75", 75, 64 << 10},         //
    {"compute_90", 90, 99 << 10},
};

// A driver loads no code from a later major version of CUDA than its own. So each architecture has
// a second target, with this suffix, that only NVRTC 12 compiles.
inline constexpr std::string_view kCuda12Suffix = "-cuda12";

// Null if `target` is not a CUDA target's name.
inline const CudaArchitecture* FindCudaArchitecture(std::string_view target) {
  if (target.ends_with(kCuda12Suffix)) target.remove_suffix(kCuda12Suffix.size());
  const auto* found = std::ranges::find(kCudaArchitectures, target, &CudaArchitecture::name);
  return found != std::ranges::end(kCudaArchitectures) ? found : nullptr;
}

// The target for a GPU whose driver has that major version of CUDA. Empty if the GPU is too old.
inline std::string BestCudaTarget(int compute_capability, int driver_major) {
  for (const CudaArchitecture& architecture : kCudaArchitectures) {
    if (!architecture.RunsOn(compute_capability)) continue;
    return std::string(architecture.name).append(driver_major <= 12 ? kCuda12Suffix : "");
  }
  return "";
}

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_CUDA_ARCHITECTURES_H_
