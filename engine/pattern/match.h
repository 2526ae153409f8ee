#ifndef UOPD_ENGINE_PATTERN_MATCH_H_
#define UOPD_ENGINE_PATTERN_MATCH_H_

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "engine/pattern/upat.h"

namespace uopd {

// The nodes that one match captured. It points into the matched graph, and must not outlive the
// handle that was matched.
class Bindings {
 public:
  static constexpr size_t kMaxNames = 12;
  using Captures = std::array<const UOp*, kMaxNames>;

  // By position among the pattern's names. Null if unbound.
  const UOp& at(size_t position) const {
    return position < kMaxNames && captures_[position] != nullptr ? *captures_[position]
                                                                  : Unbound();
  }
  // Null if unbound.
  const UOp& Find(absl::string_view name) const;
  bool Has(absl::string_view name) const { return static_cast<bool>(Find(name)); }
  // The name must be bound.
  const UOp& operator[](absl::string_view name) const;

  // Such as "{x=(a + 1), c=4}".
  std::string ToString() const;

 private:
  friend class CompiledPattern;

  static const UOp& Unbound();

  const std::vector<std::string>* names_ = nullptr;
  std::shared_ptr<const void> names_owner_;  // Set only in the results of AllMatches.
  Captures captures_ = {};
};

// A pattern prepared for matching. Each choice in it (of an alternative, or of an order of sources)
// is multiplied out, which leaves flat lists of checks: matching neither backtracks nor looks up a
// name, and allocates only under Repeat. Thread-safe.
//
// The constructor aborts if the pattern has more than Bindings::kMaxNames names, 32 nodes or 1,024
// combinations of choices.
class CompiledPattern {
 public:
  // Names take positions after `first_names`, in order of first appearance: a node's before its
  // sources'.
  explicit CompiledPattern(const UPat& pattern, std::vector<std::string> first_names = {});

  const UPat& source() const { return pattern_; }
  const std::vector<std::string>& names() const { return *names_; }

  // Calls `accept` on each distinct way to match until it returns true, and says whether it did.
  bool ForEachMatch(const UOp& u, absl::FunctionRef<bool(const Bindings&)> accept) const;
  std::vector<Bindings> AllMatches(const UOp& u) const;

 private:
  struct Variants;

  UPat pattern_;
  std::shared_ptr<std::vector<std::string>> names_;
  std::shared_ptr<const Variants> variants_;
};

// Every distinct way in which `pattern` matches `u`.
std::vector<Bindings> Match(const UPat& pattern, const UOp& u);

}  // namespace uopd

#endif  // UOPD_ENGINE_PATTERN_MATCH_H_
