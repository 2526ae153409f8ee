#ifndef UOPD_ENGINE_IR_CHECKED_H_
#define UOPD_ENGINE_IR_CHECKED_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/ir/build.h"
#include "engine/ir/uop.h"

// Constructors for the edges of the system, which promote types and give INVALID_ARGUMENT for
// operands that don't fit. TryMake, in engine/ir/verify.h, checks any op that has none here.

namespace uopd {

// Both operands, cast to their least upper type. A scalar beside a vector is broadcast.
absl::StatusOr<std::pair<UOp, UOp>> PromoteAndCast(const UOp& a, const UOp& b);

absl::StatusOr<UOp> TryUnary(Op op, const UOp& x);
// Promotes, except that a shift has its left operand's type. Shapes must match, or one be a
// scalar's. An integer divisor must not be the constant 0. A literal takes `a`'s type.
absl::StatusOr<UOp> TryBinary(Op op, const UOp& a, const UOp& b);
absl::StatusOr<UOp> TryBinary(Op op, const UOp& a, const Scalar& b);
// Fdiv on floats, and Truncdiv on integers.
absl::StatusOr<UOp> TryDiv(const UOp& a, const UOp& b);
// Promotes the two arms.
absl::StatusOr<UOp> TryWhere(const UOp& condition, const UOp& if_true, const UOp& if_false);
// Promotes nothing.
absl::StatusOr<UOp> TryMulacc(const UOp& a, const UOp& b, const UOp& c);

using Extents = std::vector<std::pair<int64_t, int64_t>>;

absl::StatusOr<UOp> TryReshape(const UOp& x, const Dims& shape);
absl::StatusOr<UOp> TryExpand(const UOp& x, const Dims& shape);
absl::StatusOr<UOp> TryPermute(const UOp& x, Ints order);
// For each axis, how many zeros go before and after.
absl::StatusOr<UOp> TryPad(const UOp& x, const Extents& padding);
// For each axis, the beginning and the end of what is kept.
absl::StatusOr<UOp> TryShrink(const UOp& x, const Extents& ranges);
absl::StatusOr<UOp> TryFlip(const UOp& x, const std::vector<bool>& flags);
// `x` itself if each of `axes` has size 1.
absl::StatusOr<UOp> TryReduceAxis(Op op, const UOp& x, Ints axes);

// Broadcasting by numpy's rules.
absl::StatusOr<UOps> BroadcastShapes(UOpSpan a, UOpSpan b);
absl::StatusOr<UOp> TryBroadcastTo(const UOp& x, const Dims& shape);

absl::StatusOr<UOp> TryVectorize(UOpSpan scalars);
absl::StatusOr<UOp> TryBroadcast(const UOp& scalar, int lanes);
absl::StatusOr<UOp> TryGep(const UOp& vector, Ints lanes);
// The axes must have as many points as `vector` has lanes.
absl::StatusOr<UOp> TryUnroll(const UOp& vector, AxisSizes axes);
// With a `dtype`, the axes must have as many points as it has lanes for each of `value`'s.
absl::StatusOr<UOp> TryContract(const UOp& value, AxisSizes axes,
                                std::optional<DType> dtype = std::nullopt);

struct IndexOptions {
  UOp gate;
  bool pointer = false;        // Has the buffer's type, and not its element's.
  std::optional<DType> dtype;  // One of those two; overrides `pointer`.
};
absl::StatusOr<UOp> TryIndex(const UOp& buffer, UOpSpan indices, const IndexOptions& options = {});

// What to take of one axis: an index, every `step`th element of [begin, end), or all of it. NewAxis
// takes no axis, and adds one of size 1.
struct SliceRange {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t step = 1;
};
struct WholeAxis {};
struct NewAxis {};
using IndexSpec = std::variant<UOp, SliceRange, WholeAxis, NewAxis>;

// An Index if `x` is a pointer and each axis has an index; otherwise a view of the tensor `x`,
// whose later axes stay whole. Where `gate` is false the first is off, and the second is 0.
absl::StatusOr<UOp> TrySlice(const UOp& x, const std::vector<IndexSpec>& specs,
                             const UOp& gate = {});

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_CHECKED_H_
