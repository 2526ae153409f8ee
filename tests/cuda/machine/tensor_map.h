#ifndef UOPD_TESTS_CUDA_MACHINE_TENSOR_MAP_H_
#define UOPD_TESTS_CUDA_MACHINE_TENSOR_MAP_H_

#include <cstdint>

namespace uopd::emulator {

// What the emulator keeps in the 128 opaque bytes of a CUtensorMap. Dimensions start with the
// innermost.
struct alignas(64) TensorMap {
  static constexpr uint32_t kMagic = 0x70614d54;
  static constexpr int kMostRank = 5;

  uint32_t magic = kMagic;
  uint8_t rank = 0;
  uint8_t element_bytes = 0;
  uint16_t swizzle_span = 0;  // See swizzle.h.
  uint64_t address = 0;
  uint64_t sizes[kMostRank] = {};
  uint64_t strides[kMostRank] = {};  // In bytes.
  uint32_t box[kMostRank] = {};
};
static_assert(sizeof(TensorMap) == 128);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_TENSOR_MAP_H_
