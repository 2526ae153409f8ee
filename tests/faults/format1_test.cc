// Reads programs and kernels that the first release wrote. test_format1.py runs them.

#include <fstream>
#include <iterator>
#include <string>

#include "engine/program/serialize.h"
#include "engine/program/task_parts.h"
#include "engine/program/validate.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::StartsWith;

constexpr const char* kPrograms[] = {"task_parts", "placement", "opencl", "cuda"};

std::string Bytes(const std::string& file) {
  std::ifstream in("tests/faults/format1/programs/" + file, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

Program Read(const std::string& name) {
  return DeserializeProgram(Bytes(name + ".program")).value();
}

TEST(Format1, TaskPartsAreTakenOffTheEndOfTheCode) {
  const Kernel kernel = Read("task_parts").kernels.at(0);
  EXPECT_EQ(kernel.parts, (TaskParts{.most = 4, .repeated_cost = 8294}));
  EXPECT_EQ(kernel.code.size(), 1207 - 48);
  EXPECT_FALSE(kernel.gpu);
  EXPECT_GT(CutTasks(kernel, 32).count, kernel.tasks);
}

TEST(Format1, PlacementIsTakenOutOfTheConstants) {
  const Program program = Read("placement");
  const auto on = [](int device) { return Field(&Parameter::device, device); };
  EXPECT_EQ(DeviceCount(program), 2);
  EXPECT_TRUE(program.constants.empty());
  EXPECT_THAT(program.parameters, ElementsAre(on(1), on(0), on(1)));
  ASSERT_EQ(program.launches.size(), 3);
  EXPECT_EQ(program.launches[1].transfer_bytes, 256);
  EXPECT_EQ(program.launches[1].source_device, 0);
  EXPECT_EQ(program.launches[1].device, 1);
  EXPECT_EQ(program.launches[2].round, 1);
}

TEST(Format1, ALaunchShapeIsTakenOffTheStartOfTheCode) {
  const Program opencl = Read("opencl");
  EXPECT_EQ(opencl.target, (TargetId{"opencl", DeviceKind::kOpenCl}));
  EXPECT_EQ(opencl.kernels.at(0).gpu, (GpuLaunchShape{256, 2, 1, false}));
  EXPECT_THAT(opencl.kernels[0].code, StartsWith("#pragma OPENCL"));

  const Program cuda = Read("cuda");
  EXPECT_EQ(cuda.target, (TargetId{"sm_90", DeviceKind::kCuda}));
  EXPECT_EQ(cuda.kernels.at(0).gpu, (GpuLaunchShape{256, 2, 1, true}));
  EXPECT_THAT(cuda.kernels[0].code, StartsWith("\177ELF"));
}

TEST(Format1, AKernelStoredAloneIsTheOneInItsProgram) {
  for (const std::string name : {"task_parts", "opencl", "cuda"}) {
    const std::string kernel = Bytes(name + ".kernel");
    EXPECT_EQ(DeserializeKernel(kernel).value(), Read(name).kernels.at(0)) << name;
    EXPECT_THAT(SerializedKernelsOf(Bytes(name + ".program")).value(), ElementsAre(kernel));
  }
}

TEST(Format1, TheCurrentFormatHoldsAllThatItDid) {
  for (const char* name : kPrograms) {
    EXPECT_EQ(DeserializeProgram(SerializeProgram(Read(name))).value(), Read(name)) << name;
  }
}

TEST(Format1, DamageGivesAnErrorOrAConsistentProgram) {
  for (const std::string name : kPrograms) {
    const std::string bytes = Bytes(name + ".program");
    ASSERT_FALSE(bytes.empty());
    for (size_t i = 0; i < bytes.size(); ++i) {
      EXPECT_TRUE(absl::IsInvalidArgument(DeserializeProgram(bytes.substr(0, i)).status()));
      std::string damaged = bytes;
      damaged[i] ^= '\x81';
      const absl::StatusOr<Program> program = DeserializeProgram(damaged);
      EXPECT_TRUE(program.ok() ? ValidateProgram(*program).ok()
                               : absl::IsInvalidArgument(program.status()));
    }
  }
}

}  // namespace
}  // namespace uopd
