#ifndef UOPD_ENGINE_SCHEDULE_ATTENTION_INLINE_MASKS_H_
#define UOPD_ENGINE_SCHEDULE_ATTENTION_INLINE_MASKS_H_

#include "engine/schedule/workspace.h"

namespace uopd {

// Has fusable scores compute the masks that they load, if those are cheap functions of positions
// and of small tensors. Stored, such a mask would be quadratic in the length.
//
//   m[q, k] = hash(r[q], c[k]) < p;  y[q, k] = s[q, k] * m[q, k]
//     ->  y[q, k] = s[q, k] * (hash(r[q], c[k]) < p)
//
// Takes ordered nests of one store each. Returns whether any changed, which may leave dead ones.
bool InlineMasks(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ATTENTION_INLINE_MASKS_H_
