#include "engine/pattern/match.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/print.h"

namespace uopd {

const UOp& Bindings::at(size_t position) const {
  static const UOp* const kUnbound = new UOp;
  return position < captures_.size() && captures_[position] != nullptr ? *captures_[position]
                                                                       : *kUnbound;
}

const UOp& Bindings::Find(absl::string_view name) const {
  return at(std::find(names_->begin(), names_->end(), name) - names_->begin());
}

const UOp& Bindings::operator[](absl::string_view name) const {
  if (!Has(name)) {
    std::cerr << "the pattern did not capture \"" << name << "\"\n";
    std::abort();
  }
  return Find(name);
}

std::string Bindings::ToString() const {
  std::string text;
  for (size_t i = 0; i < captures_.size(); ++i) {
    if (!at(i)) continue;
    absl::StrAppend(&text, text.empty() ? "" : ", ", (*names_)[i], "=", uopd::ToString(at(i), 200));
  }
  return absl::StrCat("{", text, "}");
}

// A backtracking search. Each step calls `next` once for each way in which its part matches, with
// that way's captures in place, and stops when `next` returns true. The stack grows with the
// pattern, never with the graph.
class CompiledPattern::Search {
 public:
  using Captures = Bindings::Captures;
  using Next = absl::FunctionRef<bool()>;

  explicit Search(Captures& captures) : captures_(captures) {}

  bool Visit(const Node& node, const UOp& u, Next next) {
    if (!u.is(node.fields->ops)) return false;
    for (const auto& test : node.fields->tests) {
      if (!test(u)) return false;
    }
    return Capture(node, u, 0, next);
  }

  // Adds the current captures to `sets`, unless it has them.
  template <typename Sets>
  bool RememberIn(Sets& sets) const {
    const auto same_node = [](const UOp* a, const UOp* b) { return a && b ? *a == *b : a == b; };
    for (const Captures& set : sets) {
      if (std::equal(set.begin(), set.end(), captures_.begin(), same_node)) return false;
    }
    sets.push_back(captures_);
    return true;
  }

 private:
  using Sources = UPat::Fields::Sources;

  bool Capture(const Node& node, const UOp& u, size_t i, Next next) {
    if (i == node.captures.size()) return Alternatives(node, u, next);
    const int position = node.captures[i];
    if (captures_[position] != nullptr) {
      return *captures_[position] == u && Capture(node, u, i + 1, next);
    }
    captures_[position] = &u;
    const bool done = Capture(node, u, i + 1, next);
    captures_[position] = nullptr;
    return done;
  }

  bool Alternatives(const Node& node, const UOp& u, Next next) {
    if (node.alternatives.empty()) return Gate(node, u, next);
    return std::ranges::any_of(node.alternatives, [&](const Node& alternative) {
      return Visit(alternative, u, [&] { return Gate(node, u, next); });
    });
  }

  bool Gate(const Node& node, const UOp& u, Next next) {
    if (node.gate.empty()) return AllSources(node, u.sources(), next);
    return IndexHasGate(u) && Visit(node.gate[0], u.sources().back(),
                                    [&] { return AllSources(node, u.sources(), next); });
  }

  bool AllSources(const Node& node, UOpSpan sources, Next next) {
    const size_t count = node.sources.size();
    switch (node.fields->source_kind) {
      case Sources::kAny:
        return next();
      case Sources::kFixed:
        return sources.size() == count && InOrder(node.sources, sources, next);
      case Sources::kPrefix:
        return sources.size() >= count && InOrder(node.sources, sources, next);
      case Sources::kPerms:
        return sources.size() == count && InAnyOrder(node.sources, sources, 0, next);
      case Sources::kRepeat:
        return Each(node.sources[0], sources, next);
    }
    return false;
  }

  bool InOrder(absl::Span<const Node> nodes, UOpSpan sources, Next next) {
    if (nodes.empty()) return next();
    return Visit(nodes[0], sources[0],
                 [&] { return InOrder(nodes.subspan(1), sources.subspan(1), next); });
  }

  bool InAnyOrder(absl::Span<const Node> nodes, UOpSpan sources, uint64_t used, Next next) {
    if (nodes.empty()) return next();
    for (size_t i = 0; i < sources.size(); ++i) {
      const uint64_t bit = uint64_t{1} << i;
      if ((used & bit) == 0 && Visit(nodes[0], sources[i], [&] {
            return InAnyOrder(nodes.subspan(1), sources, used | bit, next);
          })) {
        return true;
      }
    }
    return false;
  }

  // There may be any number of sources, so this carries the surviving captures along a loop.
  bool Each(const Node& node, UOpSpan sources, Next next) {
    const Captures before = captures_;
    std::vector<Captures> sets = {before};
    for (const UOp& source : sources) {
      for (const Captures& set : std::exchange(sets, {})) {
        captures_ = set;
        Visit(node, source, [&] {
          RememberIn(sets);
          return false;
        });
      }
    }
    const bool done = std::ranges::any_of(sets, [&](const Captures& set) {
      captures_ = set;
      return next();
    });
    captures_ = before;
    return done;
  }

  Captures& captures_;
};

CompiledPattern::CompiledPattern(const UPat& pattern, std::vector<std::string> first_names)
    : pattern_(pattern),
      names_(std::make_shared<std::vector<std::string>>(std::move(first_names))),
      root_(Compile(pattern_)) {}

CompiledPattern::Node CompiledPattern::Compile(const UPat& pattern) {
  const UPat::Fields& fields = pattern.fields();
  Node node = {&fields};
  for (const std::string& name : fields.names) {
    node.captures.push_back(static_cast<int>(std::ranges::find(*names_, name) - names_->begin()));
    if (node.captures.back() == std::ssize(*names_)) names_->push_back(name);
  }
  for (const UPat& p : fields.alternatives) node.alternatives.push_back(Compile(p));
  for (const UPat& p : fields.sources) node.sources.push_back(Compile(p));
  if (fields.gate) node.gate.push_back(Compile(*fields.gate));
  return node;
}

bool CompiledPattern::ForEachMatch(const UOp& u,
                                   absl::FunctionRef<bool(const Bindings&)> accept) const {
  Bindings bindings;
  bindings.names_ = names_.get();
  bindings.captures_.resize(names_->size());
  Search search(bindings.captures_);
  absl::InlinedVector<Bindings::Captures, 2> offered;
  return search.Visit(root_, u, [&] { return search.RememberIn(offered) && accept(bindings); });
}

std::vector<Bindings> CompiledPattern::AllMatches(const UOp& u) const {
  std::vector<Bindings> matches;
  ForEachMatch(u, [&](const Bindings& bindings) {
    matches.push_back(bindings);
    matches.back().names_owner_ = names_;
    return false;
  });
  return matches;
}

std::vector<Bindings> Match(const UPat& pattern, const UOp& u) {
  return CompiledPattern(pattern).AllMatches(u);
}

}  // namespace uopd
