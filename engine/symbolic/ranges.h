#ifndef UOPD_ENGINE_SYMBOLIC_RANGES_H_
#define UOPD_ENGINE_SYMBOLIC_RANGES_H_

#include <cstdint>

#include "engine/ir/uop.h"
#include "engine/symbolic/node_memo.h"

namespace uopd {

// How kernel-level expressions vary with their Ranges.

// The most iterations that a Range, or a nest of them, can have. Saturates.
int64_t MaxExtent(const UOp& range);
int64_t MaxExtent(UOpSpan ranges);
bool HasConstantExtent(const UOp& range);
inline double Iterations(UOpSpan ranges) { return static_cast<double>(MaxExtent(ranges)); }
inline int64_t SaturatingCount(double count) {
  return static_cast<int64_t>(count < 0x1p60 ? count : 0x1p60);
}

// Numbers Ranges in the order they are made, so that no two are the same node.
class RangeFactory {
 public:
  RangeFactory() = default;
  explicit RangeFactory(int64_t first_id) : next_id_(first_id) {}
  UOp New(const UOp& end, AxisType type = AxisType::kLoop);
  UOp New(int64_t end, AxisType type = AxisType::kLoop);

 private:
  int64_t next_id_ = 0;
};

// Tells whether expressions mention any of some nodes. Keeps its answers.
class DependsOn {
 public:
  explicit DependsOn(UOpSpan nodes);
  explicit DependsOn(const UOp& node) : DependsOn(UOpSpan(&node, 1)) {}
  // False for null.
  bool operator()(const UOp& expression);

 private:
  NodeMemo<bool> memo_;
};

// Every node under the roots, sources first, but for the ends of Ranges.
UOps NodesOf(UOpSpan roots);
UOps NodesOf(UOpSpan roots, Op op);

// About how far `address` moves for the smallest steps of `range`: 0 if it does not depend on it,
// and kUnknownStride if it does through anything but sums, divisions and modulos.
inline constexpr double kUnknownStride = 1e18;
double StrideOf(const UOp& address, const UOp& range);

// Whether an elementwise node is part of an address or of a bounds check.
bool IsIndexArithmetic(const UOp& node);

// The one flat index of a Load or a Store, and its buffer.
const UOp& AddressOf(const UOp& access);
const UOp& BufferOf(const UOp& access);

// The iterations of those of `ranges` that `expression` mentions.
double Footprint(const UOp& expression, UOpSpan ranges);

// The access with the largest footprint, then the largest buffer; null if there are none.
UOp DominantAccess(UOpSpan accesses, UOpSpan ranges);

// Orders `ranges` from the longest stride in `address` to the shortest. Those it lacks go first.
void SortByStride(UOps& ranges, const UOp& address);

UOps Concatenated(UOpSpan first, UOpSpan second);

// The row-major position of `indices` among `extents`, and its inverse, whose first index is not
// reduced modulo its extent.
UOp Flatten(UOpSpan indices, absl::Span<const int64_t> extents);
UOps Unflatten(const UOp& position, absl::Span<const int64_t> extents);
Ints MaxExtents(UOpSpan ranges);

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_RANGES_H_
