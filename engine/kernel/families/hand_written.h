#ifndef UOPD_ENGINE_KERNEL_FAMILIES_HAND_WRITTEN_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_HAND_WRITTEN_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// A kernel whose graph spells out its own loops (see docs/kernels.md).
struct HandWritten {
  static constexpr absl::string_view kName = "hand-written";
  static constexpr bool kNeedsOwnKernel = true;

  static std::optional<HandWritten> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;

  UOp sink;
};

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_HAND_WRITTEN_H_
