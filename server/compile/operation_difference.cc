#include "server/compile/operation_difference.h"

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "server/compile/outline.h"

namespace uopd {
namespace {

using Operation = Outline::Operation;
using Operations = std::vector<Operation>;

Operations InOrderOf(const GraphRequest& request) {
  absl::flat_hash_map<UOp, Operation> by_node;
  for (const Operation& each : OutlineOf(request.graph()).operations) by_node[each.node] = each;
  Operations ordered;
  for (const UOp& node : request.CanonicalNodes()) {
    if (auto found = by_node.extract(node)) ordered.push_back(std::move(found.mapped()));
  }
  return ordered;
}

template <typename Range, typename Predicate>
size_t CommonLength(const Range& a, const Range& b, Predicate matches) {
  return std::ranges::mismatch(a, b, matches).in1 - a.begin();
}

bool HasSameSkeleton(const Operation& a, const Operation& b) { return a.skeleton == b.skeleton; }

bool LooksAlike(const Operation& a, const Operation& b) {
  return a.kind == b.kind && a.shape == b.shape;
}

std::string NameOf(const Operation& operation) {
  const UOp& u = operation.node;
  if (KindOf(u.arg()) != ArgKind::kReduce) return std::string(OpName(u.op()));
  return absl::StrCat(OpName(u.op()), "(", OpName(ReduceOp(u)), ")");
}

struct Edit {
  size_t position = 0;  // Of the first operation that differs.
  std::string detail;
};

std::optional<Edit> FirstEdit(const Operations& now, const Operations& before) {
  const auto [shorter, longer] = std::minmax({now.size(), before.size()});
  const size_t same = CommonLength(now, before, HasSameSkeleton);
  // Only its shapes tell an inserted layer from the like one after it.
  const size_t head = std::min(same, CommonLength(now, before, LooksAlike));
  const size_t tail =
      CommonLength(std::views::reverse(now), std::views::reverse(before), LooksAlike);
  if (same == 0 && tail == 0) return std::nullopt;
  const bool is_one_run = head + tail >= shorter;
  if (longer > shorter && (is_one_run || same == shorter)) {
    const size_t first = is_one_run ? head : same;
    const bool grew = now.size() == longer;
    const std::string name = NameOf((grew ? now : before)[first]);
    const std::string subject =
        longer - shorter == 1
            ? absl::StrCat("an operation ", name, " is")
            : absl::StrCat(longer - shorter, " operations, starting with ", name, ", are");
    return Edit{first, subject + (grew ? " new" : " gone")};
  }
  if (same == shorter) return Edit{same, "the same operations have other results stored"};
  const std::string change = now[same].kind == before[same].kind
                                 ? ", with other operands"
                                 : " and was " + NameOf(before[same]);
  return Edit{same,
              absl::StrCat("the first operation that differs is ", NameOf(now[same]), change)};
}

}  // namespace

std::optional<GraphDifference> CompareOperations(const GraphRequest& now,
                                                 const GraphRequest& before) {
  const Operations operations = InOrderOf(now);
  const std::optional<Edit> edit = FirstEdit(operations, InOrderOf(before));
  if (!edit) return std::nullopt;
  const UOp& node = operations[std::min(edit->position, operations.size() - 1)].node;
  return GraphDifference{v1::Miss::NEW_GRAPH, edit->detail, edit->position, 1, {node}};
}

}  // namespace uopd
