#include "engine/ir/dtype.h"

#include <algorithm>
#include <string>
#include <vector>

#include "engine/ir/axis_type.h"
#include "engine/ir/op_set.h"
#include "engine/ir/print.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using namespace dtypes;

TEST(DType, VectorsAndPointersKnowTheirParts) {
  EXPECT_EQ(kFloat32.Vec(4).bytes(), 16);
  const DType pointer = kFloat16.Vec(2).Ptr(1024, AddrSpace::kLocal);
  EXPECT_EQ(pointer.ToString(), "ptr<float16x2, 1024, local>");
  EXPECT_EQ(pointer.base(), kFloat16.Vec(2));
  EXPECT_FALSE(pointer.is_float());
  EXPECT_NE(kFloat32.Ptr(4), kFloat32.Ptr(4, AddrSpace::kConstant));
}

TEST(DType, PromotionFindsTheNarrowestCommonType) {
  EXPECT_EQ(LeastUpperDType({kBool, kInt8}), kInt8);
  EXPECT_EQ(LeastUpperDType({kInt8, kUInt8}), kInt16);
  EXPECT_EQ(LeastUpperDType({kInt32, kUInt32}), kInt64);
  EXPECT_EQ(LeastUpperDType({kInt64, kUInt64}), kFloat64);
  EXPECT_EQ(LeastUpperDType({kInt32, kIndex}), kIndex);
  EXPECT_EQ(LeastUpperDType({kInt64, kFloat16}), kFloat16);
  EXPECT_EQ(LeastUpperDType({kFloat16, kBFloat16}), kFloat32);
  EXPECT_EQ(LeastUpperDType({kFloat8E4M3, kFloat8E5M2}), kFloat16);
  EXPECT_EQ(LeastUpperDType({kInt8.Vec(4), kFloat32}), kFloat32.Vec(4));
  EXPECT_EQ(LeastUpperDType({kInt8.Vec(4), kInt8.Vec(2)}), std::nullopt);
  EXPECT_EQ(LeastUpperDType({kVoid, kInt8}), std::nullopt);
}

TEST(OpSet, IsASetInDeclarationOrder) {
  using enum Op;
  const OpSet set = OpSet::FromList({kMul, kCustomi, kAdd, kMul});
  EXPECT_EQ(set.ToList(), (std::vector{kAdd, kMul, kCustomi}));
  EXPECT_EQ((set - kCustomi).ToString(), "{Ops.ADD, Ops.MUL}");
  EXPECT_EQ((set - set).ToString(), "{}");
  EXPECT_EQ(OpSet(kAdd) | kMul | kCustomi, set);
  EXPECT_FALSE(set.contains(kSub));
}

TEST(OpSet, NamedSetsHoldTheirFamilies) {
  using enum Op;
  EXPECT_EQ(ops::kAll.ToList().size(), static_cast<size_t>(kLastOp));
  EXPECT_TRUE(ops::kUnary.contains_all({kExp2, kLog2, kSin, kSqrt, kRecip, kNeg, kTrunc, kExp}));
  EXPECT_TRUE(ops::kBinary.contains_all({kTruncdiv, kTruncmod, kThreefry, kPow, kDiv, kMod}));
  EXPECT_EQ(ops::kTernary, (OpSet{kWhere, kMulacc}));
  EXPECT_EQ(ops::kElementwise - ops::kUnary - ops::kBroadcastable, (OpSet{kCast, kBitcast}));
  EXPECT_TRUE(ops::kDefines.contains_all({kParam, kRefparam, kBuffer, kAlloc, kBinary}));
  EXPECT_EQ(ops::kIrreducible, (OpSet{kConst, kSpecial, kRange, kParam, kGetaddr, kDefineVar}));
  EXPECT_EQ(ops::kMovement, (OpSet{kReshape, kExpand, kPermute, kPad, kShrink, kFlip}));
  EXPECT_TRUE(ops::kEffectful.contains_all({kStore, kCall, kBarrier}));
  EXPECT_EQ(ops::kCommutative, (OpSet{kAdd, kMul, kMax, kCmpne, kCmpeq, kXor, kAnd, kOr}));
  EXPECT_EQ(ops::kAssociative, (OpSet{kAdd, kMul, kAnd, kOr, kMax, kXor}));
  EXPECT_EQ(ops::kIdempotent, (OpSet{kOr, kAnd, kMax}));
  EXPECT_EQ(ops::kReduce, (OpSet{kAdd, kMul, kMax}));
  EXPECT_EQ(ops::kComparison, (OpSet{kCmplt, kCmple, kCmpeq, kCmpne, kCmpgt, kCmpge}));
}

TEST(Op, NamesRoundTrip) {
  for (Op op : ops::kAll.ToList()) EXPECT_EQ(OpFromName(OpName(op)), op);
}

TEST(AxisType, SortsFromOuterLoopsToInnerOnes) {
  std::vector<AxisType> types;
  types.reserve(static_cast<size_t>(AxisType::kPlaceholder));
  for (int i = 0; i < static_cast<int>(AxisType::kPlaceholder); ++i) {
    types.push_back(static_cast<AxisType>(i));
  }
  std::ranges::sort(types, AxisIsOutside);
  std::string letters, parallel, reducing, boundaries;
  std::vector<int> priorities;
  for (AxisType type : types) {
    letters += AxisLetter(type);
    priorities.push_back(AxisPriority(type));
    if (IsParallel(type)) parallel += AxisLetter(type);
    if (IsReduce(type)) reducing += AxisLetter(type);
    if (IsKernelBoundary(type)) boundaries += AxisLetter(type);
    EXPECT_EQ(AxisTypeFromName(AxisTypeName(type)), type);
  }
  EXPECT_EQ(letters, "OLgtwlGuRr");
  EXPECT_EQ(priorities, (std::vector{-2, -1, 0, 0, 1, 2, 2, 3, 4, 5}));
  EXPECT_EQ(parallel, "gtwl");
  EXPECT_EQ(reducing, "GRr");
  EXPECT_EQ(boundaries, "O");
}

}  // namespace
}  // namespace uopd
