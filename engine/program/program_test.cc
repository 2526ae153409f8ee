#include "engine/program/program.h"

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
                         .bytes_accessed = 9};
  return {.target = *ParseTarget("aarch64"),
          .parameters = {{16, "float32", true, false, 0}, {6, "bfloat16", false, true, 3}, {}},
          .variables = {{INT64_MIN, INT64_MAX}, {-1, 1}},
          .constants = {"abc", ""},
          .kernels = {kernel},
          .launches = {{0, {{Space::kParameter, 1, 2}, {Space::kArena, 0, 64}}, {1, 0}},
                       {0, {{Space::kConstant, 0, 1}}, {}}},
          .arena_bytes = 4096};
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

TEST(SerializeTest, AProgramForSeveralDevicesKeepsTheFormatOfOne) {
  Program program = Example();
  program.parameters.push_back({.bytes = 8, .dtype = "uint8", .device = 1});
  const BufferRef there = {.index = static_cast<int32_t>(program.parameters.size() - 1)};
  program.arena_ends = {program.arena_bytes, program.arena_bytes + 64};
  program.arena_bytes += 64;
  program.launches.push_back({.buffers = {{BufferRef::Space::kArena}, there},
                              .round = 1,
                              .source_device = 1,
                              .transfer_bytes = 8});
  std::string bytes = SerializeProgram(program);
  EXPECT_EQ(DeserializeProgram(bytes).value(), program);

  // To a reader that does not know the placement's mark, it is one more constant.
  bytes[bytes.rfind("UOPD")] = 'x';
  const Program on_one = DeserializeProgram(bytes).value();
  EXPECT_EQ(DeviceCount(on_one), 1);
  EXPECT_EQ(on_one.launches.back().buffers, program.launches.back().buffers);
}

TEST(SerializeTest, AnotherVersionIsNamed) {
  std::string bytes = SerializeProgram(Example());
  bytes[4] = 100;
  EXPECT_THAT(std::string(DeserializeProgram(bytes).status().message()), HasSubstr("version"));
}

TEST(SerializeTest, DamageGivesAnErrorOrAConsistentProgram) {
  const std::string bytes = SerializeProgram(Example());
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
      [](Program& p) { p.target.vector_bytes = 8; },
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

TEST(KeyTest, HexIsReversibleAndChecked) {
  const Key key = {{0x01, 0xab}};
  EXPECT_EQ(key.Hex(), "01ab" + std::string(60, '0'));
  EXPECT_TRUE(Key::FromHex(key.Hex()).value() == key);
  EXPECT_FALSE(Key::FromHex("01ab").ok());
  EXPECT_FALSE(Key::FromHex(std::string(64, 'g')).ok());
  EXPECT_FALSE(Key::FromBytes("short").ok());
}

TEST(TargetTest, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT(std::string(ParseTarget("native").status().message()), HasSubstr("x86-64-v3"));
  EXPECT_TRUE(HostCanRun(HostTarget()));
}

}  // namespace
}  // namespace uopd
