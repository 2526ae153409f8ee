// Arenas and grids follow a run's real sizes, and not their bounds.

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/runtime/open_device.h"
#include "engine/runtime/run_sizes.h"
#include "gtest/gtest.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

constexpr int64_t kMostBatch = 4;
constexpr int64_t kMostLength = 256;
constexpr int64_t kWidth = 48;

Scalars Values(int64_t count) {
  Scalars values;
  for (int64_t i = 0; i < count; ++i) values.emplace_back(static_cast<double>(i * 7 % 23 - 11) / 8);
  return values;
}

// Its temporaries have the symbolic length as an inner axis, and one is read shifted along it.
Example Layers(bool has_symbolic_batch, int64_t batch, int64_t length) {
  Example example;
  const UOp n = example.Variable(2, kMostLength, length);
  const UOp b = has_symbolic_batch ? example.Variable(1, kMostBatch, batch) : IndexConst(batch);
  const auto view = [&](const UOp& buffer, const UOps& shape) {
    return Reshape(Shrink(buffer, Ints{0}, UOps{shape[0] * shape[1] * shape[2]}), shape);
  };
  const UOps shape = {b, n, IndexConst(kWidth)};
  const int64_t most = kMostBatch * kMostLength * kWidth;
  const UOp x = view(example.Input(dtypes::kFloat32, Values(most)), shape);
  const UOp weight = BroadcastTo(
      Reshape(example.Input(dtypes::kFloat32, Values(kWidth * kWidth)), {kWidth, kWidth}),
      UOps{b, IndexConst(kWidth), IndexConst(kWidth)});

  const UOp hidden = Contiguous(Matmul(x, weight));
  const UOp centred = Contiguous(hidden - Expand(ReduceAxis(Op::kMax, hidden, {2}), shape));
  const UOp shifted = ShrinkAxis(PadAxis(centred, 1, 1, 0), 1, 0, n);
  const UOp across = Contiguous(Matmul(weight, Transpose(shifted + hidden, 1, 2)));
  const UOp result =
      Transpose(across - Expand(ReduceAxis(Op::kMax, across, {2}), across.shape()), 1, 2);
  UOps effects;
  for (const UOp& value : {result, Transpose(x, 1, 2)}) {
    effects.push_back(Assign(view(example.Output(dtypes::kFloat32, most), ShapeOf(value)), value));
  }
  example.graph = Sink(effects);
  return example;
}

int64_t AllTasks(const Program& program, const Ints& variables) {
  int64_t tasks = 0;
  for (const Launch& launch : program.launches) tasks += NeededTasks(program, launch, variables);
  return tasks;
}

class RealSizes : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Devices, RealSizes, testing::Values("cpu", "opencl", "cuda"));

TEST_P(RealSizes, OneProgramServesEachSizeWithTheMemoryAndTheTasksThatItNeeds) {
  const std::unique_ptr<Device> device = OpenDevice(GetParam()).value();
  for (const bool has_symbolic_batch : {false, true}) {
    if (!has_symbolic_batch && !device->uses_host_memory()) continue;  // To save time.
    const Example largest = Layers(has_symbolic_batch, kMostBatch, kMostLength);
    const Program program =
        Compile(largest.graph,
                {.target = ParseTarget(device->target().name).value(), .verify = true})
            .value();
    const ArenaPacker packer(program);
    EXPECT_EQ(packer.For(largest.variables).arena_bytes, program.arena_bytes);
    for (const int64_t length : {2, 31, 67}) {
      SCOPED_TRACE(length);
      const int64_t batch = has_symbolic_batch ? 2 : kMostBatch;
      const Example example = Layers(has_symbolic_batch, batch, length);
      const std::vector<Scalars> results = Execute(program, example, *device).value();
      ASSERT_EQ(Expectation::Of(example).value().Check(results), absl::OkStatus());

      // Temporaries are padded, and small ones keep their planned size.
      const double share = static_cast<double>(batch * (length + 16)) / (kMostBatch * kMostLength);
      EXPECT_LT(packer.For(example.variables).arena_bytes, 1.2 * share * program.arena_bytes);
      EXPECT_LT(AllTasks(program, example.variables), AllTasks(program, largest.variables));
    }
  }
}

TEST(PlannedSizes, ARuntimeThatIgnoresThemGetsTheSameResults) {
  const Example example = Layers(true, 3, 37);
  Program program = Compile(example.graph, {RunnableTargets().back()}).value();
  const std::vector<Scalars> results = Execute(program, example, 3).value();
  ASSERT_FALSE(program.temporaries.empty());
  program.temporaries.clear();
  for (Kernel& kernel : program.kernels) kernel.needed_tasks.clear();
  EXPECT_EQ(Execute(program, example, 3).value(), results);
}

TEST(PlannedSizes, AnInconsistentListOfTemporariesLeavesThePlannedArena) {
  const Example example = Layers(false, kMostBatch, 5);
  const Program program = Compile(example.graph, {RunnableTargets().back()}).value();
  ASSERT_LT(ArenaPacker(program).For(example.variables).arena_bytes, program.arena_bytes);
  for (const Temporary& wrong : {Temporary{.offset = -64}, Temporary{.bytes = INT64_MAX},
                                 Temporary{.last_launch = 1000}, Temporary{.first_launch = 1}}) {
    Program changed = program;
    changed.temporaries[0] = wrong;
    EXPECT_EQ(ArenaPacker(changed).For(example.variables).arena_bytes, program.arena_bytes);
  }
}

}  // namespace
}  // namespace uopd::reference
