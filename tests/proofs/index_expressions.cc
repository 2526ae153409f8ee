#include "tests/proofs/index_expressions.h"

#include <limits>

#include "engine/ir/build.h"

namespace uopd::proofs {

IndexExpressions::IndexExpressions(uint64_t seed) : draws_(seed), wraps_(seed % 4 == 0) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  for (int i = 0; i < 3; ++i) atoms_.push_back(Range(Small() + draws_.Between(0, 1), i));
  const int64_t min = draws_.Between(-40, 5);
  atoms_.push_back(DefineVar("a", min, min + draws_.Between(0, 80)));
  atoms_.push_back(DefineVar("n", 1, Small()));
  atoms_.push_back(Range(atoms_.back(), 3));
  if (!wraps_) return;
  const int64_t edge = draws_.Pick<int64_t>({kMax - 20, -kMax - 1, kMax / 2, kMax / 6});
  atoms_.insert(atoms_.end(), 2, DefineVar("far", edge, edge + 20));
  atoms_.push_back(DefineVar("any", -kMax - 1, kMax));
}

int64_t IndexExpressions::Small() {
  return draws_.Pick({2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 24, 32});
}

int64_t IndexExpressions::Constant() {
  const bool is_huge = wraps_ && draws_.Percent(15);
  const int64_t size = is_huge ? (int64_t{1} << draws_.Pick({31, 32, 61, 62})) : Small();
  return draws_.Percent(15) ? -size : size;
}

UOp IndexExpressions::Condition(int depth) {
  const UOp x = Expression(depth);
  const UOp less = Lt(x, draws_.Percent(60) ? IndexConst(Constant()) : Expression(0));
  return draws_.Percent(30) ? less & Lt(-1, x) : less;
}

UOp IndexExpressions::Expression(int depth) {
  if (depth == 0) return draws_.Pick(atoms_);
  const UOp x = Expression(depth - 1);
  const int64_t c = draws_.Percent(3) ? draws_.Between(-1, 1) : Constant();
  switch (draws_.Below(16)) {
    case 0:
    case 1:
    case 2:
      return x * c + Expression(draws_.Percent(50) ? 0 : depth - 1);
    case 3:
      return x + c;
    case 4:
      return x - Expression(depth - 1);
    case 5:
    case 6:
    case 7:
      return Div(x, c);
    case 8:
    case 9:
    case 10:
      return Mod(x, c);
    case 11:
      return Mod(x, c) + (draws_.Percent(50) ? Div(x, c) : Mod(Div(x, c), Small())) * c;
    case 12:
      return Alu(draws_.Pick({Op::kTruncdiv, Op::kTruncmod}), {x, IndexConst(c)});
    case 13:
      return draws_.Percent(50) ? Max(x, Expression(0)) : Where(Condition(0), x, Expression(0));
    case 14: {
      const DType type = draws_.Pick({dtypes::kInt8, dtypes::kUInt8, dtypes::kInt32});
      return Cast(Cast(x, type) * Small() + Constant(), dtypes::kIndex);
    }
    default:
      return depth == 1 ? Alu(draws_.Pick({Op::kMul, Op::kDiv, Op::kMod}), {x, atoms_[4]})
                        : Alu(Op::kNeg, {x});
  }
}

}  // namespace uopd::proofs
