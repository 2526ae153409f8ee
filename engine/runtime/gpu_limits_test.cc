#include "engine/runtime/gpu_limits.h"

#include <cstdint>
#include <memory>

#include "engine/runtime/open_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using testing::HasSubstr;

Program WithBlocksOf(int32_t threads, int64_t local_bytes) {
  return {
      .target = {"opencl", DeviceKind::kOpenCl},
      .kernels = {{.name = "k", .code = "?", .scratch_bytes = local_bytes, .gpu = {{threads}}}}};
}

TEST(GpuLimits, AKernelMayReachEachLimitButNotPassIt) {
  const auto check = [](const Program& program) {
    return CheckKernelsFit(program, {.threads = 256, .local_bytes = 1024}, "GPU").ToString();
  };
  EXPECT_EQ(check(WithBlocksOf(256, 1024)), "OK");
  EXPECT_THAT(check(WithBlocksOf(257, 0)), HasSubstr("257 threads in a block, but GPU allows 256"));
  EXPECT_THAT(check(WithBlocksOf(1, 1025)), HasSubstr("1025 bytes of local memory"));
}

TEST(GpuLimits, ADeviceRefusesAKernelThatItCannotLaunch) {
  Program program = WithBlocksOf(1 << 30, 0);
  const std::unique_ptr<Device> gpu = OpenDeviceFor(program.target).value();
  EXPECT_THAT(gpu->Load(program).status().ToString(), HasSubstr("threads in a block"));
  EXPECT_THAT(gpu->Load(WithBlocksOf(1, int64_t{1} << 40)).status().ToString(),
              HasSubstr("local memory"));

  const std::unique_ptr<Device> cpu = OpenDevice("cpu").value();
  program.target = cpu->target();
  EXPECT_THAT(cpu->Load(program).status().ToString(), HasSubstr("is for a GPU"));
  program.target = gpu->target();
  program.kernels[0].gpu.reset();
  EXPECT_THAT(gpu->Load(program).status().ToString(), HasSubstr("no launch shape"));
}

}  // namespace
}  // namespace uopd
