#ifndef UOPD_SERVER_WORKER_TRIAL_INPUTS_H_
#define UOPD_SERVER_WORKER_TRIAL_INPUTS_H_

#include <cstdint>
#include <random>
#include <string>

#include "absl/status/status.h"
#include "engine/program/program.h"

// Made-up contents for a kernel's buffers, and whether two kernels made the same of them.

namespace uopd {

enum class Noise : uint8_t {
  // Sixteenths from -1 to 1. Their sums and the sums of their products are exact in any order, so
  // what follows a sum, such as Adam's division by a root near zero, has no rounding to magnify.
  kCoarse,
  // From 1/8 to 1, with every digit. Sums don't cancel, and roots and logarithms are not NaN.
  kPositive,
};

// At most about a megabyte, to be repeated over the buffer. Integers lie below
// `integer_bound`, or are small if that is 0.
std::string MakeNoise(const Parameter& parameter, Noise kind, uint32_t integer_bound,
                      std::mt19937& random);

// DATA_LOSS, naming the first element that differs, unless two pieces of the buffer agree. They
// start at byte `offset`. Floats may differ as sums in another order do: in the lower half of their
// digits, counted from the piece's typical size.
absl::Status CheckAgreement(const Parameter& parameter, int64_t offset, const std::string& expected,
                            const std::string& found);

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_TRIAL_INPUTS_H_
