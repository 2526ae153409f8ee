#include <cstdio>
#include <string>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/graph_file.h"
#include "client/cpp/file.h"
#include "engine/backends/backends.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"

namespace uopd::cli {
namespace {

absl::StatusOr<ProgramPlan> Plan(const v1::Graph& message, const CompileOptions& options) {
  UOPD_ASSIGN_OR_RETURN(const UOp graph, DecodeGraph(message));
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph canonical, Canonicalize(graph));
  return PlanProgram(canonical.graph, options);
}

}  // namespace

absl::Status PrintSource(const CommandLine& line) {
  const std::string& path = line.operands().front();
  CompileOptions options = {.stable_sigmoid = line.Has("stable_sigmoid"), .tf32 = line.Has("tf32")};
  UOPD_ASSIGN_OR_RETURN(options.target, ParseTarget(line.Get("target", HostTarget().name)));
  UOPD_ASSIGN_OR_RETURN(const v1::Graph message, ReadGraphFile(path));
  const absl::StatusOr<ProgramPlan> plan = Plan(message, options);
  if (!plan.ok()) return client::AboutFile(path, plan.status());

  // A kernel that cannot be lowered does not hide the ones after it.
  absl::Status first_error;
  int number = 0;
  for (const KernelJob& job : plan->jobs) {
    absl::PrintF("// Kernel %d of %d\n", ++number, plan->jobs.size());
    const absl::StatusOr<KernelDescription> description = DescribeKernel(job, options);
    if (description.ok()) {
      absl::PrintF("%s\n", description->listings.back().text);
    } else {
      absl::PrintF("// %s\n\n", description.status().message());
      first_error.Update(client::AboutFile(path, description.status()));
    }
    std::fflush(stdout);
  }
  return first_error;
}

}  // namespace uopd::cli
