#ifndef UOPD_ENGINE_SCHEDULE_LIBRARY_PACK_OPERANDS_H_
#define UOPD_ENGINE_SCHEDULE_LIBRARY_PACK_OPERANDS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// If the policy calls libraries, stores each factor of a large contraction that a library cannot
// read where it is: one that is computed, padded, or in another layout. An image is stored with its
// channels last. Equal copies are made once, and a cast that the graph stores anyway serves as one.
//
//   t[8i + j] = sum(k, a[16i + k]         ->   for r: p[r] = bfloat16(w[r])
//                 * bfloat16(w[8k + j]))       t[8i + j] = sum(k, a[16i + k] * p[8k + j])
//
// A contraction is left to generated code if the copy would cost more than the library gains.
// Afterwards the rules for nests still hold (VerifyNests).
absl::Status PackOperands(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_LIBRARY_PACK_OPERANDS_H_
