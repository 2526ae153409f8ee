#include "engine/runtime/cpu/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace uopd {
namespace {

constexpr int64_t kScratchBytes = 64;
constexpr int64_t kCostly = 1000000;

// Adds 1 to each task's counter, by way of the scratch memory.
void Count(void* const* buffers, const int64_t* /*variables*/, int64_t begin, int64_t end,
           void* scratch) {
  auto* own = static_cast<volatile int64_t*>(scratch);
  for (*own = begin; *own < end; *own = *own + 1) ++static_cast<int*>(buffers[0])[*own];
}

// Each task waits for all the others to start, so it ends only if they run side by side.
void Meet(void* const* buffers, const int64_t* variables, int64_t begin, int64_t end,
          void* /*scratch*/) {
  auto& arrived = *static_cast<std::atomic<int>*>(buffers[0]);
  for (int64_t task = begin; task < end; ++task) {
    for (++arrived; arrived < variables[0];) std::this_thread::yield();
  }
}

absl::Status Launch(ThreadPool& pool, const KernelTasks& call) {
  alignas(64) char scratch[kScratchBytes];
  return pool.WithWorkers([&] { return pool.Run(call, scratch); });
}

bool RunsEachTaskOnce(ThreadPool& pool, int64_t tasks, int64_t cost = kCostly) {
  std::vector<int> counters(tasks);
  void* buffers[] = {counters.data()};
  return Launch(pool, {Count, buffers, nullptr, tasks, cost, kScratchBytes}).ok() &&
         std::ranges::count(counters, 1) == tasks;
}

bool RunsSideBySide(ThreadPool& pool, int64_t threads) {
  std::atomic<int> arrived = 0;
  void* buffers[] = {&arrived};
  return Launch(pool, {Meet, buffers, &threads, threads, kCostly}).ok() && arrived == threads;
}

template <unsigned MostMembers>
void Team(void (*member)(void*), void* data, unsigned threads, unsigned /*flags*/) {
  std::vector<std::jthread> others;
  for (unsigned i = 1; i < std::min(threads, MostMembers); ++i) others.emplace_back(member, data);
  member(data);
}

TEST(ThreadPoolTest, EachTaskRunsOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (const int64_t tasks : {0, 1, 2, 7, 1000, 100003}) {
      for (const int64_t cost : {int64_t{0}, int64_t{3}, int64_t{2000}, kCostly}) {
        EXPECT_TRUE(RunsEachTaskOnce(pool, tasks, cost)) << threads << " " << tasks << " " << cost;
      }
    }
  }
}

TEST(ThreadPoolTest, SmallKernelsStayOnOneThread) {
  const ThreadPool pool(8);
  EXPECT_EQ(pool.ThreadsFor({.tasks = 100, .task_cost = 10}), 1);
  EXPECT_EQ(pool.ThreadsFor({.tasks = 3, .task_cost = kCostly}), 3);
  EXPECT_EQ(pool.ThreadsFor({.tasks = 100, .task_cost = kCostly}), 8);
}

TEST(ThreadPoolTest, SleepingWorkersWake) {
  ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(RunsSideBySide(pool, 3));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

TEST(ThreadPoolTest, CallersMayShareIt) {
  for (const ThreadTeam team : {ThreadTeam{nullptr}, Team<3>}) {
    ThreadPool pool(3, team);
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 100; ++i) EXPECT_TRUE(RunsEachTaskOnce(pool, 2 + i));
      });
    }
  }
}

TEST(ThreadPoolTest, ATeamDoesTheWorkHoweverManyCome) {
  ThreadPool full(3, Team<3>);
  ThreadPool short_handed(4, Team<2>);
  ThreadPool alone(4, Team<1>);
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(RunsSideBySide(full, 3));
    EXPECT_TRUE(RunsEachTaskOnce(short_handed, 100));
    EXPECT_TRUE(RunsEachTaskOnce(alone, 100));
  }
}

TEST(ThreadPoolTest, TheChildOfAForkHasItsOwnWorkers) {
  for (const ThreadTeam team : {ThreadTeam{nullptr}, Team<1>}) {
    ThreadPool pool(2, team);
    ASSERT_TRUE(RunsEachTaskOnce(pool, 10));
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      _exit(RunsSideBySide(pool, 2) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace uopd
