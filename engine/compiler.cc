#include "engine/compiler.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/backends/backend.h"
#include "engine/backends/lower.h"
#include "engine/fingerprint.h"
#include "engine/ir/accessors.h"
#include "engine/ir/canonical.h"
#include "engine/ir/digest.h"
#include "engine/ir/stage_error.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/kernel/size_formula.h"
#include "engine/loops/print_loops.h"
#include "engine/pattern/graph_rewrite.h"
#include "engine/program/library_text.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/graph/inline_calls.h"
#include "engine/schedule/schedule.h"
#include "engine/schedule/verify/tensor_graph.h"
#include "engine/symbolic/algebra.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

std::string KeyContext(absl::string_view kind, const CompileOptions& options) {
  return absl::StrCat(kind, " compiler=", CompilerFingerprint(),
                      options.target.backend->ToolchainVersion(options.target),
                      " target=", options.target.name, " stable_sigmoid=", options.stable_sigmoid,
                      " allow_custom_code=", options.allow_custom_code, " tf32=", options.tf32);
}

double Cycles(const LoopNest& nest) {
  return 1 + static_cast<double>(nest.whole_tasks()) * static_cast<double>(nest.task_cost);
}

}  // namespace

Key ProgramKey(const UOp& graph, const CompileOptions& options) {
  return Digest(graph, KeyContext("program", options));
}

absl::StatusOr<ProgramPlan> PlanProgram(UOp graph, const CompileOptions& options,
                                        const PassObserver& observer) {
  const auto after = [&](const char* stage) {
    if (observer) observer(stage, {graph});
    return options.verify ? AfterStage(stage, VerifyInlinedGraph(graph)) : absl::OkStatus();
  };
  UOPD_ASSIGN_OR_RETURN(graph, InlineCalls(graph));
  UOPD_RETURN_IF_ERROR(after("inline_calls"));
  if (options.stable_sigmoid && graph.reaches({Op::kRecip, Op::kFdiv})) {
    UOPD_ASSIGN_OR_RETURN(graph, GraphRewrite(graph, StableSigmoidRules()));
    UOPD_RETURN_IF_ERROR(after("stable_sigmoid"));
  }
  const SchedulePolicy policy = options.target.backend->Policy(options.target);
  UOPD_ASSIGN_OR_RETURN(Schedule schedule,
                        ScheduleGraph(std::move(graph), policy, {options.verify, observer}));

  ProgramPlan plan = {.program = std::move(schedule.program)};
  plan.program.target = options.target.id();

  const std::string context = KeyContext("kernel", options);
  for (const UOp& ast : schedule.kernels) {
    plan.jobs.push_back({Digest(ast, absl::StrCat(context, " ", AstAnnotation(ast))), ast});
  }
  return plan;
}

absl::StatusOr<Kernel> CompileKernel(const KernelJob& job, const CompileOptions& options,
                                     const Hints& steps) {
  const AnalyzedKernel analyzed(FromAst(job.ast));
  UOPD_ASSIGN_OR_RETURN(const LoweredKernel lowered, LowerKernel(analyzed, options, steps));
  const Backend& backend = *options.target.backend;
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, lowered.library
                                           ? backend.GenerateFallback(lowered.nest, options)
                                           : backend.Generate(lowered.nest, options));
  kernel.key = job.key;
  kernel.library = lowered.library;
  if (const UOp& needed = lowered.nest.needed_tasks) {
    kernel.needed_tasks = FormulaOf(needed).value_or(SizeFormula());
  }
  return kernel;
}

std::vector<Hints> CandidateSteps(const KernelJob& job, const CompileOptions& options,
                                  const Hints& around) {
  const AnalyzedKernel analyzed(FromAst(job.ast));
  const absl::StatusOr<LoweredKernel> centre = LowerKernel(analyzed, options, around);
  if (!centre.ok()) return {};
  std::vector<Hints> seen = {centre->steps};
  std::multimap<double, Hints> by_cost;
  for (Hints& steps : NeighbouringSteps(*centre, around)) {
    const absl::StatusOr<LoweredKernel> near = LowerKernel(analyzed, options, steps);
    if (!near.ok() || std::ranges::count(seen, near->steps) > 0) continue;
    seen.push_back(near->steps);
    // The model can't tell small differences, and the given order decides among those.
    constexpr double kDiscernible = 1.08;
    by_cost.emplace(
        std::trunc(std::log(Cycles(near->nest) / Cycles(centre->nest)) / std::log(kDiscernible)),
        std::move(steps));
  }
  std::vector<Hints> candidates;
  for (auto& [cost, steps] : by_cost) candidates.push_back(std::move(steps));
  return candidates;
}

std::string SimilarityLabel(const KernelJob& job) {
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
  const AnalyzedKernel analyzed(FromAst(job.ast));
  UOPD_ASSIGN_OR_RETURN(LoweredKernel lowered, LowerKernel(analyzed, options, steps));
  UOPD_ASSIGN_OR_RETURN(Listings listings, options.target.backend->Describe(lowered.nest, options));
  listings.insert(listings.begin(), {"Loops", PrintLoops(lowered.nest)});
  if (lowered.library) {
    listings.insert(listings.begin() + 1, {"Library call", PrintLibraryCall(*lowered.library)});
  }
  return KernelDescription{.family = std::string(analyzed.FamilyName()),
                           .emitter = std::string(lowered.emitter->name),
                           .steps = std::move(lowered.steps),
                           .listings = std::move(listings)};
}

absl::StatusOr<Listings> Disassemble(const Kernel& kernel, const TargetId& target) {
  UOPD_ASSIGN_OR_RETURN(const Target known, ParseTarget(target.name));
  return known.backend->Disassemble(kernel, known);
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
