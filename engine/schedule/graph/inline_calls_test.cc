#include "engine/schedule/graph/inline_calls.h"

#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using dtypes::kFloat32;

class Calls : public testing::Test {
 protected:
  const UOp p0 = Param(0, kFloat32, 4), p1 = Param(1, kFloat32, 4);
};

TEST_F(Calls, EachBodyHasItsOwnParameters) {
  const UOp swapped = Call(p0 - p1, {p1, p0 * p0});
  EXPECT_EQ(*InlineCalls(Call(swapped, {p1, p0})), p0 - p1 * p1);
}

TEST_F(Calls, ATensorArgumentIsFlattened) {
  const UOp matrix = Reshape(p1, {2, 2}) + 1;
  EXPECT_EQ(*InlineCalls(Call(BufferView(p0, 2, 1), {matrix})),
            Shrink(Reshape(matrix, {4}), {1}, {2}));
}

TEST_F(Calls, ASinkBecomesAGroupOfWritesToTheArguments) {
  const UOp body = Sink({Assign(Refparam(0, kFloat32, 4), p1)});
  EXPECT_EQ(*InlineCalls(After(p1, {Call(body, {p1, p0})})), After(p1, {Group({Assign(p1, p0)})}));
}

TEST_F(Calls, EachCallGetsItsOwnScratchStorage) {
  const UOp scratch = Alloc(0, kFloat32, 4);
  const UOp once = Assign(scratch, p0);
  const UOp twice = Call(once, {p0}) + Call(once, {p0 * p0});
  const UOp result = *InlineCalls(Sink({Call(twice, {p0}), Call(twice, {p1}), once}));
  EXPECT_EQ(CollectNodes(result, [](const UOp& u) { return u.is(Op::kAlloc); }).size(), 5U);
}

TEST_F(Calls, AKernelsBodyKeepsItsParameters) {
  const UOp kernel = Sink({Store(Index(p0, {IndexConst(0)}), Const(kFloat32, 1))});
  EXPECT_EQ(*InlineCalls(Call(Sink({KernelCall(kernel, {Refparam(0, kFloat32, 4)})}), {p1})),
            Group({KernelCall(kernel, {p1})}));
}

TEST_F(Calls, AKernelInALoopJoinsTheLoopsKernel) {
  const UOp outer = Range(4, 0, AxisType::kOuter);
  const auto store = [&](const UOp& to) { return Store(Index(to, {outer}), Const(kFloat32, 1)); };
  EXPECT_EQ(*InlineCalls(End(KernelCall(Sink({store(p0)}), {p1}), {outer})),
            End(Group({store(After(p1, {outer}))}), {outer}));
}

TEST_F(Calls, ExponentialExpansionIsRefused) {
  UOp body = p0 * p0;
  for (int i = 0; i < 60; ++i) body = Call(body, {Call(body, {p0})});
  EXPECT_TRUE(absl::IsInvalidArgument(InlineCalls(body).status()));
}

}  // namespace
}  // namespace uopd
