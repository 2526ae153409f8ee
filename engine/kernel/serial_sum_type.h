#ifndef UOPD_ENGINE_KERNEL_SERIAL_SUM_TYPE_H_
#define UOPD_ENGINE_KERNEL_SERIAL_SUM_TYPE_H_

#include <cstdint>

#include "engine/ir/dtype.h"

namespace uopd {

// The type in which to add `length` terms one after another. Rounding errors grow with the length,
// so a long sum of float32 is kept in float64.
inline DType SerialSumType(DType type, int64_t length) {
  constexpr int64_t kLongestFloat32Sum = 1024;
  return type == dtypes::kFloat32 && length > kLongestFloat32Sum ? dtypes::kFloat64 : type;
}

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_SERIAL_SUM_TYPE_H_
