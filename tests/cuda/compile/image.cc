#include "tests/cuda/compile/image.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_format.h"

namespace uopd::emulator {

std::string Image::Encode() const {
  return absl::StrFormat("emulated %s %d%c %d\n%s", is_ptx ? "ptx" : "cubin", sm, suffix,
                         cuda_version, source);
}

std::optional<Image> Image::Decode(const char* text) {
  Image image;
  char kind[6] = {};
  if (std::sscanf(text, "emulated %5s %d%c %d", kind, &image.sm, &image.suffix,
                  &image.cuda_version) != 4) {
    return std::nullopt;
  }
  const char* end_of_line = std::strchr(text, '\n');
  if (end_of_line == nullptr) return std::nullopt;
  image.is_ptx = absl::string_view(kind) == "ptx";
  image.source = end_of_line + 1;
  return image;
}

int CudaVersionFrom(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::atoi(value) : 13000;
}

}  // namespace uopd::emulator
