#include "engine/kernel/kernel_ast.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr absl::string_view kHandWritten = "hand-written";
constexpr absl::string_view kBlocks = "blocks in runs of ";

UOp NestToAst(const Nest& nest) {
  return nest.ranges.empty() ? Group(nest.stores) : End(Group(nest.stores), nest.ranges);
}

Nest NestFromAst(const UOp& node) {
  if (!node.is(Op::kEnd)) return {{}, Concatenated(node.sources(), {})};
  return {Concatenated(EndRanges(node), {}), Concatenated(EndEffect(node).sources(), {})};
}

}  // namespace

UOp ToAst(const FusedKernel& kernel) {
  const Nest& first = kernel.nests[0];
  if (first.is_scheduled) return CallBody(first.custom.value);
  if (first.custom.value) return CallBody(first.custom.value).WithTag(std::string(kHandWritten));
  UOps nests;
  for (const Nest& nest : kernel.nests) nests.push_back(NestToAst(nest));
  const UOp sink = Sink({kernel.row ? End(Group(nests), {kernel.row}) : nests[0]});
  if (kernel.has_blocks) return sink.WithTag(absl::StrCat(kBlocks, kernel.serial_blocks));
  std::string hints;
  for (const Hint& hint : first.hints) {
    absl::StrAppend(&hints, absl::BytesToHexString(hint.step), "=", hint.amount, " ");
  }
  return hints.empty() ? sink : sink.WithTag(std::move(hints));
}

FusedKernel FromAst(const UOp& ast) {
  const std::string annotation = AstAnnotation(ast);
  if (annotation == kHandWritten) {
    return {.nests = {{.custom = {.value = KernelCall(ast.WithTag({}), {})}}}};
  }
  const UOp& body = ast.source(0);
  FusedKernel kernel;
  if (body.is(Op::kEnd) && RangeType(EndRanges(body)[0]) == AxisType::kGlobal) {
    kernel.row = EndRanges(body)[0];
    for (const UOp& nest : EndEffect(body).sources()) kernel.nests.push_back(NestFromAst(nest));
  } else {
    kernel.nests.push_back(NestFromAst(body));
  }
  absl::string_view run = annotation;
  kernel.has_blocks =
      absl::ConsumePrefix(&run, kBlocks) && absl::SimpleAtoi(run, &kernel.serial_blocks);
  if (kernel.has_blocks) return kernel;
  for (const absl::string_view text : absl::StrSplit(annotation, ' ', absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(text, '=');
    Hint hint = {absl::HexStringToBytes(parts.first)};
    if (absl::SimpleAtoi(parts.second, &hint.amount)) kernel.nests[0].hints.push_back(hint);
  }
  return kernel;
}

std::string AstAnnotation(const UOp& ast) {
  const std::string* text = std::get_if<std::string>(&ast.tag());
  return text != nullptr ? *text : "";
}

}  // namespace uopd
