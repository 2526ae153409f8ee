#ifndef UOPD_ENGINE_SCHEDULE_DEVICES_SHARDS_H_
#define UOPD_ENGINE_SCHEDULE_DEVICES_SHARDS_H_

#include <cstdint>
#include <optional>

#include "engine/ir/uop.h"

// How ops act on a tensor that is sharded: cut into equal slices along one axis.

namespace uopd {

// The device of a tensor that depends on no buffer. It is computed wherever it is used.
inline constexpr int32_t kAnywhere = -1;

// `x` on the device with this number.
UOp CopyTo(const UOp& x, int64_t device);

// Shrink(x, offsets, shape), pushed through the ops under it: through a Copy so that less is sent,
// and into a Concat's parts or a Pad's source so that a view of storage stays a view.
UOp Window(const UOp& x, UOpSpan offsets, UOpSpan shape);

// `length` indices of one axis, from `first`.
UOp Slice(const UOp& x, int64_t axis, int64_t first, int64_t length);

// The axis along which `node` is cut if it is applied to each of `count` slices of its operands
// along `axis`; none if elements would cross slices. Not for a reduction along `axis`.
std::optional<int64_t> AxisAfter(const UOp& node, int64_t axis, int64_t count);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_DEVICES_SHARDS_H_
