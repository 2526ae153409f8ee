#ifndef UOPD_TESTS_REFERENCE_RANDOM_ROWS_H_
#define UOPD_TESTS_REFERENCE_RANDOM_ROWS_H_

#include <cstdint>

#include "tests/reference/example.h"

namespace uopd::reference {

// Work on a matrix that is mostly row by row, as in norms, losses and their gradients: with sums of
// its columns, gathers, long rows, symbolic batches, and products before and after it. Some steps
// mix rows or overwrite inputs, which must limit fusion.
Example RandomRows(uint64_t seed);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_RANDOM_ROWS_H_
