#include "tests/reference/example.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"

namespace uopd::reference {

UOp Example::Input(DType type, Scalars values, int32_t alias_group, int32_t device) {
  for (Scalar& value : values) value = Normalize(value, type.scalar());
  const int64_t size = std::ssize(values);
  parameters.push_back({blocks.size(), 0, size});
  blocks.push_back({type, std::move(values), device});
  return Param(static_cast<int32_t>(parameters.size()) - 1, type, size, alias_group, device);
}

// Not zeros, so that a missing store shows.
UOp Example::Output(DType type, int64_t size) { return Input(type, Scalars(size, 77)); }

UOp Example::Overlapping(const UOp& param, int64_t offset, int64_t size) {
  const auto [slot, group, device] = param.arg_as<ParamArg>();
  parameters.push_back({parameters[slot].block, parameters[slot].offset + offset, size});
  return Param(static_cast<int32_t>(parameters.size()) - 1, param.dtype().base(), size, group,
               device);
}

UOp Example::Variable(int64_t min, int64_t max, int64_t value) {
  const auto slot = static_cast<int32_t>(variables.size());
  variables.push_back(value);
  return UOp::Make(Op::kDefineVar, dtypes::kIndex, {}, VarArg{"", slot, min, max});
}

std::string Example::ToString() const {
  constexpr int64_t kValuesShown = 12;
  absl::flat_hash_map<UOp, std::string> names;
  std::string text;
  int count = 0;
  for (const UOp& u : Toposort(graph)) {
    if (u.is(Op::kConst)) {
      names[u] = ConstValue(u).ToString();
      continue;
    }
    names[u] = absl::StrCat("%", count++);
    absl::StrAppend(&text, "  ", names[u], " = ", Describe(u), u.sources().empty() ? "" : " <-");
    for (const UOp& source : u.sources()) absl::StrAppend(&text, " ", names[source]);
    if (u.is(Op::kDefineVar)) absl::StrAppend(&text, " = ", variables[u.arg_as<VarArg>().slot]);
    if (u.is(Op::kParam) && ParamSlot(u) < std::ssize(parameters)) {
      const auto& [block, offset, size] = parameters[ParamSlot(u)];
      absl::StrAppend(&text, " in block ", block, " at ", offset, ":");
      for (int64_t i = 0; i < std::min(size, kValuesShown); ++i) {
        absl::StrAppend(&text, " ", blocks[block].values[offset + i].ToString());
      }
    }
    text += "\n";
  }
  return text;
}

}  // namespace uopd::reference
