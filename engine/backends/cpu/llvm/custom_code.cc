#include "engine/backends/cpu/llvm/custom_code.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "llvm-c/Analysis.h"
#include "llvm-c/IRReader.h"
#include "llvm-c/Linker.h"

namespace uopd {
namespace {

constexpr char kName[] = "uopd.custom";

std::string TakeMessage(char* message) {
  std::string text = message != nullptr ? message : "";
  LLVMDisposeMessage(message);
  return text;
}

std::string FunctionText(const LlvmBuilder& llvm, absl::string_view code, DType dtype,
                         LlvmBuilder::Values operands) {
  std::vector<std::string> parameters;
  std::vector<std::pair<std::string, std::string>> names;
  for (size_t i = 0; i < operands.size(); ++i) {
    names.emplace_back(absl::StrCat("{", i, "}"), absl::StrCat("%uopd.operand", i));
    parameters.push_back(absl::StrCat(TakeMessage(LLVMPrintTypeToString(LLVMTypeOf(operands[i]))),
                                      " ", names.back().second));
  }
  const std::string type = TakeMessage(LLVMPrintTypeToString(llvm.TypeOf(dtype)));
  std::string body = absl::StrReplaceAll(absl::StripAsciiWhitespace(code), names);
  if (!dtype.is_void()) body.insert(body.rfind('\n') + 1, "%uopd.result = ");
  return absl::StrCat("define ", type, " @", kName, "(", absl::StrJoin(parameters, ", "),
                      ") nounwind {\n", body, "\nret ", type,
                      dtype.is_void() ? "" : " %uopd.result", "\n}\n");
}

}  // namespace

absl::StatusOr<LLVMValueRef> EmitCustomCode(LlvmBuilder& llvm, absl::string_view code, DType dtype,
                                            LlvmBuilder::Values operands) {
  const std::string text = FunctionText(llvm, code, dtype, operands);
  LLVMModuleRef module = nullptr;
  char* message = nullptr;
  const bool is_bad =
      LLVMParseIRInContext(llvm.context(),
                           LLVMCreateMemoryBufferWithMemoryRangeCopy(text.data(), text.size(), ""),
                           &module, &message) != 0 ||
      LLVMVerifyModule(module, LLVMReturnStatusAction, &message) != 0;
  const std::string cause = TakeMessage(message);
  if (is_bad) {
    LLVMDisposeModule(module);
    return absl::InvalidArgumentError(absl::StrCat("custom code is not valid LLVM IR: ", cause));
  }
  if (LLVMLinkModules2(llvm.module(), module) != 0) {
    return absl::InvalidArgumentError("custom code redefines a name");
  }
  // Unnamed, so that the next piece of custom code can have the name.
  LLVMValueRef function = LLVMGetNamedFunction(llvm.module(), kName);
  LLVMSetLinkage(function, LLVMInternalLinkage);
  LLVMSetValueName2(function, "", 0);
  return LLVMBuildCall2(llvm.raw(), LLVMGlobalGetValueType(function), function,
                        const_cast<LLVMValueRef*>(operands.data()), operands.size(), "");
}

}  // namespace uopd
