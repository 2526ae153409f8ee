#ifndef UOPD_TESTS_THOROUGH_H_
#define UOPD_TESTS_THOROUGH_H_

#include <cstdlib>

namespace uopd {

// Whether UOPD_TEST_THOROUGH is set, which asks for sweeps that take minutes.
inline bool IsThorough() { return std::getenv("UOPD_TEST_THOROUGH") != nullptr; }

}  // namespace uopd

#endif  // UOPD_TESTS_THOROUGH_H_
