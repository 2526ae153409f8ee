#include <memory>
#include <string>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/program/serialize.h"
#include "engine/program/validate.h"
#include "engine/runtime/open_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/reference/execution.h"

namespace uopd::reference {
namespace {

using dtypes::kFloat32;
using testing::HasSubstr;

const UOp kBoth = DeviceNode("cpu:0,cpu:1");

UOp On(int32_t device, int32_t slot, int64_t size) {
  return Param(slot, kFloat32, size, 0, device);
}

Program Compiled(const UOp& effect) { return Compile(Sink({effect}), {HostTarget()}).value(); }

std::string Refusal(const UOp& effect) {
  return Compile(Sink({effect}), {HostTarget()}).status().ToString();
}

int64_t BytesSent(const Program& program) {
  int64_t bytes = 0;
  for (const Launch& launch : program.launches) bytes += launch.transfer_bytes;
  return bytes;
}

// w -= x' (x w), with the 64 rows of x shared out and a copy of w on each device.
UOp DataParallelStep() {
  const auto rows = [](int32_t device) {
    return Pad(Reshape(On(device, device, 256), {32, 8}), {32 * device, 0}, {64, 8});
  };
  const UOp x = Multi(MStack({rows(0), rows(1)}), 0);
  const UOp w = Reshape(MStack({On(0, 2, 8), On(1, 3, 8)}), {1, 8});
  const UOp y = ReduceAxis(Op::kAdd, x * Expand(w, {64, 8}), {1});
  return Assign(w, w - ReduceAxis(Op::kAdd, x * Expand(y, {64, 8}), {0}));
}

TEST(Devices, ADataParallelStepSendsOnlyItsGradients) {
  const Program program = Compiled(DataParallelStep());
  EXPECT_EQ(BytesSent(program), 2 * 8 * 4);
  EXPECT_EQ(program.launches.back().round, 1);
  EXPECT_EQ(DeserializeProgram(SerializeProgram(program)).value(), program);
}

TEST(Devices, SplittingATensorSendsOnlyTheOtherDevicesSlice) {
  const UOp target = Multi(MStack({On(0, 0, 100), On(1, 1, 100)}), 0);
  EXPECT_EQ(BytesSent(Compiled(Assign(target, Multi(Copy(On(0, 2, 100), kBoth), 0)))), 50 * 4);
}

TEST(Devices, ALargeAllreduceSendsLessThanEachToAll) {
  constexpr int64_t kSize = 20001;
  Example e;
  UOps parts;
  for (int32_t device = 0; device < 4; ++device) {
    Scalars values;
    for (int64_t i = 0; i < kSize; ++i) values.emplace_back(i << device);
    parts.push_back(e.Input(dtypes::kInt32, values, 0, device));
  }
  const UOp all = MStack(parts);
  e.graph = Sink({Assign(all, Allreduce(Op::kAdd, all, DeviceNode("cpu,cpu:1,cpu:2,cpu:3")))});
  const Program program = Compile(e.graph, {HostTarget()}).value();
  EXPECT_EQ(BytesSent(program), kSize * 4 * 2 * 3);
  Scalars sums;
  for (int64_t i = 0; i < kSize; ++i) sums.emplace_back(15 * i);
  for (const char* name : {"cpu", "cpu:0..2", "cpu:0..3"}) {
    EXPECT_EQ(Execute(program, e, *OpenDevice(name).value()).value(), std::vector(4, sums)) << name;
  }
}

TEST(Devices, OrdinalsDoNotReachAKey) {
  const auto key = [](const char* from, const char* to) {
    const UOp copy = Assign(BufferWithId(1, kFloat32, 4, to), BufferWithId(2, kFloat32, 4, from));
    return ProgramKey(Canonicalize(Sink({copy})).value().graph, {HostTarget()});
  };
  EXPECT_EQ(key("cuda:3", "cuda:3"), key("cuda", "cuda:0"));
  EXPECT_EQ(key("cuda:3", "cuda:1"), key("cuda:0", "cuda:7"));
  EXPECT_NE(key("cuda:3", "cuda:3"), key("cuda:0", "cuda:7"));
}

TEST(Devices, AProgramRunsWhereItsArgumentsAreAndRefusesAMixture) {
  const std::unique_ptr<Device> group = OpenDevice("opencl:0,opencl:0").value();
  Example e;
  const UOp out = e.Input(kFloat32, {0, 0}), in = e.Input(kFloat32, {1, 2});
  const Program program =
      Compile(Sink({Assign(out, in + in)}), {ParseTarget("opencl").value()}).value();
  e.blocks[0].device = 1;
  EXPECT_THAT(Execute(program, e, *group).status().ToString(), HasSubstr("on devices 1 and 0"));
  e.blocks[1].device = 1;
  EXPECT_EQ(Execute(program, e, *group).value()[0], (Scalars{2.0, 4.0}));
}

TEST(Devices, ALaunchThatReachesAnotherDeviceIsInconsistent) {
  const Program program = Compiled(DataParallelStep());
  for (size_t i = 0; i < program.launches.size(); ++i) {
    Program moved = program;
    moved.launches[i].device ^= 1;
    EXPECT_THAT(ValidateProgram(moved).ToString(), HasSubstr("does not hold")) << i;
  }
}

TEST(Devices, WhatHasNoMeaningIsRefused) {
  const UOp a = On(0, 0, 6), b = On(1, 1, 6), two = MStack({a, b});
  EXPECT_THAT(Refusal(Assign(a, two)), HasSubstr("choose with MSelect"));
  EXPECT_THAT(Refusal(Assign(a, MSelect(two, 2))), HasSubstr("is on 2 devices"));
  EXPECT_THAT(Refusal(two + MStack({a, b, a})), HasSubstr("on 2 and on 3"));
  EXPECT_THAT(Refusal(MStack({two, a})), HasSubstr("on one device"));
  EXPECT_THAT(Refusal(Multi(Reshape(two, {3, 2}), 0)), HasSubstr("constant multiple"));
  EXPECT_THAT(Refusal(Assign(Flip(Multi(two, 0), {1}), a)), HasSubstr("between devices"));
  EXPECT_THAT(Refusal(Assign(On(64, 0, 6), b)), HasSubstr("from 0 to 63"));
  EXPECT_THAT(Refusal(Assign(Param(0, kFloat32, 6, 1), Param(1, kFloat32, 6, 1, 1))),
              HasSubstr("another device"));
  for (const char* name : {"cpu,cuda", "cpu:1..0", "cpu:0..64", "cpu,", "cpu:0..1..2"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(OpenDevice(name).status())) << name;
  }
}

}  // namespace
}  // namespace uopd::reference
