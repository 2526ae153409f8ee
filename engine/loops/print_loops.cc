#include "engine/loops/print_loops.h"

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/print.h"

namespace uopd {
namespace {

constexpr size_t kMaxExpression = 240;

std::string Loop(absl::string_view keyword, const UOp& range) {
  return absl::StrCat(keyword, " ", ToString(range), " < ",
                      ToString(RangeEnd(range), kMaxExpression), ":\n");
}

void Print(const std::vector<Statement>& body, const std::string& indent, std::string& text) {
  for (const Statement& statement : body) {
    if (statement.kind == Statement::Kind::kLoop) {
      absl::StrAppend(&text, indent, Loop("for", statement.control));
    } else if (statement.kind == Statement::Kind::kIf) {
      absl::StrAppend(&text, indent, "if ", ToString(statement.control, kMaxExpression), ":\n");
    } else if (statement.kind == Statement::Kind::kBarrier) {
      absl::StrAppend(&text, indent, "barrier\n");
    }
    for (const UOp& effect : statement.stores) {
      if (!effect.is(Op::kStore)) {
        absl::StrAppend(&text, indent, ToString(effect, kMaxExpression), "\n");
        continue;
      }
      const std::string place = ToString(AccessIndex(effect), kMaxExpression);
      absl::StrAppend(&text, indent,
                      IsPrefetch(effect)
                          ? "prefetch " + place
                          : place + " = " + ToString(StoreValue(effect), kMaxExpression),
                      "\n");
    }
    Print(statement.body, indent + "  ", text);
  }
}

}  // namespace

std::string PrintLoops(const LoopNest& nest) {
  std::string text = Loop("task", nest.task);
  if (nest.thread) absl::StrAppend(&text, Loop("thread", nest.thread));
  Print(nest.body, "  ", text);
  return text;
}

}  // namespace uopd
