#ifndef UOPD_ENGINE_PATTERN_PATTERN_MATCHER_H_
#define UOPD_ENGINE_PATTERN_PATTERN_MATCHER_H_

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "engine/pattern/rule.h"

namespace uopd {

// Rules in order, indexed by the ops that they can match. It knows their context only as a `void*`;
// passes use it through ContextMatcher.
class RuleTable {
 public:
  struct Entry {
    std::shared_ptr<const RuleData> rule;
    std::vector<std::function<bool(void* context)>> conditions;
    std::vector<RewriteGuard> guards;
  };

  struct Firing {
    UOp result;  // Null if no rule fired.
    const RuleData* rule = nullptr;
  };

  void Add(Entry entry);
  const std::vector<Entry>& entries() const { return entries_; }
  // Aborts if no rule has that name.
  const Entry& Find(absl::string_view name) const;

  Firing Apply(const UOp& u, void* context) const;

 private:
  struct Candidate {
    Screen screen;
    uint32_t entry;
  };

  std::vector<Entry> entries_;
  std::array<std::vector<Candidate>, static_cast<size_t>(kLastOp) + 1> by_op_;
};

// An ordered list of rules. Thread-safe if their callbacks are.
template <typename Context>
class ContextMatcher {
 public:
  ContextMatcher() = default;
  explicit ContextMatcher(const std::vector<ContextRule<Context>>& rules) {
    for (const ContextRule<Context>& rule : rules) table_.Add({rule.data()});
  }
  ContextMatcher(std::initializer_list<ContextRule<Context>> rules)
      : ContextMatcher(std::vector<ContextRule<Context>>(rules)) {}

  // The first result other than `u` that a rule gives, trying each way in which each rule matches.
  // The result is not rewritten again; GraphRewrite does that.
  MaybeUOp Rewrite(const UOp& u, Context& context) const {
    UOp result = table_.Apply(u, const_cast<std::remove_const_t<Context>*>(&context)).result;
    return result ? MaybeUOp(std::move(result)) : std::nullopt;
  }
  MaybeUOp Rewrite(const UOp& u) const
    requires std::same_as<Context, NoContext>
  {
    NoContext none;
    return Rewrite(u, none);
  }

  // The rules of `first`, then those of `second`.
  template <typename Other>
    requires std::same_as<Other, Context> || std::same_as<Other, NoContext>
  friend ContextMatcher operator+(ContextMatcher first, const ContextMatcher<Other>& second) {
    for (const RuleTable::Entry& entry : second.table().entries()) first.table_.Add(entry);
    return first;
  }

  // The same rules, each of which declines where `guard` refuses its result.
  ContextMatcher Guarded(RewriteGuard guard) const {
    return Changed([&](RuleTable::Entry& entry) { entry.guards.push_back(guard); });
  }

  // The same rules, tried only in a context that passes `condition`.
  ContextMatcher When(bool (*condition)(const Context&)) const {
    return Changed([&](RuleTable::Entry& entry) {
      entry.conditions.emplace_back(
          [condition](void* context) { return condition(*static_cast<Context*>(context)); });
    });
  }

  // The rules with these names, which must exist, in the order given.
  ContextMatcher Only(std::initializer_list<absl::string_view> names) const {
    ContextMatcher chosen;
    for (const absl::string_view name : names) chosen.table_.Add(table_.Find(name));
    return chosen;
  }

  const RuleTable& table() const { return table_; }

 private:
  template <typename Change>
  ContextMatcher Changed(const Change& change) const {
    ContextMatcher changed;
    for (RuleTable::Entry entry : table_.entries()) {
      change(entry);
      changed.table_.Add(std::move(entry));
    }
    return changed;
  }

  RuleTable table_;
};

using PatternMatcher = ContextMatcher<NoContext>;

// The matcher that the function `Build` returns, built on first use and kept for the life of the
// process. Passes hold their rules this way, so that AllRules lists them.
template <auto Build>
const std::invoke_result_t<decltype(Build)>& StaticRules();

// Every rule of every StaticRules in the program, once each, in order of name.
std::vector<const RuleData*> AllRules();

// One rewrite. The nodes live only as long as the call that receives it.
struct RuleFiring {
  const RuleData& rule;
  const UOp& before;
  const UOp& after;

  // Such as "(a * 1) -> a".
  std::string Change() const;
  // Such as "mul_one (engine/symbolic/algebra.cc:40): (a * 1) -> a".
  std::string ToString() const;
};

// Calls `tracer` for each rule that fires from now on, on the thread where it fires. Null stops it.
using RuleTracer = void (*)(const RuleFiring& firing);
void SetRuleTracer(RuleTracer tracer);

namespace rule_internal {

bool Register(const RuleTable& (*table)()) noexcept;

// Initialized before main, whether or not the rules are ever used.
template <auto Build>
inline const bool kIsRegistered =
    Register([]() -> const RuleTable& { return StaticRules<Build>().table(); });

}  // namespace rule_internal

template <auto Build>
const std::invoke_result_t<decltype(Build)>& StaticRules() {
  static_cast<void>(rule_internal::kIsRegistered<Build>);
  static const auto* const kRules = new auto(Build());
  return *kRules;
}

}  // namespace uopd

#endif  // UOPD_ENGINE_PATTERN_PATTERN_MATCHER_H_
