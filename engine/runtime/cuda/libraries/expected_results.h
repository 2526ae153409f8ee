#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_EXPECTED_RESULTS_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_EXPECTED_RESULTS_H_

#include <cstdint>
#include <vector>

#include "engine/runtime/cuda/libraries/sized_call.h"

namespace uopd {

// Made-up contents for a call's inputs. They repeat after this many elements, which is a prime, so
// that a wrong stride meets other values.
inline constexpr int64_t kMadeUpPeriod = 65521;

// -2, -1, 1 or 2. Every type holds these, and their sums of products are exact.
int MadeUpElement(LibraryTensor::Role role, int64_t offset);

struct ExpectedResult {
  LibraryTensor::Role role = LibraryTensor::Role::kOutput;
  int64_t offset = 0;  // In elements.
  double value = 0;
  double products = 0;       // The part of `value` that is a sum of products with A's elements.
  double tolerance = 0;      // Besides the rounding to the tensor's type.
  bool depends_on_a = true;  // False for a window that lies wholly in the padding.
};

// Computes a few dozen of the call's results for those inputs, many of them at edges. It computes
// fewer if their sums are long, so it takes milliseconds.
std::vector<ExpectedResult> SampleResults(const SizedCall& call);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_EXPECTED_RESULTS_H_
