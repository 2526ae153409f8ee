#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_LINK_IMAGE_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_LINK_IMAGE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd {

struct Image {
  std::string bytes;
  int64_t entry_offset = 0;
};

// Joins the code and constants of an ELF object from LLVM into bytes that run at any 64-byte
// aligned address, so that loading them needs no linker. Fails if they refer to anything outside.
absl::StatusOr<Image> LinkImage(absl::string_view object, absl::string_view entry_name);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_LINK_IMAGE_H_
