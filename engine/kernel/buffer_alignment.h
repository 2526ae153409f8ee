#ifndef UOPD_ENGINE_KERNEL_BUFFER_ALIGNMENT_H_
#define UOPD_ENGINE_KERNEL_BUFFER_ALIGNMENT_H_

#include <cstdint>
#include <variant>

#include "engine/ir/uop.h"
#include "engine/kernel/partial_buffers.h"

// Where SchedulePolicy::aligns_vectors holds, a kernel's Param starts on a 16-byte boundary unless
// its tag names a lesser one. That is so for a slice at an odd offset, and for a program's
// parameter with an alias group, which the runtime cannot move to a boundary.

namespace uopd {

inline constexpr int64_t kBufferAlignment = 16;

// `bytes` is a power of two.
inline UOp WithAlignment(const UOp& param, int64_t bytes) {
  if (bytes >= kBufferAlignment) return param;
  return param.WithTag(IsPartial(param) ? Ints{bytes, 1} : Ints{bytes});
}

inline int64_t AlignmentOf(const UOp& param) {
  const Ints* tag = std::get_if<Ints>(&param.tag());
  const int64_t bytes = kBufferAlignment | (tag != nullptr && !tag->empty() ? tag->front() : 0);
  return bytes & (~bytes + 1);
}

inline bool IsAligned(const UOp& param) { return AlignmentOf(param) == kBufferAlignment; }

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_BUFFER_ALIGNMENT_H_
