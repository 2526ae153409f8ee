#ifndef UOPD_TESTS_CUDA_COMPILE_IMAGE_H_
#define UOPD_TESTS_CUDA_COMPILE_IMAGE_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace uopd::emulator {

// What the emulator's NVRTC gives in place of a cubin or of PTX, and its driver loads.
struct Image {
  bool is_ptx = false;
  int sm = 0;              // Such as 90.
  char suffix = '-';       // 'a' for sm_90a, which runs on nothing else; 'f' for a family.
  int cuda_version = 0;    // NVRTC's, such as 13020.
  double ptx_version = 0;  // What PTX states in its .version directive.
  std::string source;

  // Text, which ends at the first null character.
  std::string Encode() const;
  static std::optional<Image> Decode(const char* text);
};

// The version of PTX that a version of CUDA writes, and the latest that its driver reads.
double PtxVersionOf(int cuda_version);

// The version of CUDA in an environment variable, such as 12080. By default it is 13.0.
int CudaVersionFrom(const char* variable);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_COMPILE_IMAGE_H_
