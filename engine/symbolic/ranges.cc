#include "engine/symbolic/ranges.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// The scheduler's most common walk, so it holds no references and skips what has none of `wanted`.
UOps Collect(UOpSpan roots, std::optional<Op> wanted) {
  UOps nodes;
  absl::flat_hash_set<const void*> seen;
  absl::InlinedVector<std::pair<const UOp*, size_t>, 32> path;
  const auto enter = [&](const UOp& node) {
    if (wanted && !node.reaches(*wanted)) return;
    if (!node.is_shared() || seen.insert(node.id()).second) path.emplace_back(&node, 0);
  };
  constexpr size_t kUsualNodes = 56;
  constexpr size_t kUsualMatches = 4;
  if (!wanted) seen.reserve(kUsualNodes);
  nodes.reserve(wanted ? kUsualMatches : kUsualNodes);
  for (const UOp& root : roots) {
    if (root) enter(root);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (!node->is(Op::kRange) && next < node->sources().size()) {
        enter(node->sources()[next++]);
      } else {
        if (!wanted || node->is(*wanted)) nodes.push_back(*node);
        path.pop_back();
      }
    }
  }
  return nodes;
}

}  // namespace

int64_t MaxExtent(const UOp& range) { return std::max<int64_t>(RangeEnd(range).vmax(), 0); }

int64_t MaxExtent(UOpSpan ranges) {
  int64_t product = 1;
  for (const UOp& range : ranges) {
    if (__builtin_mul_overflow(product, MaxExtent(range), &product)) {
      product = std::numeric_limits<int64_t>::max();
    }
  }
  return product;
}

Ints MaxExtents(UOpSpan ranges) {
  Ints extents;
  for (const UOp& range : ranges) extents.push_back(MaxExtent(range));
  return extents;
}

bool HasConstantExtent(const UOp& range) { return RangeEnd(range).is(Op::kConst); }

UOp RangeFactory::New(const UOp& end, AxisType type) { return Range(end, next_id_++, type); }
UOp RangeFactory::New(int64_t end, AxisType type) { return New(IndexConst(end), type); }

DependsOn::DependsOn(UOpSpan nodes) {
  for (const UOp& node : nodes) memo_.Set(node, true);
}

bool DependsOn::operator()(const UOp& expression) {
  return expression && memo_.Get(expression, [&](const UOp& node) {
    return !node.is(Op::kRange) &&
           std::ranges::any_of(node.sources(), [&](const UOp& source) { return memo_.at(source); });
  });
}

UOps NodesOf(UOpSpan roots) { return Collect(roots, std::nullopt); }

UOps NodesOf(UOpSpan roots, Op op) { return Collect(roots, op); }

double StrideOf(const UOp& address, const UOp& range) {
  NodeMemo<double> strides;
  return strides.Get(address, [&](const UOp& node) -> double {
    if (node.is(Op::kRange)) return node == range ? 1 : 0;
    double smallest = 0;
    for (const UOp& source : node.sources()) {
      const double stride = strides.at(source);
      if (stride != 0 && (smallest == 0 || stride < smallest)) smallest = stride;
    }
    if (smallest == 0 || smallest == kUnknownStride || node.is(Op::kAdd)) return smallest;
    if (node.sources().size() != 2 || !node.source(1).is(Op::kConst)) return kUnknownStride;
    const double constant = std::max(1.0, std::abs(static_cast<double>(node.source(1).vmin())));
    if (node.is(Op::kMul)) return smallest * constant;
    if (node.is(Op::kDiv)) return smallest / constant;
    return node.is(Op::kMod) ? smallest : kUnknownStride;
  });
}

bool IsIndexArithmetic(const UOp& node) {
  return node.sources().back().dtype() == dtypes::kIndex ||
         (node.is(Op::kAnd) && node.dtype().is_bool() && !node.reaches(Op::kLoad));
}

const UOp& AddressOf(const UOp& access) { return IndexIndices(AccessIndex(access))[0]; }
const UOp& BufferOf(const UOp& access) { return IndexBuffer(AccessIndex(access)); }

double Footprint(const UOp& expression, UOpSpan ranges) {
  UOps used = NodesOf({expression}, Op::kRange);
  std::erase_if(used, [&](const UOp& r) { return std::ranges::find(ranges, r) == ranges.end(); });
  return Iterations(used);
}

UOp DominantAccess(UOpSpan accesses, UOpSpan ranges) {
  UOp best;
  std::pair<double, int64_t> best_size;
  for (const UOp& access : accesses) {
    const std::pair size = {Footprint(AddressOf(access), ranges),
                            BufferOf(access).dtype().ptr_size()};
    if (!best || size > best_size) {
      best = access;
      best_size = size;
    }
  }
  return best;
}

void SortByStride(UOps& ranges, const UOp& address) {
  if (ranges.size() < 2) return;
  std::multimap<double, UOp, std::greater<>> by_stride;
  for (const UOp& range : ranges) {
    const double stride = StrideOf(address, range);
    by_stride.emplace(stride == 0 ? kUnknownStride : stride, range);
  }
  std::ranges::transform(by_stride, ranges.begin(), [](const auto& entry) { return entry.second; });
}

UOps Concatenated(UOpSpan first, UOpSpan second) {
  UOps both(first.begin(), first.end());
  both.insert(both.end(), second.begin(), second.end());
  return both;
}

UOp Flatten(UOpSpan indices, absl::Span<const int64_t> extents) {
  Linear position;
  int64_t stride = 1;
  for (size_t i = indices.size(); i-- > 0;) {
    position.Add(indices[i], stride);
    stride *= extents[i];
  }
  return IndexSum(position);
}

UOps Unflatten(const UOp& position, absl::Span<const int64_t> extents) {
  UOps indices(extents.size());
  int64_t stride = 1;
  for (size_t i = extents.size(); i-- > 0;) {
    const UOp quotient = IndexDiv(position, stride);
    indices[i] = i == 0 ? quotient : IndexMod(quotient, extents[i]);
    stride *= extents[i];
  }
  return indices;
}

}  // namespace uopd
