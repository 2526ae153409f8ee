#ifndef UOPD_ENGINE_SCHEDULE_GRAPH_MOVEMENT_H_
#define UOPD_ENGINE_SCHEDULE_GRAPH_MOVEMENT_H_

#include "engine/ir/uop.h"
#include "engine/symbolic/simplify.h"

namespace uopd {

// The ops that matter only to a client's autograd, and compute nothing.
inline constexpr OpSet kMarkers = {Op::kDetach, Op::kContiguousBackward, Op::kPrecast};

// The ops that only rearrange their first source.
inline constexpr OpSet kViews = {Op::kReshape, Op::kExpand, Op::kPermute,   Op::kPad,
                                 Op::kShrink,  Op::kFlip,   Op::kBufferView};

// An element of a tensor, or a zero where `gate` is false.
struct Position {
  UOps indices;
  UOp gate;  // Null if always true.
  // Whether the indices may lie outside a symbolic dimension even where the gate holds, as after a
  // Shrink that fits only for some values of its variables. The access then needs a bounds check.
  bool unchecked = false;

  friend bool operator==(const Position&, const Position&) = default;
};

// Views as maps between indices.
class IndexMaps {
 public:
  // A dimension or an offset, simplified.
  UOp Size(const UOp& size) { return size.is(Op::kConst) ? size : simplify_(size); }

  // Whether `tensor` never has an element. Sees through dimensions such as n - n.
  bool IsEmpty(const UOp& tensor);

  // Where the element of `view` at `position` is in its source.
  Position ToSource(const UOp& view, Position position);

  // The same element of a tensor, in another shape.
  Position Reshaped(Position position, UOpSpan from, UOpSpan to);

 private:
  Simplifier simplify_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_GRAPH_MOVEMENT_H_
