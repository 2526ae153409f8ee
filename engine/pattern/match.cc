#include "engine/pattern/match.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/print.h"

namespace uopd {
namespace {

using Captures = Bindings::Captures;
using Sources = UPat::Fields::Sources;

constexpr size_t kMaxSteps = 32;
constexpr size_t kMaxVariants = 1024;

// Where a step finds its node: at a source of an earlier step's node.
struct Place {
  static constexpr int kItself = -1;
  static constexpr int kLastSource = -2;

  int step = 0;  // The first step's refers to the root.
  int source = kItself;
};

// The cheap checks of one node.
struct Step {
  OpSet ops = ops::kAll;
  TypeSet types = TypeSet::All();
  Place place;
  uint32_t min_sources = 0;
  uint32_t max_sources = std::numeric_limits<uint32_t>::max();
  int capture = -1;
};

// A pattern with every choice made. The tests run after all the steps have passed.
struct Variant {
  struct Test {
    int step;
    const NodePat* passes;
  };
  struct Repeat {
    int step;
    std::vector<Variant> each;
  };

  absl::InlinedVector<Step, 4> steps;
  absl::InlinedVector<Test, 2> tests;
  std::vector<Repeat> repeats;
};

void Require(bool holds, const char* complaint) {
  if (holds) return;
  std::cerr << "a pattern has " << complaint << "\n";
  std::abort();
}

void CollectNames(const UPat& pattern, std::vector<std::string>& names) {
  const UPat::Fields& fields = pattern.fields();
  for (const std::string& name : fields.names) {
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  for (const UPat& alternative : fields.alternatives) CollectNames(alternative, names);
  for (const UPat& source : fields.sources) CollectNames(source, names);
  if (fields.gate) CollectNames(*fields.gate, names);
}

// Lists a pattern's variants, with the choices nearest its root varying slowest.
class VariantLister {
 public:
  static std::vector<Variant> List(const UPat& pattern, const std::vector<std::string>& names) {
    VariantLister lister(names);
    lister.Complete({}, {{&pattern, {}}});
    return std::move(lister.variants_);
  }

 private:
  struct Part {
    const UPat* pattern;
    Place place;
  };
  using Parts = absl::InlinedVector<Part, 8>;

  explicit VariantLister(const std::vector<std::string>& names) : names_(names) {}

  // Adds every variant that continues `variant` with the parts in `pending`, the last one first.
  void Complete(Variant variant, Parts pending) {
    if (pending.empty()) {
      Require(variant.steps.size() <= kMaxSteps, "too many nodes");
      Require(variants_.size() < kMaxVariants, "too many combinations of choices");
      variants_.push_back(std::move(variant));
      return;
    }
    const UPat::Fields& fields = pending.back().pattern->fields();
    const int step = AddNode(fields, pending.back().place, variant);
    pending.pop_back();
    if (fields.sources.empty() && fields.alternatives.empty() && !fields.gate) {
      return Complete(std::move(variant), std::move(pending));
    }
    absl::InlinedVector<int, 4> order(
        fields.source_kind == Sources::kRepeat ? 0 : fields.sources.size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t choice = 0; choice < std::max<size_t>(fields.alternatives.size(), 1); ++choice) {
      do {
        Parts parts = pending;
        for (size_t i = order.size(); i-- > 0;) {
          parts.push_back({&fields.sources[i], {step, order[i]}});
        }
        if (fields.gate) parts.push_back({&*fields.gate, {step, Place::kLastSource}});
        if (!fields.alternatives.empty()) parts.push_back({&fields.alternatives[choice], {step}});
        Complete(variant, std::move(parts));
      } while (fields.source_kind == Sources::kPerms &&
               std::next_permutation(order.begin(), order.end()));
    }
  }

  // Adds the checks of one node, without its sources, and returns the number of its step.
  int AddNode(const UPat::Fields& fields, Place place, Variant& variant) const {
    const auto number = static_cast<int>(variant.steps.size());
    Step& step = variant.steps.emplace_back(Step{fields.ops, fields.types, place});
    if (fields.source_kind == Sources::kRepeat) {
      variant.repeats.push_back({number, List(fields.sources[0], names_)});
    } else if (fields.source_kind != Sources::kAny) {
      step.min_sources = static_cast<uint32_t>(fields.sources.size());
      if (fields.source_kind != Sources::kPrefix) step.max_sources = step.min_sources;
    }
    for (const std::string& name : fields.names) {
      if (variant.steps.back().capture >= 0) variant.steps.push_back({.place = {number}});
      variant.steps.back().capture =
          static_cast<int>(std::ranges::find(names_, name) - names_.begin());
    }
    for (const NodePat& test : fields.tests) variant.tests.push_back({number, &test});
    return number;
  }

  const std::vector<std::string>& names_;
  std::vector<Variant> variants_;
};

// Sets of captures that differ in at least one node.
class DistinctCaptures {
 public:
  bool contains(const Captures& captures) const {
    const auto same_node = [](const UOp* a, const UOp* b) { return a && b ? *a == *b : a == b; };
    return std::ranges::any_of(
        sets_, [&](const Captures& set) { return std::ranges::equal(set, captures, same_node); });
  }
  void insert(const Captures& captures) {
    if (!contains(captures)) sets_.push_back(captures);
  }
  auto begin() const { return sets_.begin(); }
  auto end() const { return sets_.end(); }

 private:
  absl::InlinedVector<Captures, 4> sets_;
};

// The node that each step of a variant checked.
using Nodes = std::array<const UOp*, kMaxSteps>;

// Runs a variant's steps and tests, and adds to `captures`.
inline bool Passes(const Variant& variant, const UOp& root, Nodes& nodes, Captures& captures) {
  nodes[0] = &root;
  size_t count = 0;
  for (const Step& step : variant.steps) {
    const UOp* node = nodes[step.place.step];
    if (step.place.source >= 0) {
      node = &node->source(step.place.source);
    } else if (step.place.source == Place::kLastSource) {
      node = &node->sources().back();
    }
    const size_t sources = node->sources().size();
    if (!node->is(step.ops) || !step.types.contains(node->dtype()) || sources < step.min_sources ||
        sources > step.max_sources) {
      return false;
    }
    if (step.capture >= 0) {
      const UOp*& captured = captures[step.capture];
      if (captured != nullptr && *captured != *node) return false;
      captured = node;
    }
    nodes[count++] = node;
  }
  return std::ranges::all_of(
      variant.tests, [&](const Variant::Test& test) { return (*test.passes)(*nodes[test.step]); });
}

// The ways to extend `captures` so that the Repeats of a variant that has passed match too.
DistinctCaptures MatchRepeats(const Variant& variant, const Nodes& nodes,
                              const Captures& captures) {
  DistinctCaptures survivors;
  survivors.insert(captures);
  for (const Variant::Repeat& repeat : variant.repeats) {
    for (const UOp& source : nodes[repeat.step]->sources()) {
      for (const Captures& before : std::exchange(survivors, {})) {
        for (const Variant& each : repeat.each) {
          Nodes inner;  // NOLINT(cppcoreguidelines-pro-type-member-init): Passes fills it.
          Captures after = before;
          if (!Passes(each, source, inner, after)) continue;
          for (const Captures& way : MatchRepeats(each, inner, after)) survivors.insert(way);
        }
      }
    }
  }
  return survivors;
}

}  // namespace

const UOp& Bindings::Unbound() {
  static const UOp* const kUnbound = new UOp;
  return *kUnbound;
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
  for (size_t i = 0; i < names_->size(); ++i) {
    if (!at(i)) continue;
    absl::StrAppend(&text, text.empty() ? "" : ", ", (*names_)[i], "=", uopd::ToString(at(i), 200));
  }
  return absl::StrCat("{", text, "}");
}

struct CompiledPattern::Variants {
  std::vector<Variant> list;  // Points into `pattern_`.
};

CompiledPattern::CompiledPattern(const UPat& pattern, std::vector<std::string> first_names)
    : pattern_(pattern),
      names_(std::make_shared<std::vector<std::string>>(std::move(first_names))) {
  CollectNames(pattern_, *names_);
  Require(names_->size() <= Bindings::kMaxNames, "too many names");
  variants_ = std::make_shared<const Variants>(Variants{VariantLister::List(pattern_, *names_)});
}

bool CompiledPattern::ForEachMatch(const UOp& u,
                                   absl::FunctionRef<bool(const Bindings&)> accept) const {
  Bindings bindings;
  bindings.names_ = names_.get();
  DistinctCaptures declined;
  Nodes nodes;  // NOLINT(cppcoreguidelines-pro-type-member-init): Passes fills it.
  for (const Variant& variant : variants_->list) {
    bindings.captures_ = {};
    if (!Passes(variant, u, nodes, bindings.captures_)) continue;
    if (variant.repeats.empty()) {
      if (declined.contains(bindings.captures_)) continue;
      if (accept(bindings)) return true;
      if (&variant != &variants_->list.back()) declined.insert(bindings.captures_);
      continue;
    }
    for (const Captures& way : MatchRepeats(variant, nodes, bindings.captures_)) {
      bindings.captures_ = way;
      if (!declined.contains(way) && accept(bindings)) return true;
      declined.insert(way);
    }
  }
  return false;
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
