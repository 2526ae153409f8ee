#include "engine/backends/cpu/backend.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/cpu/attention/emitter.h"
#include "engine/backends/cpu/attention/streamed_emitter.h"
#include "engine/backends/cpu/bucket_sum/emitter.h"
#include "engine/backends/cpu/contraction/emitter.h"
#include "engine/backends/cpu/few_rows/emitter.h"
#include "engine/backends/cpu/hand_written/emitter.h"
#include "engine/backends/cpu/llvm/disassemble.h"
#include "engine/backends/cpu/llvm/emit_llvm.h"
#include "engine/backends/cpu/llvm/link_image.h"
#include "engine/backends/cpu/llvm/llvm_builder.h"
#include "engine/backends/cpu/llvm/machine_code.h"
#include "engine/backends/cpu/loops/emitter.h"
#include "engine/backends/cpu/targets.h"
#include "engine/backends/cpu/transpose/emitter.h"
#include "engine/loops/to_instructions.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr const Emitter* kEmitters[] = {
    &kCpuHandWrittenEmitter,        //
    &kCpuStreamedAttentionEmitter,  //
    &kCpuAttentionEmitter,          //
    &kCpuBucketSumEmitter,          //
    &kCpuFewRowsEmitter,            //
    &kCpuContractionEmitter,        //
    &kCpuTransposeEmitter,          //
    &kCpuLoopEmitter,
};

// Fills `llvm` with the nest's code, and returns the instructions that it came from.
absl::StatusOr<LinearKernel> EmitNest(const LoopNest& nest, const CompileOptions& options,
                                      LlvmBuilder& llvm) {
  const auto& cpu = options.target.As<CpuTarget>();
  UOPD_ASSIGN_OR_RETURN(LinearKernel linear, ToInstructions(nest, cpu.native, options.verify));
  UOPD_RETURN_IF_ERROR(EmitLlvm(linear, llvm));
  return linear;
}

class Cpu : public Backend {
 public:
  std::vector<Target> Targets() const override {
    std::vector<Target> targets;
    for (const CpuTarget& cpu : CpuTargetTable())
      targets.push_back({cpu.name, DeviceKind::kCpu, this, cpu});
    return targets;
  }

  SchedulePolicy Policy(const Target& target) const override {
    return {.keeps_bucket_sums = true,
            .row_bytes = 2 << 20,
            .least_fused_scores_bytes = target.As<CpuTarget>().l3_bytes,
            // Only the emitter that holds whole rows has the instructions for pairs of bfloat16.
            .column_sums_from_bytes = target.As<CpuTarget>().pairs == PairProducts::kNone ? 1 : 4,
            // A sum across memory adds its terms in order, so short parts keep it accurate.
            .terms_across_memory = 128,
            .terms_of_a_row = 4096,
            .least_chunked_bytes = 64 << 20,
            .contraction_outputs = 1 << 16,
            .least_contraction_terms = 2048};
  }

  absl::Span<const Emitter* const> Emitters() const override { return kEmitters; }

  absl::StatusOr<Kernel> Generate(const LoopNest& nest,
                                  const CompileOptions& options) const override {
    const auto& cpu = options.target.As<CpuTarget>();
    LlvmBuilder llvm(cpu);
    UOPD_ASSIGN_OR_RETURN(const LinearKernel linear, EmitNest(nest, options, llvm));
    UOPD_ASSIGN_OR_RETURN(const std::string object, CompileToObject(llvm.module(), cpu));
    UOPD_ASSIGN_OR_RETURN(Image image, LinkImage(object, kEntryName));
    return Kernel{.name = nest.name,
                  .code = std::move(image.bytes),
                  .entry_offset = image.entry_offset,
                  .tasks = nest.whole_tasks(),
                  .task_cost = nest.task_cost,
                  .scratch_bytes = linear.scratch_bytes,
                  .flops = nest.flops,
                  .bytes_accessed = nest.bytes_accessed,
                  .parts = {nest.most_parts, nest.repeated_cost}};
  }

  absl::StatusOr<Listings> Describe(const LoopNest& nest,
                                    const CompileOptions& options) const override {
    const auto& cpu = options.target.As<CpuTarget>();
    LlvmBuilder llvm(cpu);
    UOPD_RETURN_IF_ERROR(EmitNest(nest, options, llvm).status());
    Listings listings = {{"LLVM IR", llvm.ModuleText()}, {"Assembly"}};
    UOPD_ASSIGN_OR_RETURN(listings.back().text, CompileToAssembly(llvm.module(), cpu));
    return listings;
  }

  absl::StatusOr<Listings> Disassemble(const Kernel& kernel, const Target& target) const override {
    UOPD_ASSIGN_OR_RETURN(std::string assembly, DisassembleImage(kernel, target.As<CpuTarget>()));
    return Listings{{"Assembly", std::move(assembly)}};
  }
};

}  // namespace

const Backend& CpuBackend() {
  static const Cpu* const kBackend = new Cpu();
  return *kBackend;
}

}  // namespace uopd
