#include "engine/ir/shape.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"

namespace uopd {
namespace {

UOpSpan BitcastShape(DType dtype, const UOp& source, UOps& storage) {
  const int from = source.dtype().bytes();
  const int to = dtype.bytes();
  if (from == to || source.shape().empty()) return source.shape();
  storage.assign(source.shape().begin(), source.shape().end());
  UOp& last = storage.back();
  if (from > to) {
    last = MultiplyDimensions(last, IndexConst(from / to));
  } else if (const std::optional<int64_t> size = ConstInt(last)) {
    last = IndexConst(*size / (to / from));
  } else {
    last = Div(last, to / from);
  }
  return storage;
}

}  // namespace

UOpSpan InferShape(Op op, DType dtype, UOpSpan sources, const Arg& arg, UOps& storage) {
  if (ops::kAlu.contains(op)) {
    for (const UOp& source : sources) {
      if (!source.shape().empty()) return source.shape();
    }
    return {};
  }
  switch (op) {
    case Op::kParam:
    case Op::kRefparam:
    case Op::kBuffer:
    case Op::kBufferView:
    case Op::kAlloc:
    case Op::kBinary:
    case Op::kDefineLocal:
    case Op::kDefineReg:
      if (dtype.ptr_size() >= 0) storage.push_back(IndexConst(dtype.ptr_size()));
      return storage;
    case Op::kReshape:
    case Op::kExpand:
      return sources.subspan(1);
    case Op::kPad:
    case Op::kShrink:
      return sources.last(sources.size() / 2);
    case Op::kPointerIndex:
      return sources[1].shape();
    case Op::kIota:
      return sources;
    case Op::kPermute:
      for (int64_t axis : std::get<Ints>(arg)) storage.push_back(sources[0].shape()[axis]);
      return storage;
    case Op::kConcat: {
      const int64_t axis = std::get<int64_t>(arg);
      storage.assign(sources[0].shape().begin(), sources[0].shape().end());
      for (const UOp& part : sources.subspan(1)) {
        storage[axis] = AddDimensions(storage[axis], part.shape()[axis]);
      }
      return storage;
    }
    case Op::kReduceAxis:
      storage.assign(sources[0].shape().begin(), sources[0].shape().end());
      for (int64_t axis : std::get<ReduceArg>(arg).axes) storage[axis] = IndexConst(1);
      return storage;
    case Op::kBufferize:
      for (const UOp& range : sources.subspan(1)) {
        storage.push_back(range.is(Op::kRange) ? RangeEnd(range) : IndexConst(1));
      }
      return storage;
    case Op::kBitcast:
      return BitcastShape(dtype, sources[0], storage);
    case Op::kCast:
    case Op::kFlip:
    case Op::kAfter:
    case Op::kBarrier:
    case Op::kAllreduce:
    case Op::kContiguous:
    case Op::kContiguousBackward:
    case Op::kDetach:
    case Op::kPrecast:
    case Op::kAssign:
    case Op::kCopy:
    case Op::kMulti:
    case Op::kMStack:
    case Op::kMSelect:
    case Op::kCall:
      return sources[0].shape();
    default:
      return {};
  }
}

UOp AddDimensions(const UOp& a, const UOp& b) {
  const std::optional<int64_t> x = ConstInt(a);
  const std::optional<int64_t> y = ConstInt(b);
  if (x && y) return Const(dtypes::kIndex, static_cast<uint64_t>(*x) + static_cast<uint64_t>(*y));
  if (x == 0) return b;
  return y == 0 ? a : a + b;
}

UOp MultiplyDimensions(const UOp& a, const UOp& b) {
  const std::optional<int64_t> x = ConstInt(a);
  const std::optional<int64_t> y = ConstInt(b);
  if (x && y) return Const(dtypes::kIndex, static_cast<uint64_t>(*x) * static_cast<uint64_t>(*y));
  if (x == 1 || y == 0) return b;
  return y == 1 || x == 0 ? a : a * b;
}

UOp ElementCount(UOpSpan shape) {
  uint64_t constant = 1;
  UOp symbolic;
  for (const UOp& dimension : shape) {
    if (const std::optional<int64_t> size = ConstInt(dimension)) {
      constant *= static_cast<uint64_t>(*size);
    } else {
      symbolic = symbolic ? symbolic * dimension : dimension;
    }
  }
  UOp count = IndexConst(static_cast<int64_t>(constant));
  return symbolic ? MultiplyDimensions(symbolic, count) : count;
}

std::optional<int64_t> MaxElementCount(UOpSpan shape) {
  int64_t count = 1;
  for (const UOp& dimension : shape) {
    if (__builtin_mul_overflow(count, dimension.vmax(), &count)) return std::nullopt;
  }
  return count;
}

bool SameDimension(const UOp& a, const UOp& b) {
  if (a == b) return true;
  if (a.vmax() < b.vmin() || b.vmax() < a.vmin()) return false;
  const auto [bounds, is_polynomial] = Subtract(a, b);
  return is_polynomial ? bounds.min == 0 && bounds.max == 0 : bounds.min <= 0 && bounds.max >= 0;
}

bool SameShape(UOpSpan a, UOpSpan b) { return std::ranges::equal(a, b, SameDimension); }

std::optional<Ints> ConstantShape(UOpSpan shape) {
  Ints sizes;
  for (const UOp& dimension : shape) {
    const std::optional<int64_t> size = ConstInt(dimension);
    if (!size) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

}  // namespace uopd
