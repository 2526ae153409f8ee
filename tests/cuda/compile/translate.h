#ifndef UOPD_TESTS_CUDA_COMPILE_TRANSLATE_H_
#define UOPD_TESTS_CUDA_COMPILE_TRANSLATE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd::emulator {

// Rewrites the parts of CUDA source that no prelude can define. Lines keep their numbers.
//
//   asm("mov.b32 %0, %1;" : "=r"(y) : "r"(x))
//       →  emulator_asm("mov.b32 %0, %1;", "=r r", Output<'r'>(y), Input<'r'>(x))
//   extern __shared__ char s[]  →  extern char s[] __asm__("emulator_shared")
//   __global__ void f(...)      →  the same, and an Entry for it at the end
//   struct alignas(16) S {...}  →  the same, with an empty member that has its copies checked
//
// The source is not preprocessed, so a macro may hold a whole asm statement, but not its operands.
absl::StatusOr<std::string> TranslateForHost(absl::string_view source);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_COMPILE_TRANSLATE_H_
