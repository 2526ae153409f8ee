#include "tests/reference/scaled_down.h"

#include <utility>
#include <vector>

#include "engine/backends/backend.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/program/status_macros.h"
#include "tests/reference/draws.h"

namespace uopd::reference {
namespace {

// Another back end, with a different policy.
class CrampedBackend : public Backend {
 public:
  CrampedBackend(Target real, const SchedulePolicy& policy)
      : real_(std::move(real)), policy_(policy) {}

  Target target() const { return {real_.name, real_.device, this, real_.facts}; }

  SchedulePolicy Policy(const Target& /*target*/) const override { return policy_; }
  std::vector<Target> Targets() const override { return {target()}; }
  absl::Span<const Emitter* const> Emitters() const override { return real_.backend->Emitters(); }
  absl::StatusOr<Kernel> Generate(const LoopNest& nest,
                                  const CompileOptions& options) const override {
    return real_.backend->Generate(nest, options);
  }
  absl::StatusOr<Listings> Describe(const LoopNest& nest,
                                    const CompileOptions& options) const override {
    return real_.backend->Describe(nest, options);
  }
  absl::StatusOr<Listings> Disassemble(const Kernel& kernel, const Target& target) const override {
    return real_.backend->Disassemble(kernel, target);
  }

 private:
  Target real_;
  SchedulePolicy policy_;
};

SchedulePolicy SmallLimits(const Target& target, Draws& draws) {
  SchedulePolicy policy = target.backend->Policy(target);
  policy.row_bytes = draws.Pick({256, 16 << 10});
  policy.least_chunked_bytes = 1;
  policy.least_fused_scores_bytes = 1;
  if (policy.streamed_block_rows > 0) policy.streamed_block_rows = draws.Pick({16, 32, 128});
  return policy;
}

Hints SmallTiles(const Target& target, Draws& draws) {
  if (target.device != DeviceKind::kCpu) return {{"block_columns", draws.Pick({16, 32})}};
  return {{"emitter", draws.Pick({1, 1, 2})}, {"block_columns", draws.Pick({5, 12, 72})}};
}

}  // namespace

absl::StatusOr<Program> CompileExample(const Example& example, const Target& target) {
  if (!example.scaled_down) return Compile(example.graph, {target});
  Draws draws(*example.scaled_down);
  const CrampedBackend backend(target, SmallLimits(target, draws));
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph canonical, Canonicalize(example.graph));
  UOPD_ASSIGN_OR_RETURN(ProgramPlan plan, PlanProgram(canonical.graph, {backend.target()}));
  for (const KernelJob& job : plan.jobs) {
    const Hints steps = FromAst(job.ast).has_blocks ? SmallTiles(target, draws) : Hints();
    UOPD_ASSIGN_OR_RETURN(plan.program.kernels.emplace_back(), CompileKernel(job, {target}, steps));
  }
  return std::move(plan.program);
}

}  // namespace uopd::reference
