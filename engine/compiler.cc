#include "engine/compiler.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/codegen/cpu.h"
#include "engine/codegen/gpu.h"
#include "engine/fingerprint.h"
#include "engine/ir/accessors.h"
#include "engine/ir/canonical.h"
#include "engine/ir/digest.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "engine/lower/lower.h"
#include "engine/lower/print_loops.h"
#include "engine/optimize/steps.h"
#include "engine/pattern/graph_rewrite.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/inline_calls.h"
#include "engine/schedule/kernel_ast.h"
#include "engine/schedule/schedule.h"
#include "engine/symbolic/algebra.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

std::string KeyContext(absl::string_view kind, const CompileOptions& options) {
  return absl::StrCat(kind, " compiler=", CompilerFingerprint(),
                      GpuToolchainVersion(options.target), " target=", options.target.name,
                      " stable_sigmoid=", options.stable_sigmoid,
                      " allow_custom_code=", options.allow_custom_code, " tf32=", options.tf32);
}

absl::StatusOr<LoopNest> Lower(const KernelJob& job, const CompileOptions& options,
                               const Hints& steps, Hints* chosen = nullptr) {
  return LowerKernel(job.ast, {options.target, options.allow_custom_code, options.tf32, steps},
                     chosen);
}

double Cycles(const LoopNest& nest) {
  return 1 + static_cast<double>(nest.whole_tasks()) * static_cast<double>(nest.task_cost);
}

}  // namespace

Key ProgramKey(const UOp& graph, const CompileOptions& options) {
  return Digest(graph, KeyContext("program", options));
}

absl::StatusOr<ProgramPlan> PlanProgram(const UOp& graph, const CompileOptions& options,
                                        const PassObserver& observer) {
  UOPD_ASSIGN_OR_RETURN(UOp flat, InlineCalls(graph));
  if (observer) observer("inline_calls", {flat});
  if (options.stable_sigmoid && flat.reaches({Op::kRecip, Op::kFdiv})) {
    UOPD_ASSIGN_OR_RETURN(flat, GraphRewrite(flat, StableSigmoidRules()));
    if (observer) observer("stable_sigmoid", {flat});
  }
  UOPD_ASSIGN_OR_RETURN(Schedule schedule, ScheduleGraph(flat, options.target, observer));

  ProgramPlan plan = {.program = std::move(schedule.program)};

  const std::string context = KeyContext("kernel", options);
  for (const UOp& ast : schedule.kernels) {
    plan.jobs.push_back({Digest(ast, absl::StrCat(context, " ", AstAnnotation(ast))), ast});
  }
  return plan;
}

absl::StatusOr<Kernel> CompileKernel(const KernelJob& job, const CompileOptions& options,
                                     const Hints& steps) {
  UOPD_ASSIGN_OR_RETURN(const LoopNest nest, Lower(job, options, steps));
  const auto generate =
      options.target.device == DeviceKind::kCpu ? GenerateCpuKernel : GenerateGpuKernel;
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, generate(nest, options.target));
  kernel.key = job.key;
  kernel.parts = {nest.most_parts, nest.repeated_cost};
  return kernel;
}

std::vector<Hints> CandidateSteps(const KernelJob& job, const CompileOptions& options,
                                  const Hints& around) {
  std::vector<Hints> seen(1);
  const absl::StatusOr<LoopNest> centre = Lower(job, options, around, seen.data());
  if (!centre.ok()) return {};
  std::multimap<double, Hints> by_cost;
  for (Hints& steps : NeighbouringSteps(around, seen[0])) {
    Hints chosen;
    const absl::StatusOr<LoopNest> nest = Lower(job, options, steps, &chosen);
    if (!nest.ok() || std::ranges::count(seen, chosen) > 0) continue;
    seen.push_back(std::move(chosen));
    // The model can't tell small differences, and the given order decides among those.
    constexpr double kDiscernible = 1.08;
    by_cost.emplace(std::trunc(std::log(Cycles(*nest) / Cycles(*centre)) / std::log(kDiscernible)),
                    std::move(steps));
  }
  std::vector<Hints> candidates;
  for (auto& [cost, steps] : by_cost) candidates.push_back(std::move(steps));
  return candidates;
}

std::string KernelFamily(const KernelJob& job) {
  std::map<std::string, int> counts;
  for (const UOp& node : Toposort(job.ast)) {
    if (node.is(Op::kRange)) {
      ++counts[std::string(AxisTypeName(RangeType(node)))];
    } else if (node.dtype().scalar() != ScalarType::kIndex && !node.is(Op::kConst)) {
      ++counts[absl::StrCat(OpName(node.op()), ".", ScalarTypeName(node.dtype().scalar()))];
    }
  }
  return absl::StrJoin(counts, " ", absl::PairFormatter("="));
}

absl::StatusOr<KernelDescription> DescribeKernel(const KernelJob& job,
                                                 const CompileOptions& options,
                                                 const Hints& steps) {
  KernelDescription description;
  UOPD_ASSIGN_OR_RETURN(const LoopNest nest, Lower(job, options, steps, &description.steps));
  description.listings.emplace_back("Loops", PrintLoops(nest));
  if (options.target.device != DeviceKind::kCpu) {
    UOPD_ASSIGN_OR_RETURN(std::string source, GpuKernelSource(nest, options.target));
    description.listings.emplace_back("Source", std::move(source));
    return description;
  }
  UOPD_ASSIGN_OR_RETURN(CpuKernelText text, DescribeCpuKernel(nest, options.target));
  description.listings.emplace_back("LLVM IR", std::move(text.llvm_ir));
  description.listings.emplace_back("Assembly", std::move(text.assembly));
  return description;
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
