#ifndef UOPD_ENGINE_PATTERN_MATCH_H_
#define UOPD_ENGINE_PATTERN_MATCH_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "engine/pattern/upat.h"

namespace uopd {

// What one match captured. It refers to the matched node, and must not outlive the handle that was
// matched.
class Bindings {
 public:
  // By position among the pattern's names. Null if unbound.
  const UOp& at(size_t position) const;
  // Null if unbound.
  const UOp& Find(absl::string_view name) const;
  bool Has(absl::string_view name) const { return static_cast<bool>(Find(name)); }
  // The name must be bound.
  const UOp& operator[](absl::string_view name) const;

  // Such as "{x=(a + 1), c=4}".
  std::string ToString() const;

 private:
  friend class CompiledPattern;
  using Captures = absl::InlinedVector<const UOp*, 8>;

  const std::vector<std::string>* names_ = nullptr;
  std::shared_ptr<const void> names_owner_;  // Only for those that Match returns.
  Captures captures_;
};

// A pattern with its names turned into positions, so that matching looks up no strings.
// Thread-safe.
class CompiledPattern {
 public:
  // Names take positions after `first_names`, in order of first appearance: a node's before its
  // sources'.
  explicit CompiledPattern(const UPat& pattern, std::vector<std::string> first_names = {});

  const std::vector<std::string>& names() const { return *names_; }

  // Calls `accept` on each distinct way to match until it returns true, and says whether it did.
  bool ForEachMatch(const UOp& u, absl::FunctionRef<bool(const Bindings&)> accept) const;
  std::vector<Bindings> AllMatches(const UOp& u) const;

 private:
  class Search;

  struct Node {
    const UPat::Fields* fields;
    std::vector<int> captures;
    std::vector<Node> alternatives;
    std::vector<Node> sources;
    std::vector<Node> gate;  // None or one.
  };

  Node Compile(const UPat& pattern);

  UPat pattern_;
  std::shared_ptr<std::vector<std::string>> names_;
  Node root_;
};

// Every distinct way in which `pattern` matches `u`.
std::vector<Bindings> Match(const UPat& pattern, const UOp& u);

}  // namespace uopd

#endif  // UOPD_ENGINE_PATTERN_MATCH_H_
