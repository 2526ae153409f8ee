#include "server/compile/program_builder.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"

namespace uopd {

OriginCounts::OriginCounts(const std::string& noun, Metrics& metrics) {
  const auto count = [this](Origin origin) -> auto& { return counts_[static_cast<int>(origin)]; };
  metrics.AddCounter(noun + "s_compiled", "Compiled by this daemon.", count(Origin::kCompiled));
  for (const auto& [origin, tier] :
       {std::pair(Origin::kMemory, "memory"), std::pair(Origin::kDisk, "disk"),
        std::pair(Origin::kShared, "shared")}) {
    metrics.AddCounter(noun + "_hits", "Found in the cache.", count(origin), tier);
  }
}

ProgramBuilder::ProgramBuilder(Cache& cache, CompilerPool& compilers, Metrics& metrics)
    : cache_(cache),
      compilers_(compilers),
      kernel_counts_("kernel", metrics),
      spare_threads_(4 * compilers.processes()) {}

absl::StatusOr<Cached> ProgramBuilder::GetKernel(const EncodedJob& job,
                                                 const CompileOptions& options,
                                                 CompilerPool::Account& account, GaveUp gave_up) {
  const auto compile = [&]() -> absl::StatusOr<std::string> {
    UOPD_ASSIGN_OR_RETURN(
        internal::CompilerReply reply,
        compilers_.Run(Phase::kKernel, KernelRequest(job, options), account, gave_up));
    return std::move(*reply.mutable_kernel());
  };
  absl::StatusOr<Cached> kernel =
      cache_.GetOrCompile(EntryKind::kKernel, job.key, gave_up, compile);
  if (kernel.ok()) kernel_counts_.Count(kernel->origin);
  return kernel;
}

void ProgramBuilder::InParallel(size_t count, absl::FunctionRef<void(size_t)> work) {
  std::atomic<size_t> next = 0;
  const auto help = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
    ++spare_threads_;
  };
  // One more thread than processes, so that none idles while its last result is being stored.
  std::vector<std::jthread> helpers;
  const size_t wanted = compilers_.processes();
  for (size_t i = next++; i < count; i = next++) {
    while (helpers.size() < wanted && next < count) {
      if (--spare_threads_ < 0) {
        ++spare_threads_;
        break;
      }
      helpers.emplace_back(help);
    }
    work(i);
  }
}

absl::StatusOr<ProgramBuilder::Built> ProgramBuilder::Build(const UOp& graph,
                                                            const CompileOptions& options,
                                                            uintptr_t client, GaveUp gave_up,
                                                            Timeline& timeline) {
  const std::shared_ptr<CompilerPool::Account> account = compilers_.AccountOf(client);
  const absl::Time start = absl::Now();
  UOPD_ASSIGN_OR_RETURN(
      internal::CompilerReply reply,
      compilers_.Run(Phase::kPlan, PlanRequest(graph, options), *account, gave_up));
  UOPD_ASSIGN_OR_RETURN(EncodedPlan plan, PlanFromReply(std::move(reply)));
  timeline.Add("plan", start);

  // Largest first, so that the last to finish is a short one.
  std::vector<size_t> order(plan.jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) { return plan.jobs[i].ast.size(); });

  const auto fill = [&](size_t i, GaveUp stop) -> absl::StatusOr<Origin> {
    const absl::Time begun = absl::Now();
    UOPD_ASSIGN_OR_RETURN(const Cached found, GetKernel(plan.jobs[i], options, *account, stop));
    Kernel& kernel = plan.program.kernels.at(i);
    UOPD_ASSIGN_OR_RETURN(kernel, DeserializeKernel(*found.payload));
    timeline.Add(kernel.name + (found.origin == Origin::kCompiled ? "" : " (cached)"), begun);
    return found.origin;
  };
  std::vector<absl::StatusOr<Origin>> kernels(plan.jobs.size());
  std::atomic<bool> failed = false;
  InParallel(order.size(), [&](size_t turn) {
    const size_t i = order[turn];
    kernels[i] = fill(i, [&] { return failed || gave_up(); });
    if (!kernels[i].ok()) failed = true;
  });
  for (const absl::StatusOr<Origin>& kernel : kernels) {
    if (!absl::IsCancelled(kernel.status())) UOPD_RETURN_IF_ERROR(kernel.status());
  }
  if (failed) return GaveUpError();

  Built built = {.kernels = static_cast<int>(kernels.size())};
  for (const auto& origin : kernels) built.kernels_compiled += *origin == Origin::kCompiled;
  built.program = SerializeProgram(plan.program);
  return built;
}

}  // namespace uopd
