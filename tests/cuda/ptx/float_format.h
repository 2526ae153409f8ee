#ifndef UOPD_TESTS_CUDA_PTX_FLOAT_FORMAT_H_
#define UOPD_TESTS_CUDA_PTX_FLOAT_FORMAT_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace uopd::emulator {

// One of PTX's floating-point types that a float32 can hold.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  int storage_bits;  // tf32 is kept in the high bits of 32, and the others are ignored.
  bool has_infinity = true;

  // "f32", "tf32", "f16", "bf16", "e4m3" or "e5m2".
  static FloatFormat Named(absl::string_view name);

  // Reads the low `storage_bits`.
  float Decode(uint32_t bits) const;

  struct Rounding {
    bool ties_away = false;  // .rna, and not .rn.
    bool saturates = false;  // .satfinite
  };
  // A NaN becomes the canonical one, which has every bit but the sign.
  uint32_t Encode(float value, Rounding rounding) const;
};

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_PTX_FLOAT_FORMAT_H_
