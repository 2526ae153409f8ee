#include "engine/schedule/split_kernels.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/schedule/kernel_ast.h"
#include "engine/schedule/nest.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// The place of `value` in `values`, which gains it if it is new.
int32_t PlaceOf(std::vector<int32_t>& values, int32_t value) {
  const auto place = static_cast<int32_t>(std::ranges::find(values, value) - values.begin());
  if (std::cmp_equal(place, values.size())) values.push_back(value);
  return place;
}

absl::Status CheckOverlap(const Write& custom, const Memory& memory) {
  const UOpSpan views = CallArguments(custom.value);
  std::vector<int32_t> groups(views.size(), -1);  // -1 for an argument that is not used.
  for (const UOp& node : Toposort(CallBody(custom.value))) {
    if (node.is({Op::kParam, Op::kRefparam})) {
      groups[ParamSlot(node)] = node.arg_as<ParamArg>().alias_group;
    }
  }
  for (size_t i = 0; i < views.size(); ++i) {
    const UOp& state = views[i].source(0);
    if (std::ranges::count(custom.target.sources(), state) == 0) continue;
    for (size_t j = 0; j < views.size(); ++j) {
      const UOp& other = views[j].source(0);
      const auto& [size, offset] = views[i].arg_as<ViewArg>();
      const auto& [other_size, other_offset] = views[j].arg_as<ViewArg>();
      const bool overlap = memory.StorageId(state) == memory.StorageId(other)
                               ? offset < other_offset + other_size && other_offset < offset + size
                               : memory.AliasClass(state) == memory.AliasClass(other);
      if (i != j && overlap && groups[j] >= 0 && (groups[i] == 0 || groups[i] != groups[j])) {
        return absl::InvalidArgumentError(
            absl::StrCat("Kernel: argument ", i, " is written and may overlap argument ", j,
                         ", but their parameters share no alias group"));
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<SplitKernel> SplitOffCustom(const FusedKernel& kernel, const Memory& memory) {
  const Write& custom = kernel.nests[0].custom;
  if (absl::Status status = CheckOverlap(custom, memory); !status.ok()) return status;
  SplitKernel split;
  for (const UOp& view : CallArguments(custom.value)) {
    split.buffers.push_back({memory.StorageId(view.source(0)), view.arg_as<ViewArg>().offset});
  }
  const UOp ast = ToAst(kernel);
  UOpMap variables;
  for (const UOp& node : Toposort(ast)) {
    if (!node.is(Op::kDefineVar)) continue;
    VarArg variable = node.arg_as<VarArg>();
    variable.slot = PlaceOf(split.variables, variable.slot);
    variables[node] = node.WithArg(variable);
  }
  split.ast = Substitute(ast, variables);
  return split;
}

}  // namespace

absl::StatusOr<SplitKernel> SplitOffKernel(const FusedKernel& kernel, const Memory& memory) {
  if (kernel.nests[0].custom.value) return SplitOffCustom(kernel, memory);
  SplitKernel split;
  Simplifier renumber;
  std::vector<int32_t> storages;
  std::vector<int32_t> alias_classes;
  for (const UOp& node : Toposort(ToAst(kernel))) {
    if (node.is(Op::kDefineVar)) {
      VarArg variable = node.arg_as<VarArg>();
      variable.slot = PlaceOf(split.variables, variable.slot);
      renumber.Replace(node, node.WithArg(variable));
    } else if (node.is(Op::kAlloc)) {
      const Storage& storage = memory.StorageOf(node);
      renumber.Replace(
          node, Param(PlaceOf(storages, memory.StorageId(node)), storage.element, storage.size,
                      storage.may_overlap ? 1 + PlaceOf(alias_classes, storage.alias_class) : 0));
    }
  }
  for (const int32_t storage : storages) split.buffers.push_back({storage});

  RangeFactory ranges;
  UOpSet seen;
  const auto number = [&](const UOp& range, AxisType type) {
    if (seen.insert(range).second)
      renumber.Replace(range, ranges.New(renumber(RangeEnd(range)), type));
  };
  if (kernel.row) number(kernel.row, AxisType::kGlobal);
  for (const Nest& nest : kernel.nests) {
    for (const UOp& range : Concatenated(nest.ranges, ReducedRanges(nest))) {
      number(range, RangeType(range));
    }
  }
  FusedKernel numbered = {.row = renumber(kernel.row)};
  for (const Nest& nest : kernel.nests) {
    numbered.nests.push_back({renumber(nest.ranges), renumber(nest.stores), nest.hints});
  }
  split.ast = ToAst(numbered);
  return split;
}

}  // namespace uopd
