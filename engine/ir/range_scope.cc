#include "engine/ir/range_scope.h"

#include <algorithm>

#include "engine/ir/accessors.h"

namespace uopd {
namespace {

bool Contains(UOpSpan nodes, const UOp& u) { return std::ranges::find(nodes, u) != nodes.end(); }

// Besides its own, an After ends what its effects end, and a Contract the Ranges of its axes.
bool Ends(const UOp& u, const UOp& range) {
  if (u.is(Op::kAfter)) {
    return std::ranges::any_of(
        AfterEffects(u), [&](const UOp& effect) { return Contains(EndedRanges(effect), range); });
  }
  if (u.is(Op::kContract)) {
    return std::ranges::any_of(u.arg_as<AxisSizes>(),
                               [&](const AxisSize& axis) { return axis.axis == RangeId(range); });
  }
  return Contains(EndedRanges(u), range);
}

}  // namespace

const UOps& RangeScopes::At(const UOp& u) {
  if (!u.reaches(Op::kRange)) return none_;
  VisitPostOrder(
      u, [&](const UOp& node) { return node.reaches(Op::kRange) && !scopes_.contains(node); },
      [&](const UOp& node) { scopes_.emplace(node, Compute(node)); });
  return scopes_.at(u);
}

UOps RangeScopes::Compute(const UOp& u) const {
  UOps scope;
  UOpSet seen;
  for (const UOp& source : u.sources()) {
    if (!source.reaches(Op::kRange)) continue;
    for (const UOp& range : scopes_.at(source)) {
      if (seen.insert(range).second && !Ends(u, range)) scope.push_back(range);
    }
  }
  if (u.is(Op::kRange)) scope.push_back(u);
  return scope;
}

UOpSpan EndedRanges(const UOp& u) {
  if (u.is(Op::kStore)) return StoreRanges(u);
  return u.is({Op::kEnd, Op::kReduce, Op::kBufferize}) ? u.sources().subspan(1) : UOpSpan();
}

UOps InScopeRanges(const UOp& u) { return RangeScopes().At(u); }

UOps AllRanges(const UOp& u) {
  UOps ranges;
  VisitPostOrder(
      u, [](const UOp& node) { return node.reaches(Op::kRange); },
      [&](const UOp& node) {
        if (node.is(Op::kRange)) ranges.push_back(node);
      });
  return ranges;
}

bool AllInScopeRangesAre(const UOp& u, AxisType type) {
  return std::ranges::all_of(InScopeRanges(u),
                             [&](const UOp& range) { return RangeType(range) == type; });
}

bool HasNonOuterRanges(const UOp& u) { return !AllInScopeRangesAre(u, AxisType::kOuter); }

UOp SubstituteGated(const UOp& root, const UOpMap& replacements) {
  RangeScopes scopes;
  const auto is_key = [&](const UOp& u) { return replacements.contains(u); };
  return Transform(
      root,
      [&](const UOp& u) {
        if (is_key(u)) return replacements.at(u);
        return std::ranges::any_of(scopes.At(u), is_key) ? UOp() : u;
      },
      [](const UOp& u, UOpSpan sources) { return u.WithSources(sources); });
}

}  // namespace uopd
