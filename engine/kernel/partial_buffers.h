#ifndef UOPD_ENGINE_KERNEL_PARTIAL_BUFFERS_H_
#define UOPD_ENGINE_KERNEL_PARTIAL_BUFFERS_H_

#include <string>
#include <variant>

#include "engine/ir/uop.h"

namespace uopd {

// A scheduled kernel's Param is partial if some of its memory may not exist. Being within its size
// then proves nothing: lowering may load an element only if the kernel as scheduled does.

inline UOp AsPartial(const UOp& param) { return param.WithTag(std::string("partial")); }

// A tag of a single integer gives only an alignment (buffer_alignment.h).
inline bool IsPartial(const UOp& buffer) {
  const Ints* integers = std::get_if<Ints>(&buffer.tag());
  return buffer.is(Op::kParam) && buffer.has_tag() &&
         (integers == nullptr || integers->size() != 1);
}

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_PARTIAL_BUFFERS_H_
