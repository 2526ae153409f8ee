#include "engine/ir/op_set.h"

#include <bit>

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
  members.reserve(std::popcount(words_[0]) + std::popcount(words_[1]));
  for (const int word : {0, 1}) {
    for (uint64_t bits = words_[word]; bits != 0; bits &= bits - 1) {
      members.push_back(static_cast<Op>(64 * word + std::countr_zero(bits)));
    }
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
