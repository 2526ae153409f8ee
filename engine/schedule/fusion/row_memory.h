#ifndef UOPD_ENGINE_SCHEDULE_FUSION_ROW_MEMORY_H_
#define UOPD_ENGINE_SCHEDULE_FUSION_ROW_MEMORY_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "engine/kernel/nest.h"
#include "engine/schedule/memory.h"

// What the nests of a kernel do to memory for one value of `row`, a Range of constant extent.

namespace uopd {

// Whether each row stays within its own share of every buffer that one nest writes and another
// accesses.
bool RowsAreIndependent(absl::Span<const Nest> nests, const UOp& row, const Memory& memory);

// Takes out of memory the temporaries that only this kernel accesses, which `is_private` tells by
// their storage. The smallest shrink to a DefineLocal of one row, until those take `room` bytes.
// The others are computed again wherever they are loaded, if they are elementwise.
void RemovePrivateTemporaries(std::vector<Nest>& nests, const UOp& row, int64_t room,
                              const Memory& memory, absl::FunctionRef<bool(int32_t)> is_private);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FUSION_ROW_MEMORY_H_
