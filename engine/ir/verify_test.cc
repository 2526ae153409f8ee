#include "engine/ir/verify.h"

#include <limits>

#include "engine/ir/checked.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using namespace dtypes;

constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

absl::Status StatusOf(const absl::Status& status) { return status; }
absl::Status StatusOf(const absl::StatusOr<UOp>& result) { return result.status(); }

MATCHER_P(IsRefused, cause, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return absl::IsInvalidArgument(status) && status.message().find(cause) != absl::string_view::npos;
}

absl::StatusOr<UOp> Try(Op op, UOpSpan sources, Arg arg = {}) {
  return TryMake(op, std::nullopt, sources, std::move(arg));
}

absl::Status Request(UOpSpan effects) { return VerifyGraph(Sink(effects), Stage::kTensor); }

class Checked : public testing::Test {
 protected:
  const UOp buffer = Param(0, kFloat32, 6);
  const UOp matrix = Reshape(buffer, {2, 3});
  const UOp integers = Param(1, kInt32, 6);
  const UOp scalar = Const(kFloat32, 1);
  const UOp vector = VConst(kFloat32, {1, 2, 3, 4});
  const UOp i = Range(6, 0);
  const UOp n = DefineVar("n", 1, 3);
};

TEST_F(Checked, MalformedFieldsAreRefused) {
  EXPECT_THAT(Try(static_cast<Op>(200), {}), IsRefused("no op has number 200"));
  EXPECT_THAT(Try(Op::kAdd, {scalar}), IsRefused("Add: takes 2 sources, not 1"));
  EXPECT_THAT(Try(Op::kAdd, {scalar, UOp()}), IsRefused("null source"));
  EXPECT_THAT(Try(Op::kPermute, {matrix}), IsRefused("takes a list of integers"));
  EXPECT_THAT(Try(Op::kCast, {matrix}), IsRefused("needs a dtype"));
  EXPECT_THAT(TryMake(Op::kAdd, kInt32, {scalar, scalar}), IsRefused("must be float32"));
  EXPECT_THAT(TryMake(Op::kParam, kFloat32.Ptr(kHuge), {}, ParamArg{}), IsRefused("2^48"));
  EXPECT_THAT(TryMake(Op::kParam, kFloat32.Ptr(1), {}, ParamArg{-1}), IsRefused("slot"));
  EXPECT_THAT(TryMake(Op::kBinary, kInt32.Ptr(1), {}, std::string("abc")), IsRefused("3 bytes"));
  EXPECT_THAT(Try(Op::kDefineVar, {}, VarArg{.min = 2, .max = 1}), IsRefused("not a range"));
  EXPECT_THAT(Try(Op::kBind, {n, IndexConst(4)}), IsRefused("outside the bounds of n"));
  EXPECT_THAT(Try(Op::kBufferView, {buffer}, ViewArg{2, kHuge}), IsRefused("do not fit"));
  EXPECT_THAT(VerifyNode(Op::kConst, kInt8, {}, Scalar(300)), IsRefused("not a value of int8"));
}

TEST_F(Checked, ArithmeticPromotesItsOperands) {
  EXPECT_EQ(*TryBinary(Op::kAdd, integers, scalar), Cast(integers, kFloat32) + scalar);
  EXPECT_EQ(*TryBinary(Op::kMul, vector, scalar), vector * Broadcast(scalar, 4));
  EXPECT_EQ(*TryBinary(Op::kSub, integers, 2.0), integers - 2);
  EXPECT_EQ(TryBinary(Op::kShl, Const(kInt8, 1), i)->dtype(), kInt8);
  EXPECT_EQ(TryBinary(Op::kCmpge, vector, vector)->dtype(), kBool.Vec(4));
  EXPECT_EQ(TryDiv(integers, integers)->op(), Op::kTruncdiv);
  EXPECT_EQ(TryDiv(integers, scalar)->op(), Op::kFdiv);
  EXPECT_EQ(TryWhere(Lt(i, 2), i, scalar)->dtype(), kFloat32);
}

TEST_F(Checked, ArithmeticRefusesWhatItCannotMean) {
  EXPECT_THAT(TryBinary(Op::kAdd, buffer, matrix), IsRefused("shapes [6] and [2, 3]"));
  EXPECT_THAT(TryBinary(Op::kXor, buffer, buffer), IsRefused("integer or bool"));
  EXPECT_THAT(TryBinary(Op::kTruncmod, integers, 0), IsRefused("division by zero"));
  EXPECT_THAT(TryBinary(Op::kThreefry, i, i), IsRefused("uint64"));
  EXPECT_THAT(TryBinary(Op::kAdd, Noop(), i), IsRefused("no common type"));
  EXPECT_THAT(TryUnary(Op::kSqrt, integers), IsRefused("needs float operands"));
  EXPECT_THAT(TryWhere(i, scalar, scalar), IsRefused("the condition must be bool"));
  EXPECT_THAT(TryMulacc(vector, vector, scalar), IsRefused("float32x4 and float32"));
  EXPECT_THAT(TryMake(Op::kBitcast, kFloat64, {matrix}), IsRefused("whole number of float64"));
}

TEST_F(Checked, MovementsGiveTheirShapes) {
  const auto shape = [](const absl::StatusOr<UOp>& u) { return ShapeToString(u.value().shape()); };
  EXPECT_EQ(shape(TryPad(matrix, {{1, 0}, {2, 3}})), "[3, 8]");
  EXPECT_EQ(shape(TryShrink(matrix, {{1, 2}, {3, 3}})), "[1, 0]");
  EXPECT_EQ(shape(TryPermute(matrix, {1, 0})), "[3, 2]");
  EXPECT_EQ(shape(TryBroadcastTo(matrix, {n, 2, 3})), "[n, 2, 3]");
  EXPECT_EQ(shape(TryMake(Op::kBitcast, kUInt8, {matrix})), "[2, 12]");
  EXPECT_EQ(shape(TrySlice(matrix, {IndexConst(1), NewAxis(), SliceRange{0, 3, 2}})), "[1, 2]");
  const UOp column = *TryReduceAxis(Op::kMax, matrix, {1});
  EXPECT_EQ(shape(column), "[2, 1]");
  EXPECT_EQ(*TryReduceAxis(Op::kAdd, column, {1}), column);
}

TEST_F(Checked, MovementsStayWithinTheirTensor) {
  EXPECT_THAT(TryReshape(matrix, {4, 2}), IsRefused("different numbers of elements"));
  EXPECT_THAT(TryReshape(matrix, {-2, -3}), IsRefused("negative"));
  EXPECT_THAT(TryReshape(matrix, {kHuge, kHuge, 6}), IsRefused("2^60"));
  EXPECT_THAT(TryReshape(matrix, {i}), IsRefused("constants and variables"));
  EXPECT_THAT(TryExpand(matrix, {4, 3}), IsRefused("axis 0 is not 1"));
  EXPECT_THAT(TryExpand(matrix, {1, 2, 3}), IsRefused("3 dimensions"));
  EXPECT_THAT(TryPermute(matrix, {0, 0}), IsRefused("twice"));
  EXPECT_THAT(TryPermute(matrix, {0, 2}), IsRefused("axis 2 is outside"));
  EXPECT_THAT(TryPad(matrix, {{1, 1}}), IsRefused("1 pairs"));
  EXPECT_THAT(TryPad(buffer, {{-1, 1}}), IsRefused("cannot pad"));
  EXPECT_THAT(TryShrink(buffer, {{3, 2}}), IsRefused("not a range"));
  EXPECT_THAT(TryShrink(buffer, {{3, 7}}), IsRefused("does not fit"));
  EXPECT_THAT(Try(Op::kPad, {buffer, IndexConst(kHuge), IndexConst(8)}), IsRefused("does not fit"));
  EXPECT_THAT(TryFlip(matrix, {true}), IsRefused("1 flags"));
  EXPECT_THAT(TryReduceAxis(Op::kAdd, matrix, {2}), IsRefused("axis 2 is outside"));
  EXPECT_THAT(TryReduceAxis(Op::kSub, matrix, {0}), IsRefused("Add, Mul or Max"));
  EXPECT_THAT(Try(Op::kConcat, {matrix, buffer}, int64_t{0}), IsRefused("cannot join"));
}

TEST_F(Checked, SymbolicDimensionsCompareAsPolynomials) {
  const UOp rows = Shrink(matrix, {0, 0}, {2, n});
  EXPECT_EQ(TryReshape(rows, {n + Bind(n, 2)}).status(), absl::OkStatus());
  EXPECT_THAT(TryReshape(rows, {n + 2}), IsRefused("different numbers"));
  EXPECT_TRUE(SameDimension((n + 1) * (n + 1), n * n + n * 2 + 1));
  EXPECT_FALSE(SameDimension(n, DefineVar("m", 1, 3)));
  EXPECT_THAT(Try(Op::kShrink, {buffer, n, 7 - n}), IsRefused("does not fit"));
}

TEST_F(Checked, VectorsCountTheirLanes) {
  EXPECT_THAT(TryVectorize({}), IsRefused("at least 1"));
  EXPECT_THAT(TryVectorize({scalar, i}), IsRefused("parts have types"));
  EXPECT_THAT(TryBroadcast(vector, 2), IsRefused("a scalar"));
  EXPECT_THAT(TryGep(scalar, {0}), IsRefused("a vector"));
  EXPECT_THAT(TryGep(vector, {4}), IsRefused("lane 4"));
  EXPECT_THAT(TryUnroll(vector, {{0, 3}}), IsRefused("3 points"));
  EXPECT_THAT(TryContract(scalar, {{0, 4}}, kFloat32.Vec(8)), IsRefused("float32x4"));
  EXPECT_EQ(*TryBroadcast(scalar, 1), scalar);
  EXPECT_EQ(TryContract(*TryUnroll(vector, {{0, 4}}), {{0, 4}})->dtype(), vector.dtype());
  EXPECT_EQ(Cast(vector, kInt8).dtype(), kInt8.Vec(4));
  EXPECT_EQ(Cat({vector, vector}).dtype(), kFloat32.Vec(8));
}

TEST_F(Checked, AccessesMatchTheirBuffer) {
  EXPECT_EQ(TryIndex(buffer, {i})->dtype(), kFloat32);
  EXPECT_EQ(*TryIndex(buffer, {i}, {.pointer = true}), Index(buffer, {i}));
  EXPECT_EQ(*TrySlice(buffer, {i}, Lt(i, 2)), *TryIndex(buffer, {i}, {.gate = Lt(i, 2)}));
  EXPECT_THAT(TryIndex(buffer, {Const(kInt32, 0)}), IsRefused("of type index"));
  EXPECT_THAT(TryIndex(buffer, {i, i}), IsRefused("2 indices"));
  EXPECT_THAT(TryIndex(buffer, {i}, {.gate = i}), IsRefused("a bool"));
  EXPECT_THAT(Try(Op::kStore, {Index(buffer, {i}), i}), IsRefused("cannot access"));
  EXPECT_THAT(Try(Op::kLoad, {Index(buffer, {i}), i}), IsRefused("the alternative"));
}

TEST_F(Checked, AGraphNamesTheNodeAtFault) {
  const UOp unchecked = Reshape(buffer, {4});
  UOp culprit;
  EXPECT_THAT(VerifyGraph(Sink({unchecked + 1}), Stage::kTensor, &culprit),
              IsRefused("Reshape : float32 shape=[4]: shapes [6] and [4]"));
  EXPECT_EQ(culprit, unchecked);
  EXPECT_THAT(VerifyGraph(buffer, Stage::kTensor), IsRefused("must be a Sink"));
}

TEST_F(Checked, OnlyStorageIsWritten) {
  EXPECT_EQ(Request({Assign(Flip(matrix, {1, 0}), scalar)}), absl::OkStatus());
  EXPECT_THAT(Request({Assign(matrix + 1, scalar)}), IsRefused("not writable"));
  EXPECT_THAT(Request({Assign(BinaryData(kFloat32, "abcd"), scalar)}), IsRefused("not writable"));
  EXPECT_THAT(Request({Assign(buffer, Param(0, kFloat32, 6, 1))}), IsRefused("same slot"));
}

TEST_F(Checked, EveryRangeIsEnded) {
  const UOp store = Store(Index(buffer, {i}), scalar);
  EXPECT_EQ(Request({End(store, {i})}), absl::OkStatus());
  EXPECT_THAT(Request({store}), IsRefused("Range(0, Loop) : index: is never ended"));
  EXPECT_THAT(Request({End(Assign(buffer, Cast(i, kFloat32)), {i})}), IsRefused("nor Outer"));
}

TEST_F(Checked, ArgumentsFitTheirParameters) {
  const UOp fill = Sink({Assign(Refparam(0, kFloat32, 6), scalar)});
  EXPECT_EQ(Request({Call(fill, {matrix})}), absl::OkStatus());
  EXPECT_THAT(Request({Call(fill, {})}), IsRefused("uses parameter 0"));
  EXPECT_THAT(Request({Call(fill, {integers})}), IsRefused("does not fit"));
  EXPECT_THAT(Request({Call(fill, {buffer + 1})}), IsRefused("not writable"));
  EXPECT_THAT(Request({Call(Assign(buffer, scalar), {buffer})}), IsRefused("not a Refparam"));
  EXPECT_THAT(Request({Call(NewBuffer(kInt8, 1), {})}), IsRefused("holds a Buffer"));
  EXPECT_THAT(VerifyGraph(fill, Stage::kTensor), IsRefused("outside any Call"));
  EXPECT_THAT(Request({KernelCall(Sink({matrix}), {buffer})}), IsRefused("tensor-level"));
}

TEST_F(Checked, EachStageHasItsOwnOps) {
  const UOp sum = Reduce(Op::kAdd, Load(Index(buffer, {i})), {i});
  EXPECT_EQ(VerifyGraph(Sink({sum}), Stage::kKernel), absl::OkStatus());
  EXPECT_THAT(VerifyGraph(Sink({matrix}), Stage::kKernel), IsRefused("tensor-level"));
  EXPECT_EQ(VerifyGraph(sum.source(0), Stage::kLowered), absl::OkStatus());
  EXPECT_THAT(VerifyGraph(sum, Stage::kLowered), IsRefused("has not been lowered"));
  EXPECT_THAT(VerifyGraph(Load(Index(DefineReg(0, kInt8, 6), {i})), Stage::kLowered),
              IsRefused("constant indices"));
}

}  // namespace
}  // namespace uopd
