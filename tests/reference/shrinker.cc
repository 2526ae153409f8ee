#include "tests/reference/shrinker.h"

#include <algorithm>
#include <utility>

#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "tests/reference/interpreter.h"

namespace uopd::reference {
namespace {

size_t Weight(const Example& example) {
  return CollectNodes(example.graph, [](const UOp& u) { return !u.is(Op::kConst); }).size();
}

// Null if some user can't take the replacement.
UOp Replaced(const UOp& root, const UOp& from, const UOp& to) {
  bool is_valid = true;
  UOp result = Transform(
      root, [&](const UOp& u) { return u == from ? to : UOp(); },
      [&](const UOp& u, UOpSpan sources) {
        const std::optional<DType> type =
            u.is(Op::kAfter) ? std::nullopt : std::optional(u.dtype());
        absl::StatusOr<UOp> rebuilt = TryMake(u.op(), type, sources, u.arg());
        is_valid &= rebuilt.ok();
        return rebuilt.value_or(u);
      });
  return is_valid ? result : UOp();
}

class Shrinker {
 public:
  Shrinker(Example example, absl::FunctionRef<bool(const Example&)> fails)
      : best_(std::move(example)), fails_(fails) {}

  Example Run() && {
    while (DropAnEffect() || ShrinkANode()) {
    }
    return std::move(best_);
  }

 private:
  bool Try(Example candidate, UOp graph) {
    if (!graph || !tried_.insert(graph).second) return false;
    candidate.graph = std::move(graph);
    if (Weight(candidate) >= Weight(best_) || !VerifyGraph(candidate.graph, Stage::kTensor).ok() ||
        !fails_(candidate)) {
      return false;
    }
    best_ = std::move(candidate);
    return true;
  }

  bool DropAnEffect() {
    const UOps effects(best_.graph.sources().begin(), best_.graph.sources().end());
    for (int64_t i = 0; i < std::ssize(effects); ++i) {
      UOps rest = effects;
      rest.erase(rest.begin() + i);
      if (!rest.empty() && Try(best_, Sink(rest))) return true;
    }
    return false;
  }

  bool ShrinkANode() {
    const absl::StatusOr<Interpretation> known = Interpret(best_);
    if (!known.ok()) return false;
    UOps nodes = CollectNodes(best_.graph, [&](const UOp& u) {
      return known->values.contains(u) && !u.dtype().is_void() &&
             u.reaches(Op::kParam | ops::kMovement);
    });
    for (const UOp& u : nodes) {
      if (ConstantShape(u.shape()) && MakeOutput(u)) return true;
    }
    std::ranges::reverse(nodes);
    return std::ranges::any_of(nodes, [&](const UOp& u) {
      return (ConstantShape(u.shape()) && MakeInput(u, known->values.at(u))) || Bypass(u);
    });
  }

  bool MakeOutput(const UOp& u) {
    Example candidate = best_;
    const UOp buffer = candidate.Output(u.dtype().base(), *MaxElementCount(u.shape()));
    return Try(std::move(candidate), Sink({Assign(Reshape(buffer, u.shape()), u)}));
  }

  bool MakeInput(const UOp& u, const Estimates& estimates) {
    Scalars values;
    for (const Estimate& estimate : estimates) values.push_back(estimate.value);
    Example candidate = best_;
    const UOp buffer = candidate.Input(u.dtype().base(), std::move(values));
    return Try(std::move(candidate), Replaced(best_.graph, u, Reshape(buffer, u.shape())));
  }

  bool Bypass(const UOp& u) {
    return std::ranges::any_of(u.sources(), [&](const UOp& source) {
      return source.dtype().base() == u.dtype().base() && source.shape() == u.shape() &&
             Try(best_, Replaced(best_.graph, u, source));
    });
  }

  Example best_;
  absl::FunctionRef<bool(const Example&)> fails_;
  UOpSet tried_;
};

}  // namespace

Example ShrinkExample(Example example, absl::FunctionRef<bool(const Example&)> fails) {
  return Shrinker(std::move(example), fails).Run();
}

}  // namespace uopd::reference
