#include "engine/schedule/assembly/split_kernels.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/kernel/partial_buffers.h"
#include "engine/schedule/nests/nest.h"
#include "engine/symbolic/index.h"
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

// Makes each buffer just the part that the kernel can reach, so that the same work on another slice
// is the same kernel.
void NarrowBuffers(FusedKernel& kernel, SplitKernel& split) {
  struct Reach {
    int64_t first = INT64_MAX;
    int64_t last = 0;
  };
  std::vector<Reach> reaches(split.buffers.size());
  UOps indices;
  for (const Nest& nest : kernel.nests) {
    for (const UOp& index : NodesOf(nest.stores, Op::kIndex)) {
      const UOp& buffer = IndexBuffer(index);
      if (!buffer.is(Op::kParam) || buffer.dtype().ptr_size() == 0) continue;
      const int64_t end = buffer.dtype().ptr_size() - 1;
      Reach& reach = reaches[ParamSlot(buffer)];
      reach.first =
          std::min(reach.first, std::clamp<int64_t>(IndexIndices(index)[0].vmin(), 0, end));
      reach.last = std::max(reach.last, std::clamp<int64_t>(IndexIndices(index)[0].vmax(), 0, end));
      indices.push_back(index);
    }
  }
  std::optional<Simplifier> narrow;
  for (const UOp& index : indices) {
    const UOp& buffer = IndexBuffer(index);
    const int32_t slot = ParamSlot(buffer);
    const int32_t alias_group = buffer.arg_as<ParamArg>().alias_group;
    const auto [first, last] = reaches[slot];
    if (last - first + 1 == buffer.dtype().ptr_size()) continue;
    if (!narrow) narrow.emplace();
    split.buffers[slot].offset = first;
    // An index comes after those that its address and its gate load through.
    const UOp part = Param(slot, buffer.dtype().base(), last - first + 1, alias_group);
    narrow->Replace(index, GatedIndex(part.WithTag(buffer.tag()),
                                      {IndexAdd((*narrow)(IndexIndices(index)[0]), -first)},
                                      (*narrow)(IndexGate(index))));
  }
  if (!narrow) return;
  for (Nest& nest : kernel.nests) nest.stores = (*narrow)(nest.stores);
}

}  // namespace

absl::StatusOr<SplitKernel> SplitOffKernel(const FusedKernel& kernel, const Memory& memory,
                                           const SchedulePolicy& policy) {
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
      const UOp param =
          Param(PlaceOf(storages, memory.StorageId(node)), storage.element, storage.size,
                storage.may_overlap ? 1 + PlaceOf(alias_classes, storage.alias_class) : 0);
      renumber.Replace(node, storage.extent ? AsPartial(param) : param);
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
  if (policy.narrows_buffers) NarrowBuffers(numbered, split);
  split.ast = ToAst(numbered);
  return split;
}

}  // namespace uopd
