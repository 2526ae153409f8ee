#ifndef UOPD_TESTS_REFERENCE_SHRINKER_H_
#define UOPD_TESTS_REFERENCE_SHRINKER_H_

#include "absl/functional/function_ref.h"
#include "tests/reference/example.h"

namespace uopd::reference {

// A smaller example that still `fails`, from which no one effect or node can be taken. It drops
// effects, makes inner nodes outputs, bypasses nodes and replaces them with inputs that hold their
// values. `fails` sees only valid graphs.
Example ShrinkExample(Example example, absl::FunctionRef<bool(const Example&)> fails);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_SHRINKER_H_
