#include "engine/kernel/size_formula.h"

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/symbolic/node_memo.h"

namespace uopd {
namespace {

using Step = SizeStep::Op;

constexpr size_t kMostSteps = 256;

// Empty if a part is, or if the whole would be too long.
SizeFormula Joined(std::initializer_list<SizeFormula> parts) {
  SizeFormula whole;
  for (const SizeFormula& part : parts) {
    if (part.empty() || whole.size() + part.size() > kMostSteps) return {};
    whole.insert(whole.end(), part.begin(), part.end());
  }
  return whole;
}

SizeFormula Only(Step op, int64_t value = 0) { return {{op, value}}; }

SizeFormula Negated(const SizeFormula& x) {
  return Joined({x, Only(Step::kConstant, -1), Only(Step::kMul)});
}

// Empty if the node has no formula.
SizeFormula FromSources(const UOp& node, const NodeMemo<SizeFormula>& formulas) {
  if (const std::optional<int64_t> value = ConstInt(node)) return Only(Step::kConstant, *value);
  if (node.is(Op::kDefineVar) && node.dtype().is_int()) {
    return Only(Step::kVariable, node.arg_as<VarArg>().slot);
  }
  // Arithmetic in a narrower type may wrap.
  if (node.dtype() != dtypes::kIndex) return {};
  const auto source = [&](int i) { return formulas.at(node.source(i)); };
  const auto both = [&](Step op) { return Joined({source(0), source(1), Only(op)}); };
  switch (node.op()) {
    case Op::kCast:
      return source(0);
    case Op::kNeg:
      return Negated(source(0));
    case Op::kAdd:
      return both(Step::kAdd);
    case Op::kSub:
      return Joined({source(0), Negated(source(1)), Only(Step::kAdd)});
    case Op::kMul:
      return both(Step::kMul);
    case Op::kMax:
      return both(Step::kMax);
    case Op::kDiv:
      return both(Step::kDiv);
    case Op::kMod:
      if (node.source(1).vmin() < 1) return {};
      return Joined({source(0), Negated(Joined({both(Step::kDiv), source(1), Only(Step::kMul)})),
                     Only(Step::kAdd)});
    default:
      return {};
  }
}

}  // namespace

std::optional<SizeFormula> FormulaOf(const UOp& size) {
  NodeMemo<SizeFormula> formulas;
  SizeFormula formula =
      formulas.Get(size, [&](const UOp& node) { return FromSources(node, formulas); });
  return formula.empty() ? std::nullopt : std::optional(std::move(formula));
}

}  // namespace uopd
