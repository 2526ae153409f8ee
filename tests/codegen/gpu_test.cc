
#include <numeric>
#include <vector>

#include "engine/ir/build.h"
#include "engine/loops/intrinsic.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/codegen/test_kernel.h"

namespace uopd {
namespace {

using dtypes::kInt32;
using testing::HasSubstr;
using testing::Not;

constexpr int kThreads = 8;
constexpr int kElements = 3 * kThreads * 4;

Statement Sync() { return {.kind = Statement::Kind::kBarrier}; }
Statement Fetch(const UOp& store) { return {.kind = Statement::Kind::kCopy, .stores = {store}}; }

LoopNest Block(std::vector<Statement> body, const UOp& block, const UOp& thread) {
  LoopNest nest = Nest(std::move(body), block);
  nest.thread = thread;
  return nest;
}

// Each thread stages four elements, if they are below a variable; then sums those of the threads
// after it.
LoopNest SuffixSums() {
  const UOp block = Range(3, 0, AxisType::kThread);
  const UOp thread = Range(kThreads, 1, AxisType::kLocal);
  const UOp later = Range(kThreads - 1 - thread, 2);
  const DType four = kInt32.Vec(4);
  const UOp position = (block * kThreads + thread) * 4;
  const UOp shared = DefineLocal(0, kInt32, 4 * kThreads);
  const UOp sum = Index(DefineReg(0, four, 1), {IndexConst(0)});
  const UOp input =
      Index(Param(1, kInt32, kElements), {position}, Lt(position, VariableAt(0, 0, kElements)));
  return Block(
      {Fetch(Store(Index(shared, {thread * 4}), Load(input, four))), Sync(),
       For(later,
           {Do({Store(sum, Load(sum) + Load(Index(shared, {(thread + later + 1) * 4}), four))})}),
       Do({Store(Index(Param(0, kInt32, kElements), {position}), Load(sum))})},
      block, thread);
}

LoopNest TileProduct(ScalarType type) {
  const UOp thread = Range(32, 1, AxisType::kLocal);
  const DType eight = DType(type).Vec(8);
  const UOp staged = Index(DefineLocal(0, DType(type), 256), {thread * 8});
  const UOp a = MakeIntrinsic(Intrinsic::kMatrices, eight, {Load(staged, eight)});
  const UOp b = MakeIntrinsic(Intrinsic::kTransposedMatrices, eight, {Load(staged, eight)});
  const UOp c = Wmma(a, Gep(b, {0, 1, 2, 3}), Const(dtypes::kFloat32.Vec(4), 0),
                     {16, 8, 16, 32, type, ScalarType::kFloat32});
  return Block({Fetch(Store(staged, Load(Index(Param(1, DType(type), 256), {thread * 8}), eight))),
                Sync(), Do({Store(Index(Param(0, dtypes::kFloat32, 128), {thread * 4}), c)})},
               {}, thread);
}

TEST(OpenClTest, ThreadsShareLocalMemoryAcrossABarrier) {
  std::vector<int32_t> in(kElements);
  std::vector<int32_t> out(kElements, -1);
  std::iota(in.begin(), in.end(), 1);
  constexpr int kValid = kElements - 8;
  ASSERT_EQ(
      CompileAndRun(SuffixSums(), *ParseTarget("opencl"), {RegionOf(out), RegionOf(in)}, {kValid}),
      absl::OkStatus());
  for (int i = 0; i < kElements; ++i) {
    int expected = 0;
    for (int j = i + 4; j / (4 * kThreads) == i / (4 * kThreads) && j < kValid; j += 4)
      expected += in[j];
    ASSERT_EQ(out[i], expected) << i;
  }
}

TEST(OpenClTest, IntegersWrapAndNothingTraps) {
  std::vector<int32_t> values = {INT32_MIN, -7, 0, 0, 0, 0, 0, 0};
  const auto at = [](int i) { return Index(Param(0, kInt32, 8), {IndexConst(i)}); };
  const UOp least = Load(at(0));
  const UOp x = Load(at(1));
  const UOp pair = Bitcast(Vectorize({least, x}), dtypes::kInt64);
  const UOp half = Cast(Cast(x * -293, dtypes::kFloat16), kInt32);
  const LoopNest nest =
      Nest({Do({Store(at(2), Div(least, x + 6)), Store(at(3), Mod(x, x + 7)),
                Store(at(4), Cast(Lt(least - 1, least), kInt32)), Store(at(5), Div(x, x + 11)),
                Store(at(6), Cast(Shr(pair, 33), kInt32)), Store(at(7), half)})});
  ASSERT_EQ(CompileAndRun(nest, *ParseTarget("opencl"), {RegionOf(values)}), absl::OkStatus());
  EXPECT_THAT(values, testing::ElementsAre(INT32_MIN, -7, INT32_MIN, 0, 0, -2, -4, 2052));
}

TEST(GpuTest, AKernelThatDoesNotFitIsRefused) {
  const LoopNest nest = Block({}, {}, Range(512, 1, AxisType::kLocal));
  EXPECT_TRUE(absl::IsResourceExhausted(Generate(nest, *ParseTarget("opencl")).status()));
}

TEST(CudaTest, OnlyAnAlignedPositionIsAccessedAsAVector) {
  const UOp thread = Range(8, 1, AxisType::kLocal);
  const auto source = [&](int offset) {
    const UOp place = Index(Param(0, kInt32, 64), {thread * 4 + offset});
    const Target target = *ParseTarget("sm_90");
    const LoopNest nest = Block({Do({Store(place, Const(kInt32.Vec(4), 1))})}, {}, thread);
    return target.backend->Describe(nest, {target})->back().text;
  };
  EXPECT_THAT(source(4), HasSubstr("Lanes<i32, 4"));
  EXPECT_THAT(source(2), HasSubstr("Lanes<i32, 2"));
  EXPECT_THAT(source(1), Not(HasSubstr("Lanes<i32")));
}

TEST(CudaTest, KernelsCompileToCubins) {
  const Target target = *ParseTarget("sm_80");
  if (target.backend->ToolchainVersion(target).empty()) {
    EXPECT_THAT(std::string(Generate(SuffixSums(), target).status().message()),
                HasSubstr("needs NVRTC"));
    GTEST_SKIP() << "NVRTC is not on the library path";
  }
  for (const LoopNest& nest :
       {SuffixSums(), TileProduct(ScalarType::kFloat16), TileProduct(ScalarType::kBFloat16)}) {
    const absl::StatusOr<Kernel> kernel = Generate(nest, target);
    ASSERT_TRUE(kernel.ok()) << kernel.status();
    EXPECT_EQ(kernel->code.substr(kernel->entry_offset + 1, 3), "ELF");
    EXPECT_TRUE(*kernel == *Generate(nest, target));
  }
}

}  // namespace
}  // namespace uopd
