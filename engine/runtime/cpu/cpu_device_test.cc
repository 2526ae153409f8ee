#include "engine/runtime/cpu/cpu_device.h"

#include <cfenv>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "engine/ir/build.h"
#include "engine/runtime/cpu/host.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/codegen/test_kernel.h"

namespace uopd {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Space = BufferRef::Space;

// out = in / constant / variable / variable, in two launches with the arena between them.
Program Quotients() {
  const UOp task = Range(4, 0, AxisType::kThread);
  const auto at = [&](int slot) { return Index(Param(slot, dtypes::kFloat32, 4), {task}); };
  const UOp variable = Cast(VariableAt(0, 1, 9), dtypes::kFloat32);
  const LoopNest nest =
      Nest({Do({Store(at(0), Fdiv(Fdiv(Load(at(1)), Load(at(2))), variable))})}, task);
  const float divisors[] = {1, 2, 4, 8, 1, 1, 1, 1};
  const BufferRef middle = {Space::kArena, 0, 64};
  return {.target = HostTargetId(),
          .parameters = {{16, "float32", false, true}, {16, "float32", true, false}},
          .variables = {{1, 9}},
          .constants = {std::string(reinterpret_cast<const char*>(divisors), sizeof(divisors))},
          .kernels = {*Generate(nest, HostTarget())},
          .launches = {{0, {middle, {Space::kParameter, 1}, {Space::kConstant, 0, 0}}, {0}},
                       {0, {{Space::kParameter, 0}, middle, {Space::kConstant, 0, 16}}, {0}}},
          .arena_bytes = 128};
}

class CpuDeviceTest : public testing::Test {
 protected:
  std::string Refusal(const std::vector<Region>& buffers, const std::vector<int64_t>& variables) {
    const absl::Status status = executable_->Run(buffers, variables);
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(out_, Each(-1));
    return std::string(status.message());
  }

  std::unique_ptr<Device> device_ = OpenCpuDevice({.threads = 2});
  std::unique_ptr<Executable> executable_ = device_->Load(Quotients()).value();
  std::vector<float> out_ = {-1, -1, -1, -1};
  std::vector<float> in_ = {32, 32, 32, 32};
};

TEST_F(CpuDeviceTest, AProgramRunsInOrderAndOutlivesItsDevice) {
  device_.reset();
  std::vector<LaunchTime> profile;
  ASSERT_EQ(executable_->Run({RegionOf(out_), RegionOf(in_)}, {2}, &profile), absl::OkStatus());
  EXPECT_THAT(out_, ElementsAre(8, 4, 2, 1));
  ASSERT_EQ(profile.size(), 2);
  EXPECT_EQ(profile[0].threads, 2);
}

TEST_F(CpuDeviceTest, BadArgumentsAreRefusedBeforeAnythingRuns) {
  const Region out = RegionOf(out_);
  const Region in = RegionOf(in_);
  EXPECT_THAT(Refusal({out}, {1}), HasSubstr("takes 2 buffers"));
  EXPECT_THAT(Refusal({out, in}, {}), HasSubstr("takes 1 variables"));
  EXPECT_THAT(Refusal({out, in}, {10}), HasSubstr("outside its bounds"));
  EXPECT_THAT(Refusal({out, {in.data, 12}}, {1}), HasSubstr("has 12 bytes"));
  EXPECT_THAT(Refusal({out, {nullptr, 16}}, {1}), HasSubstr("null"));
  EXPECT_THAT(Refusal({out, {&out_[3], 16}}, {1}), HasSubstr("overlap"));
}

TEST_F(CpuDeviceTest, BuffersMayStartAtAnyByte) {
  std::vector<char> bytes(40);
  std::memcpy(&bytes[1], in_.data(), 16);
  ASSERT_EQ(executable_->Run({{&bytes[19], 16}, {&bytes[1], 16}}, {2}), absl::OkStatus());
  std::memcpy(out_.data(), &bytes[19], 16);
  EXPECT_THAT(out_, ElementsAre(8, 4, 2, 1));
}

TEST_F(CpuDeviceTest, TheCallersRoundingModeIsIgnoredAndKept) {
  const std::vector<Region> buffers = {RegionOf(out_), RegionOf(in_)};
  ASSERT_EQ(executable_->Run(buffers, {3}), absl::OkStatus());
  const std::vector<float> nearest = out_;
  std::fesetround(FE_DOWNWARD);
  EXPECT_EQ(executable_->Run(buffers, {3}), absl::OkStatus());
  volatile float third = 1;
  third = third / 3;
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(out_, nearest);
  EXPECT_LT(third, 1.0 / 3);
}

TEST_F(CpuDeviceTest, AProgramForAnotherMachineIsRefused) {
  Program program = Quotients();
  program.target.name = HostTargetId().name == "aarch64" ? "x86-64" : "aarch64";
  EXPECT_TRUE(absl::IsFailedPrecondition(device_->Load(program).status()));
}

TEST_F(CpuDeviceTest, AllocationsAreZeroedAlignedAndBounded) {
  for (const int64_t bytes : {int64_t{5}, int64_t{3} << 20}) {
    const std::unique_ptr<Allocation> memory = device_->Allocate(bytes).value();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory->region().data) % 64, 0);
    EXPECT_EQ(memory->Write(bytes - 2, "ab"), absl::OkStatus());
    EXPECT_TRUE(absl::IsOutOfRange(memory->Write(bytes - 1, "cd")));
    std::vector<char> tail(3, 'x');
    EXPECT_EQ(memory->Read(bytes - 3, absl::MakeSpan(tail)), absl::OkStatus());
    EXPECT_THAT(tail, ElementsAre(0, 'a', 'b'));
  }
  EXPECT_TRUE(absl::IsResourceExhausted(device_->Allocate(int64_t{1} << 60).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(device_->Allocate(-1).status()));
}

}  // namespace
}  // namespace uopd
