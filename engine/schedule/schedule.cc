#include "engine/schedule/schedule.h"

#include <utility>

#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/assembly/assemble.h"
#include "engine/schedule/graph/assignments.h"
#include "engine/schedule/nests/elide_copies.h"
#include "engine/schedule/devices/expand_devices.h"
#include "engine/schedule/fusion/fuse_points.h"
#include "engine/schedule/fusion/fuse_rows.h"
#include "engine/schedule/formulas/inline_formulas.h"
#include "engine/schedule/devices/join_devices.h"
#include "engine/schedule/formulas/layout.h"
#include "engine/schedule/nests/order.h"
#include "engine/schedule/graph/prepare.h"
#include "engine/schedule/formulas/rangeify.h"
#include "engine/schedule/nests/serial_sums.h"
#include "engine/schedule/devices/split_devices.h"
#include "engine/schedule/nests/split_reductions.h"

namespace uopd {
namespace {

struct Pass {
  const char* name;
  absl::Status (*run)(Workspace&);
};

constexpr Pass kWholeGraphPasses[] = {
    {"expand_devices", ExpandDevices},  // graph
    {"prepare", Prepare},
    {"resolve_assignments", ResolveAssignments},  // -> writes
};

// For each device's writes.
constexpr Pass kDevicePasses[] = {
    {"rangeify", Rangeify},  // -> formulas
    {"inline_formulas", InlineFormulas},
    {"choose_layouts", ChooseLayouts},  // -> nests
    {"find_serial_sums", FindSerialSums},
    {"split_reductions", SplitReductions},
    {"order_nests", OrderNests},
    {"fuse_points", FusePoints},
    {"elide_copies", ElideCopies},
    {"fuse_rows", FuseRows},  // -> kernels
};

// The latest form of the program.
UOps GraphsOf(const Workspace& work) {
  if (work.graph) return {work.graph};
  UOps graphs;
  for (const Write& write : work.writes) graphs.push_back(Group({write.target, write.value}));
  if (!graphs.empty()) return {Sink(graphs)};
  for (const Formula& formula : work.formulas) {
    graphs.push_back(End(Store(formula.target, formula.value), formula.ranges));
  }
  for (const Nest& nest : work.nests) {
    graphs.push_back(nest.custom.value ? nest.custom.value : End(Group(nest.stores), nest.ranges));
  }
  for (const FusedKernel& kernel : work.kernels) {
    const UOp& custom = kernel.nests[0].custom.value;
    graphs.push_back(custom ? custom : ToAst(kernel));
  }
  return graphs;
}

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

absl::StatusOr<Schedule> ScheduleGraph(const UOp& graph, const SchedulePolicy& policy,
                                       const PassObserver& observer) {
  const auto run = [&](absl::Span<const Pass> passes, Workspace& work) {
    for (const Pass& pass : passes) {
      UOPD_RETURN_IF_ERROR(pass.run(work));
      if (observer) observer(pass.name, GraphsOf(work));
    }
    return absl::OkStatus();
  };
  Workspace whole = {.graph = graph, .policy = policy};
  UOPD_RETURN_IF_ERROR(run(kWholeGraphPasses, whole));
  UOPD_ASSIGN_OR_RETURN(DeviceSplit split, SplitDevices(std::move(whole)));
  std::vector<Schedule> devices;
  for (Workspace& work : split.devices) {
    UOPD_RETURN_IF_ERROR(run(kDevicePasses, work));
    UOPD_ASSIGN_OR_RETURN(devices.emplace_back(), Assemble(work));
  }
  UOPD_ASSIGN_OR_RETURN(Schedule schedule, JoinDevices(std::move(devices), split.rounds, policy));
  schedule.program.variables = DescribeVariables(graph);
  return schedule;
}

}  // namespace uopd
