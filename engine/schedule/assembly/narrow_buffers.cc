#include "engine/schedule/assembly/narrow_buffers.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"
#include "engine/kernel/buffer_alignment.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// The elements of one buffer that a kernel can access.
struct Reach {
  int64_t first = INT64_MAX;
  int64_t last = 0;
  int64_t lanes = 1;  // Of its widest aligned vector access.
};

// The most consecutive elements, a divisor of `most`, that `address` can move as aligned vectors.
int64_t AlignedLanes(const UOp& address, int64_t most) {
  const Linear sum(address);
  int64_t lanes = std::gcd(most, sum.constant() % most);
  bool runs_along_memory = false;
  for (const auto& [atom, scale] : sum.terms()) {
    runs_along_memory |= scale == 1;
    if (scale != 1) {
      lanes = std::gcd(lanes, scale % most);
    } else if (atom.is(Op::kRange) && HasConstantExtent(atom)) {
      lanes = std::gcd(lanes, MaxExtent(atom));
    }
  }
  return runs_along_memory ? lanes : 1;
}

// The Param for the part of `buffer` that is reached. Sets the argument's offset.
UOp PartOf(const UOp& buffer, const Reach& reach, SplitKernel::Argument& argument,
           const Memory& memory, const SchedulePolicy& policy) {
  const DType element = buffer.dtype().base();
  argument.offset = reach.first / reach.lanes * reach.lanes;
  UOp part = Param(ParamSlot(buffer), element, reach.last - argument.offset + 1,
                   buffer.arg_as<ParamArg>().alias_group)
                 .WithTag(buffer.tag());
  const int64_t alignment = KnownAlignment(argument, memory);
  if (!policy.aligns_vectors || alignment == kBufferAlignment) return part;
  // Stating more than the accesses can use would only tell equal kernels apart.
  return WithAlignment(part, std::min(alignment, reach.lanes * element.bytes()));
}

}  // namespace

int64_t KnownAlignment(const SplitKernel::Argument& argument, const Memory& memory) {
  const Storage& storage = memory.storages()[argument.storage];
  const bool may_alias =
      storage.is_parameter() && storage.origin.arg_as<ParamArg>().alias_group != 0;
  return std::gcd(kBufferAlignment, (may_alias ? 1 : argument.offset) * storage.element.bytes());
}

void NarrowBuffers(FusedKernel& kernel, absl::Span<SplitKernel::Argument> arguments,
                   const Memory& memory, const SchedulePolicy& policy) {
  std::vector<Reach> reaches(arguments.size());
  UOps indices;
  for (const Nest& nest : kernel.nests) {
    for (const UOp& index : NodesOf(nest.stores, Op::kIndex)) {
      const UOp& buffer = IndexBuffer(index);
      if (!buffer.is(Op::kParam) || buffer.dtype().ptr_size() == 0) continue;
      const UOp& address = IndexIndices(index)[0];
      const int64_t end = buffer.dtype().ptr_size() - 1;
      Reach& reach = reaches[ParamSlot(buffer)];
      reach.first = std::min(reach.first, std::clamp<int64_t>(address.vmin(), 0, end));
      reach.last = std::max(reach.last, std::clamp<int64_t>(address.vmax(), 0, end));
      if (policy.aligns_vectors) {
        const int64_t most = kBufferAlignment / buffer.dtype().base().bytes();
        reach.lanes = std::max(reach.lanes, AlignedLanes(address, most));
      }
      indices.push_back(index);
    }
  }
  std::optional<Simplifier> narrow;
  for (const UOp& index : indices) {
    const UOp& buffer = IndexBuffer(index);
    SplitKernel::Argument& argument = arguments[ParamSlot(buffer)];
    const Reach& reach = reaches[ParamSlot(buffer)];
    if (!policy.aligns_vectors && reach.last - reach.first + 1 == buffer.dtype().ptr_size())
      continue;
    const UOp part = PartOf(buffer, reach, argument, memory, policy);
    if (part == buffer) continue;
    if (!narrow) narrow.emplace();
    // Any Index within this one's address or gate comes earlier, and has been replaced.
    narrow->Replace(
        index, GatedIndex(part, {IndexAdd((*narrow)(IndexIndices(index)[0]), -argument.offset)},
                          (*narrow)(IndexGate(index))));
  }
  if (!narrow) return;
  for (Nest& nest : kernel.nests) nest.stores = (*narrow)(nest.stores);
}

}  // namespace uopd
