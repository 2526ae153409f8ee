#ifndef UOPD_ENGINE_SYMBOLIC_LINEAR_H_
#define UOPD_ENGINE_SYMBOLIC_LINEAR_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "engine/ir/uop.h"

namespace uopd {

// An Index expression as constant + sum of scale * atom, where an atom is any node but a sum or a
// constant multiple. Terms have distinct atoms and nonzero scales, and are ordered by content hash,
// so equal sums build the same node in every process. Arithmetic wraps, as Index does.
class Linear {
 public:
  struct Term {
    UOp atom;
    int64_t scale = 0;
    friend bool operator==(const Term&, const Term&) = default;
  };

  Linear() = default;
  explicit Linear(int64_t constant) : constant_(constant) {}
  // Takes time in proportion to the sum as a tree, so `index` should be simplified.
  explicit Linear(const UOp& index) { Add(index, 1); }

  Linear& Add(const UOp& index, int64_t scale);
  Linear& Add(const Linear& other, int64_t scale);
  Linear& Add(int64_t constant);

  absl::Span<const Term> terms() const { return terms_; }
  int64_t constant() const { return constant_; }
  int64_t ScaleOf(const UOp& atom) const;

  // Bounds of the sum in exact arithmetic. Only if `exact` are they meaningful, and small enough
  // that the wrapped sum is the exact one, with room to spare.
  struct Bounds {
    bool exact = false;
    int64_t min = 0;
    int64_t max = 0;
    bool Within(int64_t low, int64_t high) const { return exact && min >= low && max <= high; }
  };
  Bounds bounds() const;

  UOp Build() const;

  friend bool operator==(const Linear&, const Linear&) = default;

 private:
  void AddAtom(const UOp& atom, int64_t scale);

  absl::InlinedVector<Term, 6> terms_;
  int64_t constant_ = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_LINEAR_H_
