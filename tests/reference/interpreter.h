#ifndef UOPD_TESTS_REFERENCE_INTERPRETER_H_
#define UOPD_TESTS_REFERENCE_INTERPRETER_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "tests/reference/estimate.h"
#include "tests/reference/example.h"

namespace uopd::reference {

using Estimates = std::vector<Estimate>;

struct Interpretation {
  std::vector<Estimates> blocks;               // After the graph has run.
  absl::flat_hash_map<UOp, Estimates> values;  // Of each node, in row-major order.
};

// Runs a verified tensor-level graph by computing every element of every node. It shares no code
// with the compiler but the IR. UNIMPLEMENTED for kernel-level nodes and for calls with effects;
// OUT_OF_RANGE if a symbolic window leaves its tensor.
absl::StatusOr<Interpretation> Interpret(const Example& example);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_INTERPRETER_H_
