#include "engine/compiler.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/codegen/cpu.h"
#include "engine/fingerprint.h"
#include "engine/ir/canonical.h"
#include "engine/ir/digest.h"
#include "engine/ir/verify.h"
#include "engine/lower/lower.h"
#include "engine/pattern/graph_rewrite.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/inline_calls.h"
#include "engine/schedule/kernel_ast.h"
#include "engine/schedule/schedule.h"
#include "engine/symbolic/algebra.h"

namespace uopd {
namespace {

std::string KeyContext(absl::string_view kind, const CompileOptions& options) {
  return absl::StrCat(kind, " compiler=", CompilerFingerprint(), " target=", options.target.name,
                      " stable_sigmoid=", options.stable_sigmoid,
                      " allow_custom_code=", options.allow_custom_code);
}

}  // namespace

Key ProgramKey(const UOp& graph, const CompileOptions& options) {
  return Digest(graph, KeyContext("program", options));
}

absl::StatusOr<ProgramPlan> PlanProgram(const UOp& graph, const CompileOptions& options) {
  UOPD_ASSIGN_OR_RETURN(UOp flat, InlineCalls(graph));
  if (options.stable_sigmoid && flat.reaches({Op::kRecip, Op::kFdiv})) {
    UOPD_ASSIGN_OR_RETURN(flat, GraphRewrite(flat, StableSigmoidRules()));
  }
  UOPD_ASSIGN_OR_RETURN(Schedule schedule, ScheduleGraph(flat));

  ProgramPlan plan = {.program = std::move(schedule.program)};
  plan.program.target = options.target;
  const std::string context = KeyContext("kernel", options);
  for (const UOp& ast : schedule.kernels) {
    plan.jobs.push_back({Digest(ast, absl::StrCat(context, " ", AstAnnotation(ast))), ast});
  }
  return plan;
}

absl::StatusOr<Kernel> CompileKernel(const KernelJob& job, const CompileOptions& options) {
  UOPD_ASSIGN_OR_RETURN(const LoopNest nest,
                        LowerKernel(job.ast, options.target, options.allow_custom_code));
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, GenerateCpuKernel(nest, options.target));
  kernel.key = job.key;
  return kernel;
}

absl::StatusOr<Program> Compile(const UOp& graph, const CompileOptions& options) {
  UOPD_RETURN_IF_ERROR(VerifyGraph(graph, Stage::kTensor));
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph canonical, Canonicalize(graph));
  UOPD_ASSIGN_OR_RETURN(ProgramPlan plan, PlanProgram(canonical.graph, options));
  for (const KernelJob& job : plan.jobs) {
    UOPD_ASSIGN_OR_RETURN(Kernel kernel, CompileKernel(job, options));
    plan.program.kernels.push_back(std::move(kernel));
  }
  return std::move(plan.program);
}

}  // namespace uopd
