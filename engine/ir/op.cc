#include "engine/ir/op.h"

#include <iterator>

#include "engine/ir/op_table.h"

namespace uopd {
namespace {

constexpr bool TableFollowsEnum() {
  int number = 0;
  for (const OpInfo& row : op_table::kRows) {
    if (static_cast<int>(row.op) != ++number) return false;
  }
  return number == static_cast<int>(kLastOp);
}
static_assert(TableFollowsEnum());

}  // namespace

absl::string_view OpName(Op op) {
  return IsOpNumber(static_cast<int>(op)) ? InfoOf(op).name : "Unknown";
}

std::optional<Op> OpFromName(absl::string_view name) {
  for (const OpInfo& row : op_table::kRows) {
    if (name == row.name) return row.op;
  }
  return std::nullopt;
}

}  // namespace uopd
