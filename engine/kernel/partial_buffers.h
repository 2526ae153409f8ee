#ifndef UOPD_ENGINE_KERNEL_PARTIAL_BUFFERS_H_
#define UOPD_ENGINE_KERNEL_PARTIAL_BUFFERS_H_

#include <string>

#include "engine/ir/uop.h"

namespace uopd {

// A scheduled kernel's Param is partial if some of its memory may not exist. Being within its size
// then proves nothing: lowering may load an element only if the kernel as scheduled does.

inline UOp AsPartial(const UOp& param) { return param.WithTag(std::string("partial")); }
inline bool IsPartial(const UOp& buffer) { return buffer.is(Op::kParam) && buffer.has_tag(); }

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_PARTIAL_BUFFERS_H_
