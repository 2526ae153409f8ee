#ifndef UOPD_ENGINE_IR_LINEAR_H_
#define UOPD_ENGINE_IR_LINEAR_H_

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "engine/ir/bounds.h"
#include "engine/ir/uop.h"

namespace uopd {

// The normal form of Index arithmetic, which shapes, index rules and lowering all share:
//
//   (i + 2) * 4 - i + j / 3   is   8 + 3 * [i] + 1 * [j / 3]
//
// That is a constant plus terms, each a scale times an atom. An atom is any node that IsSum
// refuses. Terms have distinct atoms and nonzero scales, and are ordered by content hash, so equal
// sums build the same node in every process. Arithmetic wraps, as Index does.
class Linear {
 public:
  // A sum whose tree has more nodes than this stays whole, as one atom. Every operation therefore
  // takes bounded time, and simplifying a sum is linear in its length. An address over 64 loops
  // has fewer.
  static constexpr size_t kMaxSumNodes = 256;

  struct Term {
    UOp atom;
    int64_t scale = 0;
    friend bool operator==(const Term&, const Term&) = default;
  };

  // Whether `node` is taken apart: it is an Index Add, Sub, Neg or constant multiple, within
  // kMaxSumNodes.
  static bool IsSum(const UOp& node);

  Linear() = default;
  explicit Linear(int64_t constant) : constant_(constant) {}
  explicit Linear(const UOp& index) { Add(index, 1); }

  Linear& Add(const UOp& index, int64_t scale);
  Linear& Add(const Linear& other, int64_t scale);
  Linear& Add(int64_t constant);
  // A faster Add, for the atom of another sum's term.
  void AddAtom(const UOp& atom, int64_t scale);

  absl::Span<const Term> terms() const { return terms_; }
  int64_t constant() const { return constant_; }
  // 0 if no term has that atom.
  int64_t ScaleOf(const UOp& atom) const;

  // Bounds of the sum in unbounded arithmetic. If `exact`, no partial sum exceeds 2^60 in
  // magnitude, so nothing wraps; otherwise `min` and `max` mean nothing.
  struct Bounds {
    bool exact = false;
    int64_t min = 0;
    int64_t max = 0;
    bool Within(int64_t low, int64_t high) const { return exact && min >= low && max <= high; }
  };
  Bounds bounds() const;

  UOp Build() const;
  // Whether Build() would return `node`. Makes no nodes.
  bool Builds(const UOp& node) const;

  friend bool operator==(const Linear&, const Linear&) = default;

 private:
  absl::InlinedVector<Term, 6> terms_;
  int64_t constant_ = 0;
};

// What is known of `a - b` once products are multiplied out and like terms have cancelled.
struct Difference {
  Bounds bounds;
  // Whether only products of variables remain. If so, a difference that is not zero is nonzero for
  // some value of the variables.
  bool is_polynomial = false;
};

// For comparing symbolic dimensions, such as (n + 1) * (n + 1) and n * n + 2 * n + 1. A Bind counts
// as its variable. Takes bounded time, and leaves very large products as they are.
Difference Subtract(const UOp& a, const UOp& b);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_LINEAR_H_
