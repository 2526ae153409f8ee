#include "engine/ir/op_set.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace uopd {

OpSet OpSet::FromList(const std::vector<Op>& members) {
  OpSet result;
  for (Op op : members) result = result | op;
  return result;
}

std::vector<Op> OpSet::ToList() const {
  std::vector<Op> members;
  for (const OpInfo& row : op_table::kRows) {
    if (contains(row.op)) members.push_back(row.op);
  }
  return members;
}

std::string OpSet::ToString() const {
  const auto append = [](std::string* out, Op op) {
    absl::StrAppend(out, "Ops.", absl::AsciiStrToUpper(OpName(op)));
  };
  return absl::StrCat("{", absl::StrJoin(ToList(), ", ", append), "}");
}

}  // namespace uopd
