#include "engine/backends/gpu/backend.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/backends/gpu/attention/emitter.h"
#include "engine/backends/gpu/contraction/emitter.h"
#include "engine/backends/gpu/hand_written/emitter.h"
#include "engine/backends/gpu/loops/emitter.h"
#include "engine/backends/gpu/ragged_sum/emitter.h"
#include "engine/backends/gpu/render/render_c.h"
#include "engine/backends/gpu/scan/emitter.h"
#include "engine/backends/gpu/scatter/emitter.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_kernel.h"
#include "engine/loops/to_instructions.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr const Emitter* kEmitters[] = {
    &kGpuHandWrittenEmitter,  //
    &kGpuAttentionEmitter,    //
    &kGpuContractionEmitter,  //
    &kGpuScanEmitter,         //
    &kGpuScatterEmitter,      //
    &kGpuRaggedSumEmitter,    //
    &kGpuLoopEmitter,
};

constexpr NativeOps kGpuOps = {.fma = true,
                               .rounding = true,
                               .float16_casts = true,
                               .bfloat16_rounding = true,
                               .float_max = true,
                               .transcendentals = true,
                               .vector_division = true};

absl::StatusOr<RenderedKernel> Render(LoopNest nest, const CompileOptions& options,
                                      CDialect& dialect) {
  const auto& target = options.target.As<GpuTarget>();
  if (!nest.thread) nest.thread = Range(1, -3, AxisType::kLocal);
  const int64_t blocks = RangeEnd(nest.task).vmax();
  const int64_t threads = RangeEnd(nest.thread).vmax();
  const bool prefers_registers = nest.prefers_registers;
  UOPD_ASSIGN_OR_RETURN(const LinearKernel linear,
                        ToInstructions(std::move(nest), kGpuOps, options.verify));
  if (blocks > INT32_MAX || threads > target.max_threads ||
      linear.scratch_bytes > target.local_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a kernel of ", blocks, " blocks, each with ", threads, " threads and ",
                     linear.scratch_bytes, " bytes of local memory, does not fit ", target.name));
  }
  return RenderC(linear, static_cast<int>(threads), prefers_registers, dialect);
}

}  // namespace

std::vector<Target> GpuBackend::Targets() const {
  std::vector<Target> targets;
  targets.reserve(targets_.size());
  for (const GpuTarget& gpu : targets_) targets.push_back({gpu.name, device_, this, gpu});
  return targets;
}

SchedulePolicy GpuBackend::Policy(const Target& target) const {
  const auto& gpu = target.As<GpuTarget>();
  const auto threads = static_cast<int64_t>(kEnoughThreads);
  return {.sorts_scatters = true,
          // A warp shares a scan along memory, where there are warps.
          .scans_along_memory = gpu.compute_capability > 0 ? 2 * threads / kWarpThreads : threads,
          .scans_across_memory = threads,
          .aligns_vectors = gpu.compute_capability > 0,
          // OpenCL promises 128 arguments. A buffer takes two, and a variable one.
          .most_buffers = 56,
          // A block keeps half of its memory for reductions, and leaves room for other blocks.
          .row_bytes = std::min<int64_t>(gpu.local_bytes / 2, 64 << 10),
          // Smaller scores stay in the cache, and give too few blocks of rows to fill the device.
          .least_fused_scores_bytes = 16 << 20,
          .streamed_block_rows = 128,
          // A long reduction's parts can be long, because a group of threads shares each.
          .terms_across_memory = 1024,
          .terms_of_a_row = 1 << 15,
          .least_chunked_bytes = 256 << 20,
          .contraction_outputs = 1 << 19,
          .least_contraction_terms = 256};
}

absl::Span<const Emitter* const> GpuBackend::Emitters() const { return kEmitters; }

absl::StatusOr<Kernel> GpuBackend::Generate(const LoopNest& nest,
                                            const CompileOptions& options) const {
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, GenerateSource(nest, options));
  UOPD_ASSIGN_OR_RETURN(kernel.code,
                        Build(std::move(kernel.code), nest, options.target.As<GpuTarget>()));
  return kernel;
}

absl::StatusOr<Kernel> GpuBackend::GenerateSource(const LoopNest& nest,
                                                  const CompileOptions& options) const {
  const auto& gpu = options.target.As<GpuTarget>();
  UOPD_ASSIGN_OR_RETURN(RenderedKernel rendered, Render(nest, options, *NewDialect(nest, gpu)));
  return Kernel{.name = nest.name,
                .code = std::move(rendered.source),
                .tasks = RangeEnd(nest.task).vmax(),
                .task_cost = nest.task_cost,
                .scratch_bytes = rendered.local_bytes,
                .flops = nest.flops,
                .bytes_accessed = nest.bytes_accessed,
                .gpu = rendered.shape};
}

absl::StatusOr<Listings> GpuBackend::Describe(const LoopNest& nest,
                                              const CompileOptions& options) const {
  const auto& gpu = options.target.As<GpuTarget>();
  UOPD_ASSIGN_OR_RETURN(RenderedKernel rendered, Render(nest, options, *NewDialect(nest, gpu)));
  return Listings{{"Source", std::move(rendered.source)}};
}

}  // namespace uopd
