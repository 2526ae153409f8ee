#ifndef UOPD_ENGINE_IR_BUILD_KERNEL_H_
#define UOPD_ENGINE_IR_BUILD_KERNEL_H_

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "engine/ir/uop.h"

// Constructors of storage, loops, memory accesses and effects.

namespace uopd {

// `first`, then `rest`: the sources of most ops that take any number.
absl::InlinedVector<UOp, 6> Prepend(const UOp& first, UOpSpan rest);

// Sizes and offsets count elements.
UOp Param(int32_t slot, DType element, int64_t size, int32_t alias_group = 0, int32_t device = 0);
UOp Refparam(int32_t slot, DType element, int64_t size);
UOp Alloc(int32_t slot, DType element, int64_t size);
UOp DefineLocal(int32_t slot, DType element, int64_t size);
UOp DefineReg(int32_t slot, DType element, int64_t size);
UOp BinaryData(DType element, std::string bytes);
UOp BufferView(const UOp& buffer, int64_t size, int64_t offset);
UOp Getaddr(const UOp& buffer);

UOp DeviceNode(std::string name);
UOp UniqueId(int64_t id);
// A buffer that is known by `id`, or by a negative one that no other call has used. Ids never
// reach a key.
UOp BufferWithId(int64_t id, DType element, int64_t size, std::string device = "cpu");
UOp NewBuffer(DType element, int64_t size, std::string device = "cpu");

UOp Range(const UOp& end, int64_t id, AxisType type = AxisType::kLoop);
UOp Range(int64_t end, int64_t id, AxisType type = AxisType::kLoop);
UOp WithAxisType(const UOp& range, AxisType type);
UOp Special(const UOp& end, std::string name);

// Has the buffer's pointer type.
UOp Index(const UOp& buffer, UOpSpan indices, const UOp& gate = {});
UOp PointerIndex(const UOp& pointer, const UOp& offset);
UOp PtrCat(UOpSpan pointers);
// The buffer's element type, with the lanes of a vector index.
UOp Load(const UOp& index);
UOp Load(const UOp& index, DType dtype, const UOp& alt = {});
UOp Store(const UOp& index, const UOp& value, UOpSpan ranges = {});
UOp Bufferize(const UOp& value, UOpSpan ranges, AddrSpace space = AddrSpace::kGlobal);

UOp InvalidIndex();
// `index` where `condition` holds, and Invalid elsewhere.
UOp ValidIndex(const UOp& index, const UOp& condition);

// With no ranges, folds a vector's lanes to a scalar.
UOp Reduce(Op op, const UOp& value, UOpSpan ranges);
UOp Scan(Op op, const UOp& value, const UOp& range);

UOp Noop();
UOp End(const UOp& effect, UOpSpan ranges);
UOp If(const UOp& condition, UOpSpan body);
UOp EndIf(const UOp& branch);
UOp Barrier(const UOp& passthrough, UOpSpan effects);
UOp Group(UOpSpan effects);
UOp Sink(UOpSpan effects);
UOp After(const UOp& x, UOpSpan effects);

// An Op::kKernel node.
UOp KernelCall(const UOp& sink, UOpSpan buffers);
UOp Call(const UOp& body, UOpSpan arguments);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_BUILD_KERNEL_H_
