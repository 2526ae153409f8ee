#include "engine/backends/cpu/llvm/machine_code.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "llvm-c/Analysis.h"
#include "llvm-c/Core.h"
#include "llvm-c/Target.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/PassInfo.h"
#include "llvm/Support/raw_ostream.h"
#include "llvm/Target/TargetMachine.h"

namespace uopd {
namespace {

// Optional passes, by LLVM's short names. Their work is either done already by the linearizer or is
// of no use in a kernel, and they would be most of its compile time. Schedulers are left out also
// because they would undo an order that was chosen to fit the registers.
constexpr llvm::StringLiteral kSkippedPasses[] = {
    // On IR.
    "aarch64-falkor-hwpf-fix",
    "aarch64-globals-tagging",
    "aarch64-promote-const",
    "aarch64-stack-tagging",
    "atomic-expand",
    "callbrprepare",
    "canon-freeze",
    "codegenprepare",
    "complex-deinterleaving",
    "consthoist",
    "dwarf-eh-prepare",
    "expand-large-div-rem",
    "expand-large-fp-convert",
    "expand-memcmp",
    "expandvp",
    "gc-lowering",
    "global-merge",
    "indirectbr-expand",
    "interleaved-access",
    "interleaved-load-combine",
    "loop-data-prefetch",
    "loop-reduce",
    "lower-amx-intrinsics",
    "lower-amx-type",
    "lower-constant-intrinsics",
    "mergeicmps",
    "partially-inline-libcalls",
    "post-inline-ee-instrument",
    "replace-with-veclib",
    "safe-stack",
    "scalarize-masked-mem-intrin",
    "shadow-stack-gc-lowering",
    "simplifycfg",
    "tlshoist",
    "type-promotion",
    "x86-partial-reduction",
    // On machine instructions.
    "cfi-instr-inserter",
    "early-ifcvt",
    "early-tailduplication",
    "fentry-insert",
    "fixup-statepoint-caller-saved",
    "funclet-layout",
    "gc-analysis",
    "kcfi",
    "livedebugvalues",
    "lowertilecopy",
    "lrshrink",
    "machine-combiner",
    "machine-latecleanup",
    "machine-sanmd",
    "machine-scheduler",
    "machine-sink",
    "machinelicm",
    "patchable-function",
    "post-RA-sched",
    "postmisched",
    "postra-machine-sink",
    "pseudo-probe-inserter",
    "removeredundantdebugvalues",
    "shrink-wrap",
    "stack-coloring",
    "stack-frame-layout",
    "stackmap-liveness",
    "tailduplication",
    "tileconfig",
    "tilepreconfig",
    "x86-avoid-SFB",
    "x86-cf-opt",
    "x86-cmov-conversion",
    "x86-domain-reassignment",
    "x86-fixup-LEAs",
    "x86-lvi-load",
    "x86-lvi-ret",
    "x86-optimize-LEAs",
    "x86-return-thunks",
    "x86-seses",
    "x86-slh",
    "xray-instrumentation",
};

class LeanPassManager final : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    const llvm::PassInfo* info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (info != nullptr && std::ranges::count(kSkippedPasses, info->getPassArgument()) > 0) {
      delete pass;
    } else {
      PassManager::add(pass);
    }
  }
};

void InitializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeAArch64AsmParser();
  });
}

// Without a handler, LLVM exits on an error.
void RecordError(LLVMDiagnosticInfoRef diagnostic, void* status) {
  if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError) return;
  char* message = LLVMGetDiagInfoDescription(diagnostic);
  static_cast<absl::Status*>(status)->Update(absl::InvalidArgumentError(message));
  LLVMDisposeMessage(message);
}

absl::Status Verify(LLVMModuleRef module) {
  char* message = nullptr;
  const bool is_broken = LLVMVerifyModule(module, LLVMReturnStatusAction, &message) != 0;
  absl::Status status;
  if (is_broken) status = absl::InternalError(absl::StrCat("generated bad LLVM IR: ", message));
  LLVMDisposeMessage(message);
  return status;
}

// A target machine and its passes, which cost more to set up than a small kernel does to compile.
// It serves one thread at a time.
class Pipeline {
 public:
  static absl::StatusOr<std::unique_ptr<Pipeline>> Make(const CpuTarget& cpu,
                                                        llvm::CodeGenFileType output) {
    InitializeLlvm();
    std::string error;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(cpu.triple, error);
    if (target == nullptr) return absl::InternalError(error);
    llvm::TargetOptions options;
    options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
    // AArch64's usual model addresses constants by 4 KiB page, and an image is not so aligned.
    const auto code_model =
        llvm::Triple(cpu.triple).isAArch64() ? llvm::CodeModel::Tiny : llvm::CodeModel::Small;
    auto pipeline = std::make_unique<Pipeline>();
    pipeline->target_name_ = cpu.name;
    pipeline->machine_.reset(target->createTargetMachine(
        cpu.triple, cpu.llvm_cpu, cpu.llvm_features, options, llvm::Reloc::PIC_, code_model));
    if (pipeline->machine_->addPassesToEmitFile(pipeline->passes_, pipeline->stream_, nullptr,
                                                output)) {
      return absl::InternalError(absl::StrCat("LLVM cannot emit code for ", cpu.triple));
    }
    return pipeline;
  }

  const std::string& target_name() const { return target_name_; }

  absl::StatusOr<std::string> Run(LLVMModuleRef module) {
    UOPD_RETURN_IF_ERROR(Verify(module));
    absl::Status status;
    LLVMContextSetDiagnosticHandler(LLVMGetModuleContext(module), RecordError, &status);
    llvm::unwrap(module)->setDataLayout(machine_->createDataLayout());
    output_.clear();
    passes_.run(*llvm::unwrap(module));
    LLVMContextSetDiagnosticHandler(LLVMGetModuleContext(module), nullptr, nullptr);
    UOPD_RETURN_IF_ERROR(status);
    return std::string(output_.begin(), output_.end());
  }

 private:
  std::string target_name_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::SmallVector<char, 0> output_;
  llvm::raw_svector_ostream stream_{output_};
  LeanPassManager passes_;
};

class IdlePipelines {
 public:
  absl::StatusOr<std::unique_ptr<Pipeline>> Take(const CpuTarget& cpu) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = std::ranges::find(idle_, cpu.name, &Pipeline::target_name);
          found != idle_.end()) {
        std::unique_ptr<Pipeline> pipeline = std::move(*found);
        idle_.erase(found);
        return pipeline;
      }
    }
    return Pipeline::Make(cpu, llvm::CodeGenFileType::ObjectFile);
  }

  void Return(std::unique_ptr<Pipeline> pipeline) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(pipeline));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Pipeline>> idle_;
};

}  // namespace

absl::StatusOr<std::string> CompileToObject(LLVMModuleRef module, const CpuTarget& cpu) {
  static auto* const idle = new IdlePipelines;
  UOPD_ASSIGN_OR_RETURN(std::unique_ptr<Pipeline> pipeline, idle->Take(cpu));
  UOPD_ASSIGN_OR_RETURN(std::string object, pipeline->Run(module));
  idle->Return(std::move(pipeline));
  return object;
}

absl::StatusOr<std::string> CompileToAssembly(LLVMModuleRef module, const CpuTarget& cpu) {
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Pipeline> pipeline,
                        Pipeline::Make(cpu, llvm::CodeGenFileType::AssemblyFile));
  return pipeline->Run(module);
}

}  // namespace uopd
