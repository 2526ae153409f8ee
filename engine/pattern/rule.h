#ifndef UOPD_ENGINE_PATTERN_RULE_H_
#define UOPD_ENGINE_PATTERN_RULE_H_

#include <functional>
#include <memory>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>

#include "engine/pattern/match.h"
#include "engine/pattern/upat.h"

namespace uopd {

// A condition that a rule's result must meet, or else the rule declines.
using RewriteGuard = bool (*)(const UOp& before, const UOp& after);

// Conditions that every match of a pattern meets, and that take a few instructions to test. They
// turn most nodes away before the pattern itself is tried.
struct Screen {
  TypeSet types;
  OpSet needed_ops;  // Each is the op of some source.
  OpSet first_ops;   // One is the op of the first source, if there is one.
  // The pattern's first test, if it says nothing about sources. Null otherwise.
  const NodePat* test = nullptr;
};

// A rule with the type of its context erased.
struct RuleData {
  // Returns null to decline.
  using Callback = std::function<UOp(void* context, const Bindings&)>;

  // Such as "mul_one (engine/symbolic/algebra.cc:40)".
  std::string Label() const;

  std::string name;
  SourceLocation location;
  Screen screen;
  CompiledPattern pattern;
  Callback callback;
};

namespace rule_internal {

inline constexpr int kTakesBindings = -1;
inline constexpr int kMaxPositional = 8;

// How many arguments of type `Each` F takes after `First...`; kTakesBindings if no number fits.
template <typename F, typename Each, typename... First>
constexpr int Arity() {
  if constexpr (std::is_invocable_v<const F&, First...>) {
    return 0;
  } else if constexpr (sizeof...(First) > kMaxPositional) {
    return kTakesBindings;
  } else {
    constexpr int kRest = Arity<F, Each, First..., Each>();
    return kRest == kTakesBindings ? kRest : kRest + 1;
  }
}

inline UOp OrNull(UOp result) { return result; }
inline UOp OrNull(MaybeUOp result) { return result ? *std::move(result) : UOp(); }

// Aborts unless `arity` is kTakesBindings or the number of the pattern's names.
std::shared_ptr<const RuleData> MakeRule(std::string name, const UPat& pattern,
                                         std::vector<std::string> first_names, int arity,
                                         RuleData::Callback callback, std::source_location where);

}  // namespace rule_internal

// A named pattern with what to replace a match by. The callback returns a UOp, or a MaybeUOp that
// is empty to decline. It takes either `const Bindings&` or one UOp for each of the pattern's
// names, in order of first appearance; in a ContextRule, it may take `Context&` before them.
template <typename Context>
class ContextRule {
 public:
  template <typename F>
  ContextRule(std::string name, const UPat& pattern, F callback,
              std::source_location where = std::source_location::current())
      : data_(rule_internal::MakeRule(std::move(name), pattern, {}, kArity<F>,
                                      Erase(std::move(callback)), where)) {}

  // `build` takes fresh variables and returns the pattern; `callback` takes what they captured.
  template <typename Build, typename F>
    requires(rule_internal::Arity<Build, UPat>() > 0)
  ContextRule(std::string name, Build build, F callback,
              std::source_location where = std::source_location::current()) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      std::vector<std::string> names = {("#" + std::to_string(I))...};
      const UPat pattern = build(pat::Var(names[I])...);
      data_ = rule_internal::MakeRule(std::move(name), pattern, std::move(names), kArity<F>,
                                      Erase(std::move(callback)), where);
    }(std::make_index_sequence<rule_internal::Arity<Build, UPat>()>());
  }

  const std::shared_ptr<const RuleData>& data() const { return data_; }

 private:
  template <typename F>
  static constexpr bool kTakesContext =
      std::is_invocable_v<const F&, Context&, const Bindings&> ||
      rule_internal::Arity<F, const UOp&, Context&>() != rule_internal::kTakesBindings;

  template <typename F>
  static constexpr int kArity = kTakesContext<F> ? rule_internal::Arity<F, const UOp&, Context&>()
                                                 : rule_internal::Arity<F, const UOp&>();

  template <typename F>
  static RuleData::Callback Erase(F callback) {
    return [callback = std::move(callback)](void* context, const Bindings& bindings) {
      const auto call = [&](const auto&... captures) {
        if constexpr (kTakesContext<F>) {
          return rule_internal::OrNull(callback(*static_cast<Context*>(context), captures...));
        } else {
          return rule_internal::OrNull(callback(captures...));
        }
      };
      if constexpr (kArity<F> == rule_internal::kTakesBindings) {
        return call(bindings);
      } else {
        return [&]<size_t... I>(std::index_sequence<I...>) {
          return call(bindings.at(I)...);
        }(std::make_index_sequence<kArity<F>>());
      }
    };
  }

  std::shared_ptr<const RuleData> data_;
};

struct NoContext {};
using Rule = ContextRule<NoContext>;

}  // namespace uopd

#endif  // UOPD_ENGINE_PATTERN_RULE_H_
