#include "engine/pattern/pattern_matcher.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/print.h"

namespace uopd {
namespace {

std::atomic<RuleTracer> rule_tracer = nullptr;

void Trace(const RuleData& rule, const UOp& before, const UOp& after) {
  if (const RuleTracer tracer = rule_tracer.load(std::memory_order_acquire)) {
    tracer(absl::StrCat(rule.name, " (", rule.location.file, ":", rule.location.line,
                        "): ", ToString(before, 200), " -> ", ToString(after, 200)));
  }
}

}  // namespace

void SetRuleTracer(RuleTracer tracer) { rule_tracer.store(tracer, std::memory_order_release); }

void RuleTable::Add(std::shared_ptr<const RuleData> rule, std::vector<RewriteGuard> guards) {
  for (Op op : rule->ops.ToList()) {
    by_op_[static_cast<size_t>(op)].push_back(static_cast<uint32_t>(entries_.size()));
  }
  entries_.push_back({std::move(rule), std::move(guards)});
}

void RuleTable::Append(const RuleTable& other, RewriteGuard guard) {
  for (Entry entry : other.entries_) {
    if (guard != nullptr) entry.guards.push_back(guard);
    Add(std::move(entry.rule), std::move(entry.guards));
  }
}

RuleTable::Firing RuleTable::Apply(const UOp& u, void* context) const {
  const std::vector<uint32_t>& candidates = by_op_[static_cast<size_t>(u.op())];
  if (candidates.empty()) return {};
  OpSet source_ops;
  for (const UOp& source : u.sources()) source_ops = source_ops | source.op();
  for (uint32_t candidate : candidates) {
    const Entry& entry = entries_[candidate];
    const RuleData& rule = *entry.rule;
    if (!source_ops.contains_all(rule.needed_ops)) continue;
    UOp result;
    const bool fired = rule.pattern.ForEachMatch(u, [&](const Bindings& bindings) {
      result = rule.callback(context, bindings).value_or(UOp());
      return result && result != u &&
             std::ranges::all_of(entry.guards, [&](RewriteGuard ok) { return ok(u, result); });
    });
    if (!fired) continue;
    Trace(rule, u, result);
    return {std::move(result), &rule};
  }
  return {};
}

}  // namespace uopd
