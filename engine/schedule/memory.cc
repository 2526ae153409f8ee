#include "engine/schedule/memory.h"

#include "engine/ir/build.h"

namespace uopd {

int32_t Memory::AddStorage(const UOp& origin, DType element, int64_t size) {
  const auto id = static_cast<int32_t>(storages_.size());
  storages_.push_back({origin, element, size, id});
  const int32_t group = origin && origin.is(Op::kParam) ? origin.arg_as<ParamArg>().alias_group : 0;
  const int32_t first = group == 0 ? id : alias_classes_.try_emplace(group, id).first->second;
  if (first != id) {
    storages_[id].alias_class = first;
    storages_[id].may_overlap = storages_[first].may_overlap = true;
  }
  return id;
}

UOp Memory::NewState(int32_t storage, int32_t version) {
  states_.push_back({storage, version});
  return StateNode(static_cast<int32_t>(states_.size() - 1));
}

UOp Memory::NewTemporary(DType element, int64_t size) {
  return NewState(AddStorage({}, element, size), 1);
}

UOp Memory::StateNode(int32_t number) const {
  const Storage& storage = storages_[states_[number].storage];
  return Alloc(number, storage.element, storage.size);
}

}  // namespace uopd
