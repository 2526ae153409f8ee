#include "engine/loops/decompose/decompose.h"

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/loops/decompose/narrow_float.h"
#include "engine/loops/decompose/primitives.h"

namespace uopd {
namespace {

void CollectRoots(std::vector<Statement>& body, std::vector<UOp*>& roots) {
  std::vector<std::vector<Statement>*> pending = {&body};
  while (!pending.empty()) {
    std::vector<Statement>& statements = *pending.back();
    pending.pop_back();
    for (Statement& statement : statements) {
      if (statement.control) roots.push_back(&statement.control);
      for (UOp& store : statement.stores) roots.push_back(&store);
      pending.push_back(&statement.body);
    }
  }
}

// Rewrites expressions from the leaves up, once per node.
class Decomposer {
 public:
  explicit Decomposer(const NativeOps& native) : native_(native) {}

  void Run(const std::vector<UOp*>& roots);

  // The result for an operand of `user`, with the lanes of `user`.
  UOp Operand(const UOp& user, const UOp& operand) const {
    return Splat(Result(operand), user.dtype().lanes());
  }
  const UOp& Result(const UOp& node) const { return nodes_.at(node.id()).result; }
  bool CanFuse(const UOp& product) const {
    return native_.fma && nodes_.at(product.id()).uses == 1;
  }

 private:
  struct Entry {
    int uses = 0;
    UOp result;
  };

  // Counts the uses of each node, and appends the new ones to `order_`, each after its sources.
  void CountUses(const UOp& root) {
    absl::InlinedVector<std::pair<const UOp*, size_t>, 32> path;
    if (nodes_[root.id()].uses++ == 0) path.emplace_back(&root, 0);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next == node->sources().size()) {
        order_.push_back(*node);
        path.pop_back();
      } else if (const UOp& source = node->source(next++); nodes_[source.id()].uses++ == 0) {
        path.emplace_back(&source, 0);
      }
    }
  }

  const NativeOps native_;
  absl::flat_hash_map<const void*, Entry> nodes_;
  UOps order_;
};

// The rules that make one instruction of two nodes. Unlike an Expansion, each matches nodes as they
// were before the pass, because it needs to know their uses.
ContextMatcher<const Decomposer> FusionRules() {
  using Fusion = ContextRule<const Decomposer>;
  const auto sum = [](const UPat& term) {
    const auto is_wide_float = [](DType type) { return type.is_float() && !IsNarrowFloat(type); };
    return (pat::Var("x") + term).OfKind(is_wide_float).Named("sum");
  };
  const UPat y = pat::Var("y"), z = pat::Var("z");
  const UPat product = pat::Is(Op::kMul, {y, z});
  return {
      // x + -y and x + y * -1  ->  x - y
      Fusion("subtract_negation", sum(UPat::AnyOf({-y, product})),
             [](const Decomposer& pass, UOp sum, UOp x, UOp y, UOp z) -> MaybeUOp {
               const auto is_minus_one = [](const UOp& factor) {
                 return factor.is(Op::kConst) && ConstValue(factor).AsFloat() == -1;
               };
               if (z && !is_minus_one(pass.Result(z))) return std::nullopt;
               return pass.Operand(sum, x) - pass.Operand(sum, y);
             }),
      Fusion("fuse_multiply_add", sum(product.Named("product")),
             [](const Decomposer& pass, UOp sum, UOp x, UOp product, UOp y, UOp z) -> MaybeUOp {
               if (!pass.CanFuse(product)) return std::nullopt;
               return Mulacc(pass.Operand(sum, y), pass.Operand(sum, z), pass.Operand(sum, x));
             }),
  };
}

void Decomposer::Run(const std::vector<UOp*>& roots) {
  constexpr size_t kUsualNodes = 400;
  nodes_.reserve(kUsualNodes);
  order_.reserve(kUsualNodes);
  for (const UOp* root : roots) CountUses(*root);
  for (const UOp& node : order_) {
    MaybeUOp result = StaticRules<FusionRules>().Rewrite(node, *this);
    if (!result) {
      absl::InlinedVector<UOp, 4> operands;
      for (const UOp& source : node.sources()) operands.push_back(Result(source));
      result = ToPrimitives(node.WithSources(operands), native_);
    }
    nodes_[node.id()].result = *std::move(result);
  }
  for (UOp* root : roots) *root = Result(*root);
}

}  // namespace

LoopNest Decompose(LoopNest nest, const NativeOps& native) {
  std::vector<UOp*> roots;
  CollectRoots(nest.body, roots);
  Decomposer(native).Run(roots);
  return nest;
}

}  // namespace uopd
