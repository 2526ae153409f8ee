#include "engine/schedule/schedule.h"

#include <utility>

#include "engine/ir/traverse.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/assemble.h"
#include "engine/schedule/assignments.h"
#include "engine/schedule/elide_copies.h"
#include "engine/schedule/fuse_points.h"
#include "engine/schedule/fuse_rows.h"
#include "engine/schedule/inline_formulas.h"
#include "engine/schedule/layout.h"
#include "engine/schedule/order.h"
#include "engine/schedule/prepare.h"
#include "engine/schedule/rangeify.h"
#include "engine/schedule/serial_sums.h"
#include "engine/schedule/split_reductions.h"

namespace uopd {
namespace {

using Pass = absl::Status (*)(Workspace&);

constexpr Pass kPasses[] = {
    Prepare,             // graph
    ResolveAssignments,  // -> writes
    Rangeify,            // -> formulas
    InlineFormulas,
    ChooseLayouts,  // -> nests
    FindSerialSums,
    SplitReductions,
    OrderNests,
    FusePoints,
    ElideCopies,
    FuseRows,  // -> kernels
};

std::vector<Variable> DescribeVariables(const UOp& graph) {
  std::vector<Variable> variables;
  for (const UOp& node : Toposort(graph, [](const UOp& u) { return u.reaches(Op::kDefineVar); })) {
    if (!node.is(Op::kDefineVar)) continue;
    const VarArg& variable = node.arg_as<VarArg>();
    if (std::cmp_less_equal(variables.size(), variable.slot)) {
      // A slot that nothing uses takes any value.
      variables.resize(variable.slot + 1, {INT64_MIN, INT64_MAX});
    }
    variables[variable.slot] = {variable.min, variable.max};
  }
  return variables;
}

}  // namespace

absl::StatusOr<Schedule> ScheduleGraph(const UOp& graph, const Target& target) {
  Workspace work = {.graph = graph, .target = target};
  for (const Pass pass : kPasses) UOPD_RETURN_IF_ERROR(pass(work));
  UOPD_ASSIGN_OR_RETURN(Schedule schedule, Assemble(work));
  schedule.program.variables = DescribeVariables(graph);
  schedule.program.target = target;
  return schedule;
}

}  // namespace uopd
