#include "engine/program/library_text.h"

#include <cstddef>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace uopd {
namespace {

constexpr const char* kOperations[] = {"product", "convolution", "filter gradient", "attention"};
constexpr const char* kRoles[] = {"output",     "a",          "b",      "addend",    "bias",
                                  "scale of a", "scale of b", "values", "log totals"};

std::string PrintFormula(const SizeFormula& formula) {
  using Op = SizeStep::Op;
  std::vector<std::string> stack;
  for (const auto [op, value] : formula) {
    if (op == Op::kConstant || op == Op::kVariable) {
      stack.push_back(absl::StrCat(op == Op::kVariable ? "v" : "", value));
      continue;
    }
    if (stack.size() < 2) return "?";
    const char* between = op == Op::kAdd   ? " + "
                          : op == Op::kMul ? " * "
                          : op == Op::kDiv ? " / "
                                           : ", ";
    std::string& left = stack[stack.size() - 2];
    left = absl::StrCat(op == Op::kMax ? "max(" : "(", left, between, stack.back(), ")");
    stack.pop_back();
  }
  return absl::StrJoin(stack, " ");
}

std::string PrintList(const LibraryTensor& tensor, SizeFormula LibraryTensor::Dimension::* member) {
  return absl::StrJoin(tensor.dimensions, ", ", [&](std::string* text, const auto& dimension) {
    text->append(PrintFormula(dimension.*member));
  });
}

}  // namespace

absl::string_view LibraryName(const LibraryCall& call) {
  return call.operation == LibraryCall::Operation::kProduct ? "cuBLASLt" : "cuDNN";
}

std::string PrintLibraryCall(const LibraryCall& call) {
  std::string text =
      absl::StrCat(LibraryName(call), " ", kOperations[static_cast<size_t>(call.operation)]);
  if (call.scale != 1) absl::StrAppend(&text, ", scale ", call.scale);
  if (call.causal_offset) absl::StrAppend(&text, ", causal from ", *call.causal_offset);
  if (call.tf32) absl::StrAppend(&text, ", TF32");
  if (call.algorithm > 0) absl::StrAppend(&text, ", algorithm ", call.algorithm + 1);
  for (const SlidingWindow& window : call.windows) {
    absl::StrAppend(&text, "\n  window: stride ", window.stride, ", dilation ", window.dilation,
                    ", padding ", window.padding_before, " and ", window.padding_after);
  }
  for (const LibraryTensor& tensor : call.tensors) {
    absl::StrAppend(&text, "\n  ", kRoles[static_cast<size_t>(tensor.role)], ": ", tensor.dtype,
                    "[", PrintList(tensor, &LibraryTensor::Dimension::size), "], strides [",
                    PrintList(tensor, &LibraryTensor::Dimension::stride), "], from element ",
                    PrintFormula(tensor.offset), " of buffer ", tensor.buffer);
  }
  return text + "\n";
}

}  // namespace uopd
