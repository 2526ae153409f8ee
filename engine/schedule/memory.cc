#include "engine/schedule/memory.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"

namespace uopd {
namespace {

int32_t AliasGroup(const UOp& origin) {
  return origin && origin.is(Op::kParam) ? origin.arg_as<ParamArg>().alias_group : 0;
}

}  // namespace

int32_t Memory::AddStorage(const UOp& origin, DType element, int64_t size) {
  const auto id = static_cast<int32_t>(storages_.size());
  storages_.push_back({origin, element, size, id});
  if (const int32_t group = AliasGroup(origin); group != 0) {
    const auto first = std::ranges::find(
        grouped_, group, [&](int32_t other) { return AliasGroup(storages_[other].origin); });
    if (first == grouped_.end()) {
      grouped_.push_back(id);
    } else {
      storages_[id].alias_class = *first;
      storages_[id].may_overlap = storages_[*first].may_overlap = true;
    }
  }
  return id;
}

UOp Memory::NewState(int32_t storage, int32_t version) {
  states_.push_back({storage, version});
  return Alloc(static_cast<int32_t>(states_.size() - 1), storages_[storage].element,
               storages_[storage].size);
}

UOp Memory::NewTemporary(DType element, int64_t size) {
  return NewState(AddStorage({}, element, size), 1);
}

int32_t Memory::StorageId(const UOp& state) const { return states_[ParamSlot(state)].storage; }
int32_t Memory::Version(const UOp& state) const { return states_[ParamSlot(state)].version; }

}  // namespace uopd
