#ifndef UOPD_ENGINE_KERNEL_RAGGED_SUM_H_
#define UOPD_ENGINE_KERNEL_RAGGED_SUM_H_

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

// A ragged sum is a short reduction whose terms are zero from a count that depends on data:
//
//   out[i] = sum(t, where(t < count[i], x[i, t], 0))
//
// Most counts are small, so an emitter should stop at them. The scheduler marks the ragged sums
// that it makes with a hint, which also keeps them out of row fusion.

namespace uopd {

inline constexpr absl::string_view kRaggedHint = "ragged";

// The count of a marked ragged sum, as an Index. Null for any other nest.
UOp RaggedCount(const Nest& nest);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_RAGGED_SUM_H_
