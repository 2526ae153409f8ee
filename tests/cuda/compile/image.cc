#include "tests/cuda/compile/image.h"

#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_format.h"

namespace uopd::emulator {

std::string Image::Encode() const {
  return absl::StrFormat("emulated %s %d%c %d\n.version %.1f\n%s", is_ptx ? "ptx" : "cubin", sm,
                         suffix, cuda_version, ptx_version, source);
}

std::optional<Image> Image::Decode(const char* text) {
  Image image;
  char kind[6] = {};
  int length = 0;
  if (std::sscanf(text, "emulated %5s %d%c %d\n.version %lf%n", kind, &image.sm, &image.suffix,
                  &image.cuda_version, &image.ptx_version, &length) != 5 ||
      text[length] != '\n') {
    return std::nullopt;
  }
  image.is_ptx = absl::string_view(kind) == "ptx";
  image.source = text + length + 1;
  return image;
}

double PtxVersionOf(int cuda_version) {
  const int tenths = cuda_version / 1000 * 10 + cuda_version % 1000 / 10;
  // CUDA 12.6 brought no new version.
  return (tenths - (tenths >= 126 && tenths < 130 ? 41 : 40)) / 10.0;
}

int CudaVersionFrom(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::atoi(value) : 13000;
}

}  // namespace uopd::emulator
