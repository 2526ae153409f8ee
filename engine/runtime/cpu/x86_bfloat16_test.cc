#include "engine/runtime/cpu/x86_bfloat16.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace uopd {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr X86Registers kWithAmx = {0x01400000, 0x20, 0x600e7};

absl::Status MustNotAsk() {
  ADD_FAILURE() << "asked for tile registers that cannot be used";
  return absl::OkStatus();
}

TEST(Bfloat16Targets, FollowTheInstructionsThatTheCpuHas) {
  EXPECT_THAT(ChooseBfloat16Targets({0, 0, 0xe7}, MustNotAsk).names, IsEmpty());
  for (const uint32_t part_of_amx : {0, 0x01000000, 0x00400000}) {
    const Bfloat16Targets vectors = ChooseBfloat16Targets({part_of_amx, 0x20, 0x600e7}, MustNotAsk);
    EXPECT_THAT(vectors.names, ElementsAre("x86-64-v4-bf16"));
    EXPECT_EQ(vectors.warning, "");
  }
  const Bfloat16Targets tiles = ChooseBfloat16Targets(kWithAmx, [] { return absl::OkStatus(); });
  EXPECT_THAT(tiles.names, ElementsAre("x86-64-v4-amx", "x86-64-v4-bf16"));
  EXPECT_EQ(tiles.warning, "");
}

TEST(Bfloat16Targets, SayWhyAmxIsLeftOut) {
  const Bfloat16Targets refused =
      ChooseBfloat16Targets(kWithAmx, [] { return absl::PermissionDeniedError("it is refused"); });
  EXPECT_THAT(refused.names, ElementsAre("x86-64-v4-bf16"));
  EXPECT_THAT(refused.warning, AllOf(HasSubstr("it is refused"), HasSubstr("x86-64-v4-bf16")));

  const Bfloat16Targets old_kernel = ChooseBfloat16Targets({0x01400000, 0x20, 0xe7}, MustNotAsk);
  EXPECT_THAT(old_kernel.names, ElementsAre("x86-64-v4-bf16"));
  EXPECT_THAT(old_kernel.warning, HasSubstr("operating system"));
}

}  // namespace
}  // namespace uopd
