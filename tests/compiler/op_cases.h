#ifndef UOPD_TESTS_COMPILER_OP_CASES_H_
#define UOPD_TESTS_COMPILER_OP_CASES_H_

#include <vector>

#include "tests/reference/example.h"

// Small graphs that between them hold every op, each in a place where it affects the result.

namespace uopd::reference {

struct OpCase {
  Example example;
  Ints answer;  // Block 0 afterwards. Empty where the interpreter gives it.
  bool needs_gpu = false;
};

std::vector<OpCase> ExecutableCases();

}  // namespace uopd::reference

#endif  // UOPD_TESTS_COMPILER_OP_CASES_H_
