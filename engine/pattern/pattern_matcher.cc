#include "engine/pattern/pattern_matcher.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/print.h"

namespace uopd {
namespace {

std::atomic<RuleTracer> rule_tracer = nullptr;

// Written only before main.
std::vector<const RuleTable& (*)()>& StaticTables() {
  static auto* const tables = new std::vector<const RuleTable& (*)()>;
  return *tables;
}

// The result of one rule on `u`; null if it does not fire.
UOp Try(const RuleTable::Entry& entry, const UOp& u, void* context) {
  for (const auto& holds : entry.conditions) {
    if (!holds(context)) return {};
  }
  UOp result;
  const bool fired = entry.rule->pattern.ForEachMatch(u, [&](const Bindings& bindings) {
    result = entry.rule->callback(context, bindings);
    return result && result != u &&
           std::ranges::all_of(entry.guards, [&](RewriteGuard ok) { return ok(u, result); });
  });
  return fired ? std::move(result) : UOp();
}

}  // namespace

void RuleTable::Add(Entry entry) {
  for (const Op op : entry.rule->pattern.source().fields().ops.ToList()) {
    by_op_[static_cast<size_t>(op)].push_back(
        {entry.rule->screen, static_cast<uint32_t>(entries_.size())});
  }
  entries_.push_back(std::move(entry));
}

const RuleTable::Entry& RuleTable::Find(absl::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.rule->name == name) return entry;
  }
  std::cerr << "there is no rule called " << name << "\n";
  std::abort();
}

RuleTable::Firing RuleTable::Apply(const UOp& u, void* context) const {
  const std::vector<Candidate>& candidates = by_op_[static_cast<size_t>(u.op())];
  if (candidates.empty()) return {};
  const DType type = u.dtype();
  OpSet source_ops;
  for (const UOp& source : u.sources()) source_ops = source_ops | source.op();
  for (const auto& [screen, number] : candidates) {
    if (!screen.types.contains(type) || !source_ops.contains_all(screen.needed_ops) ||
        (!u.sources().empty() && !u.source(0).is(screen.first_ops)) ||
        (screen.test != nullptr && !(*screen.test)(u))) {
      continue;
    }
    const Entry& entry = entries_[number];
    UOp result = Try(entry, u, context);
    if (!result) continue;
    if (const RuleTracer tracer = rule_tracer.load(std::memory_order_acquire)) {
      tracer({*entry.rule, u, result});
    }
    return {std::move(result), entry.rule.get()};
  }
  return {};
}

bool rule_internal::Register(const RuleTable& (*table)()) noexcept {
  StaticTables().push_back(table);
  return true;
}

std::vector<const RuleData*> AllRules() {
  std::set<const RuleData*> distinct;
  for (const auto table : StaticTables()) {
    for (const RuleTable::Entry& entry : table().entries()) distinct.insert(entry.rule.get());
  }
  std::vector<const RuleData*> rules(distinct.begin(), distinct.end());
  std::ranges::sort(rules, {}, &RuleData::name);
  return rules;
}

std::string RuleFiring::Change() const {
  constexpr size_t kMaxLength = 200;
  return absl::StrCat(uopd::ToString(before, kMaxLength), " -> ",
                      uopd::ToString(after, kMaxLength));
}

std::string RuleFiring::ToString() const { return absl::StrCat(rule.Label(), ": ", Change()); }

void SetRuleTracer(RuleTracer tracer) { rule_tracer.store(tracer, std::memory_order_release); }

}  // namespace uopd
