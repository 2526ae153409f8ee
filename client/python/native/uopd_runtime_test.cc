#include "client/python/native/uopd_runtime.h"

#include <string>

#include "engine/ir/build.h"
#include "engine/program/serialize.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/codegen/test_kernel.h"

namespace uopd {
namespace {

using testing::HasSubstr;

constexpr int kInvalidArgument = 3;

// Adds its variable to each of two integers.
std::string Increment() {
  const UOp task = Range(2, 0, AxisType::kThread);
  const UOp place = Index(Param(0, dtypes::kInt32, 2), {task});
  LoopNest nest =
      Nest({Do({Store(place, Load(place) + Cast(VariableAt(0, 0, 9), dtypes::kInt32))})}, task);
  nest.bytes_accessed = 16;
  return SerializeProgram({.target = HostTarget().id(),
                           .parameters = {{8, "int32", true, true}},
                           .variables = {{0, 9}},
                           .kernels = {*Generate(nest, HostTarget())},
                           .launches = {{0, {{}}, {0}}}});
}

int team_calls = 0;

void TeamOfOne(void (*member)(void*), void* data, unsigned /*threads*/, unsigned /*flags*/) {
  ++team_calls;
  member(data);
}

TEST(RuntimeInterfaceTest, AProgramLoadsRunsAndIsProfiled) {
  const std::string bytes = Increment();
  uopd_set_threads(2);
  uopd_set_thread_team(TeamOfOne);
  uopd_program* program = nullptr;
  ASSERT_EQ(uopd_load(bytes.data(), std::ssize(bytes), &program), 0) << uopd_last_error();
  uopd_set_thread_team(nullptr);
  const uopd_description& description = *uopd_describe(program);
  EXPECT_STREQ(description.target, uopd_host_target());
  EXPECT_STREQ(description.parameters[0].dtype, "int32");
  EXPECT_STREQ(description.launches[0].kernel_name, "test");
  EXPECT_EQ(description.launches[0].bytes_accessed, 16);

  int32_t values[] = {1, 2};
  void* buffers[] = {values};
  const int64_t sizes[] = {8};
  int64_t variable = 5;
  int64_t nanoseconds = -1;
  EXPECT_EQ(uopd_run(program, buffers, sizes, 1, &variable, 1, &nanoseconds), 0);
  EXPECT_THAT(values, testing::ElementsAre(6, 7));
  EXPECT_GE(nanoseconds, 0);
  EXPECT_EQ(team_calls, 1);

  variable = 10;
  EXPECT_EQ(uopd_run(program, buffers, sizes, 1, &variable, 1, nullptr), kInvalidArgument);
  EXPECT_THAT(uopd_last_error(), HasSubstr("variable 0"));
  EXPECT_EQ(uopd_run(program, nullptr, sizes, 1, &variable, 1, nullptr), kInvalidArgument);
  uopd_free(program);
}

TEST(RuntimeInterfaceTest, BadBytesLeaveNoProgram) {
  uopd_program* program = nullptr;
  EXPECT_EQ(uopd_load("junk", 4, &program), kInvalidArgument);
  EXPECT_EQ(program, nullptr);
  EXPECT_EQ(uopd_load(nullptr, 4, &program), kInvalidArgument);
  uopd_free(program);
}

}  // namespace
}  // namespace uopd
