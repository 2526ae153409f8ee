#include "engine/codegen/gpu.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/codegen/nvrtc.h"
#include "engine/codegen/render_c.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_kernel.h"
#include "engine/lower/decompose.h"
#include "engine/lower/linearize.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr NativeOps kGpuOps = {.fma = true,
                               .rounding = true,
                               .float16_casts = true,
                               .bfloat16_rounding = true,
                               .float_max = true,
                               .transcendentals = true,
                               .vector_division = true};

absl::StatusOr<RenderedKernel> Render(LoopNest nest, const Target& target) {
  if (!nest.thread) nest.thread = Range(1, -3, AxisType::kLocal);
  const int64_t blocks = RangeEnd(nest.task).vmax();
  const int64_t threads = RangeEnd(nest.thread).vmax();
  const bool prefers_registers = nest.prefers_registers;
  UOPD_ASSIGN_OR_RETURN(const LinearKernel linear, Linearize(Decompose(std::move(nest), kGpuOps)));
  if (blocks > INT32_MAX || threads > target.max_threads ||
      linear.scratch_bytes > target.local_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a kernel of ", blocks, " blocks, each with ", threads, " threads and ",
                     linear.scratch_bytes, " bytes of local memory, does not fit ", target.name));
  }
  return RenderC(linear, static_cast<int>(threads), prefers_registers,
                 target.device == DeviceKind::kCuda ? kCudaC : kOpenClC);
}

}  // namespace

absl::StatusOr<Kernel> GenerateGpuKernel(const LoopNest& nest, const Target& target) {
  UOPD_ASSIGN_OR_RETURN(RenderedKernel rendered, Render(nest, target));
  std::string payload = std::move(rendered.source);
  if (target.device == DeviceKind::kCuda) {
    UOPD_ASSIGN_OR_RETURN(payload, CompileToCubin(payload, target.name));
  }
  return Kernel{.name = nest.name,
                .code = std::move(payload),
                .tasks = RangeEnd(nest.task).vmax(),
                .task_cost = nest.task_cost,
                .scratch_bytes = rendered.local_bytes,
                .flops = nest.flops,
                .bytes_accessed = nest.bytes_accessed,
                .gpu = rendered.shape};
}

absl::StatusOr<std::string> GpuKernelSource(const LoopNest& nest, const Target& target) {
  UOPD_ASSIGN_OR_RETURN(RenderedKernel rendered, Render(nest, target));
  return std::move(rendered.source);
}

std::string GpuToolchainVersion(const Target& target) {
  return target.device == DeviceKind::kCuda ? NvrtcVersion() : "";
}

}  // namespace uopd
