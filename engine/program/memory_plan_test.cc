#include "engine/program/memory_plan.h"

#include <gtest/gtest.h>

#include <random>

namespace uopd {
namespace {

TEST(MemoryPlan, TemporariesThatLiveTogetherNeverOverlap) {
  std::minstd_rand random(1);
  std::vector<Lifetime> lives;
  for (int i = 0; i < 300; ++i) {
    const int first = static_cast<int>(random() % 100);
    lives.push_back(
        {static_cast<int64_t>(random() % 50000), first, first + static_cast<int>(random() % 12)});
  }
  const MemoryPlan plan = PlanMemory(lives);
  for (size_t i = 0; i < lives.size(); ++i) {
    EXPECT_EQ(plan.offsets[i] % 64, 0);
    EXPECT_LE(plan.offsets[i] + lives[i].bytes, plan.arena_bytes);
    for (size_t j = 0; j < i; ++j) {
      if (lives[i].last < lives[j].first || lives[j].last < lives[i].first) continue;
      EXPECT_TRUE(plan.offsets[i] + lives[i].bytes <= plan.offsets[j] ||
                  plan.offsets[j] + lives[j].bytes <= plan.offsets[i]);
    }
  }
}

TEST(MemoryPlan, ASmallTemporaryDoesNotSplitTheRoomForALargeOne) {
  constexpr int64_t kMiB = 1 << 20;
  EXPECT_LT(PlanMemory({{kMiB, 0, 0}, {kMiB, 0, 1}, {2 * kMiB, 1, 1}}).arena_bytes, 3.01 * kMiB);
}

TEST(MemoryPlan, AChainNeedsRoomForTwoLinks) {
  std::vector<Lifetime> lives;
  lives.reserve(1000);
  for (int i = 0; i < 1000; ++i) lives.push_back({1024, i, i + 1});
  EXPECT_EQ(PlanMemory(lives).arena_bytes, 2048);
}

}  // namespace
}  // namespace uopd
