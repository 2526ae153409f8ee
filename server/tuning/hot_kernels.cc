#include "server/tuning/hot_kernels.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/program/serialize.h"

namespace uopd {
namespace {

constexpr size_t kPrograms = 512;

}  // namespace

// A kernel's task cost leaves out the wait for memory, so that is a second lower bound. A GPU
// kernel has no cost model, so its arithmetic is counted at a CPU's peak rate.
double EstimatedCycles(const Kernel& kernel) {
  constexpr double kFlopsPerCycle = 32;
  constexpr double kBytesPerCycle = 8;
  const double work =
      kernel.gpu ? static_cast<double>(kernel.flops) / kFlopsPerCycle
                 : static_cast<double>(kernel.tasks) * static_cast<double>(kernel.task_cost);
  return std::max(work, static_cast<double>(kernel.bytes_accessed) / kBytesPerCycle);
}

std::vector<HotKernel> HotKernels(std::vector<std::shared_ptr<History::Request>> requests,
                                  Cache& cache) {
  requests.resize(std::min(requests.size(), kPrograms));
  std::vector<HotKernel> kernels;
  absl::flat_hash_map<Key, size_t> positions;
  for (const std::shared_ptr<History::Request>& request : requests) {
    // Reading from the disk store leaves the order of eviction alone.
    const std::optional<Entry> entry = cache.disk().Read(request->key);
    if (!entry) continue;
    const absl::StatusOr<Program> program = DeserializeProgram(entry->payload);
    if (!program.ok()) continue;
    const auto runs = static_cast<double>(std::max<int64_t>(1, request->runs));
    for (const Launch& launch : program->launches) {
      const Kernel& kernel = program->kernels[launch.kernel];
      const auto [position, is_new] = positions.try_emplace(kernel.key, kernels.size());
      if (is_new) kernels.push_back({.kernel = kernel, .request = request});
      HotKernel& hot = kernels[position->second];
      hot.launches += runs;
      hot.cycles += runs * EstimatedCycles(kernel);
    }
  }
  std::ranges::sort(kernels, std::greater(), &HotKernel::cycles);
  return kernels;
}

}  // namespace uopd
