#ifndef UOPD_TESTS_CUDA_PTX_WGMMA_LAYOUT_H_
#define UOPD_TESTS_CUDA_PTX_WGMMA_LAYOUT_H_

#include <cstdint>

#include "tests/cuda/machine/swizzle.h"

// Where wgmma finds the elements of its matrices, for factors of 16 bits.

namespace uopd::emulator {

struct MatrixPlace {
  int row;
  int column;
};

// Of element `i` in the registers of one of a warpgroup's threads. The sums and A share this
// layout. A register of A has two elements, the low half first.
constexpr MatrixPlace WgmmaFragmentPlace(int thread, int i) {
  return {thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8, i / 4 * 8 + thread % 4 * 2 + i % 2};
}

// The address in shared memory of one term of a row of A, or of a column of B. A factor that
// `is_transposed` is contiguous along those, and not along its terms.
constexpr uint64_t WgmmaElementAddress(uint64_t descriptor, bool is_transposed, uint64_t line,
                                       uint64_t term) {
  const auto field = [&](int first_bit) { return (descriptor >> first_bit & 0x3fff) * 16; };
  const uint64_t start = field(0);
  const uint64_t leading = field(16);
  const uint64_t stride = field(32);
  const uint64_t mode = descriptor >> 62;
  // Without a swizzle, the matrix is made of dense blocks of 8 x 8.
  if (mode == 0) {
    const uint64_t within = is_transposed ? term % 8 * 8 + line % 8 : line % 8 * 8 + term % 8;
    return start + line / 8 * stride + term / 8 * leading + within * 2;
  }
  const uint64_t span = 256 >> mode;
  const uint64_t offset = is_transposed ? line * 2 / span * leading + line * 2 % span +
                                              term / 8 * stride + term % 8 * span
                                        : line / 8 * stride + line % 8 * span + term * 2;
  return Swizzled(start + offset, span);
}

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_PTX_WGMMA_LAYOUT_H_
