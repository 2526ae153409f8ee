#include "engine/program/program.h"

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "engine/program/serialize.h"
#include "engine/program/validate.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using testing::HasSubstr;
using Space = BufferRef::Space;

Program Example() {
  const Kernel kernel = {.key = {{1, 2, 255}},
                         .name = "r_4_8",
                         .code = std::string("\xc3\0\xff", 3),
                         .entry_offset = 2,
                         .tasks = int64_t{1} << 40,
                         .task_cost = 5,
                         .scratch_bytes = 128,
                         .flops = 7,
                         .bytes_accessed = 9,
                         .parts = {4, 2}};
  return {.target = {"aarch64", DeviceKind::kCpu},
          .parameters = {{16, "float32", true, false, 0}, {6, "bfloat16", false, true, 3}, {}},
          .variables = {{INT64_MIN, INT64_MAX}, {-1, 1}},
          .constants = {"abc", ""},
          .kernels = {kernel},
          .launches = {{0, {{Space::kParameter, 1, 2}, {Space::kArena, 0, 64}}, {1, 0}},
                       {0, {{Space::kConstant, 0, 1}}, {}}},
          .arena_bytes = 4096};
}

// A program with every field that only CUDA or symbolic sizes use.
Program CudaExample() {
  using Role = LibraryTensor::Role;
  const SizeFormula formula = {{SizeStep::Op::kVariable, 1}, {.value = -3}, {SizeStep::Op::kMax}};
  const SizeFormula zero = {{}};
  const auto tensor = [&](Role role) {
    return LibraryTensor{role, 1, "bfloat16", zero, {4, {formula, zero}}};
  };
  Program program = Example();
  program.target = {"sm_90", DeviceKind::kCuda};
  program.launches.resize(1);
  program.temporaries = {{64, 128, 1, 2, formula}, {}};
  Kernel& kernel = program.kernels[0];
  kernel.tasks = 8;
  kernel.needed_tasks = formula;
  kernel.gpu = {
      .buffers = 2, .tensor_maps = {{1, 16, {{formula, zero, 64}}}}, .is_persistent = true};
  kernel.library = {.operation = LibraryCall::Operation::kFilterGradient,
                    .tensors = {tensor(Role::kOutput), tensor(Role::kA), tensor(Role::kB)},
                    .scale = -0.1,
                    .windows = {{2, 3, 4, 5}, {}},
                    .causal_offset = 0,
                    .tf32 = true,
                    .algorithm = 2};
  return program;
}

TEST(SerializeTest, TensorMapsLibraryCallsAndFormulasSurvive) {
  EXPECT_EQ(DeserializeProgram(SerializeProgram(CudaExample())).value(), CudaExample());
}

TEST(SerializeTest, EveryFieldSurvives) {
  const Program program = Example();
  EXPECT_TRUE(DeserializeProgram(SerializeProgram(program)).value() == program);
  EXPECT_TRUE(DeserializeKernel(SerializeKernel(program.kernels[0])).value() == program.kernels[0]);
}

TEST(SerializeTest, BytesOfAnyOtherLengthOrKindAreRefused) {
  const std::string bytes = SerializeProgram(Example());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(absl::IsInvalidArgument(DeserializeProgram(bytes.substr(0, size)).status()))
        << size;
  }
  EXPECT_FALSE(DeserializeProgram(bytes + '\0').ok());
  EXPECT_FALSE(DeserializeKernel(bytes).ok());
}

TEST(SerializeTest, PlacementSurvives) {
  Program program = Example();
  program.parameters.push_back({.bytes = 8, .dtype = "uint8", .device = 1});
  const BufferRef there = {.index = static_cast<int32_t>(program.parameters.size() - 1)};
  program.arena_ends = {program.arena_bytes, program.arena_bytes + 64};
  program.arena_bytes += 64;
  program.launches.push_back({.buffers = {{BufferRef::Space::kArena}, there},
                              .round = 1,
                              .source_device = 1,
                              .transfer_bytes = 8});
  program.launches.push_back({.buffers = {there}, .round = 2, .device = 1});
  EXPECT_EQ(DeserializeProgram(SerializeProgram(program)).value(), program);
}

TEST(SerializeTest, ALaunchShapeSurvivesEvenIfItHasOnlyDefaults) {
  Program program = Example();
  program.target = {"sm_90", DeviceKind::kCuda};
  program.kernels[0].tasks = 0;
  for (const GpuLaunchShape& shape : {GpuLaunchShape(), GpuLaunchShape{128, 2, 2, true}}) {
    program.kernels[0].gpu = shape;
    program.launches.resize(1);
    EXPECT_EQ(DeserializeProgram(SerializeProgram(program)).value(), program);
  }
}

// A serialized program for the target "x" with one kernel, whose code is "c", and one launch.
std::string ProgramWithLaunch(const std::string& launch) {
  const auto with_length = [](const std::string& bytes) {
    return static_cast<char>(bytes.size()) + bytes;
  };
  return "UOPP\x04" + with_length(
                          "\x0a\x03\x0a\x01x\x2a\x03\x12\x01"
                          "c\x32" +
                          with_length(launch));
}

TEST(SerializeTest, FieldsThatHaveTheirDefaultsAreLeftOut) {
  const Program program = {.target = {"x"}, .kernels = {{.code = "c"}}, .launches = {{}}};
  EXPECT_EQ(SerializeProgram(program), ProgramWithLaunch(""));
  const Kernel kernel = DeserializeProgram(ProgramWithLaunch("")).value().kernels.at(0);
  EXPECT_EQ(kernel.tasks, 1);
  EXPECT_EQ(kernel.parts.most, 1);
}

TEST(SerializeTest, AnUnknownFieldIsSkippedFrom64AndRefusedBelow) {
  const std::string field_63 = "\xfa\x03\x02hi";
  const std::string field_64 = "\x82\x04\x02hi";
  EXPECT_EQ(DeserializeProgram(ProgramWithLaunch(field_64)).value(),
            DeserializeProgram(ProgramWithLaunch("")).value());
  EXPECT_THAT(
      DeserializeProgram(ProgramWithLaunch(field_63)).status().ToString(),
      HasSubstr("needs a later version of uopd: this one does not know field 63 of a launch"));
}

TEST(SerializeTest, AProgramHoldsItsKernelsAsTheyAreSerializedAlone) {
  const Program program = Example();
  EXPECT_THAT(SerializedKernelsOf(SerializeProgram(program)).value(),
              testing::ElementsAre(SerializeKernel(program.kernels[0])));
}

TEST(SerializeTest, AnotherVersionIsNamed) {
  std::string bytes = SerializeProgram(Example());
  bytes[4] = 100;
  EXPECT_THAT(std::string(DeserializeProgram(bytes).status().message()), HasSubstr("version"));
}

TEST(SerializeTest, DamageGivesAnErrorOrAConsistentProgram) {
  const std::string bytes = SerializeProgram(CudaExample());
  for (size_t i = 0; i < bytes.size(); ++i) {
    for (const char mask : {'\x01', '\x40', '\x80', '\xff'}) {
      std::string damaged = bytes;
      damaged[i] ^= mask;
      const absl::StatusOr<Program> program = DeserializeProgram(damaged);
      EXPECT_TRUE(program.ok() ? ValidateProgram(*program).ok()
                               : absl::IsInvalidArgument(program.status()));
    }
  }
}

TEST(ValidateTest, EachInconsistencyIsFound) {
  ASSERT_EQ(ValidateProgram(Example()), absl::OkStatus());
  const std::function<void(Program&)> changes[] = {
      [](Program& p) { p.target.name = "two\nlines"; },
      [](Program& p) { p.kernels[0].parts.most = 0; },
      [](Program& p) { p.kernels[0] = {.code = "c", .gpu = {{.threads = 0}}}; },
      [](Program& p) { p.kernels[0] = {.code = "c", .gpu = {{.buffers = 2}}}; },
      [](Program& p) { p.arena_bytes = -1; },
      [](Program& p) { p.parameters[0].bytes = 15; },
      [](Program& p) { p.parameters[0].dtype = "real"; },
      [](Program& p) { p.variables[1].min = 2; },
      [](Program& p) { p.kernels[0].entry_offset = 3; },
      [](Program& p) { p.kernels[0].scratch_bytes = -64; },
      [](Program& p) { p.launches[0].kernel = 1; },
      [](Program& p) { p.launches[0].buffers[0].index = 3; },
      [](Program& p) { p.launches[0].buffers[1].offset = 4097; },
      [](Program& p) { p.launches[0].variables[0] = 2; },
  };
  for (const auto& change : changes) {
    Program program = Example();
    change(program);
    EXPECT_TRUE(absl::IsInvalidArgument(ValidateProgram(program))) << &change - changes;
  }
}

TEST(ValidateTest, EachFaultOfATensorMapOrALibraryCallIsFound) {
  const std::function<void(Kernel&)> changes[] = {
      [](Kernel& k) { k.gpu->tensor_maps[0].buffer = 2; },
      [](Kernel& k) { k.gpu->tensor_maps[0].offset = INT64_MIN; },
      [](Kernel& k) { k.gpu->tensor_maps[0].dimensions.resize(6); },
      [](Kernel& k) { k.gpu->tensor_maps[0].dimensions[0].box = 257; },
      [](Kernel& k) { k.gpu.reset(); },
      [](Kernel& k) { k.library->operation = LibraryCall::Operation::kProduct; },
      [](Kernel& k) { k.library->windows.resize(3); },
      [](Kernel& k) { k.library->tensors.pop_back(); },
      [](Kernel& k) { k.library->tensors.push_back(k.library->tensors[0]); },
      [](Kernel& k) { k.library->tensors[1].buffer = 2; },
      [](Kernel& k) { k.library->tensors[1].dtype = "real"; },
      [](Kernel& k) { k.library->scale = NAN; },
      [](Kernel& k) { k.library->algorithm = -1; },
  };
  for (const auto& change : changes) {
    Kernel kernel = CudaExample().kernels[0];
    ASSERT_EQ(ValidateKernel(kernel), absl::OkStatus());
    change(kernel);
    EXPECT_TRUE(absl::IsInvalidArgument(ValidateKernel(kernel))) << &change - changes;
  }
}

TEST(KeyTest, HexIsReversibleAndChecked) {
  const Key key = {{0x01, 0xab}};
  EXPECT_EQ(key.Hex(), "01ab" + std::string(60, '0'));
  EXPECT_TRUE(Key::FromHex(key.Hex()).value() == key);
  EXPECT_FALSE(Key::FromHex("01ab").ok());
  EXPECT_FALSE(Key::FromHex(std::string(64, 'g')).ok());
  EXPECT_FALSE(Key::FromBytes("short").ok());
}

}  // namespace
}  // namespace uopd
