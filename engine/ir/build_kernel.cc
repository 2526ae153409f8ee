#include "engine/ir/build_kernel.h"

#include <atomic>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"

namespace uopd {

absl::InlinedVector<UOp, 6> Prepend(const UOp& first, UOpSpan rest) {
  absl::InlinedVector<UOp, 6> all;
  all.push_back(first);
  for (const UOp& u : rest) all.push_back(u);
  return all;
}

UOp Param(int32_t slot, DType element, int64_t size, int32_t alias_group, int32_t device) {
  return UOp::Make(Op::kParam, element.Ptr(size), {}, ParamArg{slot, alias_group, device});
}

UOp Refparam(int32_t slot, DType element, int64_t size) {
  return UOp::Make(Op::kRefparam, element.Ptr(size), {}, ParamArg{slot});
}

UOp Alloc(int32_t slot, DType element, int64_t size) {
  return UOp::Make(Op::kAlloc, element.Ptr(size), {}, ParamArg{slot});
}

UOp DefineLocal(int32_t slot, DType element, int64_t size) {
  return UOp::Make(Op::kDefineLocal, element.Ptr(size, AddrSpace::kLocal), {}, ParamArg{slot});
}

UOp DefineReg(int32_t slot, DType element, int64_t size) {
  return UOp::Make(Op::kDefineReg, element.Ptr(size, AddrSpace::kReg), {}, ParamArg{slot});
}

UOp BinaryData(DType element, std::string bytes) {
  const DType dtype = element.Ptr(static_cast<int64_t>(bytes.size()) / element.bytes());
  return UOp::Make(Op::kBinary, dtype, {}, std::move(bytes));
}

UOp BufferView(const UOp& buffer, int64_t size, int64_t offset) {
  return MakeDerived(Op::kBufferView, {buffer}, ViewArg{size, offset});
}

UOp Getaddr(const UOp& buffer) { return MakeDerived(Op::kGetaddr, {buffer}); }

UOp DeviceNode(std::string name) { return MakeDerived(Op::kDevice, {}, std::move(name)); }

UOp UniqueId(int64_t id) { return MakeDerived(Op::kUnique, {}, id); }

UOp BufferWithId(int64_t id, DType element, int64_t size, std::string device) {
  return UOp::Make(Op::kBuffer, element.Ptr(size), {UniqueId(id), DeviceNode(std::move(device))},
                   size);
}

UOp NewBuffer(DType element, int64_t size, std::string device) {
  static std::atomic<int64_t> last_id = 0;
  return BufferWithId(--last_id, element, size, std::move(device));
}

UOp Range(const UOp& end, int64_t id, AxisType type) {
  return UOp::Make(Op::kRange, dtypes::kIndex, {&end, 1}, RangeArg{id, type});
}

UOp Range(int64_t end, int64_t id, AxisType type) { return Range(IndexConst(end), id, type); }

UOp WithAxisType(const UOp& range, AxisType type) {
  return range.WithArg(RangeArg{RangeId(range), type});
}

UOp Special(const UOp& end, std::string name) {
  return MakeDerived(Op::kSpecial, {end}, std::move(name));
}

UOp Index(const UOp& buffer, UOpSpan indices, const UOp& gate) {
  auto sources = Prepend(buffer, indices);
  if (gate) sources.push_back(gate);
  return UOp::Make(Op::kIndex, buffer.dtype(), sources);
}

UOp PointerIndex(const UOp& pointer, const UOp& offset) {
  return MakeDerived(Op::kPointerIndex, {pointer, offset});
}

UOp PtrCat(UOpSpan pointers) { return MakeDerived(Op::kPtrCat, pointers); }

UOp Load(const UOp& index) { return MakeDerived(Op::kLoad, {&index, 1}); }

UOp Load(const UOp& index, DType dtype, const UOp& alt) {
  return alt ? UOp::Make(Op::kLoad, dtype, {index, alt}) : UOp::Make(Op::kLoad, dtype, {&index, 1});
}

UOp Store(const UOp& index, const UOp& value, UOpSpan ranges) {
  return MakeDerived(Op::kStore, Prepend(index, Prepend(value, ranges)));
}

UOp Bufferize(const UOp& value, UOpSpan ranges, AddrSpace space) {
  return MakeDerived(Op::kBufferize, Prepend(value, ranges), space);
}

UOp InvalidIndex() { return MakeDerived(Op::kInvalid, {}); }

UOp ValidIndex(const UOp& index, const UOp& condition) {
  return Where(condition, index, Broadcast(InvalidIndex(), index.dtype().lanes()));
}

UOp Reduce(Op op, const UOp& value, UOpSpan ranges) {
  return MakeDerived(Op::kReduce, Prepend(value, ranges), ReduceArg{op});
}

UOp Scan(Op op, const UOp& value, const UOp& range) {
  return MakeDerived(Op::kScan, {value, range}, ReduceArg{op});
}

UOp Noop() { return MakeDerived(Op::kNoop, {}); }

UOp End(const UOp& effect, UOpSpan ranges) {
  return MakeDerived(Op::kEnd, Prepend(effect, ranges));
}

UOp If(const UOp& condition, UOpSpan body) {
  return MakeDerived(Op::kIf, Prepend(condition, body));
}

UOp EndIf(const UOp& branch) { return MakeDerived(Op::kEndIf, {branch}); }

UOp Barrier(const UOp& passthrough, UOpSpan effects) {
  return MakeDerived(Op::kBarrier, Prepend(passthrough, effects));
}

UOp Group(UOpSpan effects) { return MakeDerived(Op::kGroup, effects); }

UOp Sink(UOpSpan effects) { return MakeDerived(Op::kSink, effects); }

UOp After(const UOp& x, UOpSpan effects) { return MakeDerived(Op::kAfter, Prepend(x, effects)); }

UOp KernelCall(const UOp& sink, UOpSpan buffers) {
  return MakeDerived(Op::kKernel, Prepend(sink, buffers));
}

UOp Call(const UOp& body, UOpSpan arguments) {
  return MakeDerived(Op::kCall, Prepend(body, arguments));
}

}  // namespace uopd
