#include "engine/backends/cpu/loops/task_plan.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "engine/ir/accessors.h"
#include "engine/kernel/nest.h"
#include "engine/kernel/work.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// Small enough to balance threads, and large enough to hide the cost of starting.
constexpr int64_t kIterationsPerTask = 4096;
// Keeps the streams of tasks in lockstep in different pages, even if each task has several passes.
constexpr int64_t kIterationsPerStream = 65536;
constexpr int64_t kBeyondCacheBytes = 64 << 20;

int64_t LargeInputs(const AnalyzedKernel& kernel) {
  absl::flat_hash_set<UOp> buffers;
  for (const Nest& nest : kernel.nests) {
    for (const UOp& load : LoadsOf(nest)) {
      const DType type = BufferOf(load).dtype();
      if (type.ptr_size() >= kBeyondCacheBytes / 16 / type.bytes()) buffers.insert(BufferOf(load));
    }
  }
  return std::ssize(buffers);
}

// Whether the kernel mostly waits for memory, and for fewer streams than a core could follow.
bool LacksStreams(const AnalyzedKernel& kernel, absl::Span<const LoopPlan> loops) {
  constexpr int64_t kMostFlopsPerByte = 4;
  constexpr int64_t kMostInputs = 4;
  // Loops of symbolic length are not merged.
  const auto is_constant = [](const Nest& nest) {
    return std::ranges::all_of(Concatenated(nest.ranges, ReducedRanges(nest)), HasConstantExtent);
  };
  const auto is_one_stream = [](const LoopPlan& loop) {
    return loop.streams == 0 && loop.serial.empty() && loop.lockstep == 1;
  };
  if ((kernel.row && !HasConstantExtent(kernel.row)) ||
      !std::ranges::all_of(kernel.nests, is_constant) ||
      !std::ranges::all_of(loops, is_one_stream)) {
    return false;
  }
  const KernelWork work = CountWork(kernel);
  return work.bytes >= kBeyondCacheBytes && work.flops <= kMostFlopsPerByte * work.bytes &&
         LargeInputs(kernel) <= kMostInputs;
}

// A long body has too few registers for many copies.
bool IsShort(const Nest& nest) {
  return ReducedRanges(nest).size() <= 1 && std::ranges::none_of(nest.stores, [](const UOp& store) {
           return store.reaches(ops::kTranscendental);
         });
}

// How many tasks there could be at most.
double Pieces(const AnalyzedKernel& kernel, const LoopPlan& first) {
  if (kernel.row) return Iterations({kernel.row});
  const double vectors =
      first.vector_is_reduced ? 1 : Iterations(first.vector.ranges()) / first.lanes;
  return Iterations(first.outer) * std::max(vectors, 1.0);
}

}  // namespace

TaskPlan PlanTasks(const AnalyzedKernel& kernel, absl::Span<const LoopPlan> loops,
                   const CpuTarget& target, Steps& steps) {
  TaskPlan plan = {kIterationsPerTask, kernel.row ? 1 : loops[0].lockstep};
  if (plan.lockstep > 1) {
    constexpr double kFewestStreams = 64;
    const int64_t share = SaturatingCount(TotalIterations(kernel.nests[0]) / kFewestStreams);
    plan.iterations = std::clamp(share, kIterationsPerTask, kIterationsPerStream);
  }
  // Servers with AVX-512 have memory so far away that it takes several streams to keep it busy.
  if (target.vector_bytes >= 64 && LacksStreams(kernel, loops)) {
    constexpr double kFewestTasks = 64;
    const int64_t most = std::ranges::all_of(kernel.nests, IsShort) ? 4 : 2;
    plan = {kIterationsPerStream,
            std::clamp<int64_t>(SaturatingCount(Pieces(kernel, loops[0]) / kFewestTasks), 1, most)};
  }
  return {steps.Choose(steps::kTaskSize, plan.iterations, int64_t{1} << 24),
          steps.Choose(steps::kLockstep, plan.lockstep, 8)};
}

}  // namespace uopd
