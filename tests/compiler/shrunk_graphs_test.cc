// What the comparison of random graphs has shrunk its failures to.

#include "gtest/gtest.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

TEST(ShrunkGraphs, RowsOfPaddingThatFillARegisterAreNotRead) {
  Example e;
  const UOp rows = PadAxis(Reshape(e.Input(dtypes::kFloat32, Scalars(30, 2)), {6, 5}), 0, 3, 9);
  const UOp windows = Windows(PadAxis(Cast(rows, dtypes::kUInt32), 1, 1, 1), {{5}});
  const UOp out = Reshape(e.Output(dtypes::kUInt32, 54), {18, 3, 1});
  e.graph = Sink({Assign(out, ReduceAxis(Op::kAdd, windows, {2}))});
  EXPECT_EQ(Compare(e), absl::OkStatus());
}

}  // namespace
}  // namespace uopd::reference
