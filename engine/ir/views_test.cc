#include "engine/ir/views.h"

#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

class Views : public testing::Test {
 protected:
  const UOp buffer = NewBuffer(dtypes::kFloat32, 10, "cuda:1");
  const UOp matrix = Reshape(buffer, {2, 5});
  const UOp i = Range(10, 0);
};

TEST_F(Views, WrappersAreSeenThrough) {
  EXPECT_EQ(ViewBase(Permute(matrix, {1, 0})), buffer);
  EXPECT_EQ(ViewBase(matrix + matrix), matrix + matrix);
  EXPECT_EQ(UnwrapAfter(After(After(matrix, {Noop()}), {Noop()})), matrix);
  EXPECT_EQ(UnwrapCast(Cast(Cast(i, dtypes::kInt8), dtypes::kBool)), i);
  EXPECT_EQ(UnderlyingBuffer(MSelect(MStack({After(buffer, {Noop()}), buffer}), 0)), buffer);
}

TEST_F(Views, WhatIsContiguousIsNotWrappedAgain) {
  EXPECT_EQ(EnsureContiguous(Multi(matrix, 0)), Multi(matrix, 0));
  const UOp stored = EnsureContiguous(Permute(matrix, {1, 0}));
  EXPECT_TRUE(stored.is(Op::kContiguous));
  EXPECT_EQ(EnsureContiguous(stored), stored);
}

TEST_F(Views, AnAssignmentCanBorrowAChainOfMovements) {
  const UOp other = NewBuffer(dtypes::kFloat32, 10);
  EXPECT_EQ(AssignThrough(other, matrix, Flip(matrix, {1, 0})),
            Assign(Flip(Reshape(other, {2, 5}), {1, 0}), matrix));
}

TEST_F(Views, AccessesKnowTheirBuffers) {
  const UOp load = Load(Index(buffer, {i}));
  EXPECT_EQ(LoadedBuffer(load), buffer);
  EXPECT_EQ(StoredBuffer(load), std::nullopt);
  EXPECT_EQ(StoredBuffer(Store(Index(buffer, {i}), load)), buffer);
}

TEST_F(Views, ACopyMovesATensorsDevice) {
  EXPECT_EQ(DeviceOf(1 + matrix), "cuda:1");
  EXPECT_EQ(DeviceOf(Copy(matrix, DeviceNode("cpu")) + 1), "cpu");
  EXPECT_EQ(DeviceOf(i), std::nullopt);
}

TEST_F(Views, AValidIndexComesApart) {
  EXPECT_EQ(IndexValue(ValidIndex(i, Lt(i, 5))), i);
  EXPECT_EQ(IndexValidity(ValidIndex(i, Lt(i, 5))), Lt(i, 5));
  EXPECT_EQ(IndexValue(i), i);
  EXPECT_EQ(IndexValidity(i), BoolConst(true));
  EXPECT_TRUE(IsInvalidMarker(Broadcast(InvalidIndex(), 4)));
  EXPECT_FALSE(IsInvalidMarker(Vectorize({InvalidIndex(), i})));
}

}  // namespace
}  // namespace uopd
