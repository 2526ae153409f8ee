#include "engine/backends/gpu/hand_written/emitter.h"

#include <utility>

#include "engine/backends/gpu/target.h"
#include "engine/backends/gpu/threads/warp.h"
#include "engine/loops/hand_written/kernel_graph.h"

namespace uopd {
namespace {

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& /*steps*/) {
  const auto multiply_add = [&](const UOp& thread, const UOp& a, const UOp& b, const UOp& total) {
    NestBuilder builder;
    const auto& target = options.target.As<GpuTarget>();
    const bool has_type = target.has_bfloat16 || a.dtype().scalar() == ScalarType::kFloat16;
    Warp(builder, thread, target.emulates_warps || !has_type).MultiplyAdd({a}, {b}, {total});
    return std::move(builder).Finish().body;
  };
  return LoopNestFromKernelGraph(kernel.As<family::HandWritten>().sink,
                                 {options.allow_custom_code, multiply_add});
}

}  // namespace

constinit const Emitter kGpuHandWrittenEmitter = {
    "hand-written", AcceptsAll<family::HandWritten>, {}, Lower};

}  // namespace uopd
