#include <barrier>
#include <thread>
#include <vector>

#include "engine/ir/build.h"
#include "engine/ir/uop.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

constexpr int kThreads = 4;

template <typename Work>
void OnEachThread(Work work) {
  std::barrier start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      work(thread);
    });
  }
}

UOp Chain(int length) {
  UOp u = Reshape(Param(0, dtypes::kInt32, 6), {2, 3});
  for (int i = 0; i < length; ++i) u = Permute(u + i, {1, 0});
  return u;
}

TEST(Threads, GetTheSameNodeForTheSameStructure) {
  UOps results(kThreads);
  OnEachThread([&](int thread) { results[thread] = Chain(3000); });
  EXPECT_EQ(results, UOps(kThreads, Chain(3000)));
}

TEST(Threads, MayRemakeANodeWhileAnotherFreesIt) {
  const int64_t baseline = UOp::LiveCount();
  const uint64_t hash = Chain(3).content_hash();
  OnEachThread([&](int /*thread*/) {
    for (int i = 0; i < 2000; ++i) {
      const UOp u = Chain(3);
      ASSERT_EQ(u.content_hash(), hash);
      ASSERT_TRUE(u == Chain(3));
    }
  });
  EXPECT_EQ(UOp::LiveCount(), baseline);
}

TEST(Threads, ShareOneBackwardSlice) {
  const UOp root = Chain(2000);
  OnEachThread([&](int thread) {
    EXPECT_TRUE(root.DependsOn(Chain(thread)));
    EXPECT_FALSE(root.DependsOn(Chain(thread) + -1));
  });
}

}  // namespace
}  // namespace uopd
