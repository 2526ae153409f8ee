#ifndef UOPD_TESTS_PROOFS_PROVER_H_
#define UOPD_TESTS_PROOFS_PROVER_H_

#include <cstdint>
#include <string>

#include "engine/ir/uop.h"

namespace uopd::proofs {

// What the ops of a rewritten expression mean.
enum class Semantics : uint8_t {
  kIr,       // As in docs/numerics.md: every op is defined for all operands.
  kMachine,  // A division by 0 or -1, or a shift by a count out of range, refutes the rewrite.
};

struct Verdict {
  enum class Kind : uint8_t {
    kProven,
    kRefuted,
    kUndecided,  // Z3 ran out of its budget, or the expressions use floats or tensors.
  };
  Kind kind = Kind::kUndecided;
  std::string counterexample;
};

// Asks Z3 whether two integer or bool expressions are equal, and within both nodes' bounds, for all
// values of their variables, Ranges and memory. It states each op's meaning itself, and relies on
// nothing that the IR has inferred. Its budget counts steps, not time. Not thread-safe.
Verdict ProveEqual(const UOp& before, const UOp& after, Semantics semantics = Semantics::kIr);

// The steps that Z3 has taken in this process.
int64_t SolverSteps();

}  // namespace uopd::proofs

#endif  // UOPD_TESTS_PROOFS_PROVER_H_
