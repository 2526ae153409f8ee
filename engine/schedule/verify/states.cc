#include "engine/schedule/verify/states.h"

#include "engine/ir/accessors.h"
#include "engine/ir/stage_error.h"
#include "engine/program/status_macros.h"

namespace uopd {

absl::Status StateChecker::CheckIsState(const UOp& node) const {
  const bool is_state = node.is(Op::kAlloc) && ParamSlot(node) >= 0 &&
                        ParamSlot(node) < std::ssize(memory_.states()) &&
                        node == memory_.StateNode(ParamSlot(node));
  return is_state ? absl::OkStatus() : Violation(node, "is not a state");
}

absl::Status StateChecker::AddWriter(UOpSpan states) {
  for (const UOp& state : states) {
    UOPD_RETURN_IF_ERROR(CheckIsState(state));
    const Storage& storage = memory_.StorageOf(state);
    if (!storage.is_temporary() && !storage.is_parameter()) {
      return Violation(state, "is a constant, and is written");
    }
    if (memory_.Version(state) == 0 ||
        made_.contains({storage.alias_class, memory_.Version(state)})) {
      return Violation(state, "is written, but version ", memory_.Version(state),
                       " already exists");
    }
  }
  for (const UOp& state : states) {
    made_.insert({memory_.AliasClass(state), memory_.Version(state)});
    current_[memory_.AliasClass(state)] = memory_.Version(state);
  }
  return absl::OkStatus();
}

absl::Status StateChecker::CheckExists(const UOp& state) const {
  UOPD_RETURN_IF_ERROR(CheckIsState(state));
  const Storage& storage = memory_.StorageOf(state);
  const int32_t version = memory_.Version(state);
  const bool exists = storage.size == 0 || (version == 0 && !storage.is_temporary()) ||
                      made_.contains({storage.alias_class, version});
  return exists ? absl::OkStatus()
                : Violation(state, "is read, but nothing has written version ", version);
}

absl::Status StateChecker::CheckCurrent(const UOp& state) const {
  UOPD_RETURN_IF_ERROR(CheckExists(state));
  const int32_t current = current_[memory_.AliasClass(state)];
  if (memory_.Version(state) == current || memory_.StorageOf(state).size == 0) {
    return absl::OkStatus();
  }
  return Violation(state, "version ", memory_.Version(state), " is read after version ", current,
                   " has replaced it");
}

absl::Status StateChecker::CheckNext(const UOp& state, bool overwrites) const {
  UOPD_RETURN_IF_ERROR(CheckIsState(state));
  const int32_t current = current_[memory_.AliasClass(state)];
  const int32_t version = memory_.Version(state);
  if (version == current + 1 || (version > current && overwrites)) return absl::OkStatus();
  return Violation(state, "version ", version, " is written over version ", current);
}

}  // namespace uopd
