#ifndef UOPD_ENGINE_LOOPS_BUILDER_VECTORIZE_H_
#define UOPD_ENGINE_LOOPS_BUILDER_VECTORIZE_H_

#include <cstdint>

#include "engine/ir/linear.h"
#include "engine/ir/uop.h"
#include "engine/symbolic/node_memo.h"

namespace uopd {

// Consecutive points of a loop, which one vector covers.
struct Lanes {
  UOp lane;  // An Upcast Range; null for one point.
  UOp gate;  // Which lanes exist, if not all. At least one does.

  int count() const;
};

// Turns scalar expressions of a lane into whole vectors, as loop_nest.h wants them. Vectors of
// indices are 32-bit where their bounds allow. The terms of an index are ordered by the ids of
// their Ranges, which must grow with depth, so that an inner loop adds only its own.
class Vectorizer {
 public:
  explicit Vectorizer(Lanes lanes = {}) : lanes_(std::move(lanes)), count_(lanes_.count()) {}

  // Makes `node` stand for a value that is lowered already.
  void Set(const UOp& node, UOp value) { lowered_.Set(node, std::move(value)); }

  // The expression's value in every lane, as a vector of its own scalar type.
  UOp Vector(const UOp& expression);
  UOp Store(const UOp& store);

 private:
  // Returns a scalar for an expression that is the same in every lane.
  UOp Lower(const UOp& expression);
  UOp LowerNode(const UOp& node);
  UOp LowerElementwise(const UOp& node);
  UOp LowerLoad(const UOp& load);
  UOp ShuffledLoad(const UOp& buffer, const Linear& base, const Ints& offsets, const UOp& gate);
  UOp Sum(const Linear& sum);
  UOp Gate(const UOp& gate);
  UOp Widen(const UOp& value, DType scalar) const;
  int64_t Depth(const UOp& node);

  Lanes lanes_;
  int count_;
  NodeMemo<UOp> lowered_;  // Null for sums, which are lowered whole, and for pointers.
  NodeMemo<int64_t> depths_;
};

// Transposes as many vectors as each has lanes, which is a power of two.
void TransposeSquare(UOps& rows);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_BUILDER_VECTORIZE_H_
