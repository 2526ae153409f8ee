#include "engine/loops/hand_written/kernel_scopes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build_kernel.h"
#include "engine/ir/range_scope.h"

namespace uopd {
namespace {

bool HasRangeWithId(UOpSpan ranges, int64_t id) {
  return std::ranges::any_of(
      ranges, [&](const UOp& range) { return !IsUnrolledAxis(range) && RangeId(range) == id; });
}

bool Ends(const UOp& node, const UOp& range) {
  if (node.is(Op::kContract)) {
    return std::ranges::count(node.arg_as<AxisSizes>(), RangeId(range), &AxisSize::axis) > 0;
  }
  return IsUnrolledAxis(range) ? HasRangeWithId(EndedRanges(node), RangeId(range))
                               : std::ranges::count(EndedRanges(node), range) > 0;
}

}  // namespace

UOp UnrolledAxis(const AxisSize& axis) {
  return Range(axis.size, axis.axis, AxisType::kPlaceholder);
}

bool IsUnrolledAxis(const UOp& range) { return RangeType(range) == AxisType::kPlaceholder; }

bool SharesMemory(const UOp& range) {
  const AxisType type = RangeType(range);
  return type == AxisType::kLocal || type == AxisType::kWarp || type == AxisType::kGroupReduce;
}

KernelScopes::KernelScopes(const UOp& sink, bool has_threads)
    : has_custom_code_(sink.reaches({Op::kCustom, Op::kCustomi})) {
  const UOps nodes = Toposort(sink);
  for (const UOp& node : nodes) FindOpenRanges(node);
  UOps collective_loops;
  for (const UOp& node : nodes) {
    if (node.is(kCollective))
      std::ranges::copy(OpenRanges(node), std::back_inserter(collective_loops));
  }
  for (size_t i = nodes.size(); i > 0; --i) {
    const UOp& node = nodes[i - 1];
    Facts& facts = facts_.at(node.id());
    const auto is_ended = [&](const UOp& range) { return Ends(node, range); };
    if (has_threads && !facts.listing_if && node.reaches(kCollective) &&
        (node.is(kCollective) || std::ranges::any_of(collective_loops, is_ended))) {
      facts.guard = nullptr;
      facts.guard_depth = 0;
    }
    PassDown(node);
  }
}

UOpSpan KernelScopes::Sources(const UOp& node) const {
  const UOps& own = facts_.at(node.id()).own_sources;
  return own.empty() ? node.sources() : own;
}

void KernelScopes::FindOpenRanges(const UOp& node) {
  Facts& facts = facts_[node.id()];
  if (node.is(Op::kAfter)) UnwrapEndedAfters(node, facts);
  const auto add = [&](const UOp& range) {
    if (std::ranges::count(facts.open, range) == 0 && !Ends(node, range)) {
      facts.open.push_back(range);
    }
  };
  for (const UOp& source : Sources(node)) std::ranges::for_each(OpenRanges(source), add);
  if (node.is(Op::kRange)) add(node);
  if (node.is(Op::kUnroll)) {
    for (const AxisSize& axis : node.arg_as<AxisSizes>()) add(UnrolledAxis(axis));
  }
  if (!node.is(Op::kStore)) return;
  const UOps all = std::exchange(facts.open, {});
  for (const UOp& range : all) {
    const bool is_implicit = IsUnrolledAxis(range) && !HasRangeWithId(all, RangeId(range));
    (is_implicit ? facts.implicit : facts.open).push_back(range);
  }
}

// An accumulator is often written After(After(register, range), End(update, range)).
void KernelScopes::UnwrapEndedAfters(const UOp& after, Facts& facts) {
  UOpSet ended;
  for (const UOp& effect : AfterEffects(after)) {
    ended.insert(EndedRanges(effect).begin(), EndedRanges(effect).end());
  }
  const auto is_inside = [&](const UOp& node) {
    return std::ranges::any_of(OpenRanges(node), [&](const UOp& r) { return ended.contains(r); });
  };
  if (!after.source(0).is(Op::kAfter) || !is_inside(after.source(0))) return;
  UOps& sources = facts.own_sources;
  sources.assign(after.sources().begin(), after.sources().end());
  while (sources[0].is(Op::kAfter) && is_inside(sources[0])) {
    const UOpSpan inner = Sources(sources[0]);
    sources[0] = inner[0];
    for (const UOp& effect : inner.subspan(1)) {
      if (!is_inside(effect)) sources.push_back(effect);
    }
  }
}

void KernelScopes::PassDown(const UOp& node) {
  const Facts& facts = facts_.at(node.id());
  if (node.is(Op::kParam) && facts.is_written_through) written_slots_.insert(ParamSlot(node));
  const auto depth_of = [](const Facts* guard) { return guard ? guard->guard_depth + 1 : 0; };
  for (size_t i = 0; i < node.sources().size(); ++i) {
    Facts& source = facts_.at(node.source(i).id());
    const bool is_body = node.is(Op::kIf) && i > 0;
    if (is_body) source.listing_if = node;
    if (facts.listing_if && (node.is(Op::kGroup) || (node.is({Op::kEnd, Op::kEndIf}) && i == 0))) {
      source.listing_if = facts.listing_if;
    }
    if ((node.is(Op::kStore) || facts.is_written_through) && (i == 0 || node.is(Op::kPtrCat))) {
      source.is_written_through = true;
    }

    const Facts* guard = is_body ? &facts : facts.guard;
    for (const Facts* other = source.is_reached ? source.guard : guard; other != guard;) {
      const Facts*& deeper = depth_of(guard) > depth_of(other) ? guard : other;
      deeper = deeper->guard;
    }
    source.is_reached = true;
    source.guard = guard;
    source.guard_depth = depth_of(guard);
  }
}

bool KernelScopes::IsOnlyUsedIn(const UOp& node, const UOp& branch) const {
  const Facts* wanted = &facts_.at(branch.id());
  const Facts* guard = facts_.at(node.id()).guard;
  while (guard != nullptr && guard != wanted) guard = guard->guard;
  return guard != nullptr;
}

bool KernelScopes::MayChange(const UOp& param) const {
  return has_custom_code_ || param.arg_as<ParamArg>().alias_group != 0 ||
         written_slots_.contains(ParamSlot(param));
}

}  // namespace uopd
