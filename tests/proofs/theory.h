#ifndef UOPD_TESTS_PROOFS_THEORY_H_
#define UOPD_TESTS_PROOFS_THEORY_H_

#include <z3++.h>

#include <cmath>
#include <memory>
#include <optional>
#include <vector>

#include "engine/ir/dtype.h"
#include "engine/ir/op.h"
#include "engine/ir/scalar.h"

namespace uopd::proofs {

// One lane of a value. A bool is the number 0 or 1.
struct Term {
  z3::expr value;
  DType type;
  double magnitude = HUGE_VAL;  // No value is larger. It shows where wrapping cannot happen.
};

// The meaning of elementwise ops in one of Z3's theories.
class Theory {
 public:
  virtual ~Theory() = default;

  virtual z3::solver NewSolver() const = 0;
  virtual z3::sort SortOf(DType type) const = 0;
  virtual Term Constant(const Scalar& value, DType type) const = 0;
  // An ALU op, Cast or Bitcast. None if this theory cannot state it.
  virtual std::optional<Term> Apply(Op op, DType result, const std::vector<Term>& x) const = 0;
};

// Unbounded integers, with wrap-around spelled out. Quick for 64-bit sums and for quotients by
// constants, but it has no bitwise ops. It has as much of float64 as dividing integers takes.
std::unique_ptr<Theory> IntegerTheory(z3::context& context);

// Bit vectors. It has every integer op, but declines most quotients and powers of wide types.
std::unique_ptr<Theory> BitVectorTheory(z3::context& context);

}  // namespace uopd::proofs

#endif  // UOPD_TESTS_PROOFS_THEORY_H_
