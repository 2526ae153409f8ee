#include "engine/backends/cpu/llvm/disassemble.h"

#include <algorithm>
#include <memory>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "llvm-c/Disassembler.h"
#include "llvm-c/Target.h"

namespace uopd {
namespace {

struct Branches {
  uint64_t furthest = 0;
  std::string label;
};

const char* NameBranch(void* state, uint64_t target, uint64_t* kind, uint64_t /*from*/,
                       const char** /*comment*/) {
  const bool is_branch = *kind == LLVMDisassembler_ReferenceType_In_Branch;
  *kind = LLVMDisassembler_ReferenceType_InOut_None;
  if (!is_branch) return nullptr;
  auto& branches = *static_cast<Branches*>(state);
  branches.furthest = std::max(branches.furthest, target);
  branches.label = absl::StrFormat("L%04x", target);
  return branches.label.c_str();
}

bool FallsThrough(absl::string_view instruction) {
  return !absl::StartsWith(instruction, "\tret") && !absl::StartsWith(instruction, "\tjmp") &&
         !absl::StartsWith(instruction, "\tb\t");
}

}  // namespace

absl::StatusOr<std::string> DisassembleImage(const Kernel& kernel, const CpuTarget& target) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86Disassembler();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64Disassembler();
  });
  Branches branches;
  const std::unique_ptr<void, void (*)(void*)> context(
      LLVMCreateDisasmCPU(target.triple, target.llvm_cpu, &branches, 0, nullptr, NameBranch),
      LLVMDisasmDispose);
  if (!context) return absl::InternalError(absl::StrCat("LLVM cannot disassemble ", target.triple));

  std::string code = kernel.code;
  std::string text;
  for (size_t offset = kernel.entry_offset; offset < code.size();) {
    char instruction[256];
    const size_t size =
        LLVMDisasmInstruction(context.get(), reinterpret_cast<uint8_t*>(&code[offset]),
                              code.size() - offset, offset, instruction, sizeof(instruction));
    if (size == 0) break;
    absl::StrAppendFormat(&text, "L%04x%s\n", offset, instruction);
    if (!FallsThrough(instruction) && offset >= branches.furthest) break;
    offset += size;
  }
  return text;
}

}  // namespace uopd
