#ifndef UOPD_TESTS_REFERENCE_RANDOM_GRAPH_H_
#define UOPD_TESTS_REFERENCE_RANDOM_GRAPH_H_

#include <cstdint>

#include "tests/reference/example.h"

namespace uopd::reference {

// A valid tensor-level graph that depends only on the seed. About half are tiny, with empty axes
// among them; most others fill several vectors, and one in 25 is large enough for threads.
Example RandomExample(uint64_t seed);

// The same results from several devices: buffers lie on any of them, and tensors are copied between
// them, replicated and split.
Example SpreadOverDevices(Example example, int devices, uint64_t seed);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_RANDOM_GRAPH_H_
