// The prover must refute what is false, or its proofs would mean nothing.

#include "tests/proofs/prover.h"

#include <limits>

#include "engine/ir/build.h"
#include "gtest/gtest.h"

namespace uopd::proofs {
namespace {

using enum Verdict::Kind;

UOp Memory(DType type, int slot, const UOp& index = IndexConst(0)) {
  return Load(Index(Param(slot, type, 8), {index}));
}

TEST(Prover, KnowsWrapAroundAndRounding) {
  const UOp x = DefineVar("x", -3, std::numeric_limits<int64_t>::max());
  EXPECT_EQ(ProveEqual(Div(x * 4, 4), x).kind, kRefuted);
  EXPECT_EQ(ProveEqual(Div(x, 2), Alu(Op::kTruncdiv, {x, IndexConst(2)})).kind, kRefuted);
  EXPECT_EQ(ProveEqual(Div(x, -2) * -2 + Mod(x, -2), x).kind, kProven);
}

TEST(Prover, KnowsSignednessAndBits) {
  const UOp i = Memory(dtypes::kInt8, 0), u = Memory(dtypes::kUInt8, 0);
  EXPECT_EQ(ProveEqual(Shr(Shl(i, 1), 1), i & 127).kind, kRefuted);
  EXPECT_EQ(ProveEqual(Shr(Shl(u, 1), 1), u & 127).kind, kProven);
  EXPECT_EQ(ProveEqual(Vectorize({u, u + 1}), Vectorize({u, u})).kind, kRefuted);
}

TEST(Prover, RefusesWhatWouldTrapOnAMachine) {
  const UOp a = Memory(dtypes::kInt8, 0), b = Memory(dtypes::kInt8, 1);
  for (const Op op : {Op::kTruncdiv, Op::kTruncmod, Op::kShl, Op::kShr}) {
    const UOp unguarded = Alu(op, {a, b});
    EXPECT_EQ(ProveEqual(unguarded, unguarded).kind, kProven);
    EXPECT_EQ(ProveEqual(unguarded, unguarded, Semantics::kMachine).kind, kRefuted);
  }
}

TEST(Prover, SumsOverSymbolicRanges) {
  const UOp n = DefineVar("n", 0, 4), i = DefineVar("i", 0, 3), r = Range(n, 0);
  const UOp zero = Const(dtypes::kInt32, 0), x = Memory(dtypes::kInt32, 0, i);
  const UOp gather = Reduce(Op::kAdd, Where(Eq(r, i), Memory(dtypes::kInt32, 0, r), zero), {r});
  EXPECT_EQ(ProveEqual(gather, x).kind, kRefuted);
  EXPECT_EQ(ProveEqual(gather, Where(Lt(i, n), x, zero)).kind, kProven);
}

TEST(Prover, DividesAsFloat64) {
  const UOp a = Memory(dtypes::kInt32, 0), b = ConstLike(a, 7);
  const UOp quotient = Cast(Fdiv(Cast(a, dtypes::kFloat64), Cast(b, dtypes::kFloat64)), a.dtype());
  EXPECT_EQ(ProveEqual(Alu(Op::kTruncdiv, {a, b}), quotient).kind, kProven);
  EXPECT_EQ(ProveEqual(Div(a, b), quotient).kind, kRefuted);
}

TEST(Prover, ClaimsNothingElseAboutFloats) {
  const UOp x = Memory(dtypes::kFloat32, 0);
  EXPECT_EQ(ProveEqual(Eq(x, x), BoolConst(true)).kind, kUndecided);
}

}  // namespace
}  // namespace uopd::proofs
