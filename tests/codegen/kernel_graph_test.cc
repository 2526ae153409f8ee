#include "engine/loops/hand_written/kernel_graph.h"

#include <string>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/codegen/test_kernel.h"

namespace uopd {
namespace {

using dtypes::kInt32;
using testing::ElementsAre;
using testing::HasSubstr;

UOp At(const UOp& buffer, const UOp& position) { return Index(buffer, {position}); }
UOp At(const UOp& buffer, int64_t position) { return At(buffer, IndexConst(position)); }
UOp Int(int value) { return Const(kInt32, value); }
UOp Int(const UOp& value) { return Cast(value, kInt32); }

// `out_` starts as four -1s and `in_` as 1 to 8.
class KernelGraphTest : public testing::Test {
 protected:
  absl::Status Try(UOpSpan effects, const std::vector<int64_t>& variables = {}) {
    const UOp sink = Sink(effects);
    EXPECT_EQ(VerifyGraph(sink, Stage::kKernel), absl::OkStatus());
    UOPD_ASSIGN_OR_RETURN(const LoopNest nest, LoopNestFromKernelGraph(sink, {allow_custom_code_}));
    tasks_ = RangeEnd(nest.task).vmax();
    results_.assign(4, -1);
    std::vector<int32_t> inputs = {1, 2, 3, 4, 5, 6, 7, 8};
    return CompileAndRun(nest, HostTarget(), {RegionOf(results_), RegionOf(inputs)}, variables);
  }

  std::vector<int32_t> Results(UOpSpan effects, const std::vector<int64_t>& variables = {}) {
    EXPECT_EQ(Try(effects, variables), absl::OkStatus());
    return results_;
  }

  std::string Refusal(UOpSpan effects) {
    const absl::Status status = Try(effects);
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    return std::string(status.message());
  }

  UOp Fill(const UOp& value) const { return End(Store(At(out_, i_), value), {i_}); }
  UOp In(const UOp& position) const { return Load(At(in_, position)); }

  const UOp out_ = Param(0, kInt32, 4);
  const UOp in_ = Param(1, kInt32, 8);
  const UOp i_ = Range(4, 0);
  const UOp r_ = Range(2, 1, AxisType::kReduce);
  bool allow_custom_code_ = false;
  int64_t tasks_ = 0;
  std::vector<int32_t> results_;
};

TEST_F(KernelGraphTest, ALoopRunsItsEffect) {
  EXPECT_THAT(Results({Fill(In(i_ * 2) * 10)}), ElementsAre(10, 30, 50, 70));
  EXPECT_THAT(Results({Store(At(out_, i_), In(i_), {i_})}), ElementsAre(1, 2, 3, 4));
}

TEST_F(KernelGraphTest, AParallelLoopBecomesTasks) {
  const UOp i = WithAxisType(i_, AxisType::kGlobal);
  EXPECT_THAT(Results({Store(At(out_, i), In(i), {i})}), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(tasks_, 4);
}

TEST_F(KernelGraphTest, AnOpenOuterRangeSurroundsTheKernel) {
  const UOp outer = Range(3, 0, AxisType::kOuter);
  const UOp next = Load(At(out_, outer)) * 2;
  EXPECT_THAT(Results({Store(At(out_, outer + 1), next)}), ElementsAre(-1, -2, -4, -8));
}

TEST_F(KernelGraphTest, ALoopMayEndAtAVariable) {
  const UOp i = Range(VariableAt(0, 0, 4), 0);
  EXPECT_THAT(Results({Store(At(out_, i), Int(7), {i})}, {2}), ElementsAre(7, 7, -1, -1));
  EXPECT_THAT(Results({Store(At(out_, i), Int(7), {i})}, {0}), ElementsAre(-1, -1, -1, -1));
}

TEST_F(KernelGraphTest, AnIfGuardsAllThatOnlyItUses) {
  const UOp first = Store(At(out_, i_), In(i_));
  const UOp second = Store(At(After(out_, {first}), i_), Load(At(After(out_, {first}), i_)) * 2);
  EXPECT_THAT(Results({End(EndIf(If(Lt(i_, 2), {second})), {i_})}), ElementsAre(2, 4, -1, -1));
  EXPECT_THAT(Refusal({End(Group({second, If(Lt(i_, 2), {first})}), {i_})}), HasSubstr("that If"));
}

TEST_F(KernelGraphTest, AClosedGateGivesTheAlternative) {
  const UOp gated = Load(Index(in_, {i_ - 1}, Lt(0, i_)), kInt32, Int(9));
  EXPECT_THAT(Results({Fill(gated)}), ElementsAre(9, 1, 2, 3));
  EXPECT_THAT(Results({Fill(In(ValidIndex(i_, Lt(i_, 2)) + 4))}), ElementsAre(5, 6, 0, 0));
}

TEST_F(KernelGraphTest, ALoadSeesOnlyTheStoresThatItFollows) {
  const UOp set = Store(At(out_, 0), Int(5));
  const UOp later = After(out_, {set});
  EXPECT_THAT(Results({set, Store(At(out_, 1), Load(At(out_, 0)) * 2),
                       Store(At(out_, 2), Load(At(later, 0))),
                       Store(At(out_, 3), Reduce(Op::kAdd, Load(At(out_, r_)), {r_}))}),
              ElementsAre(5, -2, 5, -2));
}

TEST_F(KernelGraphTest, ARegisterAccumulates) {
  for (const UOp& storage : {DefineReg(0, kInt32, 1), DefineReg(0, dtypes::kVoid, 1)}) {
    const UOp start = Store(At(After(storage, {i_}), 0), Int(100));
    const UOp inside = After(storage, {start, r_});
    const UOp loop = End(Store(At(inside, 0), Load(At(inside, 0), kInt32) + In(i_ * 2 + r_)), {r_});
    for (const UOp& total : {After(storage, {loop}), After(inside, {loop})}) {
      EXPECT_THAT(Results({Fill(Load(At(total, 0), kInt32))}), ElementsAre(103, 107, 111, 115));
    }
  }
}

TEST_F(KernelGraphTest, AnAccumulatorThatIgnoresItsLoopIsRefused) {
  EXPECT_THAT(Refusal({End(Store(At(out_, 0), Load(At(out_, 0)) + In(i_)), {i_})}),
              HasSubstr("After"));
}

TEST_F(KernelGraphTest, LocalMemoryStartsZeroedAndTakesAnyIndex) {
  for (const UOp& storage : {DefineLocal(0, kInt32, 4), DefineReg(0, kInt32, 4)}) {
    const UOp filled = Barrier(storage, {Store(At(storage, r_), In(r_), {r_})});
    EXPECT_THAT(Results({Fill(Load(At(filled, 3 - i_)))}), ElementsAre(0, 0, 2, 1));
  }
}

TEST_F(KernelGraphTest, ReductionsMayNestOverOneRange) {
  const UOp x = In(i_ * 2 + r_);
  const UOp spread = Reduce(Op::kAdd, Reduce(Op::kMax, x * x, {r_}) - x, {r_});
  EXPECT_THAT(Results({Fill(spread)}), ElementsAre(5, 25, 61, 113));
}

TEST_F(KernelGraphTest, ALongFloatSumKeepsItsPrecision) {
  const UOp r = Range(4096, 1, AxisType::kReduce);
  const UOp sum = Reduce(Op::kAdd, Const(dtypes::kFloat16, 1), {r});
  EXPECT_EQ(Results({Store(At(out_, 0), Int(sum))})[0], 4096);
}

TEST_F(KernelGraphTest, AScanIsARunningTotal) {
  EXPECT_THAT(Results({Fill(Scan(Op::kAdd, In(i_), i_))}), ElementsAre(1, 3, 6, 10));
  const UOp by_column = Scan(Op::kMul, In(i_ * 2 + r_), i_);
  EXPECT_THAT(Results({Fill(Reduce(Op::kAdd, by_column, {r_}))}), ElementsAre(3, 11, 63, 489));
  const UOp last = If(Eq(i_, 3), {Store(At(out_, 0), Scan(Op::kAdd, In(i_), i_))});
  EXPECT_EQ(Results({End(last, {i_})})[0], 10);
}

TEST_F(KernelGraphTest, ABufferizeIsIndexedByItsRanges) {
  const UOp table = Bufferize(In(r_ * 4 + i_) * 2, {r_, i_}, AddrSpace::kLocal);
  EXPECT_THAT(Results({Fill(Load(Index(table, {IndexConst(1), 3 - i_})))}),
              ElementsAre(16, 14, 12, 10));
}

TEST_F(KernelGraphTest, VectorsAreBuiltAndTakenApart) {
  const UOp pair = Vectorize({In(IndexConst(7)), Int(0)});
  const UOp six = Cat({Load(At(in_, 1), kInt32.Vec(4)), pair});
  EXPECT_THAT(Results({Store(At(out_, 0), Gep(six, {4, 0, 5, 3}))}), ElementsAre(8, 2, 0, 5));
}

TEST_F(KernelGraphTest, ContractGathersWhatUnrollSpreads) {
  const UOp x = Unroll(Load(At(in_, 0), kInt32.Vec(4)), {{7, 2}, {8, 2}});
  EXPECT_THAT(Results({Store(At(out_, 0), Contract(x * 10, {{8, 2}, {7, 2}}))}),
              ElementsAre(10, 30, 20, 40));
  const UOp up = Range(4, 7, AxisType::kUpcast);
  EXPECT_THAT(Results({Store(At(out_, 0), Contract(In(up * 2), {{7, 4}}))}),
              ElementsAre(1, 3, 5, 7));
}

TEST_F(KernelGraphTest, AStoreRunsForEachUnrolledPoint) {
  const UOp x = Unroll(Load(At(in_, 0), kInt32.Vec(4)), {{0, 4}});
  const UOp position = Unroll(VConst(dtypes::kIndex, {3, 2, 1, 0}), {{0, 4}});
  EXPECT_THAT(Results({Store(At(out_, position), x)}), ElementsAre(4, 3, 2, 1));
  EXPECT_THAT(Results({Fill(x)}), ElementsAre(1, 2, 3, 4));
}

TEST_F(KernelGraphTest, PointersMoveAndJoin) {
  const UOp moved = PointerIndex(BufferView(in_, 6, 2), IndexConst(1));
  const UOp pair = Load(PtrCat({At(moved, 2), moved}));
  EXPECT_THAT(Results({Store(PtrCat({At(out_, 3), At(out_, 0)}), pair)}),
              ElementsAre(4, -1, -1, 6));
}

TEST_F(KernelGraphTest, AnAccessThatMayLeaveItsBufferIsGated) {
  const UOp far = Cast(In(i_), dtypes::kIndex) * 3 - 4;
  EXPECT_THAT(Results({Fill(In(far))}), ElementsAre(0, 3, 6, 0));
  EXPECT_THAT(Results({Store(At(out_, far * 1000000 - 1999999), Int(1), {i_})}),
              ElementsAre(-1, 1, -1, -1));
  const UOp tail = Load(At(in_, VariableAt(0, 0, 100)), kInt32.Vec(4));
  EXPECT_THAT(Results({Store(At(out_, 0), tail)}, {6}), ElementsAre(7, 8, 0, 0));
}

TEST_F(KernelGraphTest, AnAccessThatMustLeaveItsBufferIsRefused) {
  EXPECT_THAT(Refusal({Fill(In(i_ * 3))}), HasSubstr("out of bounds"));
  EXPECT_THAT(Results({End(If(Lt(i_, 3), {Store(At(out_, i_), In(i_ * 3))}), {i_})}),
              ElementsAre(1, 4, 7, -1));
}

TEST_F(KernelGraphTest, CustomCodeNeedsPermission) {
  const UOp squares =
      Fill(Customi({In(i_)}, "%square = mul i32 {0}, {0}\nadd i32 %square, 1", kInt32));
  const UOp poke = Custom({At(out_, 1), Int(6)}, "store i32 {1}, ptr {0}", dtypes::kVoid);
  const UOp peek = Custom({At(After(out_, {poke}), 1)}, "load i32, ptr {0}", kInt32);
  const UOp distance = Store(At(out_, 0), Int(Getaddr(At(in_, 3)) - Getaddr(in_)));
  for (const UOp& effect : {squares, poke, distance}) {
    EXPECT_THAT(Refusal({effect}), HasSubstr("--allow_custom_code"));
  }
  allow_custom_code_ = true;
  EXPECT_THAT(Results({squares}), ElementsAre(2, 5, 10, 17));
  EXPECT_THAT(Results({distance, Store(At(out_, 2), peek + 1)}), ElementsAre(12, 6, 7, -1));
  EXPECT_THAT(Refusal({Custom({}, "x = 1;", dtypes::kVoid)}), HasSubstr("not valid LLVM IR"));
  const UOp remainder =
      Customi({Cast(In(i_), dtypes::kFloat32)}, "frem float 7.0, {0}", dtypes::kFloat32);
  EXPECT_THAT(Refusal({Fill(Int(remainder))}), HasSubstr("fmodf"));
}

TEST_F(KernelGraphTest, GpuOpsAreRefused) {
  EXPECT_THAT(Refusal({Store(At(out_, Special(IndexConst(4), "gidx0")), Int(1))}),
              HasSubstr("Special"));
}

TEST_F(KernelGraphTest, DeepGraphsNeedNoDeepStack) {
  UOp value = In(i_);
  for (int k = 0; k < 100000; ++k) value = value ^ (k % 2 == 0 ? value * 3 : Int(k));
  UOp buffer = out_;
  for (int k = 0; k < 5000; ++k) buffer = After(out_, {Store(At(buffer, i_), Int(k), {i_})});
  EXPECT_EQ(LoopNestFromKernelGraph(Sink({Store(At(buffer, i_), value, {i_})}), {}).status(),
            absl::OkStatus());
}

}  // namespace
}  // namespace uopd
