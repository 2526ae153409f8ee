#include "engine/program/task_parts.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace uopd {
namespace {

// The record ends with the kernel's key, which no constant within that kernel can imitate.
TaskParts PartsOf(const Kernel& kernel) {
  TaskParts parts;
  const size_t size = sizeof(parts) + kernel.key.bytes().size();
  if (kernel.code.size() < size || !absl::EndsWith(kernel.code, kernel.key.bytes())) return {};
  std::memcpy(&parts, &kernel.code[kernel.code.size() - size], sizeof(parts));
  const bool is_sound = parts.most >= 1 && parts.most <= kMostTaskParts &&
                        kernel.tasks <= INT32_MAX && parts.repeated_cost >= 0 &&
                        parts.repeated_cost <= kernel.task_cost;
  return is_sound ? parts : TaskParts();
}

}  // namespace

void OfferParts(const TaskParts& parts, Kernel& kernel) {
  if (parts.most == 1) return;
  absl::StrAppend(&kernel.code,
                  absl::string_view(reinterpret_cast<const char*>(&parts), sizeof(parts)),
                  kernel.key.bytes());
}

TaskRun CutTasks(const Kernel& kernel, int threads) {
  const TaskParts parts = PartsOf(kernel);
  const auto cycles = [&](const TaskRun& run) {
    return std::ceil(static_cast<double>(run.count) / std::max(threads, 1)) *
           static_cast<double>(run.task_cost);
  };
  TaskRun best = {.count = kernel.tasks, .task_cost = kernel.task_cost};
  for (int64_t n = 2; n <= parts.most; ++n) {
    const TaskRun run = {
        .first = (n - 1) * parts.most * kernel.tasks,
        .count = n * kernel.tasks,
        .task_cost = parts.repeated_cost + (kernel.task_cost - parts.repeated_cost) / n};
    // The estimates are rough, and a finer cut is always more work.
    constexpr double kWorthCutting = 0.92;
    if (cycles(run) < kWorthCutting * cycles(best)) best = run;
  }
  return best;
}

}  // namespace uopd
