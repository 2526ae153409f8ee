#ifndef UOPD_ENGINE_BACKENDS_TARGET_H_
#define UOPD_ENGINE_BACKENDS_TARGET_H_

#include <any>
#include <string>

#include "engine/program/target_id.h"

namespace uopd {

class Backend;

// A machine to compile for. `name` alone identifies it and fixes every other field, so equal names
// give equal code on every daemon.
struct Target {
  TargetId id() const { return {name, device}; }

  // The back end's own description of the machine. `Facts` must be that back end's type for it.
  template <typename Facts>
  const Facts& As() const {
    return std::any_cast<const Facts&>(facts);
  }

  std::string name;
  DeviceKind device = DeviceKind::kCpu;
  const Backend* backend = nullptr;  // Lives for ever.
  std::any facts;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_TARGET_H_
