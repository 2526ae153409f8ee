#include "engine/backends/cpu/hand_written/emitter.h"

#include "engine/loops/hand_written/kernel_graph.h"

namespace uopd {
namespace {

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& /*steps*/) {
  return LoopNestFromKernelGraph(kernel.As<family::HandWritten>().sink,
                                 {.allow_custom_code = options.allow_custom_code});
}

}  // namespace

constinit const Emitter kCpuHandWrittenEmitter = {
    "hand-written", AcceptsAll<family::HandWritten>, {}, Lower};

}  // namespace uopd
