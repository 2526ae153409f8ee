#include "engine/schedule/schedule.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/ir/build.h"
#include "engine/ir/stage_error.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/assembly/assemble.h"
#include "engine/schedule/assembly/split_kernels.h"
#include "engine/schedule/attention/fuse_attention.h"
#include "engine/schedule/chunks/chunk_products.h"
#include "engine/schedule/devices/expand_devices.h"
#include "engine/schedule/devices/join_devices.h"
#include "engine/schedule/devices/split_devices.h"
#include "engine/schedule/formulas/inline_formulas.h"
#include "engine/schedule/formulas/layout.h"
#include "engine/schedule/formulas/limit_buffers.h"
#include "engine/schedule/formulas/rangeify.h"
#include "engine/schedule/fusion/fuse_points.h"
#include "engine/schedule/fusion/fuse_rows.h"
#include "engine/schedule/fusion/share_outputs.h"
#include "engine/schedule/graph/assignments.h"
#include "engine/schedule/graph/prepare.h"
#include "engine/schedule/library/pack_operands.h"
#include "engine/schedule/library/store_epilogues.h"
#include "engine/schedule/nests/elide_copies.h"
#include "engine/schedule/nests/order.h"
#include "engine/schedule/nests/serial_sums.h"
#include "engine/schedule/nests/split_reductions.h"
#include "engine/schedule/updates/update_in_place.h"
#include "engine/schedule/verify/assembled_program.h"
#include "engine/schedule/verify/loop_forms.h"
#include "engine/schedule/verify/tensor_graph.h"

namespace uopd {
namespace {

constexpr SchedulePass kWholeGraphPasses[] = {
    {"expand_devices", ExpandDevices, VerifyExpandedGraph},
    {"prepare", Prepare, VerifyPreparedGraph},
    {"resolve_assignments", ResolveAssignments, VerifyWrites},
};

constexpr SchedulePass kDevicePasses[] = {
    {"update_in_place", UpdateInPlace, VerifyDeviceWrites},
    {"rangeify", Rangeify, VerifyFormulas},
    {"inline_formulas", InlineFormulas, VerifyFormulas},
    {"limit_buffers", LimitBuffers, VerifyFormulas},
    {"store_epilogues", StoreEpilogues, VerifyFormulas},
    {"choose_layouts", ChooseLayouts, VerifyNests},
    {"find_serial_sums", FindSerialSums, VerifyNests},
    {"fuse_attention", FuseAttention, VerifyNests},
    {"chunk_products", ChunkProducts, VerifyNests},
    {"pack_operands", PackOperands, VerifyNests},
    {"split_reductions", SplitReductions, VerifyNests},
    {"order_nests", OrderNests, VerifyOrderedNests},
    {"elide_library_copies", ElideLibraryCopies, VerifyOrderedNests},
    {"fuse_points", FusePoints, VerifyOrderedNests},
    {"elide_copies", ElideCopies, VerifyOrderedNests},
    {"fuse_rows", FuseRows, VerifyKernels},
    {"share_outputs", ShareOutputs, VerifyKernels},
};

// The latest form of the program, for an observer.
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

absl::StatusOr<Schedule> ScheduleDevice(Workspace work, const PassChecks& checks) {
  if (checks.verify) UOPD_RETURN_IF_ERROR(AfterStage("split_devices", VerifyDeviceWrites(work)));
  UOPD_RETURN_IF_ERROR(RunPasses(kDevicePasses, checks, work));
  UOPD_ASSIGN_OR_RETURN(const SplitProgram split, SplitKernels(work));
  UOPD_ASSIGN_OR_RETURN(Schedule schedule, Assemble(split, work.memory));
  if (checks.verify) {
    UOPD_RETURN_IF_ERROR(
        AfterStage("assemble", VerifyMemoryPlan(split, work.memory, schedule.program)));
  }
  return schedule;
}

}  // namespace

absl::StatusOr<Schedule> ScheduleGraph(UOp graph, const SchedulePolicy& policy,
                                       const PassChecks& checks) {
  std::vector<Variable> variables = DescribeVariables(graph);
  Workspace whole = {.graph = std::move(graph), .policy = policy};
  UOPD_RETURN_IF_ERROR(RunPasses(kWholeGraphPasses, checks, whole));
  UOPD_ASSIGN_OR_RETURN(DeviceSplit split, SplitDevices(std::move(whole)));
  std::vector<Schedule> devices;
  for (Workspace& work : split.devices) {
    UOPD_ASSIGN_OR_RETURN(devices.emplace_back(), ScheduleDevice(std::move(work), checks));
  }
  const char* const last_stage = devices.size() == 1 ? "assemble" : "join_devices";
  UOPD_ASSIGN_OR_RETURN(Schedule schedule, JoinDevices(std::move(devices), split.rounds, policy));
  schedule.program.variables = std::move(variables);
  if (checks.verify) UOPD_RETURN_IF_ERROR(AfterStage(last_stage, VerifySchedule(schedule)));
  return schedule;
}

absl::Span<const SchedulePass> WholeGraphPasses() { return kWholeGraphPasses; }
absl::Span<const SchedulePass> DevicePasses() { return kDevicePasses; }

absl::Status RunPasses(absl::Span<const SchedulePass> passes, const PassChecks& checks,
                       Workspace& work) {
  for (const SchedulePass& pass : passes) {
    UOPD_RETURN_IF_ERROR(pass.run(work));
    if (checks.observer) checks.observer(pass.name, GraphsOf(work));
    if (checks.verify) UOPD_RETURN_IF_ERROR(AfterStage(pass.name, pass.verify(work)));
  }
  return absl::OkStatus();
}

}  // namespace uopd
