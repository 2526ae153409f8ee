#include "engine/schedule/graph/concats.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/schedule/graph/movement.h"

namespace uopd {
namespace {

constexpr OpSet kUnstored = kViews | kMarkers | ops::kElementwise | OpSet{Op::kBind, Op::kConcat};

double SizeOf(const UOp& node) {
  return static_cast<double>(MaxElementCount(node.shape()).value_or(0));
}

bool HasManyParts(const UOp& node) {
  constexpr size_t kMostTestedParts = 8;
  return node.is(Op::kConcat) && node.sources().size() > kMostTestedParts &&
         std::ranges::all_of(node.sources(),
                             [](const UOp& part) { return !!ConstantShape(part.shape()); });
}

// About how many elements each value is computed from.
absl::flat_hash_map<UOp, double> BackingElements(const UOps& nodes) {
  absl::flat_hash_map<UOp, double> backing;
  for (const UOp& node : nodes) {
    double count = node.is(kUnstored) || node.dtype().is_void() ? 0 : SizeOf(node);
    for (const UOp& source : node.is(kUnstored) ? node.sources() : UOpSpan()) {
      count = node.is(Op::kConcat) ? count + backing[source] : std::max(count, backing[source]);
    }
    backing[node] = count;
  }
  return backing;
}

// About the largest share of each value that one user reads. A symbolic crop may keep nothing.
absl::flat_hash_map<UOp, double> SharesRead(const UOps& nodes) {
  absl::flat_hash_map<UOp, double> shares;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    double share = node->is(kUnstored) ? shares[*node] : 1;
    if (node->is(Op::kShrink)) {
      const double kept = ConstantShape(node->shape()) ? SizeOf(*node) : 0;
      share *= kept / std::max(SizeOf(node->source(0)), 1.0);
    }
    for (const UOp& source : node->sources()) shares[source] = std::max(shares[source], share);
  }
  return shares;
}

// Whether a few views and elementwise ops make `value` from parameters. Each uses up one of
// `budget`. Any other part has a kernel of its own, which can write it straight to its place.
bool IsShallow(const UOp& value, int& budget) {
  if (value.is({Op::kParam, Op::kConst})) return true;
  if (--budget < 0) return false;
  if (value.is(kViews)) return IsShallow(value.source(0), budget);
  return value.is(ops::kElementwise) &&
         std::ranges::all_of(value.sources(),
                             [&](const UOp& source) { return IsShallow(source, budget); });
}

}  // namespace

UOpSet ConcatsToStore(const UOps& nodes) {
  constexpr double kMostRepeats = 16;
  constexpr double kSmall = 1 << 16;
  constexpr double kMostPartsOfACrop = 32;
  if (std::ranges::none_of(nodes, HasManyParts)) return {};
  absl::flat_hash_map<UOp, double> backing = BackingElements(nodes);
  absl::flat_hash_map<UOp, double> shares = SharesRead(nodes);
  UOpSet chosen;
  for (const UOp& node : nodes) {
    if (!HasManyParts(node) || SizeOf(node) > kSmall + kMostRepeats * backing[node]) continue;
    const double parts_read = shares[node] * static_cast<double>(node.sources().size());
    if (shares[node] > 0.5 || parts_read > kMostPartsOfACrop) chosen.insert(node);
  }
  return chosen;
}

UOps PiecesToCopy(const UOp& concat, const SchedulePolicy& policy) {
  // A GPU makes this many tests in about the time of a launch.
  constexpr double kMostTests = 1 << 23;
  // Only GPUs limit a kernel's buffers. Half of them leaves room for parts that read two.
  const int64_t most_parts = policy.most_buffers / 2;
  UOps pieces;
  UOps group;
  double elements = 0;
  const auto finish_group = [&] {
    if (group.empty()) return;
    pieces.push_back(group.size() == 1 ? group[0] : Concat(group, concat.arg_as<int64_t>()));
    group.clear();
    elements = 0;
  };
  for (const UOp& part : concat.sources()) {
    int budget = 12;
    const bool can_share = IsShallow(part, budget);
    const double tests = (elements + SizeOf(part)) * static_cast<double>(group.size() + 1);
    if (!can_share || std::ssize(group) >= most_parts || tests > kMostTests) finish_group();
    group.push_back(part);
    elements += SizeOf(part);
    if (!can_share) finish_group();
  }
  finish_group();
  return pieces;
}

}  // namespace uopd
