#include "engine/lower/lower.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/lower/gpu_loops.h"
#include "engine/lower/gpu_tiles.h"
#include "engine/lower/kernel_graph.h"
#include "engine/lower/lower_buckets.h"
#include "engine/lower/lower_loops.h"
#include "engine/lower/lower_tiles.h"
#include "engine/lower/lower_transpose.h"
#include "engine/lower/streaming.h"
#include "engine/lower/warp.h"
#include "engine/optimize/gpu_loop_plan.h"
#include "engine/optimize/gpu_tile_plan.h"
#include "engine/optimize/kernel_work.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/kernel_ast.h"
#include "engine/schedule/nest.h"

namespace uopd {
namespace {

std::string Extents(UOpSpan ranges) {
  std::string text;
  for (const UOp& range : ranges) absl::StrAppend(&text, text.empty() ? "" : "x", MaxExtent(range));
  return text.empty() ? "1" : text;
}

std::string NestName(const Nest& nest) {
  const UOp reduction = ReductionOf(nest);
  if (IsSealed(nest)) return absl::StrCat(reduction ? "scan_" : "scatter_", Extents(nest.ranges));
  if (!reduction) return absl::StrCat("map_", Extents(nest.ranges));
  return absl::StrCat(absl::AsciiStrToLower(OpName(ReduceOp(reduction))), "_", Extents(nest.ranges),
                      "_over_", Extents(ReduceRanges(reduction)));
}

std::string LoopsName(const FusedKernel& kernel) {
  if (!kernel.row) return NestName(kernel.nests[0]);
  double longest = 1;
  for (const Nest& nest : kernel.nests) {
    longest = std::max(longest, Iterations(nest.ranges) * Iterations(ReducedRanges(nest)));
  }
  return absl::StrCat("rows_", MaxExtent(kernel.row), "x", SaturatingCount(longest), "_in_",
                      kernel.nests.size(), "_passes");
}

std::string TilesName(const Matrices& plan) {
  return absl::StrCat("contract_", plan.batch.empty() ? "" : "b" + Extents(plan.batch) + "_", "m",
                      Extents(plan.m.ranges()), "_n", Extents(plan.n.ranges()), "_k",
                      Extents(plan.k.ranges()));
}

LoopNest Named(LoopNest nest, std::string name) {
  nest.name = std::move(name);
  return nest;
}

LoopNest LowerForCpu(const FusedKernel& kernel, const Target& target, Steps& steps) {
  const Nest& first = kernel.nests[0];
  if (const auto buckets =
          kernel.row ? std::nullopt : FindBuckets(ReductionOf(first), first.ranges)) {
    return Named(
        LowerBuckets(first, *buckets, target, steps),
        absl::StrCat("scatter_", Extents(buckets->terms), "_into_", Extents(first.ranges)));
  }
  if (const auto tiles = kernel.row ? std::nullopt : PlanTiles(first, target, steps)) {
    return Named(LowerTiles(first, *tiles), TilesName(*tiles));
  }
  if (const auto transpose = kernel.row ? std::nullopt : PlanTranspose(first, target, steps)) {
    return Named(LowerTranspose(first, *transpose), "transpose_" + Extents(first.ranges));
  }
  return Named(LowerLoops(kernel, target, steps), LoopsName(kernel));
}

LoopNest LowerForGpu(const FusedKernel& kernel, const LowerOptions& options, Steps& steps) {
  const Nest& first = kernel.nests[0];
  if (const auto tiles =
          kernel.row ? std::nullopt : PlanGpuTiles(first, options.target, options.tf32, steps)) {
    return Named(LowerGpuTiles(first, *tiles, options.target), TilesName(*tiles));
  }
  return Named(LowerGpuLoops(kernel, PlanGpuLoops(kernel, options.target, steps), options.target),
               LoopsName(kernel));
}

absl::StatusOr<LoopNest> LowerHandWritten(const UOp& sink, const LowerOptions& options) {
  KernelGraphOptions how = {.allow_custom_code = options.allow_custom_code};
  if (options.target.device != DeviceKind::kCpu) {
    how.multiply_add = [&](const UOp& thread, const UOp& a, const UOp& b, const UOp& total) {
      NestBuilder builder;
      Warp(builder, thread, options.target.emulates_warps).MultiplyAdd({a}, {b}, {total});
      return std::move(builder).Finish().body;
    };
  }
  return LoopNestFromKernelGraph(sink, how);
}

}  // namespace

absl::StatusOr<LoopNest> LowerKernel(const UOp& ast, const LowerOptions& options, Hints* chosen) {
  const FusedKernel kernel = FromAst(ast);
  const Nest& first = kernel.nests[0];
  const bool on_cpu = options.target.device == DeviceKind::kCpu;
  if (first.custom.value) return LowerHandWritten(CallBody(first.custom.value), options);
  Hints hints = options.steps;
  hints.insert(hints.end(), first.hints.begin(), first.hints.end());
  Steps steps(std::move(hints));
  UOPD_RETURN_IF_ERROR(steps.Check());
  LoopNest lowered =
      on_cpu ? LowerForCpu(kernel, options.target, steps) : LowerForGpu(kernel, options, steps);
  if (on_cpu) StreamLargeOutputs(lowered, steps);
  const KernelWork work = CountWork(kernel);
  lowered.flops = work.flops;
  lowered.bytes_accessed = work.bytes;
  if (chosen != nullptr) *chosen = steps.chosen();
  return lowered;
}

}  // namespace uopd
