#ifndef UOPD_TESTS_REFERENCE_RANDOM_ATTENTION_H_
#define UOPD_TESTS_REFERENCE_RANDOM_ATTENTION_H_

#include <cstdint>

#include "tests/reference/example.h"

namespace uopd::reference {

// Small attention, perhaps with its gradients, that depends only on the seed. Masks, grouped heads,
// symbolic lengths, types and the spelling all vary, and some inputs hold NaN or infinities.
Example RandomAttention(uint64_t seed);

// The same with float16 or bfloat16 inputs, whose lines of features are multiples of 16 bytes.
Example RandomAlignedAttention(uint64_t seed);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_RANDOM_ATTENTION_H_
