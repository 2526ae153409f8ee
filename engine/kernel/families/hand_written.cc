#include "engine/kernel/families/hand_written.h"

#include "engine/ir/accessors.h"

namespace uopd::family {

std::optional<HandWritten> HandWritten::Recognize(const FusedKernel& kernel) {
  const UOp& call = kernel.nests[0].custom.value;
  return call ? std::optional(HandWritten{CallBody(call)}) : std::nullopt;
}

std::string HandWritten::KernelName(const FusedKernel& /*kernel*/) const { return "kernel"; }

}  // namespace uopd::family
