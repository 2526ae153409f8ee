#include "engine/ir/build_tensor.h"

#include <algorithm>

#include "engine/ir/build_kernel.h"

namespace uopd {
namespace {

UOp Window(Op op, const UOp& x, const Dims& offsets, const Dims& shape) {
  auto sources = Prepend(x, offsets.nodes());
  sources.insert(sources.end(), shape.nodes().begin(), shape.nodes().end());
  return MakeDerived(op, sources);
}

}  // namespace

UOp Reshape(const UOp& x, const Dims& shape) {
  return MakeDerived(Op::kReshape, Prepend(x, shape.nodes()));
}

UOp Expand(const UOp& x, const Dims& shape) {
  return MakeDerived(Op::kExpand, Prepend(x, shape.nodes()));
}

UOp Permute(const UOp& x, Ints order) { return MakeDerived(Op::kPermute, {x}, std::move(order)); }

UOp Pad(const UOp& x, const Dims& offsets, const Dims& shape) {
  return Window(Op::kPad, x, offsets, shape);
}

UOp Shrink(const UOp& x, const Dims& offsets, const Dims& shape) {
  return Window(Op::kShrink, x, offsets, shape);
}

UOp Flip(const UOp& x, Ints flags) { return MakeDerived(Op::kFlip, {x}, std::move(flags)); }

UOp Concat(UOpSpan parts, int64_t axis) { return MakeDerived(Op::kConcat, parts, axis); }

UOp Iota(const Dims::Dim& length, DType dtype) {
  return UOp::Make(Op::kIota, dtype, {length.node});
}

UOp ReduceAxis(Op op, const UOp& x, Ints axes) {
  std::ranges::sort(axes);
  return MakeDerived(Op::kReduceAxis, {x}, ReduceArg{op, std::move(axes)});
}

UOp Contiguous(const UOp& x, Hints hints) {
  return MakeDerived(Op::kContiguous, {x}, hints.empty() ? Arg() : Arg(std::move(hints)));
}

UOp ContiguousBackward(const UOp& x) { return MakeDerived(Op::kContiguousBackward, {x}); }

UOp Detach(const UOp& x) { return MakeDerived(Op::kDetach, {x}); }

UOp Precast(const UOp& x) { return MakeDerived(Op::kPrecast, {x}); }

UOp Assign(const UOp& target, const UOp& value) {
  return MakeDerived(Op::kAssign, {target, value});
}

UOp Copy(const UOp& x, const UOp& device) { return MakeDerived(Op::kCopy, {x, device}); }

UOp Allreduce(Op op, const UOp& x, const UOp& device) {
  return MakeDerived(Op::kAllreduce, {x, device}, ReduceArg{op});
}

UOp Multi(const UOp& x, int64_t axis) { return MakeDerived(Op::kMulti, {x}, axis); }

UOp MStack(UOpSpan shards) { return MakeDerived(Op::kMStack, shards); }

UOp MSelect(const UOp& x, int64_t device_index) {
  return MakeDerived(Op::kMSelect, {x}, device_index);
}

}  // namespace uopd
