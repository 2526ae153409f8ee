
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "engine/ir/build.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/codegen/test_kernel.h"
#include "tests/thorough.h"

namespace uopd {
namespace {

using dtypes::kFloat32;
using dtypes::kInt32;
using testing::ElementsAre;

UOp At(const UOp& buffer, int64_t position) { return Index(buffer, {IndexConst(position)}); }

UOp Counting(DType type, int lanes) {
  Scalars values;
  for (int i = 0; i < lanes; ++i) values.emplace_back(i);
  return VConst(type, values);
}

// Elements that end where an unmapped page begins.
template <typename T>
class Fenced {
 public:
  explicit Fenced(int count)
      : page_(sysconf(_SC_PAGESIZE)),
        pages_(static_cast<char*>(
            mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        values_(reinterpret_cast<T*>(pages_ + page_) - count, count) {
    mprotect(pages_ + page_, page_, PROT_NONE);
  }
  Fenced(const Fenced&) = delete;
  ~Fenced() { munmap(pages_, 2 * page_); }

  absl::Span<T> values() const { return values_; }
  Region region() const { return {values_.data(), std::ssize(values_) * int64_t{sizeof(T)}}; }

 private:
  size_t page_;
  char* pages_;
  absl::Span<T> values_;
};

enum class Gate : uint8_t { kConstant, kVariable, kGathered };

// Adds 1 to the first `count` elements, `lanes` at a time, and keeps all that was loaded.
template <typename T>
void CheckGatedAccess(const Target& target, int lanes, Gate kind) {
  const int count = 2 * lanes - 1 - lanes / 3;
  const DType type = DTypeOf<T>();
  const UOp i = Range(3, 0);
  std::vector<Statement> body;
  for (const UOp& step :
       kind == Gate::kConstant ? UOps{IndexConst(0), IndexConst(1), IndexConst(2)} : UOps{i}) {
    const UOp positions = Broadcast(Cast(step * lanes, kInt32), lanes) + Counting(kInt32, lanes);
    const UOp index =
        Index(Param(0, type, count), {kind == Gate::kGathered ? positions : step * lanes},
              Lt(positions, count));
    const UOp loaded = Load(index, type.Vec(lanes), Const(type.Vec(lanes), 99));
    body.push_back(Do({Store(index, loaded + 1),
                       Store(Index(Param(1, type, 3 * lanes), {step * lanes}), loaded)}));
  }
  if (kind != Gate::kConstant) body = {For(i, body)};

  const Fenced<T> data(count);
  std::iota(data.values().begin(), data.values().end(), 1);
  std::vector<T> seen(3 * lanes);
  ASSERT_EQ(CompileAndRun(Nest(body), target, {data.region(), RegionOf(seen)}), absl::OkStatus());
  if (!CanRun(target)) return;
  SCOPED_TRACE(testing::Message() << type.Vec(lanes).ToString() << " " << static_cast<int>(kind));
  for (int k = 0; k < 3 * lanes; ++k) ASSERT_EQ(seen[k], k < count ? k + 1 : 99);
  for (int k = 0; k < count; ++k) ASSERT_EQ(data.values()[k], k + 2);
}

// C = A B for one tile of 6 rows by `vectors` registers.
LoopNest TileProduct(int lanes, int vectors, int depth) {
  const int width = lanes * vectors;
  const DType vector = kFloat32.Vec(lanes);
  const UOp k = Range(depth, 0);
  UOps updates;
  UOps results;
  for (int row = 0; row < 6; ++row) {
    for (int v = 0; v < vectors; ++v) {
      const UOp sum = At(DefineReg(0, vector, 6 * vectors), row * vectors + v);
      const UOp a = Load(Index(Param(1, kFloat32, 6 * depth), {k + row * depth}));
      const UOp b = Load(Index(Param(2, kFloat32, depth * width), {k * width + v * lanes}), vector);
      updates.push_back(Store(sum, Mulacc(Broadcast(a, lanes), b, Load(sum))));
      results.push_back(
          Store(At(Param(0, kFloat32, 6 * width), row * width + v * lanes), Load(sum)));
    }
  }
  return Nest({For(k, {Do(updates)}), Do(results)});
}

class CpuTest : public testing::TestWithParam<std::string> {
 protected:
  // False if there are no results to check, because this CPU cannot run the target.
  bool Ran(const LoopNest& nest, const std::vector<Region>& buffers,
           const std::vector<int64_t>& variables = {}) const {
    EXPECT_EQ(CompileAndRun(nest, target_, buffers, variables), absl::OkStatus());
    return CanRun(target_);
  }

  const Target target_ = *ParseTarget(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Targets, CpuTest,
                         testing::Values("x86-64", "x86-64-v3", "x86-64-v4", "aarch64"));

TEST_P(CpuTest, GatedLanesAreNeverTouched) {
  for (const Gate kind : {Gate::kConstant, Gate::kVariable, Gate::kGathered}) {
    for (const int lanes : {1, 2, 7, 8, 24}) {
      CheckGatedAccess<int8_t>(target_, lanes, kind);
      CheckGatedAccess<float>(target_, lanes, kind);
      if (lanes < 7 && !IsThorough()) continue;
      CheckGatedAccess<uint16_t>(target_, lanes, kind);
      CheckGatedAccess<int64_t>(target_, lanes, kind);
    }
  }
}

TEST_P(CpuTest, AScalarGateCoversAWholeVector) {
  const Fenced<float> data(8);
  std::ranges::fill(data.values(), 2);
  std::vector<float> seen(16, -1);
  const UOp i = Range(2, 0);
  const UOp index = Index(Param(0, kFloat32, 8), {i * 8}, Lt(i, 1));
  const UOp loaded = Load(index, kFloat32.Vec(8));
  const UOp copy = Store(Index(Param(1, kFloat32, 16), {i * 8}), loaded);
  if (!Ran(Nest({For(i, {Do({copy, Store(index, loaded * 3)})})}),
           {data.region(), RegionOf(seen)})) {
    return;
  }
  for (int k = 0; k < 16; ++k) EXPECT_EQ(seen[k], k < 8 ? 2 : 0);
  EXPECT_THAT(data.values(), testing::Each(6));
}

TEST_P(CpuTest, ALoadThatCouldFaultStaysUnderItsCondition) {
  const Fenced<int32_t> data(1);
  std::vector<int32_t> out(4);
  const UOp n = VariableAt(0, 0, 100);
  const UOp i = Range(4, 0);
  const UOp copy = Store(Index(Param(1, kInt32, 4), {i}), Load(Index(Param(0, kInt32, 1), {n})));
  const LoopNest nest =
      Nest({For(i, {When(Lt(n, 1), {Do({copy})}), For(Range(1 - n, 1), {Do({copy})})})});
  data.values()[0] = 5;
  if (!Ran(nest, {data.region(), RegionOf(out)}, {1})) return;
  EXPECT_THAT(out, ElementsAre(0, 0, 0, 0));
  Ran(nest, {data.region(), RegionOf(out)}, {0});
  EXPECT_THAT(out, ElementsAre(5, 5, 5, 5));
}

TEST_P(CpuTest, LoadsSeeEarlierStoresThroughAnAlias) {
  std::vector<int32_t> data = {1, 0, 0, 0};
  const UOp first = Load(At(Param(0, kInt32, 4, 1), 0));
  const UOp alias = Param(1, kInt32, 4, 1);
  const UOp i = Range(3, 0);
  const LoopNest nest = Nest({For(i, {Do({Store(At(alias, 0), first * 2)}),
                                      When(Eq(i, 1), {Do({Store(At(alias, 0), first + 1)})}),
                                      Do({Store(Index(alias, {i + 1}), first)})})});
  if (Ran(nest, {RegionOf(data), RegionOf(data)})) EXPECT_THAT(data, ElementsAre(10, 2, 5, 10));
}

TEST_P(CpuTest, RegistersUpdateTogetherAcrossLoopsAndBranches) {
  const UOp a = At(DefineReg(0, kInt32, 2), 0);
  const UOp b = At(DefineReg(0, kInt32, 2), 1);
  const UOp i = Range(VariableAt(0, 0, 20), 0);
  const LoopNest fibonacci =
      Nest({Do({Store(b, Const(kInt32, 1))}),
            For(i, {When(Ne(i, 3), {Do({Store(a, Load(b)), Store(b, Load(a) + Load(b))})})}),
            Do({Store(At(Param(0, kInt32, 1), 0), Load(a))})});
  for (const auto& [steps, expected] : {std::pair{0, 0}, {1, 1}, {11, 55}}) {
    std::vector<int32_t> out = {-1};
    if (Ran(fibonacci, {RegionOf(out)}, {steps})) EXPECT_EQ(out[0], expected);
  }
}

TEST_P(CpuTest, OddVectorsOfFlagsSurviveALoop) {
  constexpr int kLanes = 11;
  const UOp flags = At(DefineReg(0, dtypes::kBool.Vec(kLanes), 1), 0);
  const UOp i = Range(4, 0);
  const UOp hit = Eq(Counting(kInt32, kLanes), Broadcast(Cast(i * 3, kInt32), kLanes));
  std::vector<uint8_t> out(kLanes);
  const LoopNest nest = Nest({For(i, {Do({Store(flags, Load(flags) | hit)})}),
                              Do({Store(At(Param(0, dtypes::kBool, kLanes), 0), Load(flags))})});
  if (Ran(nest, {RegionOf(out)})) EXPECT_THAT(out, ElementsAre(1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0));
}

TEST_P(CpuTest, TasksShuffleThroughTheirOwnScratch) {
  std::vector<int32_t> data(8 * 64);
  std::iota(data.begin(), data.end(), 0);
  const UOp task = Range(64, 0, AxisType::kThread);
  const UOp buffer = Param(0, kInt32, 8 * 64);
  const DType half = kInt32.Vec(4);
  const UOp low = At(DefineLocal(0, kInt32, 4), 0);
  const UOp high = At(DefineLocal(1, kInt32, 4), 0);
  const UOp mixed = Gep(Cat({Load(low, half), Load(high, half)}), {0, 4, 1, 5, 2, 6, 3, 7});
  const LoopNest nest = Nest({Do({Store(low, Load(Index(buffer, {task * 8}), half)),
                                  Store(high, Load(Index(buffer, {task * 8 + 4}), half))}),
                              Do({Store(Index(buffer, {task * 8}), mixed)})},
                             task);
  if (!Ran(nest, {RegionOf(data)})) return;
  for (int k = 0; k < 8 * 64; ++k) ASSERT_EQ(data[k], k / 8 * 8 + k % 8 / 2 + k % 2 * 4);
}

TEST_P(CpuTest, ATileProductIsRight) {
  const int width = VectorBytes(target_) / 2;
  std::vector<float> a(6 * 9);
  std::vector<float> b(9 * width);
  std::vector<float> c(6 * width);
  std::iota(a.begin(), a.end(), -20);
  std::iota(b.begin(), b.end(), -50);
  if (!Ran(TileProduct(width / 2, 2, 9), {RegionOf(c), RegionOf(a), RegionOf(b)})) return;
  for (int i = 0; i < 6 * width; ++i) {
    float sum = 0;
    for (int k = 0; k < 9; ++k) sum += a[i / width * 9 + k] * b[k * width + i % width];
    ASSERT_EQ(c[i], sum);
  }
}

TEST(CpuCodeTest, ATileLoopHoldsLittleButItsMultiplyAdds) {
  for (const auto& [name, vectors] : {std::pair{"x86-64-v3", 2}, {"x86-64-v4", 4}}) {
    const Target target = *ParseTarget(name);
    const auto text =
        target.backend->Describe(TileProduct(VectorBytes(target) / 4, vectors, 256), {target});
    ASSERT_TRUE(text.ok()) << text.status();
    const std::string& assembly = text->back().text;
    const size_t start = assembly.find('\n', assembly.find(".LBB0_1:")) + 1;
    const std::string loop = assembly.substr(start, assembly.find("jne") - start);
    const std::vector<std::string> lines = absl::StrSplit(loop, '\n');
    const auto is_fma = [&](const std::string& line) {
      return absl::StrContains(line, "vfmadd") &&
             absl::StrContains(line, vectors == 2 ? "ymm" : "zmm");
    };
    EXPECT_EQ(std::ranges::count_if(lines, is_fma), 6 * vectors) << loop;
    // Six broadcasts, the loads, two steps, a comparison and the jump.
    EXPECT_LE(lines.size(), 6 * vectors + 6 + vectors + 4) << loop;
  }
}

TEST(CpuCodeTest, CodeDependsOnNeitherHistoryNorThread) {
  const Target target = HostTarget();
  const LoopNest nest = TileProduct(4, 2, 100);
  const Kernel first = *Generate(nest, target);
  std::vector<std::jthread> threads;
  for (const Target& other : CpuTargets()) {
    threads.emplace_back([&, other] {
      for (int depth = 2; depth < 5; ++depth) {
        EXPECT_TRUE(Generate(TileProduct(8, 3, depth), other).ok());
        EXPECT_TRUE(*Generate(nest, target) == first);
      }
    });
  }
}

TEST(CpuCodeTest, AnUnboundRangeIsAnError) {
  const UOp store = Store(Index(Param(0, kInt32, 4), {Range(4, 0)}), Const(kInt32, 1));
  EXPECT_EQ(Generate(Nest({Do({store})}), HostTarget()).status().code(),
            absl::StatusCode::kInternal);
}

}  // namespace
}  // namespace uopd
