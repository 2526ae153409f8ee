#include "engine/codegen/cpu.h"

#include <utility>

#include "engine/codegen/cpu_model.h"
#include "engine/codegen/emit_llvm.h"
#include "engine/codegen/link_image.h"
#include "engine/codegen/llvm_builder.h"
#include "engine/codegen/machine_code.h"
#include "engine/lower/decompose.h"
#include "engine/lower/linearize.h"
#include "engine/program/status_macros.h"

namespace uopd {

absl::StatusOr<Kernel> GenerateCpuKernel(const LoopNest& nest, const Target& target) {
  UOPD_ASSIGN_OR_RETURN(const CpuModel* cpu, CpuModelOf(target));
  UOPD_ASSIGN_OR_RETURN(const LinearKernel linear, Linearize(Decompose(nest, cpu->native)));
  LlvmBuilder llvm(*cpu);
  UOPD_RETURN_IF_ERROR(EmitLlvm(linear, llvm));
  UOPD_ASSIGN_OR_RETURN(const std::string object, CompileToObject(llvm.module(), *cpu));
  UOPD_ASSIGN_OR_RETURN(Image image, LinkImage(object, kEntryName));
  return Kernel{.name = nest.name,
                .code = std::move(image.bytes),
                .entry_offset = image.entry_offset,
                .tasks = nest.whole_tasks(),
                .task_cost = nest.task_cost,
                .scratch_bytes = linear.scratch_bytes,
                .flops = nest.flops,
                .bytes_accessed = nest.bytes_accessed};
}

absl::StatusOr<CpuKernelText> DescribeCpuKernel(const LoopNest& nest, const Target& target) {
  UOPD_ASSIGN_OR_RETURN(const CpuModel* cpu, CpuModelOf(target));
  UOPD_ASSIGN_OR_RETURN(const LinearKernel linear, Linearize(Decompose(nest, cpu->native)));
  LlvmBuilder llvm(*cpu);
  UOPD_RETURN_IF_ERROR(EmitLlvm(linear, llvm));
  CpuKernelText text = {.llvm_ir = llvm.ModuleText()};
  UOPD_ASSIGN_OR_RETURN(text.assembly, CompileToAssembly(llvm.module(), *cpu));
  return text;
}

}  // namespace uopd
