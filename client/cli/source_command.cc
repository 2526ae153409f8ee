#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/graph_file.h"
#include "client/cpp/file.h"
#include "engine/backends/backends.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"

namespace uopd::cli {
namespace {

absl::StatusOr<ProgramPlan> Plan(const v1::Graph& message, const CompileOptions& options) {
  UOPD_ASSIGN_OR_RETURN(const UOp graph, DecodeGraph(message));
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph canonical, Canonicalize(graph));
  return PlanProgram(canonical.graph, options);
}

// The steps that have the emitter with this name build `job`; none if it does not accept the job.
Hints StepsForEmitter(const KernelJob& job, const CompileOptions& options,
                      const std::string& name) {
  for (int64_t number = 1;; ++number) {
    const Hint choice = {"emitter", number};
    const absl::StatusOr<KernelDescription> kernel = DescribeKernel(job, options, {choice});
    if (kernel.ok() && kernel->emitter == name) return {choice};
    // A number past the last emitter is brought within range.
    if (!kernel.ok() || std::ranges::count(kernel->steps, choice) == 0) return {};
  }
}

absl::Status SaveProgram(const ProgramPlan& plan, const CompileOptions& options,
                         const std::vector<Hints>& hints, const std::string& path) {
  Program program = plan.program;
  for (size_t i = 0; i < plan.jobs.size(); ++i) {
    UOPD_ASSIGN_OR_RETURN(program.kernels.emplace_back(),
                          CompileKernel(plan.jobs[i], options, hints[i]));
  }
  return client::WriteFile(
      path, [&](const client::ChunkSink& sink) { return sink(SerializeProgram(program)); });
}

}  // namespace

absl::Status PrintSource(const CommandLine& line) {
  const std::string& path = line.operands().front();
  CompileOptions options = {.stable_sigmoid = line.Has("stable_sigmoid"), .tf32 = line.Has("tf32")};
  UOPD_ASSIGN_OR_RETURN(options.target, ParseTarget(line.Get("target", HostTarget().name)));
  UOPD_ASSIGN_OR_RETURN(const v1::Graph message, ReadGraphFile(path));
  const absl::StatusOr<ProgramPlan> plan = Plan(message, options);
  if (!plan.ok()) return client::AboutFile(path, plan.status());

  std::vector<Hints> hints(plan->jobs.size());
  if (line.Has("emitter")) {
    for (size_t i = 0; i < hints.size(); ++i)
      hints[i] = StepsForEmitter(plan->jobs[i], options, line.Get("emitter"));
    if (std::ranges::all_of(hints, &Hints::empty)) {
      return absl::InvalidArgumentError(absl::StrCat(path, ": no kernel for ", options.target.name,
                                                     " has an emitter named \"",
                                                     line.Get("emitter"), "\""));
    }
  }

  // A kernel that cannot be lowered does not hide the ones after it.
  absl::Status first_error;
  int number = 0;
  for (const KernelJob& job : plan->jobs) {
    absl::PrintF("// Kernel %d of %d\n", ++number, plan->jobs.size());
    const absl::StatusOr<KernelDescription> description =
        DescribeKernel(job, options, hints[number - 1]);
    if (description.ok()) {
      for (const Listing& listing : description->listings) {
        if (listing.title != "Library call") continue;
        absl::PrintF("/* %sThe code below runs only if that call cannot be made. */\n",
                     listing.text);
      }
      absl::PrintF("%s\n", description->listings.back().text);
    } else {
      absl::PrintF("// %s\n\n", description.status().message());
      first_error.Update(client::AboutFile(path, description.status()));
    }
    std::fflush(stdout);
  }
  if (!first_error.ok() || !line.Has("output")) return first_error;
  return SaveProgram(*plan, options, hints, line.Get("output"));
}

}  // namespace uopd::cli
