#include "engine/schedule/assembly/split_kernels.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/buffer_alignment.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/kernel/partial_buffers.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/assembly/fit_temporaries.h"
#include "engine/schedule/assembly/narrow_buffers.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/prefetch.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// Numbers values from 0, in order of first appearance.
class Numbering {
 public:
  int32_t operator()(int32_t value) {
    const auto [entry, is_new] = numbers_.try_emplace(value, values_.size());
    if (is_new) values_.push_back(value);
    return entry->second;
  }
  const std::vector<int32_t>& values() const { return values_; }

 private:
  absl::flat_hash_map<int32_t, int32_t> numbers_;
  std::vector<int32_t> values_;
};

UOp Renumbered(const UOp& variable, Numbering& slots) {
  VarArg arg = variable.arg_as<VarArg>();
  arg.slot = slots(arg.slot);
  return variable.WithArg(std::move(arg));
}

// A hand-written kernel's code assumes that its parameters overlap only within an alias group.
absl::Status CheckOverlap(const Write& custom, const Memory& memory) {
  const UOpSpan views = CallArguments(custom.value);
  std::vector<int32_t> groups(views.size(), -1);  // -1 for an argument that is not used.
  for (const UOp& node : Toposort(CallBody(custom.value))) {
    if (node.is({Op::kParam, Op::kRefparam})) {
      groups[ParamSlot(node)] = node.arg_as<ParamArg>().alias_group;
    }
  }
  if (std::ranges::count(groups, -1) == std::ssize(groups)) return absl::OkStatus();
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

absl::StatusOr<SplitKernel> SplitOffCustom(const FusedKernel& kernel, const Memory& memory,
                                           const SchedulePolicy& policy) {
  const Write& custom = kernel.nests[0].custom;
  if (absl::Status status = CheckOverlap(custom, memory); !status.ok()) return status;
  SplitKernel split;
  for (const UOp& view : CallArguments(custom.value)) {
    split.buffers.push_back({memory.StorageId(view.source(0)), view.arg_as<ViewArg>().offset});
  }
  const UOp ast = ToAst(kernel);
  Numbering slots;
  UOpMap replacements;
  for (const UOp& node : Toposort(ast)) {
    if (node.is(Op::kDefineVar)) replacements[node] = Renumbered(node, slots);
    if (node.is(Op::kParam) && policy.aligns_vectors) {
      replacements[node] =
          WithAlignment(node, KnownAlignment(split.buffers[ParamSlot(node)], memory));
    }
  }
  split.variables = slots.values();
  split.ast = Substitute(ast, replacements);
  return split;
}

absl::StatusOr<SplitKernel> SplitOffKernel(const FusedKernel& kernel, const Memory& memory,
                                           const UOps& extents, const SchedulePolicy& policy) {
  if (kernel.nests[0].custom.value) return SplitOffCustom(kernel, memory, policy);
  Simplifier renumber;
  Numbering variables;
  Numbering storages;
  Numbering alias_classes;
  VisitPostOrder(
      ToAst(kernel), [](const UOp& node) { return node.reaches({Op::kDefineVar, Op::kAlloc}); },
      [&](const UOp& node) {
        if (node.is(Op::kDefineVar)) renumber.Replace(node, Renumbered(node, variables));
        if (!node.is(Op::kAlloc)) return;
        const Storage& storage = memory.StorageOf(node);
        const UOp param = Param(storages(memory.StorageId(node)), storage.element, storage.size,
                                storage.may_overlap ? 1 + alias_classes(storage.alias_class) : 0);
        const bool may_end_early = storage.extent || extents[memory.StorageId(node)];
        renumber.Replace(node, may_end_early ? AsPartial(param) : param);
      });
  SplitKernel split = {.variables = variables.values()};
  split.buffers.reserve(storages.values().size());
  for (const int32_t storage : storages.values()) split.buffers.push_back({storage});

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
  NarrowBuffers(numbered, absl::MakeSpan(split.buffers), memory, policy);
  split.ast = ToAst(numbered);
  return split;
}

// Every parameter, as neither read nor written.
std::vector<Parameter> DeclareParameters(const Memory& memory) {
  std::vector<Parameter> parameters;
  for (const Storage& storage : memory.storages()) {
    if (!storage.is_parameter()) continue;
    const auto& [slot, alias_group, device] = storage.origin.arg_as<ParamArg>();
    if (std::cmp_less_equal(parameters.size(), slot)) parameters.resize(slot + 1);
    parameters[slot] = {.bytes = storage.size * storage.element.bytes(),
                        .dtype = std::string(ScalarTypeName(storage.element.scalar())),
                        .alias_group = alias_group,
                        .device = device};
  }
  return parameters;
}

// A parameter counts as read if its contents at entry may matter: it is loaded, or partly written,
// before its first write.
void NoteAccesses(FusedKernel kernel, const Memory& memory, std::vector<Parameter>& parameters) {
  const auto note = [&](const UOp& state, bool reads, bool writes) {
    const Storage& storage = memory.StorageOf(state);
    if (!storage.is_parameter()) return;
    Parameter& parameter = parameters[ParamSlot(storage.origin)];
    parameter.read |= reads && !parameter.written;
    parameter.written |= writes;
  };
  for (Nest& nest : kernel.nests) {
    if (kernel.row) nest.ranges.push_back(kernel.row);
    for (const UOp& state : StatesRead(nest)) note(state, true, false);
    for (const UOp& state : StatesWritten(nest)) note(state, !Overwrites(nest, state), true);
  }
}

}  // namespace

absl::StatusOr<SplitProgram> SplitKernels(Workspace& work) {
  SplitProgram program = {.parameters = DeclareParameters(work.memory),
                          .extents = FitTemporaries(work)};
  program.kernels.reserve(work.kernels.size());
  std::vector<FusedKernel> kernels = std::exchange(work.kernels, {});
  for (size_t i = 0; i < kernels.size(); ++i) {
    PrefetchSweep(i, kernels);
    FusedKernel& kernel = kernels[i];
    UOPD_ASSIGN_OR_RETURN(program.kernels.emplace_back(),
                          SplitOffKernel(kernel, work.memory, program.extents, work.policy));
    NoteAccesses(std::move(kernel), work.memory, program.parameters);
  }
  return program;
}

}  // namespace uopd
