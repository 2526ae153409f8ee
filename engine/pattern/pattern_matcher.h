#ifndef UOPD_ENGINE_PATTERN_PATTERN_MATCHER_H_
#define UOPD_ENGINE_PATTERN_PATTERN_MATCHER_H_

#include <array>
#include <concepts>
#include <memory>
#include <string>
#include <vector>

#include "engine/pattern/rule.h"

namespace uopd {

// Rules in order, indexed by the ops that they can match. ContextMatcher is its typed face.
class RuleTable {
 public:
  struct Firing {
    UOp result;  // Null if no rule fired.
    const RuleData* rule = nullptr;
  };

  void Add(std::shared_ptr<const RuleData> rule, std::vector<RewriteGuard> guards = {});
  // `guard`, if given, joins each rule's guards.
  void Append(const RuleTable& other, RewriteGuard guard = nullptr);

  Firing Apply(const UOp& u, void* context) const;

 private:
  struct Entry {
    std::shared_ptr<const RuleData> rule;
    std::vector<RewriteGuard> guards;
  };

  std::vector<Entry> entries_;
  std::array<std::vector<uint32_t>, static_cast<size_t>(kLastOp) + 1> by_op_;
};

// An ordered list of rules. Thread-safe if their callbacks are.
template <typename Context>
class ContextMatcher {
 public:
  ContextMatcher() = default;
  explicit ContextMatcher(const std::vector<ContextRule<Context>>& rules) {
    for (const ContextRule<Context>& rule : rules) table_.Add(rule.data());
  }
  ContextMatcher(std::initializer_list<ContextRule<Context>> rules)
      : ContextMatcher(std::vector<ContextRule<Context>>(rules)) {}

  // The first result other than `u` that a rule gives, trying each way in which each rule matches.
  MaybeUOp Rewrite(const UOp& u, Context& context) const {
    UOp result = table_.Apply(u, &context).result;
    return result ? MaybeUOp(std::move(result)) : std::nullopt;
  }
  MaybeUOp Rewrite(const UOp& u) const
    requires std::same_as<Context, NoContext>
  {
    NoContext none;
    return Rewrite(u, none);
  }

  // These rules, then `other`'s.
  template <typename Other>
    requires std::same_as<Other, Context> || std::same_as<Other, NoContext>
  ContextMatcher operator+(const ContextMatcher<Other>& other) const {
    ContextMatcher sum = *this;
    sum.table_.Append(other.table());
    return sum;
  }

  // The same rules, each of which declines where `guard` refuses its result.
  ContextMatcher Guarded(RewriteGuard guard) const {
    ContextMatcher guarded;
    guarded.table_.Append(table_, guard);
    return guarded;
  }

  const RuleTable& table() const { return table_; }

 private:
  RuleTable table_;
};

using PatternMatcher = ContextMatcher<NoContext>;

// Gives `tracer` a line for each rule that fires from now on, in any thread: its name, its place,
// and the node before and after. Null stops it.
using RuleTracer = void (*)(const std::string& line);
void SetRuleTracer(RuleTracer tracer);

}  // namespace uopd

#endif  // UOPD_ENGINE_PATTERN_PATTERN_MATCHER_H_
