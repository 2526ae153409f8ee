#ifndef UOPD_ENGINE_BACKENDS_CUDA_HOPPER_OUTLINE_H_
#define UOPD_ENGINE_BACKENDS_CUDA_HOPPER_OUTLINE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/program/program.h"

namespace uopd {

// The LoopNest::outline of a Hopper kernel, which is compiled for sm_90a.
struct HopperOutline {
  std::string library;  // The CUDA C that the nest's statements call.
  std::vector<TensorMap> tensor_maps;
  int64_t local_bytes = 0;
  bool is_persistent = false;  // See GpuLaunchShape.

  // Declares the kernel's last parameters: map0, map1...
  std::vector<std::string> MapParameters() const {
    std::vector<std::string> parameters(tensor_maps.size());
    for (size_t i = 0; i < parameters.size(); ++i)
      parameters[i] = "const __grid_constant__ TensorMap map" + std::to_string(i);
    return parameters;
  }
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_HOPPER_OUTLINE_H_
